"""Random graphs give what onnxruntime gives."""

import pytest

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
