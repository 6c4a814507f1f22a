"""Two small networks with symbolic sizes, which between them need most kinds of kernel."""

import numpy as np

from tests.engine.models import model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


IMAGES = model(
    """(float[N, 3, H, W] image) => (features, classes) {
        stem = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(image, first)
        active = HardSwish(stem)
        wide = Conv<pads=[1, 1, 1, 1]>(active, second)
        point = Conv(wide, pointwise)
        deep = Conv<pads=[1, 1, 1, 1], group=32>(point, depthwise)
        joined = Add(deep, active)
        features = MaxPool<kernel_shape=[2, 2]>(joined)
        mean = GlobalAveragePool(features)
        flat = Flatten(mean)
        scores = Gemm(flat, dense)
        classes = Softmax(scores) }""",
    weights={
        "first": normal(32, 3, 3, 3) / 5,
        "second": normal(32, 32, 3, 3) / 17,
        "pointwise": normal(32, 32, 1, 1) / 6,
        "depthwise": normal(32, 1, 3, 3) / 3,
        "dense": normal(32, 10) / 6,
    },
)

TEXT = model(
    """(int64[N, L] ids) => (hidden, similarity) {
        words = Gather(table, ids)
        x = LayerNormalization(words, scale)
        q = MatMul(x, dense)
        mixed = Attention<q_num_heads=3, kv_num_heads=3>(q, x, x)
        sum = Add(mixed, words)
        hidden = Gelu(sum)
        turned = Transpose<perm=[0, 2, 1]>(x)
        similarity = MatMul(x, turned) }""",
    opset=23,
    weights={"table": normal(50, 24), "scale": normal(24), "dense": normal(24, 24) / 5},
)


def image_feeds(batch, height, width):
    return {"image": normal(batch, 3, height, width)}


def text_feeds(batch, length):
    return {"ids": np.random.default_rng(length).integers(0, 50, (batch, length))}
