"""Tree ensembles, and the ArgMax and ArgMin that choose their labels."""

import numpy as np
import pytest

from engine.cpu.codegen.jit import object_code
from tests.engine.cpu.harness import LANES, Compiled, check
from tests.engine.cpu.sketch import Sketch
from tests.engine.cpu.test_targets import TARGETS, undefined_symbols
from tests.engine.ops.ml.test_trees import FIELDS, ML, ORDERS, votes
from tests.engine.ops.oracle import Draw, single


def ensemble(draw, sizes, thresholds):
    """Uneven trees with so many branches each, and the (tree, node) of each leaf."""
    rows, leaves = [], []
    for tree, branches in enumerate(sizes):
        tips = [0]
        nodes = {}
        for child in range(1, 2 * branches, 2):
            mode = draw.one(*ORDERS * 4, "BRANCH_EQ", "BRANCH_NEQ")
            test = mode, draw.ints(0, 3), float(draw.rng.choice(thresholds))
            nodes[tips.pop(draw.ints(0, len(tips) - 1))] = (*test, child, child + 1)
            tips += [child, child + 1]
        nodes |= dict.fromkeys(tips, ("LEAF", 0, 0.0, 0, 0))
        rows += [(tree, node, *nodes[node]) for node in sorted(nodes)]
        leaves += [(tree, node) for node in tips]
    columns = zip(FIELDS, zip(*rows, strict=True), strict=True)
    lists = {f"nodes_{name}": column for name, column in columns}
    return lists | {"nodes_missing_value_tracks_true": draw.ints(0, 1, len(rows))}, leaves


@pytest.mark.parametrize(
    ("seed", "sizes", "distinct", "sweeps"),
    [
        (0, [1], 3, True),
        (1, [0, 3, 7, 30, 0, 12, 5, 9, 20, 2], 9, True),
        (2, [255, 130, 4], 40, True),
        (3, [60] * 50, 5000, True),  # more ranks than a byte holds
        (4, [256, 300, *[40] * 6], 9, True),  # and more leaves
        (5, [16_000], 9, False),
    ],
)
@pytest.mark.parametrize("targets", [1, 3, 11])
def test_ensembles(seed, sizes, distinct, sweeps, targets):
    draw, lanes = Draw(seed), LANES[(seed + targets) % len(LANES)]
    thresholds = [*draw.normal(distinct), 0.0, -0.0, np.inf, -np.inf, np.nan]
    nodes, leaves = ensemble(draw, sizes, thresholds)
    voted = range(targets) if targets < 4 else draw.one([10], [2, 7])
    x = draw.rng.choice(thresholds, (301, 5)).astype(np.float64 if seed % 2 else np.float32)
    proto, _ = single(
        "TreeEnsembleRegressor",
        x,
        n_targets=targets,
        aggregate_function=draw.one("SUM", "AVERAGE"),
        base_values=draw.normal(targets).tolist(),
        **nodes | votes("target", leaves, voted, draw.normal) | ML,
    )
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    feeds = ({"x0": x[:rows]} for rows in (0, 1, 2, 129, 301))
    compiled = check(proto, *feeds, kernels=["Forest"], lanes=lanes, rtol=1e-6, atol=1e-6)
    assert (compiled.launches[0].kernel.sweep is not None) == sweeps


@pytest.mark.parametrize("seed", range(18))
def test_positions_of_extremes(seed):
    g = Sketch(seed)
    shape, dtype = g.shape(g.randint(1, 3), empty=False), g.choice(["f4", "f4", "f8", "i8", "u1"])

    def with_ties(lengths):
        x = g.numbers.integers(0, 30, lengths).astype(dtype)
        return np.where(x == 7, np.nan, x) if x.dtype.kind == "f" else x

    options = {"keepdims": g.randint(0, 1), "select_last_index": g.randint(0, 1)}
    x, axis = g.view(shape, with_ties), g.randrange(-len(shape), len(shape))
    y = g.node(g.choice(["ArgMax", "ArgMin"]), x, axis=axis, **options)
    g.check(y, using="ArgExtreme", rtol=0, atol=0)


@pytest.mark.parametrize("name", TARGETS)
def test_other_processors(name):
    nodes, leaves = ensemble(draw := Draw(0), [5, 9], [0.0, 1.0])
    attributes = nodes | votes("class", leaves, range(3), draw.normal) | ML
    proto, _ = single(
        "TreeEnsembleClassifier",
        draw.normal(99, 4),
        outputs=2,
        classlabels_int64s=[4, 5, 6],
        **attributes,
    )
    for launch in Compiled(proto, target=TARGETS[name]).launches:
        assert undefined_symbols(object_code(launch.kernel.write(TARGETS[name]))) <= {"memset"}
