"""Recipes for random graphs. Each adds valid nodes to a `Draft`, starting from a float32 tensor."""

RECIPES = {}
SOURCES = set()
"""Recipes whose result jumps with the input, and so must be given exact values."""


class UnfitError(Exception):
    """The recipe cannot start from this tensor, or the opset lacks what it drew."""


def recipe(function):
    RECIPES[function.__name__] = function
    return function


def source(function):
    SOURCES.add(function.__name__)
    return recipe(function)


def need(condition):
    if not condition:
        raise UnfitError


def stretchable(g, shape):
    """A shape that broadcasts to `shape`."""
    return [size if g.chance(0.7) else 1 for size in shape[g.randint(0, len(shape)) :]]


def index_axis(g, rank):
    return g.axis(rank) % rank if g.opset < 11 else g.axis(rank)
