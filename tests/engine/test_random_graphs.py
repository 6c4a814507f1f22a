"""Random graphs give what onnxruntime gives."""

import pytest

from tests.engine.models import assert_matches_onnxruntime
from tests.engine.random_graphs import random_case, recipe_case
from tests.engine.recipes import RECIPES


def check(case):
    try:
        assert_matches_onnxruntime(case.model, case.feeds, rtol=1e-3, atol=1e-4)
    except Exception as error:
        error.add_note(str(case))
        raise


@pytest.mark.parametrize("name", RECIPES)
def test_one_recipe(name):
    for seed in range(15):
        check(recipe_case(name, seed))


@pytest.mark.parametrize("seed", range(80))
def test_several_recipes(seed):
    check(random_case(seed))
