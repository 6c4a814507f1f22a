"""Recipes for elementwise operators."""

import numpy as np
from onnx import TensorProto

from tests.engine.recipes.registry import need, recipe, source, stretchable


@recipe
def activation(g, x):
    alpha = {"alpha": g.maybe(0.25, 1.5)}
    options = {
        "Gelu": {"approximate": g.maybe("tanh")},
        "HardSigmoid": alpha | {"beta": g.maybe(0.0)},
        "Selu": alpha | {"gamma": g.maybe(2.0)},
        "Clip": {"min": g.maybe(0.0, -0.5), "max": g.maybe(0.0, 1.0)},
    }
    options |= dict.fromkeys(["Celu", "Elu", "LeakyRelu", "Swish"], alpha)
    plain = "Abs Atan Cos Erf HardSwish Identity Mish Neg Relu Sigmoid Softplus Softsign Tanh"
    name = g.choice([*options, *plain.split()])
    return g.node(name, x, **options.get(name, {}))


@recipe
def positive_math(g, x):
    positive = g.node("Add", g.node("Abs", x), 0.5)
    name = g.choice(["Log", "Sqrt", "Reciprocal", "Pow", "Div", "Exp"])
    if name == "Pow":
        return g.node(name, positive, g.choice([2.0, 3.0, 0.5, -1.0, 1.25]))
    if name == "Exp":
        return g.node(name, g.node("Neg", positive))
    return g.node(name, x, positive) if name == "Div" else g.node(name, positive)


@recipe
def binary(g, x):
    name = g.choice(["Add", "Sub", "Mul", "PRelu", "Sum", "Mean", "Max", "Min"])
    is_variadic = name in ("Sum", "Mean", "Max", "Min")
    need(g.opset >= 8 or not is_variadic)
    others = g.randint(0, 2) if is_variadic else 1
    operands = [x, *(g.tensor(g.floats(stretchable(g, x.shape))) for _ in range(others))]
    return g.node(name, *(operands if name == "PRelu" or g.chance() else operands[::-1]))


@source
def rounding(g, x):
    name = g.choice(["Floor", "Ceil", "Round", "Sign", "Shrink", "ThresholdedRelu", "Cast"])
    if name != "Cast":
        return g.node(name, x)
    to = g.choice([TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.DOUBLE])
    return g.node("Cast", g.node("Cast", x, to=to), to=TensorProto.FLOAT)


@source
def select(g, x):
    need(g.opset >= 11)
    other = g.tensor(g.floats(stretchable(g, x.shape)))
    mask = g.node(g.choice(["Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"]), x, other)
    if g.chance():
        flags = g.tensor(g.floats(stretchable(g, x.shape)) > 0)
        mask = g.node(g.choice(["And", "Or", "Xor"]), g.node("Not", mask), flags)
    return g.node("Where", mask, x, other)


@source
def integers(g, x):
    need(g.opset >= 12)
    to, dtype = g.choice([(TensorProto.INT32, np.int32), (TensorProto.INT64, np.int64)])
    whole = g.node("Cast", g.node("Mul", x, 8.0), to=to)
    other = g.indices(stretchable(g, x.shape), -3, 3)
    name = g.choice(["Add", "Mul", "Div", "Mod", "Max", "BitwiseXor", "BitwiseAnd"])
    fmod = g.maybe(1) if name == "Mod" else None
    return g.node(name, whole, g.tensor(np.where(other, other, 5).astype(dtype)), fmod=fmod)
