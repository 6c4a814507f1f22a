"""Kernels compile for processors other than this one, and need only the C library there."""

import ctypes
import ctypes.util
import struct

import pytest
from llvmlite import binding as llvm

from engine.cpu.codegen import jit
from engine.cpu.codegen.target import Target, host
from tests.engine.cpu.harness import Compiled
from tests.engine.cpu.networks import IMAGES, TEXT, image_feeds, normal, text_feeds
from tests.engine.models import assert_same, model

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX512 = "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni"
TARGETS = {
    "aarch64": Target(ARM, "generic", "+neon", 4),
    "avx512": Target(X86, "cascadelake", AVX512, 16),
    "x86-64": Target(X86, "x86-64", "+sse2", 4),
}

# What LLVM is most tempted to leave to a support library.
AWKWARD = model(
    """(float[N] x, double[N] d, float16[N] h, uint64[N] u) => (y, e, g, v) {
        a = Round(x)  b = Floor(a)  c = Mish(b)  y = Erf(c)
        r = Round(d)  s = Sqrt(r)  i = Cast<to=13>(s)  e = Cast<to=11>(i)
        n = Cast<to=10>(u)  m = Div(h, n)  k = Ceil(m)  g = Max(k, h)
        w = Cast<to=11>(h)  z = Cast<to=7>(h)  f = Cast<to=11>(z)  v = Add(w, f) }"""
)
OTHERS = model(
    """(float[L, N, 3] x, float[N, 2] rows) => (best, leaves) {
        states = LSTM<hidden_size=5>(x, w, r)  scores = LogSoftmax(states)
        best = ArgMax<axis=-1>(scores)
        leaves = ai.onnx.ml.TreeEnsembleRegressor<
            n_targets=1, nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2],
            nodes_featureids=[1, 0, 0], nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
            nodes_values=[0.5, 0.0, 0.0], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0],
            target_treeids=[0, 0], target_nodeids=[1, 2], target_ids=[0, 0],
            target_weights=[1.0, 2.0]>(rows) }""",
    weights={"w": normal(1, 20, 3), "r": normal(1, 20, 5)},
)
MODELS = [IMAGES, TEXT, AWKWARD, OTHERS]


def undefined_symbols(image):
    """Of an ELF object."""
    sections = llvm.ObjectFileRef.from_data(image).sections()
    data = {section.name(): section.data() for section in sections}
    names = data[b".strtab"]
    return {
        names[start : names.index(0, start)].decode()
        for start, section in struct.iter_unpack("<I2xH16x", data[b".symtab"])
        if start and not section
    }


@pytest.mark.parametrize("name", TARGETS)
def test_object_code_needs_only_the_c_library(name, monkeypatch):
    needed, compiled = set(), []

    def compile_without_loading(code, function):
        needed.update(undefined_symbols(jit.object_code(function)) - function.callees.keys())
        compiled.append(function)

    launches = [x for proto in MODELS for x in Compiled(proto, target=TARGETS[name]).launches]
    monkeypatch.setattr(jit.MachineCode, "__init__", compile_without_loading)
    for launch in launches:
        launch.kernel.compile(TARGETS[name])
    assert len(compiled) > 10
    library = ctypes.CDLL(ctypes.util.find_library("m"))  # which brings libc with it
    assert not {symbol for symbol in needed if not hasattr(library, symbol)}


@pytest.mark.skipif(not host().is_x86, reason="runs x86 code")
@pytest.mark.parametrize(
    ("proto", "feeds"), [(IMAGES, image_feeds(2, 19, 13)), (TEXT, text_feeds(2, 21))]
)
def test_answers_without_fused_multiply_add(proto, feeds):
    compiled = Compiled(proto, target=Target(host().triple, "x86-64", "+sse2,-avx", 4))
    assert_same(compiled.run(feeds), compiled.reference(feeds), atol=2e-4)
