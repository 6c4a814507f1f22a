import numpy as np
import pytest

from service.cli import main
from tests.service.support import model

GRAPH = """(float[batch, 2] x) => (float[batch, 2] y, int64[2, found] where)
           <float[2, 2] w = {1, 2, 3, 4}> {y = MatMul(x, w) [search] where = NonZero(y)}"""


@pytest.fixture
def profile(tmp_path, capsys):
    (tmp_path / "m.onnx").write_bytes(model(GRAPH))

    def profile(*arguments):
        status = main(["profile", str(tmp_path / "m.onnx"), *arguments])
        return status, "".join(capsys.readouterr())

    return profile


def test_steps_are_listed_and_untuned_ones_named(profile):
    status, text = profile("--size", "batch=5")
    steps, untuned = text.split("With no tuned kernel")
    assert status == 0
    assert "Input 'x': [5, 2]" in steps
    assert ["MS", "SHARE", "GFLOP/S", "KERNEL", "STEP"] in map(str.split, steps.splitlines())
    assert "search" in steps
    assert "search" in untuned
    assert "between steps" not in untuned


def test_inputs_come_from_a_file(profile, tmp_path):
    np.savez(tmp_path / "case.npz", x=np.ones((7, 2)))
    status, text = profile("--inputs", str(tmp_path / "case.npz"))
    assert status == 0
    assert "Input 'x': [7, 2]" in text


def test_an_unknown_axis_is_refused(profile):
    status, text = profile("--size", "rows=5")
    assert status == 1
    assert "named axes are 'batch'" in text
