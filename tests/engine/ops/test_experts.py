import numpy as np
import pytest

from engine import EngineError
from tests.engine.models import assert_same
from tests.engine.ops.one_node import apply, ramp
from tests.engine.ops.oracle import seeds


@seeds(3)
def test_each_token_meets_its_groups(draw):
    x, weights, bias = draw.normal(5, 3), draw.normal(4, 3, 2), draw.normal(4, 2)
    groups = np.array(draw.ints(0, 3, (5, 2)))
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    assert_same(apply("GroupedMatMul", x, weights, groups, bias), expected)
    assert_same(apply("GroupedMatMul", x, weights.swapaxes(1, 2), groups, bias, transB=1), expected)


def test_a_negative_group_is_named():
    with pytest.raises(EngineError, match="group -1"):
        apply("GroupedMatMul", ramp(1, 3), ramp(2, 3, 2), np.array([[-1]]))
