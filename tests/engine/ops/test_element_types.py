"""Operators take every element type that their schemas allow, and keep it."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import defs

from engine.graph.loading.types import TENSOR_DTYPES
from tests.engine.models import assert_same
from tests.engine.random_graphs import recipe_case
from tests.engine.recipes import RECIPES

SEEDS = 4
NEWEST = defs.onnx_opset_version()


def retype(array, dtype):
    if array is None or array.dtype != np.float32:
        return array
    if dtype.kind == "O":
        return np.array([str(int(n)) if n else "" for n in array.flat], object).reshape(array.shape)
    is_integer = "int" in dtype.name
    return (array.astype(np.int64) if is_integer else array).astype(dtype)


def allowed_dtypes(step):
    """The types that all of the float32 inputs may have instead."""
    formals = defs.get_schema(step.operator, step.opset).inputs
    allowed = [
        formals[min(index, len(formals) - 1)].types
        for index, array in enumerate(step.inputs)
        if array is not None and array.dtype == np.float32
    ]
    names = sorted(set.intersection(*map(set, allowed))) if allowed else []
    return [TENSOR_DTYPES[name] for name in names if name in TENSOR_DTYPES]


def check_types(step):
    # Every type but float8e8m0 can hold zero and one, and integers cannot be divided by zero.
    low = 1 if step.operator in ("Div", "Log", "Reciprocal") else 0
    inputs = [
        np.where(x > 0, np.float32(1), np.float32(low)) if x is not None and x.dtype == "f" else x
        for x in step.inputs
    ]
    expected = replace(step, inputs=inputs).run()
    for dtype in allowed_dtypes(step):
        calculates = step.operator == "Cast" or "reduction" in step.attributes
        if dtype.name == "float8_e8m0fnu" or (dtype.kind == "O" and calculates):
            continue
        actual = replace(step, inputs=[retype(x, dtype) for x in inputs]).run()
        for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
            is_statistic = step.operator == "LayerNormalization" and index > 0
            has_own_type = is_statistic or step.operator == "Cast"
            try:
                assert_same(got, want if has_own_type else retype(want, dtype), 1e-2, 1e-2)
            except AssertionError as error:
                error.add_note(f"{dtype}: {step}")
                raise


@pytest.mark.parametrize("name", RECIPES)
def test_other_types_give_what_float32_gives(name):
    for seed in range(SEEDS):
        for step in recipe_case(name, seed, NEWEST).steps():
            check_types(step)
