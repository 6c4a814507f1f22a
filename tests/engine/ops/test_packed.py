import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from engine import EngineError
from engine.ops.packed import formats
from tests.engine.models import assert_same, run
from tests.engine.ops.one_node import NEWEST, apply
from tests.engine.ops.oracle import Draw, single


@pytest.mark.parametrize("name", formats())
def test_each_format_matches_the_reference(name):
    elements, size, _ = formats()[name]
    x = Draw(0).codes(np.uint8, 6 * size) & 0xBB  # No scale is then infinite or NaN.
    proto, feeds = single("DequantizePacked", x, opset=NEWEST, format=name, shape=[3, 2 * elements])
    assert_same(run(proto, feeds), ReferenceEvaluator(proto).run(None, feeds), rtol=1e-6, atol=0)


def test_a_payload_of_the_wrong_length_is_named():
    with pytest.raises(EngineError, match="18"):
        apply("DequantizePacked", np.zeros(17, np.uint8), format="gguf:q4_0", shape=[32])
