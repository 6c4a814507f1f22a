"""Views, and the copies behind Concat, Pad, Tile and Gather."""

import numpy as np
import pytest

from engine import InputError
from tests.engine.cpu.harness import Compiled, check
from tests.engine.cpu.sketch import ODD, SMALL, Sketch, shortest
from tests.engine.models import model

EXACT = {"rtol": 0, "atol": 0}


def any_type(g):
    dtype = g.choice(["float32", "float32", "float64", "float16", "int64", "uint8", "bool"])
    return lambda shape: g.numbers.integers(0, 2 if dtype == "bool" else 200, shape).astype(dtype)


@pytest.mark.parametrize("seed", range(12))
def test_views_of_views(seed):
    g = Sketch(seed)
    rank = g.randint(1, 4)
    y = g.node("Neg", g.view(g.shape(rank, empty=False)))
    for _ in range(g.randint(1, 4)):
        axis = g.randrange(rank)
        match g.choice(["Transpose", "Slice", "Unsqueeze", "Flatten"]):
            case "Transpose":
                y = g.node("Transpose", y, perm=g.sample(range(rank), rank))
            case "Slice":
                step = g.choice([1, 2, 3, -1, -2, 2**62])
                ends = [0, 2**63 - 1] if step > 0 else [-1, -(2**63)]
                y = g.node("Slice", y, ends[:1], ends[1:], [axis], [step])
            case "Unsqueeze":
                y, rank = g.node("Unsqueeze", y, [axis]), rank + 1
            case "Flatten":
                y, rank = g.node("Flatten", y, axis=axis), 2
    g.check(y, g.node("Abs", y), **EXACT)


@pytest.mark.parametrize("seed", range(6))
def test_split(seed):
    g = Sketch(seed)
    shape, lengths = g.shape(g.randint(0, 2)), g.choices(ODD, k=3)
    axis = g.randint(0, len(shape))
    x = g.node("Neg", g.view([*shape[:axis], sum(lengths), *shape[axis:]]))
    first, second, _ = g.node("Split", x, lengths, axis=axis, outputs=3)
    g.check(first, g.node("Abs", second), **EXACT)


@pytest.mark.parametrize("seed", range(6))
def test_concat(seed):
    g = Sketch(seed)
    shape, make = g.shape(g.randint(0, 3)), any_type(g)
    axis = g.randint(0, len(shape))
    parts = [g.view([*shape[:axis], g.size(), *shape[axis:]], make) for _ in range(g.randint(2, 3))]
    g.check(g.node("Concat", *parts, *parts[: g.randint(0, 1)], axis=axis), **EXACT)


def computed(g, shape):
    """A rank-4 result of some kernel, each of which has a layout that it prefers."""
    batch, channels, height, width = shape
    match g.choice(["Neg", "Softmax", "MatMul", "ReduceMax", "AveragePool", "Conv"]):
        case "MatMul":
            return g.node("MatMul", g.view([*shape[:3], 3]), g.operand([3, width]))
        case "ReduceMax":
            return g.node("ReduceMax", g.view([*shape, 3]), [4], keepdims=0)
        case "AveragePool":
            return g.node("AveragePool", g.view(shape), kernel_shape=[3, 3], pads=[1] * 4)
        case "Conv":
            x = g.view([batch, 2, height, width])
            return g.node("Conv", x, g.normal((channels, 2, 3, 3)), pads=[1] * 4)
        case "Softmax":
            return g.node("Softmax", g.view(shape), axis=g.randrange(4))
    return g.node("Neg", g.view(shape))


@pytest.mark.parametrize("seed", range(6))
def test_results_that_are_joined_and_padded(seed):
    """A kernel may write straight into its place, where other nodes must still find it."""
    g = Sketch(seed)
    shape = [g.size((1, 2)), g.choice((1, 3, 17)), *(g.size(SMALL, empty=False) for _ in "hw")]
    parts = [computed(g, shape) for _ in range(2)]
    outputs = g.sample(parts, g.randint(0, 1))
    for _ in range(g.randint(1, 3)):
        x = g.choice(parts)
        match g.choice(["Concat", "Concat", "Pad", "pool"]):
            case "Concat":
                y = g.node("Concat", x, *g.choices(parts, k=g.randint(1, 2)), axis=g.randrange(4))
            case "Pad":
                y = g.node("Pad", x, [0, 1, 2, 1, 0, 0, 2, 0], mode=g.choice(["constant", "edge"]))
            case "pool":
                name = g.choice(["MaxPool", "AveragePool"])
                y = g.node(name, x, kernel_shape=[3, 3], pads=[1] * 4)
        outputs.append(g.node("Concat", y, g.node("Abs", y), axis=1) if g.chance(0.3) else y)
    g.check(*dict.fromkeys(outputs))


@pytest.mark.parametrize("seed", range(6))
def test_tile(seed):
    g = Sketch(seed)
    shape = g.shape(g.randint(1, 3))
    repeats = g.sample([2, *g.choices([1, 3], k=len(shape) - 1)], len(shape))
    g.check(g.node("Tile", g.view(shape, any_type(g)), repeats), **EXACT)


@pytest.mark.parametrize("seed", range(12))
def test_pad(seed):
    g = Sketch(seed)
    mode, make = ("constant", "edge", "reflect", "wrap")[seed // 3 % 4], any_type(g)
    shape = [g.size((3, 4, 9, 17), empty=mode == "constant") for _ in range(g.randint(1, 3))]
    pads = g.sample([2, *g.choices([0, 0, 1, 2], k=2 * len(shape) - 1)], 2 * len(shape))
    value = g.operand([], make) if mode == "constant" and g.chance(0.7) else None
    g.check(g.node("Pad", g.view(shape, make), pads, value, mode=mode), **EXACT)


@pytest.mark.parametrize("seed", range(12))
def test_gather(seed):
    g = Sketch(seed)
    others, length = g.shape(g.randint(0, 2)), g.size(empty=False)
    axis = g.randint(0, len(others))
    reach = shortest(length)
    chosen = [g.size(SMALL) for _ in range(g.randint(0, 2))]
    index_type = g.choice([np.int32, np.int64])
    indices = g.operand(chosen, lambda shape: g.numbers.integers(-reach, reach, shape, index_type))
    make = any_type(g) if g.chance() else None
    data = g.view([*others[:axis], length, *others[axis:]], make)
    y = g.node("Gather", data, indices, axis=axis)
    g.check(y if make else g.epilogue(y, [*others[:axis], *chosen, *others[axis:]]), **EXACT)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("index", [5, -6, 2**32, 2**63 - 1, -(2**63)])
def test_gather_names_an_index_out_of_range(axis, index):
    graph = model(f"(float[N, N] x, int64[K] i) => (y) {{ y = Gather<axis={axis}>(x, i) }}")
    feeds = {"x": np.ones((5, 5), np.float32), "i": np.array([0, 4, index, -5])}
    compiled = Compiled(graph)
    assert compiled.steps == ["Gather"]
    with pytest.raises(InputError, match=str(index)) as by_function:
        compiled.reference(feeds)
    with pytest.raises(InputError) as by_kernel:
        compiled.run(feeds)
    assert str(by_kernel.value) == str(by_function.value)


@pytest.mark.parametrize("seed", range(8))
def test_gather_elements(seed):
    random = np.random.default_rng(seed)
    rank = 1 + seed % 3
    axis, shape = random.integers(-rank, rank), random.integers(1, 20, rank)
    taken = random.integers(1, shape + 1)
    taken[axis] = random.integers(1, 30)
    graph = model(
        f"""(float[{",".join("ABC"[:rank])}] x, int32[{",".join("DEF"[:rank])}] i) => (y) {{
            t = Transpose(x)  g = GatherElements <axis = {axis}> (t, i)  y = Relu(g) }}"""
    )
    indices = random.integers(-shape[axis], shape[axis], taken, np.int32)
    feeds = {"x": random.standard_normal(shape[::-1], np.float32), "i": indices}
    compiled = check(graph, feeds, kernels=["Gather"], **EXACT)
    indices.flat[-1] = 20
    with pytest.raises(InputError, match="index 20 is outside"):
        compiled.run(feeds)


def test_gather_takes_nothing_from_an_empty_table():
    compiled = Compiled(model("(float[N, 3] x, int64[K] i) => (y) { y = Gather(x, i) }"))
    with pytest.raises(InputError):
        compiled.run({"x": np.ones((0, 3), np.float32), "i": np.array([0])})


def test_a_view_of_a_kernels_result_is_not_copied():
    graph = model(
        """(float[N, 6] x) => (y) {
            a = Relu(x)  b = Reshape(a, shape)  c = Transpose<perm=[2, 0, 1]>(b)
            y = ReduceSum(c, axes) }""",
        weights={"shape": [-1, 2, 3], "axes": [0]},
    )
    assert len(check(graph, {"x": Sketch(0).normal((7, 6))}).steps) == 2
