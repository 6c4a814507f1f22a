"""Operators of each family, at sizes that real models give them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.operators.workload import ML, Fed, Workload, node
from benchmarks.tensors import Array, noise

Workloads = Iterator[Workload]

TOKENS = (8, 128, 768)
IMAGE = (1, 64, 56, 56)


def weights(*shape: int) -> Array:
    return noise(*shape, seed=1) * 0.05


def uniform(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).random(shape, np.float32)


def integers(limit: int, *shape: int, dtype: Any = np.int64) -> Array:
    return np.random.default_rng(0).integers(limit, size=shape).astype(dtype)


def scalar(value: float, dtype: Any = np.float32) -> Array:
    return np.array(value, dtype)


def words(*shape: int) -> Array:
    return np.char.add("Word", integers(1000, *shape).astype(str)).astype(object)


def elementwise() -> Workloads:
    x, other = noise(*TOKENS), Fed(noise(*TOKENS, seed=1))
    for operator in (
        "Relu",
        "Sigmoid",
        "Tanh",
        "Exp",
        "Erf",
        "Gelu",
        "HardSwish",
        "Softplus",
        "Sin",
    ):
        yield node(operator, x)
    yield node("Log", uniform(*TOKENS) + 1)
    yield node("Add", x, other)
    yield node("Mul", x, weights(768), note="broadcast")
    yield node("Pow", x, scalar(3))
    yield node("Clip", x, scalar(0), scalar(6))
    yield node("Greater", x, other)
    yield node("Where", x > 0, Fed(x), other)
    yield node("Cast", x, to=TensorProto.FLOAT16, note="to float16")


def reduction() -> Workloads:
    x = noise(*TOKENS)
    yield node("ReduceSum", x, [1], note="middle axis")
    for operator in ("ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"):
        yield node(operator, x, [-1])
    yield node("ArgMax", x, axis=-1)
    yield node("CumSum", x, scalar(1, np.int64))
    yield node("TopK", noise(8, 50257), [50], outputs=2)


def normalisation() -> Workloads:
    tokens, image = noise(*TOKENS), noise(*IMAGE)
    yield node("Softmax", noise(8, 12, 128, 128))
    yield node("LogSoftmax", noise(8, 50257))
    yield node("LayerNormalization", tokens, weights(768), weights(768))
    yield node("RMSNormalization", tokens, weights(768))
    yield node("BatchNormalization", image, *[uniform(64, seed=n) + 0.5 for n in range(4)])
    yield node("InstanceNormalization", image, weights(64), weights(64))
    yield node("GroupNormalization", image, weights(64), weights(64), num_groups=8)
    yield node("LRN", image, size=5)


def matrix() -> Workloads:
    heads = noise(8, 12, 128, 64)
    yield node("MatMul", noise(128, 768), weights(768, 3072))
    yield node("MatMul", noise(1, 768), weights(768, 3072))
    yield node("MatMul", heads, Fed(weights(8, 12, 64, 128)), note="batched")
    yield node("Gemm", noise(32, 2048), weights(1000, 2048), weights(1000), transB=1)
    yield node("Einsum", heads, Fed(weights(*heads.shape)), equation="bhqd,bhkd->bhqk")


def attention() -> Workloads:
    query, key, value = (noise(1, 12, 256, 64, seed=n) for n in range(3))
    yield node("Attention", query, Fed(key), Fed(value))
    yield node("Attention", query, Fed(key), Fed(value), is_causal=1, note="causal")
    angles = uniform(512, 32) * 6
    yield node("RotaryEmbedding", query, np.cos(angles), np.sin(angles), Fed(integers(512, 1, 256)))


def convolution() -> Workloads:
    x, same = noise(*IMAGE), [1, 1, 1, 1]
    yield node("Conv", x, weights(64, 64, 3, 3), weights(64), pads=same, note="3x3")
    yield node("Conv", x, weights(256, 64, 1, 1), note="1x1")
    yield node("Conv", x, weights(64, 1, 3, 3), pads=same, group=64, note="depthwise")
    photo = noise(1, 3, 224, 224)
    yield node("Conv", photo, weights(64, 3, 7, 7), pads=[3] * 4, strides=[2, 2], note="7x7")
    yield node("Conv", noise(1, 128, 4000), weights(128, 128, 7), dilations=[3], note="dilated")
    yield node("Conv", noise(1, 16, 16, 32, 32), weights(16, 16, 3, 3, 3), note="3x3x3")
    yield node("ConvTranspose", x, weights(64, 32, 4, 4), pads=same, strides=[2, 2])


def pooling() -> Workloads:
    yield node("MaxPool", noise(1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    yield node("AveragePool", noise(*IMAGE), kernel_shape=[3, 3], pads=[1] * 4)
    yield node("GlobalAveragePool", noise(8, 2048, 7, 7))


def recurrent() -> Workloads:
    for operator, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        matrices = weights(1, gates * 256, 128), weights(1, gates * 256, 256)
        yield node(operator, noise(64, 4, 128), *matrices, hidden_size=256)


def movement() -> Workloads:
    tokens, image = noise(*TOKENS), noise(*IMAGE)
    yield node("Transpose", noise(8, 128, 12, 64), perm=[0, 2, 1, 3])
    yield node("Transpose", image, perm=[0, 2, 3, 1], note="to channels last")
    yield node("Concat", image, Fed(image), axis=1)
    yield node("Split", tokens, axis=-1, num_outputs=3, outputs=3)
    yield node("Slice", tokens, [0], [768], [2], [2], note="strided")
    yield node("Pad", image, [0, 0, 1, 1] * 2, mode="reflect")
    yield node("Expand", noise(8, 1, 1, 128), [8, 12, 128, 128])
    yield node("Tile", image, [1, 1, 2, 2])
    yield node("DepthToSpace", image, blocksize=2)
    yield node("Trilu", noise(8, 256, 256))


def indexing() -> Workloads:
    table, rows = noise(4096, 256), np.random.default_rng(0).permutation(4096)[:1024, None]
    columns = uniform(4096, 256).argsort()[:, :64]
    yield node("Gather", noise(30522, 384), Fed(integers(30522, 8, 128)))
    yield node("GatherElements", table, Fed(columns), axis=1)
    yield node("GatherND", table, Fed(rows))
    yield node("ScatterElements", table, Fed(columns), Fed(weights(4096, 64)), axis=1)
    yield node("ScatterND", table, Fed(rows), Fed(weights(1024, 256)))
    yield node("OneHot", integers(1000, 1024), scalar(1000, np.int64), np.array([0, 1], np.float32))
    yield node("NonZero", table > 1)
    yield node("Compress", table, Fed(uniform(4096) > 0.5), axis=0)
    yield node("Unique", integers(5000, 100_000))


def vision() -> Workloads:
    x = noise(*IMAGE)
    for mode in ("nearest", "linear", "cubic"):
        yield node("Resize", x, None, None, [1, 64, 112, 112], mode=mode, note=mode)
    yield node("GridSample", x, Fed(uniform(1, 56, 56, 2) * 2 - 1))
    corners = uniform(2000, 2) * 40
    boxes = np.hstack([corners, corners + 4 + uniform(2000, 2, seed=1) * 12])
    images = Fed(np.zeros(100, np.int64))
    yield node("RoiAlign", x, Fed(boxes[:100]), images, output_height=7, output_width=7, opset=21)
    scores = Fed(uniform(1, 20, 2000, seed=2))
    yield node("NonMaxSuppression", boxes[None], scores, [100], scalar(0.5), scalar(0.3))


def signal() -> Workloads:
    yield node("DFT", noise(64, 1024, 1), onesided=1)
    window = np.hanning(512).astype(np.float32)
    yield node("STFT", noise(1, 80_000, 1), scalar(160, np.int64), window)


def quantisation() -> Workloads:
    step, zero = scalar(0.05), scalar(128, np.uint8)
    yield node("QuantizeLinear", noise(*TOKENS), step, zero)
    yield node("DequantizeLinear", integers(256, *TOKENS, dtype=np.uint8), step, zero)
    yield node("DynamicQuantizeLinear", noise(*TOKENS), outputs=3)
    # Seven-bit weights: with eight, onnxruntime's products saturate on processors without VNNI.
    rows, dense = (
        integers(256, 128, 768, dtype=np.uint8),
        integers(128, 768, 768, dtype=np.int8) - 64,
    )
    yield node("MatMulInteger", rows, dense, zero)
    image = integers(256, *IMAGE, dtype=np.uint8)
    filters = integers(128, 64, 64, 3, 3, dtype=np.int8) - 64
    yield node("QLinearConv", image, step, zero, filters, step, scalar(0, np.int8), scalar(4), zero)


def text() -> Workloads:
    yield node("StringNormalizer", words(10_000), case_change_action="LOWER", locale="C")
    yield node("StringConcat", words(10_000), Fed(words(10_000)))
    yield node("RegexFullMatch", words(10_000), pattern=r"Word\d*7")
    vocabulary = [f"Word{n}" for n in range(1000)]
    yield node(
        "TfIdfVectorizer",
        words(256, 64),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=range(1000),
        pool_strings=vocabulary,
    )
    yield node(
        "LabelEncoder", words(10_000), domain=ML, keys_strings=vocabulary, values_int64s=range(1000)
    )


def classical() -> Workloads:
    """Tree ensembles are timed whole, as the zoo's forest and gbdt."""
    rows = noise(1000, 64)
    yield node("Scaler", rows, domain=ML, offset=weights(64).tolist(), scale=uniform(64).tolist())
    yield node("Normalizer", rows, domain=ML, norm="L2")
    yield node("OneHotEncoder", integers(100, 1000, 8), domain=ML, cats_int64s=range(100))
    yield node(
        "LinearClassifier",
        rows,
        domain=ML,
        outputs=2,
        coefficients=weights(10 * 64).tolist(),
        intercepts=weights(10).tolist(),
        classlabels_ints=range(10),
        post_transform="SOFTMAX",
    )


FAMILIES = {
    family.__name__: family
    for family in (
        elementwise,
        reduction,
        normalisation,
        matrix,
        attention,
        convolution,
        pooling,
        recurrent,
        movement,
        indexing,
        vision,
        signal,
        quantisation,
        text,
        classical,
    )
}
