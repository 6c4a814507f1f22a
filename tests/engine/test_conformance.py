"""Every node case and simple model case of the installed onnx, through `engine.onnx_backend`."""

import functools
import os
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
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


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = all_cases(metafunc.config)
        names = [name for name in cases if not any(re.fullmatch(p, name) for p in EXCLUDED)]
        metafunc.parametrize("case", [cases[name] for name in names], ids=names)


def test_case(case):
    model, data_sets, rtol, atol = pickle.loads(case)
    prepared = onnx_backend.prepare(model)
    for inputs, outputs in data_sets:
        for actual, expected in zip(prepared.run(inputs), outputs, strict=True):
            # onnx's own runner allows bfloat16 two units in the last place.
            is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16"
            assert_same(actual, expected, max(rtol, 2**-6) if is_bfloat16 else rtol, atol)


@pytest.mark.parametrize("pattern", EXCLUDED)
def test_exclusion_names_a_case(pattern, pytestconfig):
    assert any(re.fullmatch(pattern, name) for name in all_cases(pytestconfig))


@functools.cache
def all_cases(config):
    """Each case, pickled. onnx takes many seconds to make them, so pytest's cache keeps them."""
    if not hasattr(config, "cache"):
        return make_cases()
    path = config.cache.mkdir("conformance") / f"onnx-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(make_cases()))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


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
