"""Activation functions. Each is a formula that the compiler can trace, and NaN stays NaN."""

import math

from engine.ops.choices import check_choice
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import widened
from engine.ops.table import op


@op("Relu", elementwise=True)
@widened
def relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0)


@op("LeakyRelu", elementwise=True)
@widened
def leaky_relu(xp: Namespace, x: Array, *, alpha: float = 0.01) -> Array:
    return xp.where(x < 0, x * alpha, x)


@op("PRelu", since=7, elementwise=True)
def parametric_relu(xp: Namespace, x: Array, slope: Array) -> Array:
    return xp.where(x < 0, x * slope, x)


@op("ThresholdedRelu", elementwise=True)
@widened
def thresholded_relu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0.0)


@op("Clip", elementwise=True)
def clip(xp: Namespace, x: Array, min: Array = None, max: Array = None) -> Array:
    # Before opset 11 the bounds are attributes, and so float32 whatever `x` is.
    if min is not None:
        x = xp.maximum(x, min.astype(x.dtype, copy=False))
    if max is not None:
        x = xp.minimum(x, max.astype(x.dtype, copy=False))
    return x


@op("Shrink", elementwise=True)
@widened
def shrink(xp: Namespace, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0.0))


@op("Elu", elementwise=True)
@widened
def elu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, xp.expm1(x) * alpha, x)


@op("Selu", elementwise=True)
@widened
def selu(xp: Namespace, x: Array, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Array:
    return elu(xp, x, alpha=alpha) * gamma


@op("Celu", elementwise=True)
@widened
def celu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, xp.expm1(x / alpha) * alpha, x)


@op("Gelu", elementwise=True)
@widened
def gelu(xp: Namespace, x: Array, *, approximate: str = "none") -> Array:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        gate = xp.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        gate = xp.erf(x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1.0)


@op("Sigmoid", elementwise=True)
@widened
def sigmoid(xp: Namespace, x: Array) -> Array:
    return 1.0 / (xp.exp(-x) + 1.0)


@op("HardSigmoid", elementwise=True)
@widened
def hard_sigmoid(xp: Namespace, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xp.minimum(xp.maximum(x * alpha + beta, 0.0), 1.0)


@op("Swish", elementwise=True)
@widened
def swish(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return x / (xp.exp(x * -alpha) + 1.0)


@op("HardSwish", elementwise=True)
@widened
def hard_swish(xp: Namespace, x: Array) -> Array:
    return x * hard_sigmoid(xp, x, alpha=1 / 6, beta=0.5)


@op("Softplus", elementwise=True)
@widened
def softplus(xp: Namespace, x: Array) -> Array:
    # log(exp(x) + 1), arranged so that nothing overflows.
    return xp.maximum(x, 0.0) + xp.log1p(xp.exp(-xp.abs(x)))


@op("Softsign", elementwise=True)
@widened
def softsign(xp: Namespace, x: Array) -> Array:
    return x / (xp.abs(x) + 1.0)


@op("Mish", elementwise=True)
@widened
def mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(softplus(xp, x))
