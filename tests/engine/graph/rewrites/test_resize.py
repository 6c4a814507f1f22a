"""Resize by gathering gives what the operator's function does."""

import numpy as np
import pytest

from tests.engine.cpu.harness import Compiled
from tests.engine.cpu.networks import normal
from tests.engine.models import assert_same, model

WEIGHTS = {
    "scales": np.float32([1, 1, 1.7, 0.6]),
    "slight": np.float32([1, 1, 1.1, 1]),
    "doubled": np.float32([1, 1, 2, 2.5]),
    "sizes": [9, 4],
    "single": [1, 1],
}
MODES = ["nearest", "linear", "cubic"]
COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"


def is_gathered(node, opset=21, sizes="N, 2, H, W"):
    compiled = Compiled(model(f"(float[{sizes}] x) => (y) {{ y = {node} }}", opset, WEIGHTS))
    feeds = {"x": normal(2, 2, 5, 7)}
    assert_same(compiled.run(feeds), compiled.reference(feeds))
    return "Gather" in compiled.steps


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("coordinates", COORDINATES.split())
def test_modes(mode, coordinates):
    options = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    assert is_gathered(f"Resize <{options}> (x, , scales)", sizes="N, 2, 5, 7")
    assert is_gathered(f"Resize <{options}, axes = [-1, 2]> (x, , , sizes)")


@pytest.mark.parametrize(
    "node",
    [
        'Resize <mode = "linear"> (x, , slight)',
        'Resize <mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5> (x, , doubled)',
        'Resize <mode = "linear", axes = [2, 3]> (x, , , single)',
        'Resize <nearest_mode = "ceil"> (x, , scales)',
    ],
)
def test_options(node):
    assert is_gathered(node, sizes="N, 2, 5, 7")


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_a_kept_aspect_ratio_is_left_to_the_function(policy):
    options = f'mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "{policy}"'
    assert not is_gathered(f"Resize <{options}> (x, , , sizes)", sizes="N, 2, 5, 7")


@pytest.mark.parametrize(("name", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", MODES[:2])
def test_old_versions(name, opset, mode):
    assert is_gathered(f'{name} <mode = "{mode}"> (x, doubled)', opset, "N, 2, 5, 7")
