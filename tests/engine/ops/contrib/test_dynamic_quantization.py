from functools import partial

import numpy as np

from tests.engine.ops import oracle
from tests.engine.ops.one_node import f32
from tests.engine.ops.oracle import Draw, seeds

agree = partial(oracle.agree, domain="com.microsoft")


@seeds(6)
def test_matmuls(draw):
    columns, bias = draw.one([], [5]), draw.one(None, draw.normal(5))
    b, scale = draw.codes(np.uint8, 40, 5), draw.uniform(0.01, 0.02, *columns)
    zero = draw.one(None, draw.codes(np.uint8, *columns))
    agree("DynamicQuantizeMatMul", draw.normal(2, 3, 40), b, scale, zero, bias)
    a = draw.codes(np.uint8, 2, 3, 40)
    agree("MatMulIntegerToFloat", a, b, f32(0.03), scale, np.uint8(99), zero, bias)


@seeds(4)
def test_lstm_is_within_the_rounding_of_activations(draw):
    shape = draw.one([2], [2, 24])
    scales = [draw.uniform(0.001, 0.003, *shape), np.full(shape, 128, np.uint8)] * 2
    weights = draw.codes(np.uint8, 2, 4, 24), draw.codes(np.uint8, 2, 6, 24), draw.normal(2, 48)
    inputs = draw.normal(5, 3, 4), *weights, *[None] * 4, *scales
    agree(
        "DynamicQuantizeLSTM",
        *inputs,
        direction="bidirectional",
        hidden_size=6,
        outputs=3,
        atol=5e-3,
    )


@seeds(4)
def test_attention(draw):
    columns = draw.one([], [24])
    agree(
        "QAttention",
        *(draw.codes(np.uint8, 2, 5, 8), draw.codes(np.uint8, 8, 24), draw.normal(24)),
        *(f32(0.01), draw.uniform(0.003, 0.006, *columns), np.array([5, 3], np.int32)),
        *(np.uint8(128), np.full(columns, 120, np.uint8)),
        num_heads=2,
        unidirectional=draw.one(0, 1),
    )


def test_embedding():
    draw = Draw(0)
    ids, segments = (np.array(draw.ints(0, high, (2, 4)), np.int32) for high in (6, 1))
    tables = [draw.codes(np.uint8, *shape) for shape in ([7, 8], [5, 8], [2, 8], [8], [8])]
    mask = np.array([[1, 1, 1, 0], [1, 1, 0, 0]], np.int32)
    parameters = *draw.uniform(0.01, 0.02, 5), *draw.codes(np.uint8, 5)
    agree("QEmbedLayerNormalization", ids, segments, *tables, mask, *parameters, outputs=2)
