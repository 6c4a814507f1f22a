"""Products of bytes through VNNI. Where the processor lacks it, the instruction is emulated."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from engine.cpu.codegen import jit
from engine.cpu.codegen.target import Target, host
from engine.cpu.codegen.values import BYTE, INT32
from engine.cpu.kernels import multipliers, tiles
from engine.cpu.kernels.matmul import MatMul
from tests.engine.cpu.harness import LANES, Compiled
from tests.engine.models import assert_same, model, node_model


class WithVnni(Target):
    multiplies_bytes = True


def emulated(total, unsigned, signed):
    assert (unsigned.dtype, signed.dtype, signed.lanes) == (np.uint8, np.int8, 4 * total.lanes)
    products = unsigned.astype(INT32) * signed.astype(INT32)
    return sum((products.shuffle(range(first, products.lanes, 4)) for first in range(4)), total)


@pytest.fixture
def row_types(monkeypatch):
    """Checks a model's answers exactly, and gives the type of each product's rows."""
    if not host().multiplies_bytes:
        monkeypatch.setattr(multipliers, "vpdpbusd", emulated)

    def check(proto, feeds, lanes=8):
        compiled = Compiled(proto, target=WithVnni(*astuple(replace(host(), lanes=lanes))))
        assert not [step for step in compiled.steps if step.startswith("python:")]
        assert_same(compiled.run(feeds), compiled.reference(feeds), rtol=0, atol=0)
        return [x.kernel.a.buffer.dtype for x in compiled.launches if isinstance(x.kernel, MatMul)]

    return check


def codes(random, dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def product(a, b, a_zero=None, b_zero=None):
    inputs = {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero}
    return node_model("MatMulInteger", inputs, constants=["b", "b_zero"])


@pytest.mark.parametrize("seed", range(12))
def test_any_zero_point_and_shape(row_types, seed):
    random = np.random.default_rng(seed)
    a_type = (np.uint8, np.int8)[seed % 2]
    rows = [(13,), (1,), (2, 3), ()][seed // 3]
    depth, columns = random.choice([4, 36, 128]), random.choice([1, 7, 33, 150])
    a_zero = [None, codes(random, a_type), codes(random, a_type, *rows[-1:])][random.integers(3)]
    b_type, b_zero = (np.uint8, np.uint8(128)) if random.integers(2) else (np.int8, None)
    a, b = codes(random, a_type, *rows, depth), codes(random, b_type, depth, columns)
    assert row_types(*product(a, b, a_zero, b_zero), LANES[seed % 3]) == [BYTE]


@pytest.mark.parametrize(("code", "zero"), [(255, 0), (0, 255), (255, 254)])
def test_the_largest_products_are_exact(row_types, code, zero):
    a, b = np.full((2, 60_000), code, np.uint8), np.tile(np.int8([-128, 127]), (60_000, 1))
    assert row_types(*product(a, b, np.uint8(zero))) == [BYTE]


@pytest.mark.parametrize(("depth", "b_zero"), [(6, 0), (8, 100)])
def test_what_does_not_fit_meets_as_int16(row_types, depth, b_zero):
    random = np.random.default_rng(0)
    a, b = codes(random, np.uint8, 3, depth), codes(random, np.int8, depth, 20)
    assert row_types(*product(a, b, None, np.int8(b_zero))) == [np.int16]


def test_a_dynamically_quantised_layer(row_types):
    random = np.random.default_rng(0)
    proto = model(
        """(float[N, 8] x) => (y) { q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero)  all = Cast <to = 1> (sums)  y = Mul(all, scale) }""",
        weights={"w": codes(random, np.int8, 8, 20)},
    )
    assert row_types(proto, {"x": random.standard_normal((7, 8), np.float32)}) == [BYTE]


@pytest.mark.parametrize("write", [tiles.write_tiles, tiles.write_one_row])
@pytest.mark.parametrize(
    ("cpu", "features", "lanes", "register"),
    [("cascadelake", "+avx512vnni,+avx512vl", 16, "zmm"), ("alderlake", "+avxvnni", 8, "ymm")],
)
def test_it_compiles_to_the_instruction(write, cpu, features, lanes, register, monkeypatch):
    target = Target("x86_64-unknown-linux-gnu", cpu, features, lanes)
    machine = jit._machine(target)
    monkeypatch.setattr(machine, "emit_object", lambda code: machine.emit_assembly(code).encode())
    function = write(target, tiles.panel_width(target, 999), 1, np.dtype(np.int8), BYTE)
    uses = [x for x in jit.object_code(function).decode().splitlines() if "vpdpbusd" in x]
    assert target.multiplies_bytes
    assert uses
    assert all(register in line for line in uses)
