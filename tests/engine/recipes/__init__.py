"""What random graphs are made of. Importing a family adds its recipes."""

from tests.engine.recipes import elementwise, layers, movement
from tests.engine.recipes.registry import RECIPES, SOURCES, UnfitError

__all__ = ["RECIPES", "SOURCES", "UnfitError", "elementwise", "layers", "movement"]
