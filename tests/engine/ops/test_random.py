import numpy as np
import pytest

from tests.engine.models import session
from tests.engine.ops.one_node import apply, f32

COUNT = 20_000


def test_normal_moments():
    y = apply("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0, seed=1.0)
    assert y.dtype == np.float32
    assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.06)


def test_uniform_takes_the_shape_and_type_of_its_input():
    y = apply("RandomUniformLike", np.zeros((COUNT, 1)), low=-1.0, high=3.0, seed=1.0)
    assert (y.dtype, y.shape) == (np.float64, (COUNT, 1))
    assert (y.min(), y.mean(), y.max()) == pytest.approx((-1, 1, 3), abs=0.04)


def test_bernoulli_is_one_with_the_given_probability():
    y = apply("Bernoulli", np.tile(f32([0, 0.2, 1]), (COUNT, 1)), seed=1.0)
    np.testing.assert_allclose(y.mean(axis=0), [0, 0.2, 1], atol=0.01)


def test_multinomial_follows_each_row():
    logits = f32([[1000, 1000 + np.log(3), -np.inf], [-np.inf, 0, 0]])
    y = apply("Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=3) / COUNT for row in y]
    np.testing.assert_allclose(shares, [[0.25, 0.75, 0], [0, 0.5, 0.5]], atol=0.015)


@pytest.mark.parametrize(("seed", "repeats"), [("", False), (", seed = 0.0", True)])
def test_only_a_seed_makes_runs_repeat(seed, repeats):
    model = session(f"() => (float[8] y) {{ y = RandomUniform <shape = [8]{seed}> () }}")
    assert np.array_equal(model.run(None, {}), model.run(None, {})) == repeats
