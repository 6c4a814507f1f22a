from functools import partial

import ml_dtypes
import numpy as np
import pytest

from engine import ModelError
from tests.engine.ops import oracle
from tests.engine.ops.one_node import apply, ramp
from tests.engine.ops.oracle import seeds

agree = partial(oracle.agree, domain="com.microsoft", atol=1e-4)


@seeds(16)
def test_matmul_n_bits(draw):
    bits, block, depth = draw.one(2, 4, 4, 8), draw.one(16, 32), draw.one(32, 40, 96)
    blocks = -(-depth // block)
    zero_points = [None, draw.codes(np.uint8, 5, -(-blocks * bits // 8))]
    if bits == 4:
        zero_points.append(draw.uniform(6, 9, 5, blocks))
    agree(
        "MatMulNBits",
        draw.normal(2, 3, depth),
        draw.codes(np.uint8, 5, blocks, block * bits // 8),
        draw.uniform(0.01, 0.02, 5, blocks),
        *(draw.one(*zero_points), None, draw.one(None, draw.normal(5))),
        constants=[1, 2, 3, 5],
        K=depth,
        N=5,
        bits=bits,
        block_size=block,
    )


@seeds(2)
def test_rows_may_name_their_blocks(draw):
    # onnxruntime drops constant zero points when it is given g_idx, so there are none here.
    weights = draw.codes(np.uint8, 5, 2, 8), draw.uniform(0.01, 0.02, 5, 2), None
    order = draw.rng.permutation(32).astype(np.int32) // 16
    sizes = {"K": 32, "N": 5, "block_size": 16}
    agree("MatMulNBits", draw.normal(3, 32), *weights, order, constants=[1, 2, 3, 4], **sizes)


@pytest.mark.parametrize("bits", [3, 5, 6, 7])
def test_codes_may_straddle_bytes(bits):
    codes = [(5 * k + 1) % 2**bits for k in range(16)]
    stream = sum(code << k * bits for k, code in enumerate(codes)).to_bytes(2 * bits, "little")
    inputs = (
        np.eye(16, dtype="f"),
        np.frombuffer(stream, np.uint8).reshape(1, 1, -1),
        np.ones(1, "f"),
    )
    options = {"K": 16, "N": 1, "bits": bits, "block_size": 16, "constants": ["x1", "x2"]}
    y = apply("MatMulNBits", *inputs, domain="com.microsoft", **options)
    assert y.ravel().tolist() == [code - 2 ** (bits - 1) for code in codes]


@pytest.mark.parametrize("codebook", [0, 1])
@seeds(2)
def test_matmul_bnb4(codebook, draw):
    inputs = draw.normal(3, 24), draw.codes(np.uint8, 60), draw.uniform(0.5, 1, 8)
    agree("MatMulBnb4", *inputs, constants=[1, 2], K=24, N=5, block_size=16, quant_type=codebook)


@seeds(12)
def test_gather_from_four_bit_tensors(draw):
    dtype, blocked = draw.one(ml_dtypes.int4, ml_dtypes.uint4), draw.one(0, 1)
    shape = [3, 32] if blocked == 0 else [40, 2]
    data, zeros = (draw.codes(np.uint8, *s).astype(dtype) for s in ([40, 32], shape))
    agree(
        "GatherBlockQuantized",
        *(data, np.array(draw.ints(-30, 30, (2, 3))), draw.uniform(1, 2, *shape)),
        draw.one(None, zeros),
        constants=[0, 2, 3],
        block_size=16,
        gather_axis=draw.one(0, 1),
        quantize_axis=blocked,
    )


@seeds(8)
def test_gather_from_packed_bytes(draw):
    bits = draw.one(4, 8)
    agree(
        "GatherBlockQuantized",
        draw.codes(np.uint8, 7, 64 * bits // 8),
        *(np.array(draw.ints(0, 6, (2, 3))), draw.uniform(1, 2, 7, 4)),
        draw.one(None, draw.codes(np.uint8, 7, 4 * bits // 8)),
        constants=[0, 2, 3],
        bits=bits,
        block_size=16,
    )


def test_weights_must_be_constant():
    inputs = ramp(1, 16), np.zeros((1, 1, 8), np.uint8), ramp(1)
    with pytest.raises(ModelError, match="must be an initialiser"):
        apply("MatMulNBits", *inputs, domain="com.microsoft", K=16, N=1, block_size=16)
