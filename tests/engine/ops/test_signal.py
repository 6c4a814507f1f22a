import numpy as np
import pytest

from engine import EngineError
from tests.engine.ops.one_node import apply, ramp
from tests.engine.ops.oracle import agree, seeds


@seeds(20)
def test_dft(draw):
    onesided, inverse = draw.one((0, 0), (0, 1), (1, 0))
    x = draw.normal(2, *draw.ints(3, 9, 2), 1 if onesided else draw.one(1, 2))
    length, axis = draw.one(None, np.array(draw.ints(2, 12))), draw.one(1, 2, -2)
    options = {"onesided": onesided, "inverse": inverse, "atol": 1e-4}
    agree("DFT", x, length, opset=17, axis=axis, **options)
    agree("DFT", x, length, np.array(axis), **options)


@seeds(8)
def test_stft(draw):
    length = draw.ints(4, 16)
    window, step = draw.one(None, draw.normal(length)), np.array(draw.ints(1, 9))
    x = draw.normal(2, 40, 1)
    agree("STFT", x, step, window, np.array(length), onesided=draw.one(0, 1), atol=1e-4)


@seeds(8)
def test_mel_weight_matrix(draw):
    sizes = (np.array(n) for n in (draw.ints(4, 40), draw.one(64, 400, 512), 16000))
    agree("MelWeightMatrix", *sizes, draw.uniform(0, 300), draw.uniform(4000, 7900))


@pytest.mark.parametrize("name", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(name, periodic):
    agree(name, np.array(11), periodic=periodic)


def test_a_signal_shorter_than_a_frame_is_named():
    with pytest.raises(EngineError, match="cannot cut 4 samples in frames of 8"):
        apply("STFT", ramp(1, 4, 1), np.array(2), None, np.array(8))
