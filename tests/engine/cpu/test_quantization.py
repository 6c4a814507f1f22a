"""Quantised models run in kernels, and give exactly what the operator functions do."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper

from engine.cpu.codegen import jit
from engine.cpu.codegen.target import Target, host
from engine.cpu.kernels import tiles
from engine.cpu.kernels.extremes import BLOCK
from engine.cpu.kernels.multipliers import INT16
from tests.engine.cpu.harness import LANES, Compiled, check
from tests.engine.cpu.sketch import ODD, SMALL, Sketch
from tests.engine.models import assert_same, model, node_model

BYTES = np.uint8, np.int8
EXACTLY = {"rtol": 0, "atol": 0}


def codes(g, dtype, shape=()):
    limits = np.iinfo(dtype)
    return g.numbers.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(g, shape=()):
    return np.asarray(g.numbers.uniform(0.01, 0.05, shape), np.float32)


def zero_point(g, dtype, *shapes):
    """Absent, zero or anything, in one of the shapes."""
    shape = g.choice([[], *shapes])
    return g.choice([None, np.zeros((), dtype), g.operand(shape, partial(codes, g, dtype))])


@pytest.mark.parametrize("seed", range(24))
def test_matmul_integer(seed):
    g = Sketch(seed)
    batch = [g.size(SMALL) for _ in range(g.randint(0, 2))]
    a_type, b_type, is_weight = g.choice(BYTES), g.choice(BYTES), g.chance(0.6)
    depth, columns = (g.choice([*ODD, 48]) if is_weight else g.size() for _ in range(2))
    rows, columns = [g.size()] * g.chance(0.85), [columns] * g.chance(0.85)
    a = g.view(
        [*g.stretchable(batch), *rows, depth] if rows else [depth], partial(codes, g, a_type)
    )
    b_shape = [*g.stretchable(batch), depth, *columns] if columns else [depth]
    b = (g.operand if is_weight else g.view)(b_shape, partial(codes, g, b_type))
    sums = g.node(
        "MatMulInteger", a, b, zero_point(g, a_type, rows), zero_point(g, b_type, columns)
    )
    y = g.epilogue(g.node("Cast", sums, to=TensorProto.FLOAT), rows + columns)
    g.check(y if g.chance() else sums, using="MatMul", **EXACTLY)


@pytest.mark.parametrize("is_weight", [True, False])
def test_panels_without_pairs_as_on_arm(is_weight):
    g = Sketch(0)
    feeds = {"a": codes(g, np.uint8, (13, 35)), "b": codes(g, np.int8, (35, 37))}
    constants = ["b"] * is_weight
    proto, feeds = node_model("MatMulInteger", feeds, constants=constants)
    compiled = Compiled(proto, target=replace(host(), features="", lanes=4))
    assert "MatMul" in compiled.steps
    assert_same(compiled.run(feeds), compiled.reference(feeds))


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize(("weight", "zero"), [(127, 0), (-128, 0), (127, -128)])
def test_the_largest_products_do_not_saturate(lanes, weight, zero):
    g, depth = Sketch(LANES.index(lanes), symbolic=False), 30_001
    a = np.full((2, depth), 255, np.uint8)
    b = np.full((depth, 3), weight, np.int8)
    sums = g.node("MatMulInteger", g.input(a.shape, lambda _: a), b, None, np.int8(zero))
    (y,) = g.check(sums, **EXACTLY).run({"x0": a})
    assert (y == depth * 255 * (weight - zero)).all()


@pytest.mark.parametrize(
    ("dtype", "zero", "stored"),
    [(np.int8, 0, np.int8), (np.uint8, 128, np.int8), (np.uint8, 7, "i2")],
)
def test_weights_stay_bytes_where_they_fit(dtype, zero, stored):
    g = Sketch(0)
    a = g.input([5, 64], partial(codes, g, np.uint8))
    compiled = g.check(g.node("MatMulInteger", a, codes(g, dtype, (64, 40)), None, dtype(zero)))
    assert compiled.launches[-1].kernel.panels.buffer.dtype == stored


@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed):
    g = Sketch(seed)
    rank, x_type, w_type = g.randint(1, 2), g.choice(BYTES), g.choice(BYTES)
    group, channels, filters = g.choice([1, 1, 2, 9]), g.choice([1, 2, 3, 18]), g.choice(ODD[:9])
    sizes = [g.size([5, 6, 11], empty=False) for _ in range(rank)]
    x = g.view([g.size(SMALL), group * channels, *sizes], partial(codes, g, x_type))
    w = codes(g, w_type, [group * filters, channels, *g.choices([1, 2, 3], k=rank)])
    window = {name: g.choices([1, 2], k=rank) for name in ("strides", "dilations")}
    window |= {"pads": g.choices([0, 1, 2], k=2 * rank), "group": group}
    by_filter = g.choice([(), w.shape[:1]])
    x_zero, w_zero = g.operand([], partial(codes, g, x_type)), codes(g, w_type, by_filter)
    sums = g.node("ConvInteger", x, w, x_zero, w_zero, **window)
    inputs = x, scales(g), x_zero, w, scales(g, by_filter), w_zero
    bias = codes(g, np.int16, len(w)).astype(np.int32)
    y = g.node("QLinearConv", *inputs, np.float32(0.3), codes(g, x_type), bias, **window)
    g.check(sums if g.chance() else y, **EXACTLY)


@pytest.mark.parametrize("seed", range(18))
def test_quantize_and_dequantize(seed):
    g = Sketch(seed)
    dtype, shape = g.choice([*BYTES, np.uint16, np.int16]), g.shape(g.randint(1, 3))
    axis = g.randrange(-len(shape), len(shape))
    each = g.choice([[], [1], [shape[axis]]])
    parameters = g.operand(each, partial(scales, g)), g.operand(each, partial(codes, g, dtype))

    def awkward(lengths):
        special = g.numbers.choice([np.nan, np.inf, -np.inf, 1e30, -0.0], lengths)
        return np.where(g.normal(lengths) > 1, special, 3 * g.normal(lengths)).astype(np.float32)

    quantized = g.node("QuantizeLinear", g.view(shape, awkward), *parameters, axis=axis)
    restored = g.node("DequantizeLinear", quantized, *parameters, axis=axis)
    g.check(quantized, restored, **EXACTLY)


@pytest.mark.parametrize("seed", range(12))
def test_dynamic_quantize(seed):
    g = Sketch(seed)
    shift = g.choice([0, 9, -9])
    x = g.view(g.shape(g.randint(0, 3)), lambda lengths: g.normal(lengths) + np.float32(shift))
    g.check(*g.node("DynamicQuantizeLinear", x, outputs=3), using="Extremes", **EXACTLY)


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("extreme", [50, -50, np.inf, np.nan])
def test_the_range_is_found_in_any_block(lanes, extreme):
    graph = model("(float[N] x) => (y, scale, zero) { y, scale, zero = DynamicQuantizeLinear(x) }")
    feeds = []
    for position in (0, BLOCK - 1, BLOCK, 2 * BLOCK + 4):
        feeds.append({"x": Sketch(position).normal(2 * BLOCK + 5)})
        feeds[-1]["x"][position] = extreme
    check(graph, *feeds, lanes=lanes, **EXACTLY)


@pytest.mark.parametrize("dtype", BYTES)
def test_max_pool_of_codes(dtype):
    g = Sketch(1)
    x = g.view([2, 9, g.size([6, 7], empty=False), 8], partial(codes, g, dtype))
    y = g.node("MaxPool", x, kernel_shape=[3, 2], pads=[3, 1, 1, 1], strides=[2, 1])
    g.check(y, **EXACTLY)


def test_a_quantised_pair_joins_the_kernel_before_it():
    g = Sketch(0)
    y = g.node("MatMul", g.input([5, 8], lambda shape: np.ones(shape, "f4")), np.eye(8, dtype="f4"))
    parameters = scales(g), codes(g, np.uint8)
    y = g.node("DequantizeLinear", g.node("QuantizeLinear", y, *parameters), *parameters)
    assert g.check(y, **EXACTLY).steps == ["MatMul"]


def test_only_the_gathered_rows_of_a_table_are_dequantised():
    g = Sketch(0)
    rows = g.node("Gather", codes(g, np.uint8, (50, 24)), g.input([3], lambda _: [4, 49, -1]))
    y = g.node("DequantizeLinear", rows, scales(g), np.uint8(128))
    (launch,) = g.check(y, **EXACTLY).launches
    assert launch.kernel.data.buffer.dtype == np.uint8


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32])
def test_a_cast_cuts_towards_zero(dtype):
    limits, g = np.iinfo(dtype), Sketch(1, symbolic=False)
    x = np.resize([limits.min, min(limits.max, 2**31 - 128), 0.99, -0.99, 100.5], 37).astype("f4")
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    g.check(g.node("Cast", g.input(x.shape, lambda _: x), to=to), **EXACTLY)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize(
    ("triple", "cpu", "lanes", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "x86-64", 4, "pmaddwd"),
        ("x86_64-unknown-linux-gnu", "znver3", 8, "vpmaddwd"),
        ("x86_64-unknown-linux-gnu", "icelake-server", 16, "vpdpwssd"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", 4, "smlal"),
    ],
)
def test_llvm_finds_the_widening_multiply(triple, cpu, lanes, instruction, dtype, monkeypatch):
    target = Target(triple, cpu, "+sse2" if "x86" in triple else "+neon", lanes)
    machine = jit._machine(target)
    monkeypatch.setattr(machine, "emit_object", lambda code: machine.emit_assembly(code).encode())
    function = tiles.write_tiles(target, tiles.panel_width(target, 999), 1, np.dtype(dtype), INT16)
    code = jit.object_code(function).decode()
    assert instruction in code
    assert "pmulld" not in code
