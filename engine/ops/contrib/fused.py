"""What onnxruntime's optimiser fuses with matmuls, convolutions and activations, taken apart."""

from collections.abc import Sequence
from typing import Any

from engine.graph.builder import Builder
from engine.graph.ir import Value
from engine.ops.choices import choose
from engine.ops.contrib.spelling import MICROSOFT, add, rank_of
from engine.ops.table import lowering

# The activations that can be fused, and what their parameters are called in order.
_ACTIVATIONS = {
    "Clip": (),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@lowering("Gelu", domain=MICROSOFT)
@lowering("BiasGelu", domain=MICROSOFT)
def bias_gelu(g: Builder, x: Value, bias: Value | None) -> Any:
    return g.Gelu(add(g, x, bias))


@lowering("FastGelu", domain=MICROSOFT)
def fast_gelu(g: Builder, x: Value, bias: Value | None) -> Any:
    return g.Gelu(add(g, x, bias), approximate="tanh")


@lowering("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(g: Builder, x: Value, weights: Value, bias: Value | None) -> Any:
    return fast_gelu(g, g.MatMul(x, weights), bias)


@lowering("QuickGelu", domain=MICROSOFT)
def quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Any:
    return g.Mul(x, g.Sigmoid(x if alpha == 1 else g.Mul(x, alpha)))


@lowering("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(g: Builder, x: Value, bias: Value) -> Any:
    values, gates = g.Split(g.Add(x, bias), axis=-1, num_outputs=2, outputs=2)
    return g.Mul(values, g.Gelu(gates))


@lowering("BiasAdd", domain=MICROSOFT)
def bias_add(g: Builder, x: Value, bias: Value, skip: Value) -> Any:
    return add(g, x, bias, skip)


@lowering("FusedConv", domain=MICROSOFT)
def fused_conv(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str | None = None,
    dilations: Sequence[int] | None = None,
    group: int | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Any:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "strides": strides}
    y = g.Conv(x, weights, bias, auto_pad=auto_pad, group=group, pads=pads, **window)
    y = add(g, y, residual)
    if activation == "Clip":
        return g.Clip(y, *activation_params)
    if not activation:
        return y
    names = choose("activation", activation, _ACTIVATIONS)
    return getattr(g, activation)(y, **dict(zip(names, activation_params, strict=False)))


@lowering("NhwcConv", domain=MICROSOFT)
def nhwc_conv(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    auto_pad: str | None = None,
    dilations: Sequence[int] | None = None,
    group: int | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Any:
    """Both the image and the weights have their channels last."""
    x, weights = (g.Transpose(tensor, perm=[0, 3, 1, 2]) for tensor in (x, weights))
    y = g.Conv(
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    return g.Transpose(y, perm=[0, 2, 3, 1])


@lowering("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Any:
    y = g.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if not activation:
        return y
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    names = choose("activation", activation, _ACTIVATIONS)
    return getattr(g, activation)(y, **{name: given[name] for name in names})


@lowering("TransposeMatMul", domain=MICROSOFT)
@lowering("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    g: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Any:
    y = g.MatMul(_transposed(g, a, transA, transBatchA), _transposed(g, b, transB, transBatchB))
    return y if alpha == 1 else g.Mul(y, alpha)


def _transposed(g: Builder, x: Value, matrix: int, batch: int) -> Any:
    """`batch` says that the matrices' rows come before the batch axes; `matrix` swaps the two."""
    if x.shape is None and not batch:
        return g.Einsum(x, equation="...ij->...ji") if matrix else x
    axes = list(range(rank_of(x, "a transposed operand")))
    if batch:
        axes = [*axes[1:-1], *axes[:1], *axes[-1:]]
    if matrix:
        axes[-2:] = reversed(axes[-2:])
    return x if axes == sorted(axes) else g.Transpose(x, perm=axes)
