import functools
import os
import pickle
import re

import numpy as np
import onnx
import pytest

from tests.engine.conformance import EXCLUDED, check_case, included, make_cases


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = included(all_cases(metafunc.config))
        metafunc.parametrize("case", cases.values(), ids=cases)


def test_case(case):
    check_case(case)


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
