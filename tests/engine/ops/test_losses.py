import numpy as np
import pytest

from tests.engine.ops.oracle import agree, seeds


@pytest.mark.parametrize("operator", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@seeds(6)
def test_matches_onnxruntime(operator, draw):
    agree(
        operator,
        draw.normal(6, 4, 3),
        np.array(draw.ints(0, 3, (6, 3))),
        draw.one(None, draw.uniform(0.5, 2, 4)),
        reduction=draw.one("none", "sum", "mean"),
        ignore_index=draw.one(None, 2),
        opset=13,
    )
