"""A tree ensemble, arranged at load for the kernel in `forest.py`.

The kernel never compares a feature with a threshold twice. It finds each value's *rank* among all
the thresholds of its feature, and branches compare those small integers, which is exact. A feature
that sends NaN one way at some branches and the other way at others has two *columns* of ranks.
Each set of categories has a column too, in which members rank below all other values.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.ops.namespace import HostArray

GROUP = 8
"""Trees that are walked side by side, so that one's loads wait while the others' complete."""

COLUMN, LIMIT, LEFT, LEAF = range(NODE_WORDS := 4)
"""A node goes to `LEFT`, or to the node after that if the rank in `COLUMN` is above `LIMIT`."""

FEATURE, START, HEIGHT, RANK_OF_NAN = range(COLUMN_WORDS := 4)

_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Ranking:
    """Ranks count the thresholds below a value, from 1. A NaN that passes every test ranks 0."""

    columns: HostArray
    searches: HostArray
    """Each column's thresholds as a complete binary tree, in which node i has 2i and 2i + 1."""
    outcomes: HostArray
    """Laid out like `searches`: the rank for each way in which a search can end."""
    column_of_branch: HostArray
    limit_of_branch: HostArray

    @classmethod
    def of(
        cls,
        features: HostArray,
        thresholds: HostArray,
        nan_passes: HostArray,
        sets: Mapping[int, tuple[float, ...]],
    ) -> Ranking:
        """`sets` has the members for each branch that tests for categories."""
        set_numbers = {members: n for n, members in enumerate(dict.fromkeys(sets.values()), 1)}
        keys = (2 * features + nan_passes) * (len(set_numbers) + 1)
        keys[list(sets)] += np.array([set_numbers[members] for members in sets.values()], int)
        _, column_of_branch, counts = np.unique(keys, return_inverse=True, return_counts=True)
        limits = np.zeros(len(features), np.int64)  # no number passes a threshold of NaN
        columns, searches, outcomes, start = [], [], [], 0
        for branches in np.split(np.argsort(column_of_branch), counts.cumsum()[:-1]):
            if (example := int(branches[0])) in sets:
                edges, ranks = _set_edges(np.array(sets[example]), thresholds.dtype)
                limits[branches] = 1
            else:
                comparing = branches[~np.isnan(thresholds[branches])]
                edges, positions = np.unique(thresholds[comparing], return_inverse=True)
                ranks, limits[comparing] = np.arange(len(edges) + 1) + 1, positions + 1
            height, rank_of_nan = len(edges).bit_length(), 0 if nan_passes[example] else ranks[-1]
            columns.append((features[example], start, height, rank_of_nan))
            searches.append(_search_tree(edges))
            outcomes.append(np.pad(ranks, (0, 2**height - len(ranks))).astype(np.int32))
            start += 2**height
        tables = np.array(columns), np.concatenate(searches), np.concatenate(outcomes)
        return cls(*tables, column_of_branch, limits)

    @property
    def ranks(self) -> int:
        return int(self.outcomes.max()) + 1


def _set_edges(members: HostArray, dtype: np.dtype[Any]) -> tuple[HostArray, HostArray]:
    """A value equals a member if it is at most that, and above the number just before it."""
    with np.errstate(over="ignore"):
        exact = members[members.astype(dtype) == members].astype(dtype)
        edges = np.union1d(exact, np.nextafter(exact, -np.inf))
    return edges, np.append(np.where(np.isin(edges, exact), 1, 2), 2)


def _search_tree(edges: HostArray) -> HostArray:
    height = len(edges).bit_length()
    ordered = np.pad(edges, (1, 2**height - 1 - len(edges)), constant_values=np.inf)
    levels = (ordered[2**below :: 2 ** (below + 1)] for below in reversed(range(height)))
    return np.concatenate([ordered[:1], *levels])


@dataclass(frozen=True)
class Layout:
    """All trees level by level, shallow ones first. Leaves are numbered from left to right."""

    original: HostArray
    """The number that each node has in the operator's inputs."""
    is_branch: HostArray
    left: HostArray
    """The child that a passed test leads to. A leaf is its own."""
    first_leaf: HostArray
    leaf_counts: HostArray
    """Of each tree."""
    depths: HostArray
    """Of each group of trees."""

    @classmethod
    def of(cls, roots: HostArray, children: HostArray, idle_leaf: int) -> Layout:
        """Trees that are only `idle_leaf` fill the first group."""
        roots = np.pad(roots, (-len(roots) % GROUP, 0), constant_values=idle_leaf)
        trees, depths = np.arange(len(roots)), np.zeros(len(roots), np.int64)
        for depth, level in enumerate(_levels(roots, children)):
            depths[trees] = depth
            trees = trees[level < len(children)].repeat(2)
        order = np.argsort(depths, kind="stable")
        levels = _levels(roots[order], children)
        original = np.concatenate(levels)
        is_branch = original < len(children)
        nodes = np.arange(len(original))
        left = np.where(is_branch, len(roots) + 2 * (is_branch.cumsum() - 1), nodes)

        ends = np.cumsum([len(level) for level in levels])
        parents = [level[is_branch[level]] for level in np.split(nodes, ends[:-1])]
        leaves = np.ones(len(nodes), np.int64)
        for level in reversed(parents):
            leaves[level] = leaves[left[level]] + leaves[left[level] + 1]
        first = leaves.cumsum() - leaves  # right for the roots
        for level in parents:
            first[left[level]] = first[level]
            first[left[level] + 1] = first[level] + leaves[left[level]]
        group_depths = depths[order][GROUP - 1 :: GROUP]
        return cls(original, is_branch, left, first, leaves[: len(roots)], group_depths)

    @property
    def leaves(self) -> HostArray:
        """The operator's number for each leaf, from left to right."""
        tips = ~self.is_branch
        return self.original[tips][np.argsort(self.first_leaf[tips])]

    def nodes(self, ranking: Ranking, lowest_rank: int) -> HostArray:
        """For walking: `[node, NODE_WORDS]`, with `LEFT` counted in words."""
        table = np.zeros((len(self.original), NODE_WORDS), np.int32)
        branches = self.original[self.is_branch]
        table[:, LIMIT], table[:, LEFT], table[:, LEAF] = (
            _NEVER,
            self.left * NODE_WORDS,
            self.first_leaf,
        )
        table[self.is_branch, COLUMN] = ranking.column_of_branch[branches]
        table[self.is_branch, LIMIT] = ranking.limit_of_branch[branches] + lowest_rank
        return table

    def sweeps(self, ranking: Ranking, dtype: np.dtype[Any]) -> tuple[HostArray, HostArray]:
        """For sweeping: each branch's column, and its limit and its children's first leaves.

        Parents come before their children, and each tree numbers its own leaves from zero.
        """
        nodes = np.flatnonzero(self.is_branch)
        nodes = nodes[np.argsort(self.first_leaf[nodes], kind="stable")]
        origins = self.first_leaf[: len(self.leaf_counts)].repeat(self.leaf_counts - 1)
        marks = (
            ranking.limit_of_branch[self.original[nodes]] + np.iinfo(dtype).min,
            self.first_leaf[nodes] - origins,
            self.first_leaf[self.left[nodes] + 1] - origins,
        )
        columns = ranking.column_of_branch[self.original[nodes]]
        return columns.astype(np.int32), np.stack(marks, axis=1).astype(dtype)


def _levels(roots: HostArray, children: HostArray) -> list[HostArray]:
    levels = [roots]
    while len(branches := levels[-1][levels[-1] < len(children)]):
        levels.append(children[branches, ::-1].ravel())
    return levels
