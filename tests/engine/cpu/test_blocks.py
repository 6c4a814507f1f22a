"""What spans several nodes: separable convolutions, folded padding and overwritten residuals."""

import numpy as np
import pytest

from tests.engine.cpu.sketch import Sketch


@pytest.mark.parametrize("seed", range(9))
def test_separable_convolutions(seed):
    g = Sketch(seed)
    depth, channels = g.choice([1, 3, 16, 24]), g.choice([16, 32, 48, 80])
    kernel = g.choice([(3, 3), (3, 3), (5, 5), (1, 2), (7, 1)])
    options = {"strides": g.choices([1, 1, 2, 3], k=2)}
    if g.chance(0.3):
        options["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER"])
    else:
        options["dilations"] = dilations = g.choices([1, 1, 2], k=2)
        extents = [(taps - 1) * dilation for taps, dilation in zip(kernel, dilations, strict=True)]
        options["pads"] = [(extent + 1) // 2 + g.choice([0, 0, 1, 9]) for extent in extents * 2]
    x = g.view([g.size((1, 2)), depth, *(g.size((1, 2, 5, 9, 67), False) for _ in kernel)])
    bias = g.operand([channels]) if g.chance() else None
    wide = g.node("Conv", x, g.normal((channels, depth, 1, 1)) / depth, bias)
    if g.chance():
        wide = g.node("PRelu", wide, g.operand([channels, 1, 1]))
    y = g.node(
        "Conv",
        g.node("Sigmoid", wide) if g.chance() else wide,
        g.normal((channels, 1, *kernel)),
        g.operand([channels]) if g.chance() else None,
        group=channels,
        **options,
    )
    g.check(g.epilogue(y, [channels, 1, 1]), using="Separable", atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_padding_before_a_convolution(seed):
    g = Sketch(seed)
    rank, channels, taps = g.choice([1, 2]), g.choice([2, 16]), g.choice([1, 3, 5, 7])
    x = g.view([g.size((1, 2)), channels, *(g.size((7, 8, 21, 40), False) for _ in range(rank))])
    before, after = ([0, g.chance(0.1), *g.choices([0, 1, 9], k=rank)] for _ in range(2))
    value = g.choice([None, np.float32(0), np.float32(1)])
    padded = g.node("Pad", x, np.array(before + after, np.int64), value)
    weights = g.normal((g.choice([2, 17]), channels + before[1] + after[1], *[taps] * rank))
    y = g.node("Conv", padded, weights / channels / taps, pads=g.choices([0, 2], k=2 * rank))
    g.check(y, atol=2e-4)


def draw_layer(g, x, channels):
    """Something that keeps the shape of an image."""
    kind = g.choice(["Conv", "ConvTranspose", "separable", "MatMul", "attention", "pool", "other"])
    if kind in ("Conv", "ConvTranspose"):
        kernel, groups = g.choice([(1, 1), (3, 3), (1, 5), (1, 7)]), g.choice([1, 1, channels])
        weights = g.normal((channels, channels // groups, *kernel)) / channels
        return g.node(kind, x, weights, group=groups, pads=[taps // 2 for taps in kernel * 2])
    if kind == "separable":
        wide = g.node("Conv", x, g.normal((channels, channels, 1, 1)) / channels)
        return g.node("Conv", wide, g.normal((channels, 1, 3, 3)), group=channels, pads=[1] * 4)
    if kind == "MatMul":
        rows = g.node("Transpose", x, perm=[0, 2, 3, 1])
        product = g.node("MatMul", rows, g.normal((channels, channels)) / channels)
        return g.node("Transpose", product, perm=[0, 3, 1, 2])
    if kind == "attention":
        scores = g.node("MatMul", x, g.node("Transpose", x, perm=[0, 1, 3, 2]))
        return g.node("MatMul", g.node("Softmax", g.node("Tanh", scores)), x)
    if kind == "pool":
        return g.node(g.choice(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], pads=[1] * 4)
    if g.chance():
        return g.node("Gather", x, g.numbers.permutation(channels), axis=1)
    return g.node("Softmax", x, axis=g.randrange(4))


@pytest.mark.parametrize("seed", range(9))
def test_residuals_that_may_still_be_needed(seed):
    g = Sketch(seed)
    channels = g.choice([1, 3, 16, 32])
    sizes = [g.size((1, 2, 6, 13), empty=False) for _ in range(2)]
    values = [g.view([g.size((1, 2), empty=False), channels, *sizes])]
    for _ in range(g.randint(2, 5)):
        y = draw_layer(g, g.choice(values[-2:]), channels)
        for residual in g.choices(values[-3:], k=g.randint(0, 2)):
            if g.chance(0.2):
                residual = g.node("Slice", residual, [-1], [-(2**63)], [1], [-1])
            y = g.node(g.choice(["Add", "Sub"]), y, residual)
        values.append(g.node("Tanh", y))
    if g.chance(0.3):
        joined = g.node("Concat", g.choice(values), values[-1], axis=1)
        values.append(g.node("Add", draw_layer(g, g.node("Neg", joined), 2 * channels), joined))
    g.check(values[-1], *g.sample(values[1:-1], g.randint(0, 1)), atol=2e-4)


@pytest.mark.parametrize("seed", range(6))
def test_dense_residuals_with_a_lone_row(seed):
    g = Sketch(seed)
    depth, columns = g.choice([1, 7, 130]), g.choice([1, 9, 64, 131, 300])
    x = g.view([g.size((1, 1, 2, 7, 25, 241)), depth])
    hidden = g.node("MatMul", x, g.normal((depth, columns)) / depth)
    inner = g.node("MatMul", g.node("Relu", hidden), g.normal((columns, columns)) / columns)
    g.check(g.node("Add", inner, hidden), using="MatMul")


def test_rows_that_a_stride_passes_over_take_no_scratch():
    g = Sketch(0)
    wide = g.node("Conv", g.input([1, 3, 4, 4]), g.normal((16, 3, 1, 1)))
    y = g.node("Conv", wide, g.normal((16, 1, 3, 3)), group=16, strides=[10_000, 1])
    scratch = [launch.kernel.scratch for launch in g.check(y, using="Separable").launches]
    assert max(scratch) < 1000
