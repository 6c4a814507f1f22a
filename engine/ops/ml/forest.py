"""The one form that every version of the tree ensembles is brought to, and how it runs."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from engine.dims import Shape
from engine.ops.choices import check_choice, check_range
from engine.ops.lookup import find
from engine.ops.ml.scores import as_rows
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""In the order of TreeEnsemble's codes."""
SUMS = ("AVERAGE", "SUM")

WALKS_PER_PASS = 1 << 15
"""So many pairs of a row and a tree keep the temporaries in the cache."""


class Test(IntEnum):
    """What a branch asks of its feature, with TreeEnsemble's codes."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@dataclass
class Trees:
    """An ensemble as its file has it. Branches are numbered from 0, and leaves after them."""

    roots: HostArray
    # One entry for each branch.
    tests: HostArray
    features: HostArray
    thresholds: HostArray
    if_true: HostArray
    if_false: HostArray
    missing_is_true: HostArray
    # One entry for each member of a BRANCH_MEMBER's set.
    member_branches: HostArray
    members: HostArray
    # One entry for each weight that a leaf gives to a target. Here leaves are numbered from 0.
    vote_leaves: HostArray
    vote_targets: HostArray
    vote_weights: HostArray
    leaves: int
    targets: int


def score(g: Builder, x: Value, trees: Trees, aggregate: str) -> Any:
    """Emit the float64 scores of shape [rows, targets]."""
    check_choice("aggregate_function", aggregate, AGGREGATES)
    _check(trees)
    dtype = np.float32 if x.dtype in (np.float16, np.float32) else np.float64
    tests = trees.tests

    # Every test becomes `x <= threshold` or `x in set`, some with their children swapped.
    negated = np.isin(tests, [Test.BRANCH_GT, Test.BRANCH_GTE, Test.BRANCH_NEQ])
    strict = np.isin(tests, [Test.BRANCH_LT, Test.BRANCH_GTE])
    thresholds = _largest_passing(trees.thresholds, strict, dtype)
    thresholds[tests >= Test.BRANCH_EQ] = np.nan
    children = np.stack([trees.if_false, trees.if_true], axis=1)
    children[negated] = children[negated, ::-1]

    equalities = np.flatnonzero(np.isin(tests, [Test.BRANCH_EQ, Test.BRANCH_NEQ]))
    members = np.concatenate([trees.members, trees.thresholds[equalities]])
    categories, category = np.unique(members, return_inverse=True)
    owners = np.concatenate([trees.member_branches, equalities])
    sets = categories, np.unique(_membership(owners, category, categories))
    return g.Forest(
        *_leaf_tables(trees, adds=aggregate in SUMS),
        as_rows(g, x, dtype),
        trees.roots,
        trees.features,
        thresholds,
        children,
        trees.missing_is_true.astype(bool) ^ negated,
        *(sets if len(categories) else ()),
        aggregate=aggregate,
        targets=trees.targets,
        width=int(trees.features.max(initial=-1)) + 1,
        domain=PRIVATE,
    )


def _check(trees: Trees) -> None:
    branches = len(trees.tests)
    lists = trees.features, trees.thresholds, trees.if_true, trees.if_false, trees.missing_is_true
    if any(values.shape != (branches,) for values in lists):
        raise ValueError("the nodes_* attributes differ in length")
    if not len(trees.vote_leaves) == len(trees.vote_targets) == len(trees.vote_weights):
        raise ValueError("the attributes that describe the leaves differ in length")
    check_range("feature", trees.features, np.iinfo(np.int32).max)
    check_range("node mode", trees.tests, len(Test))
    check_range("target", trees.vote_targets, trees.targets)

    parents = np.tile(np.arange(branches), 2)
    children = np.concatenate([trees.if_true, trees.if_false])
    nodes = branches + trees.leaves
    links = scipy.sparse.coo_array((np.ones(len(parents)), (parents, children)), (nodes, nodes))
    groups, _ = scipy.sparse.csgraph.connected_components(links, connection="strong")
    if groups < nodes or (parents == children).any():
        raise ValueError("a tree has a cycle")


def _largest_passing(thresholds: HostArray, strict: HostArray, dtype: type) -> HostArray:
    """The largest numbers of `dtype` at or (if strict) below the thresholds, or NaN for none."""
    with np.errstate(over="ignore"):
        rounded: HostArray = thresholds.astype(dtype)
        fails = np.where(strict, rounded >= thresholds, rounded > thresholds)
        below = np.where(rounded == -np.inf, np.nan, np.nextafter(rounded, -np.inf))
    return np.where(fails, below, rounded)


def _leaf_tables(trees: Trees, *, adds: bool) -> tuple[HostArray, HostArray]:
    """Each leaf's weights and their targets, padded with one past the last target."""
    order = np.argsort(trees.vote_leaves, kind="stable")
    if adds:  # most leaves of a random forest give zero to all classes but one
        order = order[trees.vote_weights[order] != 0]
    leaves = trees.vote_leaves[order]
    slots = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
    weights = np.zeros((trees.leaves, slots.max(initial=0) + 1))
    targets = np.full(weights.shape, trees.targets)
    weights[leaves, slots] = trees.vote_weights[order]
    targets[leaves, slots] = trees.vote_targets[order]
    return weights, targets


def _membership(branch: Array, category: Array, categories: Array) -> Array:
    """One integer for the fact that a category is in a branch's set."""
    return branch * (len(categories) + 1) + category


def members_by_branch(
    categories: HostArray | None, memberships: HostArray | None
) -> dict[int, tuple[float, ...]]:
    """The sets that `_membership` encoded."""
    if categories is None or memberships is None:
        return {}
    owners, positions = np.divmod(memberships, len(categories) + 1)
    branches, starts = np.unique(owners, return_index=True)
    sets = np.split(categories[positions], starts[1:])
    return {int(b): tuple(members.tolist()) for b, members in zip(branches, sets, strict=True)}


@op("Forest", domain=PRIVATE, on_host=True)
def forest(
    xp: Namespace,
    leaf_weights: Array,
    leaf_targets: Array,
    x: Array,
    roots: Array,
    features: Array,
    thresholds: Array,
    children: Array,
    missing_passes: Array,
    categories: Array | None = None,
    memberships: Array | None = None,
    *,
    aggregate: str,
    targets: int,
    width: int,
) -> Array:
    """Walk all trees for all rows together, one level at a time.

    A branch passes if `x <= threshold`, or if x is in its set, and then takes its second child.
    """
    if x.shape[1] < width:
        raise ValueError(f"the input has {x.shape[1]} features, but the trees read {width}")
    branches, links = len(features), children.ravel()

    def leaves_reached(rows: Array) -> Array:
        cells, has_missing = rows.ravel(), bool(xp.isnan(rows).any())
        reached = xp.tile(roots, len(rows))
        walking = xp.flatnonzero(reached < branches)
        node, row_start = reached[walking], walking // len(roots) * rows.shape[1]
        for _ in range(branches):
            value = cells.take(row_start + features.take(node))
            passes = value <= thresholds.take(node)
            if categories is not None and memberships is not None:
                fact = _membership(node, find(xp, categories, value), categories)
                passes |= find(xp, memberships, fact) < len(memberships)
            if has_missing:
                passes = xp.where(xp.isnan(value), missing_passes.take(node), passes)
            node = links.take(2 * node + passes)
            if not (inner := node < branches).all():
                reached[walking] = node
                left = xp.flatnonzero(inner)
                walking, node, row_start = walking[left], node[left], row_start[left]
            if not len(walking):
                break
        return (reached - branches).reshape(len(rows), len(roots))

    scores = xp.empty((len(x), targets))
    step = max(1, WALKS_PER_PASS // max(1, len(roots)))
    for start in range(0, len(x), step):
        leaves = leaves_reached(x[start : start + step])
        votes = leaf_weights.take(leaves, axis=0), leaf_targets.take(leaves, axis=0)
        scores[start : start + step] = _aggregate(xp, *votes, targets, aggregate)
    return scores


@shape_of(forest)
def forest_shape(
    assume: Assumptions, *inputs: Operand, targets: int, width: int, **_: Any
) -> Shape:
    rows, columns = inputs[2].shape
    assume.at_least(columns, width)
    return (rows, targets)


def _aggregate(xp: Namespace, weights: Array, targets: Array, count: int, aggregate: str) -> Array:
    """From votes of shape [row, tree, slot] to scores, which are 0 where no leaf votes."""
    rows, trees, _ = weights.shape
    cells = (targets + xp.arange(rows)[:, None, None] * (count + 1)).ravel()
    size = rows * (count + 1)
    if aggregate in SUMS:
        scores = xp.bincount(cells, weights.ravel(), size)
        scores = scores / trees if aggregate == "AVERAGE" else scores
    else:
        scores = xp.zeros(size)
        scores[cells] = weights.ravel()
        (xp.minimum if aggregate == "MIN" else xp.maximum).at(scores, cells, weights.ravel())
    return scores.reshape(rows, count + 1)[:, :count]
