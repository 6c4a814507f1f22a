"""What onnxruntime's dynamic quantiser writes: 8-bit weights between float activations."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.contrib.spelling import MICROSOFT, add
from engine.ops.forwarding import attributes_of
from engine.ops.recurrent import lstm
from engine.ops.spelling import as_type_of, widened
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    g: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Any:
    sums = g.Cast(g.MatMulInteger(a, b, a_zero, b_zero), to=np.float32)
    step = g.Mul(widened(g, a_scale), widened(g, b_scale))
    return add(g, as_type_of(g, g.Mul(sums, step), a_scale), bias)


@lowering("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    g: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Any:
    codes, a_scale, a_zero = g.DynamicQuantizeLinear(a, outputs=3)
    return matmul_integer_to_float(g, codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@lowering("DynamicQuantizeLSTM", domain=MICROSOFT)
@attributes_of(lstm)
def dynamic_quantize_lstm(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    **attributes: Any,
) -> Any:
    """Activations stay unrounded, so the result is nearer to the float model than onnxruntime's."""

    def restored(codes: Any, scale: Any, zero: Any) -> Any:
        # The codes are transposed, with a scale for each direction or for each of its columns.
        scale, zero = (g.Reshape(parameter, [0, -1, 1]) for parameter in (scale, zero))
        real = g.Cast(g.Transpose(codes, perm=[0, 2, 1]), to=np.float32)
        return g.Mul(g.Sub(real, g.Cast(zero, to=np.float32)), scale)

    defaults = inspect.signature(lstm).parameters
    return g.LSTM(
        x,
        restored(w, w_scale, w_zero),
        restored(r, r_scale, r_zero),
        *(bias, lengths, initial_h, initial_c, peepholes),
        **{name: value for name, value in attributes.items() if value != defaults[name].default},
        outputs=3,
    )


@lowering("QAttention", domain=MICROSOFT)
def quantized_attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    do_rotary: int | None = None,
    mask_filter_value: float | None = None,
    past_present_share_buffer: int | None = None,
    scale: float | None = None,
    unidirectional: int = 0,
    outputs: int,
) -> Any:
    return g.Attention(
        g.DequantizeLinear(x, x_scale, x_zero),
        g.DequantizeLinear(weights, weight_scale, weight_zero, axis=1),
        *(bias, mask_index, past),
        num_heads=num_heads,
        do_rotary=do_rotary,
        mask_filter_value=mask_filter_value,
        past_present_share_buffer=past_present_share_buffer,
        scale=scale,
        unidirectional=unidirectional,
        outputs=outputs,
        domain=MICROSOFT,
    )


@lowering("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    g: Builder,
    input_ids: Value,
    segment_ids: Value | None,
    *rest: Value | None,
    epsilon: float = 1e-12,
) -> Any:
    """`rest` is five tables of codes, the mask, their five scales and their five zero points."""
    if len(rest) != 16:
        raise ValueError(f"it takes 18 inputs, not {2 + len(rest)}")
    triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    tables = [codes and g.DequantizeLinear(codes, scale, zero) for codes, scale, zero in triples]
    return g.EmbedLayerNormalization(
        input_ids, segment_ids, *tables, rest[5], epsilon=epsilon, outputs=2, domain=MICROSOFT
    )
