import numpy as np
import pytest
from onnx.numpy_helper import from_array

from engine import EngineError, ModelError
from tests.engine.models import assert_same, run
from tests.engine.ops.one_node import apply, f32
from tests.engine.ops.oracle import agree, seeds, single

ML = {"domain": "ai.onnx.ml"}
ORDERS = "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"
FIELDS = "treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"


def grow(draw, modes, trees=5):
    """Random uneven trees as `nodes_*` attributes, and the (tree, node) of each leaf."""
    rows, leaves = [], []
    for tree in range(trees):
        depths = [0]
        for node, depth in enumerate(depths):
            if depth >= draw.ints(0, 7):
                rows.append((tree, node, "LEAF", 0, 0.0, 0, 0))
                leaves.append((tree, node))
            else:
                test = draw.one(*modes), draw.ints(0, 3), draw.ints(-2, 2) / 10
                rows.append((tree, node, *test, len(depths), len(depths) + 1))
                depths += [depth + 1] * 2
    nodes = {
        f"nodes_{name}": column
        for name, column in zip(FIELDS, zip(*rows, strict=True), strict=True)
    }
    return nodes | {"nodes_missing_value_tracks_true": draw.ints(0, 1, len(rows))}, leaves


def votes(prefix, leaves, targets, weights):
    rows = [(*leaf, target) for leaf in leaves for target in targets]
    columns = *zip(*rows, strict=True), weights(len(rows)).tolist()
    names = "treeids", "nodeids", "ids", "weights"
    return {f"{prefix}_{name}": column for name, column in zip(names, columns, strict=True)}


def rows_on_thresholds(draw, specials=(np.nan, np.inf, -np.inf)):
    values = [-0.2, -0.1, 0, 0.05, 0.1, 0.2, *specials]
    return draw.rng.choice(values, (60, 4)).astype(draw.one(np.float32, np.float64))


@seeds(24)
def test_regressor(draw):
    targets, has_inequality = draw.one(1, 3), draw.one(True, False)
    nodes, leaves = grow(draw, [*ORDERS, "BRANCH_EQ", *["BRANCH_NEQ"] * has_inequality])
    # At BRANCH_NEQ, onnxruntime ignores the node's route for NaN.
    x = rows_on_thresholds(draw, [np.inf]) if has_inequality else rows_on_thresholds(draw)
    agree(
        "TreeEnsembleRegressor",
        x,
        n_targets=targets,
        aggregate_function=draw.one("SUM", "AVERAGE", "MIN", "MAX"),
        base_values=draw.one(None, draw.normal(targets).tolist()),
        post_transform=draw.one("NONE", "SOFTMAX", "LOGISTIC") if targets > 1 else "NONE",
        **nodes | votes("target", leaves, range(targets), draw.normal) | ML,
    )


@seeds(12)
def test_classifier(draw):
    nodes, leaves = grow(draw, ORDERS)
    agree(
        "TreeEnsembleClassifier",
        rows_on_thresholds(draw),
        outputs=2,
        base_values=draw.one(None, draw.normal(3).tolist()),
        post_transform=draw.one("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"),
        **draw.one({"classlabels_int64s": [7, 3, 5]}, {"classlabels_strings": ["b", "a", "c"]}),
        **nodes | votes("class", leaves, range(3), draw.normal) | ML,
    )


@seeds(12)
def test_binary_classifier_with_one_score(draw):
    nodes, leaves = grow(draw, ORDERS)
    weights, post_transform = draw.one(
        (lambda count: draw.uniform(0, 0.2, count), "NONE"),
        (draw.normal, "NONE"),
        (draw.normal, "LOGISTIC"),
    )
    agree(
        "TreeEnsembleClassifier",
        rows_on_thresholds(draw),
        outputs=2,
        base_values=draw.one(None, [0.05]),
        post_transform=post_transform,
        **draw.one({"classlabels_int64s": [7, 3]}, {"classlabels_strings": ["no", "yes"]}),
        **nodes | votes("class", leaves, [0], weights) | ML,
    )


def stump(**changes):
    """Gives 1 where the test is true and 2 where it is false."""
    columns = (
        [0] * 3,
        [0, 1, 2],
        ["BRANCH_LEQ", "LEAF", "LEAF"],
        [0] * 3,
        [0.0] * 3,
        [1, 0, 0],
        [2, 0, 0],
    )
    nodes = {f"nodes_{name}": column for name, column in zip(FIELDS, columns, strict=True)}
    return nodes | votes("target", [(0, 1), (0, 2)], [0], lambda _: f32([1, 2])) | ML | changes


@pytest.mark.parametrize("mode", [*ORDERS, "BRANCH_EQ", "BRANCH_NEQ"])
@pytest.mark.parametrize("route", [0, 1])
def test_nan_follows_the_route_of_its_node(mode, route):
    tree = stump(nodes_modes=[mode, "LEAF", "LEAF"], nodes_missing_value_tracks_true=[route, 0, 0])
    assert apply("TreeEnsembleRegressor", f32([[np.nan]]), **tree).item() == 2 - route


def test_nothing_is_less_than_minus_infinity():
    tree = stump(nodes_modes=["BRANCH_LT", "LEAF", "LEAF"], nodes_values=[-np.inf, 0.0, 0.0])
    assert apply("TreeEnsembleRegressor", f32([[-np.inf]]), **tree).item() == 2


def test_more_rows_than_one_pass_and_none():
    x = np.linspace(-1, 1, 70_000, dtype=np.float32)[:, None]
    assert_same(apply("TreeEnsembleRegressor", x, **stump()), np.where(x <= 0, f32(1), f32(2)))
    assert apply("TreeEnsembleRegressor", x[:0], **stump()).shape == (0, 1)


def test_sets_of_members():
    proto, feeds = single(
        "TreeEnsemble",
        np.array([[1.0], [2], [3], [4], [np.nan]]),
        tree_roots=[0],
        nodes_modes=from_array(np.array([6, 6], np.uint8)),
        membership_values=from_array(np.array([1, 3, np.nan, 4, 1, np.nan])),
        nodes_featureids=[0, 0],
        nodes_splits=from_array(np.zeros(2)),
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        nodes_missing_value_tracks_true=[0, 1],
        leaf_targetids=[0, 0, 0],
        leaf_weights=from_array(np.array([10.0, 20, 30])),
        n_targets=1,
        **ML,
    )
    next(entry for entry in proto.opset_import if entry.domain == "ai.onnx.ml").version = 5
    assert_same(run(proto, feeds), [np.array([[10.0], [30], [10], [20], [20]])])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "twice"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"nodes_modes": ["BRANCH_IF", "LEAF", "LEAF"]}, "BRANCH_IF"),
        ({"target_ids": [0, 4], "n_targets": 2}, "target 4"),
    ],
)
def test_broken_trees_are_refused_at_load(changes, message):
    with pytest.raises(ModelError, match=message):
        apply("TreeEnsembleRegressor", f32([[0]]), **stump(**changes))


def test_too_few_features_are_named():
    with pytest.raises(EngineError, match="has 1 features, but the trees read 3"):
        apply("TreeEnsembleRegressor", f32([[0], [0], [0]]), **stump(nodes_featureids=[2, 0, 0]))
