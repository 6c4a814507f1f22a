"""Random graphs give what onnxruntime gives."""

import pytest

from engine import InputError
from tests.engine.cpu.harness import LANES, BrokenGuardError, Compiled
from tests.engine.models import assert_same, run, run_onnxruntime
from tests.engine.ops.one_node import run_functions
from tests.engine.random_graphs import random_case, recipe_case
from tests.engine.recipes import RECIPES


def check(case, engine):
    try:
        expected = run_onnxruntime(case.model, case.feeds)
        assert_same(engine(case.model, case.feeds), expected, rtol=1e-3, atol=1e-4)
    except Exception as error:
        error.add_note(str(case))
        raise


@pytest.mark.parametrize("name", RECIPES)
def test_one_recipe_by_its_functions(name):
    for seed in range(15):
        check(recipe_case(name, seed), run_functions)


@pytest.mark.parametrize("name", RECIPES)
def test_one_recipe_in_a_session(name):
    check(recipe_case(name, 0), run)


@pytest.mark.parametrize("seed", range(30))
def test_several_recipes_in_a_session(seed):
    check(random_case(seed), run)


# Recipes that become kernels or views, with the layout-changing ones twice.
NATIVE = [
    *("activation", "binary", "select", "reduce", "softmax", "matmul", "gemm", "conv", "pool"),
    *("conv_transpose", "global_pool", "channel_norm", "layer_norm", "attention", "from_sizes"),
    *("flatten", "squeeze", "unsqueeze", "tile", "split", "pad", "gather"),
    *("reshape", "transpose", "expand", "slice_", "concat") * 2,
]


def check_compiled(seed):
    """Fenced kernels agree with the functions, also at other sizes."""
    case = random_case(seed, steps=6, recipes=NATIVE)
    try:
        compiled = Compiled(case.model, LANES[seed % 3])
        for attempt in range(5):
            feeds = case.resized_feeds(attempt) if attempt else case.feeds
            try:
                expected = compiled.reference(feeds)
            except InputError:
                continue
            try:
                actual = compiled.run(feeds)
            except BrokenGuardError:
                actual = run(case.model, feeds)
            assert_same(actual, expected, rtol=1e-3, atol=1e-4)
    except Exception as error:
        error.add_note(str(case))
        raise


@pytest.mark.parametrize("seed", range(12))
def test_compiling_changes_no_answer(seed):
    check_compiled(seed)
