"""RotaryEmbedding runs as kernels."""

import numpy as np
import pytest

from tests.engine.cpu.harness import check
from tests.engine.models import model


@pytest.mark.parametrize(
    ("shape", "positions"), [("B,3,L,8", ", at"), ("B,L,24", ", at"), ("B,L,24", "")]
)
@pytest.mark.parametrize(("interleaved", "turned"), [(0, 8), (0, 4), (1, 8), (1, 2)])
def test_rotation(shape, positions, interleaved, turned):
    random = np.random.default_rng(0)
    rows = (9,) if positions else (1, 5)
    angles = random.standard_normal((*rows, turned // 2), np.float32)
    proto = model(
        f"""(float[{shape}] x, int64[B,L] at) => (y) {{
            y = RotaryEmbedding <interleaved = {interleaved}, rotary_embedding_dim = {turned},
                num_heads = 3> (x, cos, sin{positions}) }}""",
        23,
        {"cos": np.cos(angles), "sin": np.sin(angles)},
    )
    sizes = [int({"B": 2, "L": 5}.get(dim, dim)) for dim in shape.split(",")]
    check(
        proto,
        {"x": random.standard_normal(sizes, np.float32), "at": random.integers(9, size=(2, 5))},
    )
