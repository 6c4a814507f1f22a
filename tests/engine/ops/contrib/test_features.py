import numpy as np
import pytest

from tests.engine.ops.one_node import apply, f32, text
from tests.engine.ops.oracle import Draw, agree

MICROSOFT = {"domain": "com.microsoft"}


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric):
    draw = Draw(0)
    agree("CDist", draw.normal(4, 3), draw.normal(5, 3), metric=metric, **MICROSOFT)


def test_close_points_far_from_the_origin():
    y = apply("CDist", f32([[4096, 4096]]), f32([[4096, 4096.5]]), **MICROSOFT)
    assert y.tolist() == [[0.25]]


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float32, np.float64, object])
def test_murmur_hash(dtype, positive):
    x = text([["", "a", "héllo wörld"]]) if dtype is object else np.array([[0, 3, 2**30]], dtype)
    agree("MurmurHash3", x, seed=42, positive=positive, **MICROSOFT)
