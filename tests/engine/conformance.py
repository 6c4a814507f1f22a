"""Every node case and simple model case of the installed onnx. It needs no test framework."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from engine import onnx_backend
from tests.engine.models import assert_same

EXCLUDED = {
    r"test_(adagrad|adam|momentum|nesterov_momentum|gradient_of)(_.*)?": "training",
    r"test_training_dropout(_default)?(_mask)?": "random draws",
    r"test_bernoulli(_.*)?": "random draws",
    r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?": (
        "expected value unreachable: the body takes the log of a sum that its type rounds to 1"
    ),
}

MISSED_IN_FLOAT16 = r"test_logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?"
"""On a GPU, the body takes the log of a sum that float16 rounds to 1. A CPU keeps it in float32."""

MISSED_BY_CUFFT = r"test_dft_inverse(_opset19)?"
"""They expect numpy's rounding error of 1.9e-7 where cuFFT gives the true 0."""


def included(cases):
    return {x: cases[x] for x in cases if not any(re.fullmatch(p, x) for p in EXCLUDED)}


def check_case(case, device="CPU"):
    model, data_sets, rtol, atol = pickle.loads(case)
    prepared = onnx_backend.prepare(model, device)
    for inputs, outputs in data_sets:
        assert_conforms(prepared.run(inputs), outputs, rtol, atol)


def assert_conforms(results, outputs, rtol, atol):
    for actual, expected in zip(results, outputs, strict=True):
        # onnx's own runner allows bfloat16 two units in the last place.
        is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16"
        assert_same(actual, expected, max(rtol, 2**-6) if is_bfloat16 else rtol, atol)


def make_cases():
    with warnings.catch_warnings(action="ignore"):  # The cases overflow on purpose.
        cases = load_model_tests(kind="node") + load_model_tests(kind="simple")
    return {case.name: pickle.dumps(unpack(case)) for case in sorted(cases, key=lambda c: c.name)}


def unpack(case):
    if case.model_dir is None:
        return case.model, as_arrays(case.data_sets), case.rtol, case.atol
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    data_sets = [
        (
            read_values(data, "input", model.graph.input),
            read_values(data, "output", model.graph.output),
        )
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    return model, data_sets, case.rtol, case.atol


def read_values(folder, kind, infos):
    return [
        numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
        if info.type.HasField("sequence_type")
        else numpy_helper.to_array(onnx.load_tensor(path))
        for info, path in zip(infos, sorted(folder.glob(f"{kind}_*.pb")), strict=False)
    ]


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array
