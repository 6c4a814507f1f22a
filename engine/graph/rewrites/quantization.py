"""Bringing quantised nodes to the forms that fuse, and that kernels take. No result changes."""

import math

import numpy as np
from onnx import TensorProto, helper

from engine.dims import Shape
from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule
from engine.ops import table
from engine.ops.claims import is_static
from engine.ops.integer_products import EXACT_TERMS
from engine.ops.private import PRIVATE

_CODES = (np.int8, np.uint8)


@rule("QuantizeLinear", "DequantizeLinear")
def broadcast_parameters(g: Rewriter, node: Node) -> list[Value] | None:
    """Once its scale and zero point broadcast, the node is elementwise."""
    if not node.has_proven_shapes or node.attributes["block_size"]:
        return None
    (x, *parameters), axis = node.reads(), node.attributes["axis"]
    aligned = [_along(g, parameter, axis, x.operand.shape) for parameter in parameters]
    if None in aligned:
        return None
    operator = table.find(node.name.removesuffix("Linear"), PRIVATE)
    assert operator is not None
    attributes = {name: node.attributes[name] for name in operator.attribute_defaults}
    return g.add(operator, [x, *aligned], attributes, like=node.outputs)


def is_byte_product(node: Node) -> bool:
    """Whether it is unsigned bytes times constant signed ones, in fours and with no zero point."""
    a, b, *zero_points = node.inputs
    if not (a and b and b.constant is not None) or node.name != "MatMulInteger" or any(zero_points):
        return False
    is_in_fours = b.constant.ndim == 2 and b.constant.size > 0 and len(b.constant) % 4 == 0
    return a.dtype == np.uint8 and b.dtype == np.int8 and is_in_fours


@rule("MatMulInteger")
def multiply_bytes(g: Rewriter, node: Node) -> Value | None:
    """`(a - zero) b` as `a b - zero * sum(b)`, which is the same even if int32 wraps around."""
    a, b, a_zero, b_zero = node.inputs
    if not (g.multiplies_bytes and a and b and node.has_proven_shapes) or is_byte_product(node):
        return None
    if a.dtype not in _CODES or b.dtype not in _CODES or b.constant is None:
        return None
    centered = _centered(g, b, b_zero, -1)
    weights = centered.constant if centered else None
    if weights is None or weights.ndim != 2 or not weights.size or len(weights) % 4:
        return None
    zero = _along(g, a_zero, -2, a.operand.shape) if a_zero else Value.of(np.zeros((), a.dtype))
    if zero is None or weights.min() < -128 or weights.max() > 127:
        return None

    zero = g.Cast(zero, to=TensorProto.INT32)
    if a.dtype == np.int8:
        a = g.Cast(g.Add(g.Cast(a, to=TensorProto.INT16), 128), to=TensorProto.UINT8)
        zero = g.Add(zero, 128)
    inputs = [a, Value.of(weights.astype(np.int8)), None, None]
    (sums,) = g.add(node.operator, inputs, node.attributes, like=node.outputs)
    correction = g.Mul(zero, Value.of(weights.sum(axis=0, dtype=np.int32)))
    return g.reshape(g.Sub(sums, correction), node.output.operand.shape)


@rule("MatMulInteger", "ConvInteger")
def subtract_zero_points(g: Rewriter, node: Node) -> list[Value] | None:
    """Codes less their zero point fit int16, and then padding is zero and sums need no correction.

    The subtraction fuses with whatever made the codes, or folds.
    """
    a, b, a_zero, b_zero = node.inputs
    if not (a and b and node.has_proven_shapes and a.dtype in _CODES and b.dtype in _CODES):
        return None
    if g.multiplies_bytes and is_byte_product(node):
        return None
    a_axis, b_axis = (-2, -1) if node.name == "MatMulInteger" else (None, 0)
    if b_zero and b_zero.constant is not None and not b_zero.constant.any():
        b_zero = None
    needs_no_copy = b.constant is not None and b_zero is None
    centered = (
        _centered(g, a, a_zero, a_axis),
        b if needs_no_copy else _centered(g, b, b_zero, b_axis),
    )
    if None in centered:
        return None
    return g.add(node.operator, [*centered, None, None], node.attributes, like=node.outputs)


@rule("ConvInteger")
def convolve_thin_groups_as_floats(g: Rewriter, node: Node) -> Value | None:
    """Depthwise filters have no channels to pair, and so few terms that float32 is exact."""
    x, w, *zero_points = node.inputs
    if not (x and w and node.has_proven_shapes and w.constant is not None) or any(zero_points):
        return None
    _, channels, *kernel = w.constant.shape
    is_thin = node.attributes["group"] > 1 and channels % 2
    if not is_thin or channels * math.prod(kernel) > EXACT_TERMS:
        return None
    floats = (g.Cast(operand, to=TensorProto.FLOAT) for operand in (x, w))
    return g.Cast(g.Conv(*floats, **node.attributes), to=TensorProto.INT32)


@rule("MaxPool")
def pool_codes_as_floats(g: Rewriter, node: Node) -> Value | None:
    x = node.inputs[0]
    if not (x and node.has_proven_shapes and x.dtype in _CODES and len(node.outputs) == 1):
        return None
    dtype = x.operand.dtype
    peaks = g.MaxPool(g.Cast(x, to=TensorProto.FLOAT), **node.attributes)
    # A window that holds only padding gives the lowest value of its type.
    return g.Cast(g.Max(peaks, np.iinfo(dtype).min), to=helper.np_dtype_to_tensor_dtype(dtype))


def _centered(g: Rewriter, codes: Value, zero: Value | None, axis: int | None) -> Value | None:
    if zero is None:
        return g.Cast(codes, to=TensorProto.INT16)
    aligned = _along(g, zero, axis, codes.operand.shape)
    return aligned and g.Sub(*(g.Cast(x, to=TensorProto.INT16) for x in (codes, aligned)))


def _along(g: Rewriter, parameter: Value, axis: int | None, shape: Shape) -> Value | None:
    """One value, or one for each slice along `axis`, made to broadcast. None for anything else."""
    if parameter.shape is None:
        return None
    if all(dim == 1 for dim in parameter.shape):
        return parameter if len(parameter.shape) <= len(shape) else g.reshape(parameter, ())
    if axis is None or not -len(shape) <= axis < len(shape) or len(parameter.shape) != 1:
        return None
    # Against a symbolic length, broadcasting leaves a guard.
    if parameter.shape[0] != shape[axis] and is_static([shape[axis]]):
        return None
    return g.reshape(parameter, (*parameter.shape, *[1] * (len(shape) - 1 - axis % len(shape))))
