"""Reading the three tree ensemble operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.choices import check_range, choose
from engine.ops.forwarding import attributes_of
from engine.ops.lookup import find
from engine.ops.ml import ML
from engine.ops.ml.forest import AGGREGATES, Test, Trees, score
from engine.ops.ml.scores import (
    POST_TRANSFORMS,
    best_label,
    binary_scores,
    complemented,
    opposed,
    text_or_integers,
    transform,
)
from engine.ops.namespace import NUMPY, HostArray
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

_LEAF = -1
_MODES = {"LEAF": _LEAF, **Test.__members__}


@lowering("TreeEnsemble", domain=ML)
def tree_ensemble(
    g: Builder,
    x: Value,
    *,
    tree_roots: Sequence[int],
    nodes_modes: HostArray,
    nodes_featureids: Sequence[int],
    nodes_splits: HostArray,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: HostArray,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: HostArray | None = None,
    membership_values: HostArray | None = None,
    n_targets: int | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Any:
    branches, leaves = len(nodes_modes), len(leaf_targetids)

    def numbered(ids: Sequence[int], is_leaf: Sequence[int] | int) -> HostArray:
        numbers, at_leaf = np.broadcast_arrays(_integers(ids), np.array(is_leaf, bool))
        check_range("leaf", numbers[at_leaf], leaves)
        check_range("node", numbers[~at_leaf], branches)
        return np.asarray(numbers + branches * at_leaf)

    # The sets follow one another, each ended by a NaN.
    members = np.empty(0) if membership_values is None else membership_values.astype(np.float64)
    ends = np.isnan(members)
    set_numbers, owners = ends.cumsum()[~ends], np.flatnonzero(nodes_modes == Test.BRANCH_MEMBER)
    check_range("membership set", set_numbers, len(owners))
    trees = Trees(
        roots=numbered(tree_roots, 0),
        tests=nodes_modes,
        features=_integers(nodes_featureids),
        thresholds=nodes_splits.astype(np.float64),
        if_true=numbered(nodes_truenodeids, nodes_trueleafs),
        if_false=numbered(nodes_falsenodeids, nodes_falseleafs),
        missing_is_true=_integers(nodes_missing_value_tracks_true or [0] * branches),
        member_branches=owners[set_numbers],
        members=members[~ends],
        vote_leaves=np.arange(leaves),
        vote_targets=_integers(leaf_targetids),
        vote_weights=leaf_weights,
        leaves=leaves,
        targets=n_targets or max(leaf_targetids, default=0) + 1,
    )
    aggregate = choose("aggregate_function", aggregate_function, dict(enumerate(AGGREGATES)))
    name = choose("post_transform", post_transform, dict(enumerate(POST_TRANSFORMS)))
    return g.CastLike(transform(g, score(g, x, trees, aggregate), name), x)


def _listed_trees(
    vote_trees: Sequence[int],
    vote_nodes: Sequence[int],
    vote_targets: Sequence[int],
    vote_weights: HostArray,
    targets: int,
    *,
    nodes_treeids: Sequence[int] = (),
    nodes_nodeids: Sequence[int] = (),
    nodes_modes: Sequence[str] = (),
    nodes_featureids: Sequence[int] = (),
    nodes_truenodeids: Sequence[int] = (),
    nodes_falsenodeids: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: HostArray | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),
    nodes_hitrates_as_tensor: HostArray | None = None,
) -> Trees:
    """The older operators list branches and leaves together, each named by a tree and an id."""
    codes = {mode: choose("node mode", mode, _MODES) for mode in set(nodes_modes)}
    tests = _integers([codes[mode] for mode in nodes_modes])
    thresholds = _floats(nodes_values, nodes_values_as_tensor)
    missing = nodes_missing_value_tracks_true or [0] * len(tests)
    lists = [nodes_treeids, nodes_nodeids, nodes_featureids, nodes_truenodeids, nodes_falsenodeids]
    if {*map(len, lists), len(missing), len(thresholds)} != {len(tests)}:
        raise ValueError("the nodes_* attributes differ in length")
    tree, node, features, if_true, if_false = map(_integers, lists)

    is_branch = tests != _LEAF
    branches = int(is_branch.sum())
    numbers = np.where(is_branch, is_branch.cumsum(), branches + (~is_branch).cumsum()) - 1
    names, listed_at = np.unique(_name(tree, node), return_index=True)
    if len(names) < len(tests):
        raise ValueError("a tree lists one node id twice")

    def numbered(trees: HostArray, nodes: HostArray) -> HostArray:
        position = find(NUMPY, names, _name(trees, nodes))
        if (lost := np.flatnonzero(position == len(names))).size:
            raise ValueError(f"tree {trees[lost[0]]} has no node {nodes[lost[0]]}")
        return np.asarray(numbers[listed_at[position]])

    if_true, if_false = (numbered(tree[is_branch], ids[is_branch]) for ids in (if_true, if_false))
    is_root = ~np.isin(numbers, [if_true, if_false])
    _, first_roots = np.unique(tree[is_root], return_index=True)
    vote_leaves = numbered(_integers(vote_trees), _integers(vote_nodes)) - branches
    if not len(vote_leaves) == len(vote_targets) == len(vote_weights):
        raise ValueError("the attributes that describe the leaves differ in length")
    at_leaf = vote_leaves >= 0  # Old converters also wrote weights for branches.
    return Trees(
        roots=numbers[is_root][first_roots],
        tests=tests[is_branch],
        features=features[is_branch],
        thresholds=thresholds[is_branch],
        if_true=if_true,
        if_false=if_false,
        missing_is_true=_integers(missing)[is_branch],
        member_branches=_integers([]),
        members=np.empty(0),
        vote_leaves=vote_leaves[at_leaf],
        vote_targets=_integers(vote_targets)[at_leaf],
        vote_weights=vote_weights[at_leaf],
        leaves=len(tests) - branches,
        targets=targets,
    )


@lowering("TreeEnsembleRegressor", domain=ML)
@attributes_of(_listed_trees)
def tree_ensemble_regressor(
    g: Builder,
    x: Value,
    *,
    target_treeids: Sequence[int],
    target_nodeids: Sequence[int],
    target_ids: Sequence[int],
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: HostArray | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: HostArray | None = None,
    n_targets: int | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **nodes: Any,
) -> Any:
    weights = _floats(target_weights, target_weights_as_tensor)
    targets = n_targets or max(target_ids, default=0) + 1
    trees = _listed_trees(target_treeids, target_nodeids, target_ids, weights, targets, **nodes)
    base = _floats(base_values, base_values_as_tensor)
    scores = _add_base(g, score(g, x, trees, aggregate_function), base, targets)
    return transform(g, scores, post_transform)


@lowering("TreeEnsembleClassifier", domain=ML)
@attributes_of(_listed_trees)
def tree_ensemble_classifier(
    g: Builder,
    x: Value,
    *,
    class_treeids: Sequence[int],
    class_nodeids: Sequence[int],
    class_ids: Sequence[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: HostArray | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: HostArray | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> tuple[Any, Any]:
    labels = text_or_integers(classlabels_strings, classlabels_int64s)
    weights = _floats(class_weights, class_weights_as_tensor)
    base = _floats(base_values, base_values_as_tensor)
    # Exporters give a binary classifier one score, filed under class 0 but meant for class 1.
    is_binary = len(labels) == 2 and not any(class_ids)
    columns = 1 if is_binary else len(labels)
    trees = _listed_trees(class_treeids, class_nodeids, class_ids, weights, columns, **nodes)
    scores = _add_base(g, score(g, x, trees, "SUM"), base[:1] if is_binary else base, columns)
    if not is_binary:
        return best_label(g, scores, labels), transform(g, scores, post_transform)
    is_probability = post_transform != "LOGISTIC" and bool((weights >= 0).all())
    label = best_label(g, (complemented if is_probability else opposed)(g, scores), labels)
    return label, binary_scores(g, scores, post_transform, is_probability=is_probability)


def _name(tree: HostArray, node: HostArray) -> HostArray:
    """One sortable number for a pair of ids."""
    check_range("tree id", tree, 1 << 31)
    check_range("node id", node, 1 << 32)
    return np.asarray(tree << 32 | node)


def _add_base(g: Builder, scores: Value, base: HostArray, columns: int) -> Any:
    if len(base) > columns:
        raise ValueError(f"there are {len(base)} base values for {columns} scores")
    if base.any():
        scores = g.Add(scores, np.pad(base, (0, columns - len(base))))
    return g.Cast(scores, to=np.float32)


def _integers(values: Sequence[int]) -> HostArray:
    return np.array(values, np.int64)


def _floats(listed: Sequence[float], tensor: HostArray | None) -> HostArray:
    return np.array(listed if tensor is None else tensor, np.float64).ravel()
