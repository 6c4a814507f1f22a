"""Recipes for reductions, products, windows, normalisations and attention."""

from tests.engine.recipes.registry import index_axis, need, recipe, source, stretchable


@recipe
def reduce(g, x):
    name = g.choice(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
    axes = g.maybe(g.axes(x.ndim), g.axes(x.ndim))
    return g.node(f"Reduce{name}", g.node("Tanh", x), axes=axes, keepdims=g.maybe(0))


@recipe
def reduce_product(g, x):
    return g.node("ReduceProd", g.node("Tanh", x), axes=g.axes(x.ndim), keepdims=g.maybe(0))


@recipe
def running_sum(g, x):
    return g.node("CumSum", x, g.axis(x.ndim), exclusive=g.maybe(1), reverse=g.maybe(1))


@recipe
def softmax(g, x):
    need(x.ndim >= 2)
    return g.node(g.choice(["Softmax", "LogSoftmax"]), x, axis=g.maybe(index_axis(g, x.ndim)))


@recipe
def dropout(g, x):
    return g.node("Dropout", x, ratio=g.maybe(0.25))


@recipe
def matmul(g, x):
    need(x.ndim)
    batch = stretchable(g, x.shape[:-2]) if g.chance() else []
    free = g.choice([1, 3, 16, 21])
    if g.chance(0.2):
        return g.node("MatMul", g.tensor(g.floats([*batch, free, x.shape[-2:][0]]) / 2), x)
    shape = [x.shape[-1]] if g.chance(0.1) else [*batch, x.shape[-1], free]
    return g.node("MatMul", x, g.tensor(g.floats(shape) / 2))


@recipe
def gemm(g, x):
    need(x.ndim == 2)
    flip_a, flip_b = g.randint(0, 1), g.randint(0, 1)
    rows, inner, columns = *x.shape[:: -1 if flip_a else 1], g.randint(1, 20)
    b = g.tensor(g.floats([columns, inner] if flip_b else [inner, columns]))
    c = [g.tensor(g.floats(stretchable(g, [rows, columns])))] if g.opset < 11 or g.chance() else []
    factors = {"alpha": g.maybe(0.5), "beta": g.maybe(0.0, -2.0)}
    return g.node("Gemm", x, b, *c, transA=flip_a, transB=flip_b, **factors)


@recipe
def einsum(g, x):
    need(x.ndim >= 2)
    other = g.tensor(g.floats([3, x.shape[-1]]))
    return g.node("Einsum", x, other, equation=g.choice(["...ij,kj->...ki", "...j, kj -> ...k"]))


def sliding(g, sizes, dilate=True):
    """A window that fits. onnxruntime refuses or mistakes dilations with automatic padding."""
    rank = len(sizes)
    need(1 <= rank <= 3)
    kernel = g.choice([g.ints(rank, 1, 4), [3] * rank, [1] * rank])
    layout = {"kernel_shape": kernel, "strides": g.maybe(g.ints(rank, 1, 3))}
    if g.chance(0.25):
        need(all(s <= k for s, k in zip(layout["strides"] or [], kernel, strict=False)))
        return layout | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER"])}
    pads = [g.randint(0, taps - 1) for taps in kernel * 2] if g.chance(0.7) else [0] * 2 * rank
    dilations = g.ints(rank, 1, 2) if dilate and g.chance(0.3) else None
    for i, size in enumerate(sizes):
        gap = dilations[i] if dilations else 1
        need(gap <= size and (kernel[i] - 1) * gap < size + pads[i] + pads[rank + i])
    return layout | {"pads": pads, "dilations": dilations}


def grouping(g, x):
    """The number of groups, and of input and output channels in each."""
    need(x.ndim >= 3)
    group = g.choice([1, *(n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0)])
    return group, x.shape[1] // group, g.choice([1, 1, 2, 5, 16])


@recipe
def conv(g, x):
    (group, inner, outer), layout = grouping(g, x), sliding(g, x.shape[2:])
    weight = g.tensor(g.floats([group * outer, inner, *layout["kernel_shape"]]) / 4)
    bias = [g.tensor(g.floats(group * outer))] if g.chance() else []
    if g.chance():
        del layout["kernel_shape"]
    return g.node("Conv", x, weight, *bias, group=group, **layout)


@recipe
def conv_transpose(g, x):
    (group, inner, outer), layout = grouping(g, x), sliding(g, x.shape[2:])
    kernel, pads = layout["kernel_shape"], layout.get("pads", [0] * 6)
    need(
        all(
            pads[i] + pads[len(kernel) + i] < size + kernel[i] - 1
            for i, size in enumerate(x.shape[2:])
        )
    )
    if layout["strides"] and "pads" in layout:
        layout["output_padding"] = g.maybe([g.randrange(stride) for stride in layout["strides"]])
    if "pads" in layout and not layout["dilations"] and g.chance(0.2):
        steps = zip(x.shape[2:], layout["strides"] or [1] * len(kernel), kernel, strict=True)
        full = [(size - 1) * stride + taps for size, stride, taps in steps]
        layout |= {"pads": None, "output_shape": [max(n - g.randint(0, 3), 1) for n in full]}
    weight = g.tensor(g.floats([group * inner, outer, *kernel]) / 4)
    bias = [g.tensor(g.floats(group * outer))] if g.chance() else []
    return g.node("ConvTranspose", x, weight, *bias, group=group, **layout)


@recipe
def pool(g, x):
    name = g.choice(["MaxPool", "AveragePool", "LpPool"])
    layout = sliding(g, x.shape[2:])
    if "pads" in layout:
        layout["ceil_mode"] = g.maybe(1)
    if name == "AveragePool":
        layout["count_include_pad"] = g.maybe(1)
    return g.node(name, x, p=g.maybe(1, 3) if name == "LpPool" else None, **layout)


@source
def pool_with_indices(g, x):
    need(g.opset >= 8)
    layout = sliding(g, x.shape[2:])
    return g.node("MaxPool", x, storage_order=g.maybe(1), outputs=2, **layout)


@recipe
def global_pool(g, x):
    need(x.ndim >= 3)
    return g.node(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)


@recipe
def channel_norm(g, x):
    need(x.ndim >= 3)
    channels = x.shape[1]
    scale, bias, mean = (g.tensor(g.floats(channels)) for _ in range(3))
    name = g.choice(["Batch", "Batch", "Instance", "Group"]) + "Normalization"
    if name == "BatchNormalization":
        variance = g.tensor(g.floats(channels, 0.5, 2))
        return g.node(name, x, scale, bias, mean, variance, epsilon=g.maybe(0.25))
    need(name == "InstanceNormalization" or g.opset >= 21)
    groups = grouping(g, x)[0] if name == "GroupNormalization" else None
    return g.node(name, x, scale, bias, epsilon=0.125, num_groups=groups)


@recipe
def layer_norm(g, x):
    axis = g.choice([-1, g.axis(x.ndim)])
    scale, bias = (g.tensor(g.floats(x.shape[axis:])) for _ in range(2))
    if g.chance():
        return g.node("RMSNormalization", x, scale, axis=axis, epsilon=0.125)
    outputs = g.choice([1, 1, 3])
    return g.node(
        "LayerNormalization", x, scale, B=g.maybe(bias), axis=axis, epsilon=0.125, outputs=outputs
    )


@source
def other_norm(g, x):
    if x.ndim == 4:
        return g.node("LRN", x, size=g.choice([1, 3, 5]), alpha=0.5, bias=g.maybe(2.0))
    return g.node("LpNormalization", x, axis=g.axis(x.ndim), p=g.maybe(1))


def head_count(g, x):
    need(x.ndim in (3, 4))
    if x.ndim == 4:
        return x.shape
    heads = g.choice([n for n in (1, 2, 4) if x.shape[2] % n == 0])
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads


@recipe
def attention(g, x):
    batch, heads, queries, size = head_count(g, x)
    shared, width = g.choice([n for n in (1, 2, heads) if heads % n == 0]), g.choice([size, 3])
    past = g.maybe(None, 1, 4)
    new = queries if past else g.choice([queries, 2, 9])
    k, v = (
        g.input(g.floats([batch, shared, new, n] if x.ndim == 4 else [batch, new, shared * n]))
        for n in (size, width)
    )
    named = {"is_causal": g.maybe(1), "scale": g.maybe(0.5), "softcap": g.maybe(None, 2.0)}
    if x.ndim == 3:
        named |= {"q_num_heads": heads, "kv_num_heads": shared}
    if g.chance():
        leading = g.choice([[], [batch, 1], [batch, heads], [1, 1]])
        mask = g.floats([*leading, queries, new + (past or 0)])
        mask[..., 0] = 1  # Every query sees some key.
        named["attn_mask"] = g.tensor(mask > 0 if g.chance() else mask)
    if past:
        named["past_key"] = g.input(g.floats([batch, shared, past, size]))
        named["past_value"] = g.input(g.floats([batch, shared, past, width]))
    return g.node("Attention", x, k, v, outputs=3 if past else 1, **named)


@recipe
def rotary(g, x):
    batch, heads, length, size = head_count(g, x)
    need(size % 2 == 0)
    rotated = g.maybe(2)
    positions = g.maybe(g.tensor(g.indices([batch, length], 0, 19)))
    shape = [20] if positions else [batch, length]
    cos, sin = (g.tensor(g.floats([*shape, (rotated or size) // 2])) for _ in range(2))
    named = {"rotary_embedding_dim": rotated, "interleaved": g.maybe(1), "num_heads": heads}
    return g.node("RotaryEmbedding", x, cos, sin, position_ids=positions, **named)
