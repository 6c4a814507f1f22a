"""Convolutions and pools."""

import numpy as np
import pytest

from tests.engine.cpu.harness import LANES, check
from tests.engine.cpu.sketch import Sketch
from tests.engine.models import model

CHANNELS = (1, 2, 3, 5, 8, 17, 35)


def draw_window(g, dilate=True):
    """An image's spatial sizes, a kernel that fits them, and the attributes of its sliding."""
    rank = g.choice([1, 2, 2, 2, 3])
    kernel = g.choices([1, 2, 3, 3, 5] if rank < 3 else [1, 2, 3], k=rank)
    attributes = {"strides": g.choices([1, 1, 2, 3], k=rank)}
    dilations = [1] * rank
    if g.chance(0.25):
        attributes["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        dilations = attributes["dilations"] = g.choices([1, 1, 2] if dilate else [1], k=rank)
        attributes["pads"] = [g.randrange(taps) for taps in kernel * 2]
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    sizes = [g.size(range(span, span + 24 // rank), empty=False) for span in spans]
    return sizes, kernel, attributes


def finish(g, y, channels, rank, **options):
    g.check(g.epilogue(y, [channels, *[1] * rank]), atol=2e-4, **options)


@pytest.mark.parametrize("seed", range(12))
def test_conv(seed):
    g = Sketch(seed)
    sizes, kernel, attributes = draw_window(g)
    groups, channels = g.choice([1, 1, 2, 3]), g.choice(CHANNELS)
    filters = groups * g.choice(CHANNELS)
    x = g.view([g.size((1, 2)), groups * channels, *sizes])
    weights = g.normal((filters, channels, *kernel)) / channels
    bias = g.operand([filters]) if g.chance() else None
    finish(g, g.node("Conv", x, weights, bias, group=groups, **attributes), filters, len(sizes))


@pytest.mark.parametrize("seed", range(6))
def test_depthwise_conv(seed):
    g = Sketch(seed)
    sizes, kernel, attributes = draw_window(g)
    channels = g.choice([*CHANNELS, 67])
    filters = channels * g.choice([1, 1, 1, 2])
    x = g.view([g.size((1, 2)), channels, *sizes])
    weights, bias = g.normal((filters, 1, *kernel)), g.operand([filters])
    finish(g, g.node("Conv", x, weights, bias, group=channels, **attributes), filters, len(sizes))


@pytest.mark.parametrize("seed", range(6))
def test_wide_three_by_three_conv(seed):
    """Small static images get Winograd's small tiles, and the others its large ones."""
    g = Sketch(seed)
    channels, filters = g.choices([32, 33, 47, 64], k=2)
    sizes = [g.size(range(6, 8) if seed % 4 == 0 else range(9, 30), empty=False) for _ in range(2)]
    x = g.view([g.size((1, 2)), channels, *sizes])
    weights = g.normal((filters, channels, 3, 3)) / channels
    y = g.node("Conv", x, weights, g.operand([filters]), pads=g.choices([0, 1, 1, 3], k=4))
    finish(g, y, filters, 2, using="Winograd")


@pytest.mark.parametrize("seed", range(6))
def test_wide_conv_of_other_kernels(seed):
    """Sequences, long kernels and dilations, some of which Winograd takes too."""
    g = Sketch(seed)
    kernel = g.choice([[3], [5], [7], [11], [3, 3], [5, 5], [1, 3], [3, 1], [1, 7], [7, 1]])
    dilations = g.choices([1, 1, 2, 3], k=len(kernel))
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    sizes = [g.size(range(span, span + 200 // len(kernel) ** 3), empty=False) for span in spans]
    channels, filters = g.choices([32, 33, 47], k=2)
    x = g.view([g.size((1, 2)), channels, *sizes])
    weights = g.normal((filters, channels, *kernel)) / channels
    pads = [g.randrange(span) for span in spans * 2]
    y = g.node("Conv", x, weights, g.operand([filters]), pads=pads, dilations=dilations)
    finish(g, y, filters, len(kernel))


@pytest.mark.parametrize("lanes", LANES)
def test_a_residual_block_at_every_small_size(lanes):
    normal = Sketch(0).normal
    graph = model(
        """(float[N, 32, H, W] x) => (y) {
            c = Conv<pads=[1, 1, 1, 1]>(x, w)  s = Add(c, x)  y = Relu(s) }""",
        weights={"w": normal((32, 32, 3, 3)) / 16},
    )
    feeds = ({"x": normal((1 + h % 2, 32, h, 10 - h))} for h in range(1, 10))
    check(graph, *feeds, {"x": normal((1, 32, 41, 38))}, lanes=lanes, atol=2e-4)


@pytest.mark.parametrize("seed", range(6))
def test_conv_transpose(seed):
    g = Sketch(seed)
    rank, groups = g.choice([1, 2, 2]), g.choice([1, 1, 2, 5])
    strides = g.choices([1, 2, 2, 3] if rank == 1 else [1, 2], k=rank)
    kernel = [stride + g.randint(0, 2) for stride in strides]
    channels, filters = (g.choice(CHANNELS) if groups < 5 else 1 for _ in range(2))
    sizes = [g.size(range(4, 12), empty=False) for _ in kernel]
    y = g.node(
        "ConvTranspose",
        g.view([g.size((1, 2)), groups * channels, *sizes]),
        g.normal((groups * channels, filters, *kernel)) / channels,
        g.operand([groups * filters]) if g.chance() else None,
        group=groups,
        strides=strides,
        pads=[g.randrange(taps) for taps in kernel * 2],
        output_padding=[g.randrange(stride) for stride in strides],
    )
    finish(g, y, groups * filters, rank)


@pytest.mark.parametrize("seed", range(12))
def test_pools(seed):
    g = Sketch(seed)
    sizes, kernel, attributes = draw_window(g)
    name, channels = g.choice(["MaxPool", "AveragePool"]), g.size(CHANNELS, empty=False)
    if name == "AveragePool":
        attributes["count_include_pad"] = g.randint(0, 1)
    x = g.view([g.size((1, 2)), channels, *sizes])
    y = g.node(name, x, kernel_shape=kernel, ceil_mode=g.randint(0, 1), **attributes)
    finish(g, y, channels, len(sizes))


def test_padding_never_wins_a_max_pool_and_nan_always_does():
    graph = model(
        "(float[1, 9, H, W] x) => (y) { y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x) }"
    )
    x = np.full((1, 9, 6, 6), -3e38, np.float32)
    x[0, 0], x[0, 8, 2, 2], x[0, 1, 0, 0] = -np.inf, np.nan, np.nan
    check(graph, {"x": x}, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(12))
def test_pointwise_then_depthwise(seed):
    g = Sketch(seed)
    depth, channels, kernel = g.choice(CHANNELS), g.choice([16, 48, 64]), g.choices([2, 3, 5], k=2)
    # The wide images are cut into several bands.
    sizes = [g.size(range(9, 40), empty=False), g.size((9, 10, 17, 300), empty=False)]
    x = g.view([g.size((1, 2)), depth, *sizes])
    bias = g.operand([channels]) if g.chance() else None
    wide = g.node("Conv", x, g.normal((channels, depth, 1, 1)) / depth, bias)
    wide = g.node("Sigmoid", g.node("Mul", wide, g.operand([channels, 1, 1])))
    if g.chance():
        wide = g.node("Pad", wide, [0, 0, 0, 1, 0, 0, 2, 1])
    steps = {name: g.choices([1, 1, 2], k=2) for name in ("strides", "dilations")}
    taps, pads = g.normal((channels, 1, *kernel)), g.choices([0, 1, 6], k=4)
    y = g.node("Conv", wide, taps, g.operand([channels]), group=channels, pads=pads, **steps)
    finish(g, y, channels, 2, using="Separable")


@pytest.mark.parametrize(
    "between",
    [
        "b = Add(a, other)",
        "b = Pad(a, around, one)",
        'b = Pad <mode = "edge"> (a, around)',
        "b = Pad(a, cropping)",
    ],
)
def test_what_keeps_two_convolutions_apart(between):
    graph = f"""(float[1,3,6,6] x, float[1,16,6,6] other) => (y) {{
        a = Conv(x, matrix)  {between}  y = Conv <group = 16> (b, taps)
    }}"""
    g = Sketch(0)
    weights = {"matrix": g.normal((16, 3, 1, 1)), "taps": g.normal((16, 1, 3, 3))}
    weights |= {"around": [0, 0, 1, 1] * 2, "cropping": [0, 0, -1, 1] * 2, "one": np.float32(1)}
    feeds = {"x": g.normal((1, 3, 6, 6)), "other": g.normal((1, 16, 6, 6))}
    assert "Separable" not in check(model(graph, weights=weights), feeds).steps
