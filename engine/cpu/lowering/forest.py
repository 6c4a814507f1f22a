"""Tree ensembles whose votes add up."""

import math
from typing import Any

import numpy as np

from engine.cpu.kernel import Blocks
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.forest import Forest, Ranks, Sweep, Votes, Walk, block_rows
from engine.cpu.kernels.forest_tables import GROUP, NODE_WORDS, Layout, Ranking
from engine.cpu.lowering.context import CpuContext, lowers
from engine.dims import ceil_divide, maximum, minimum
from engine.graph.ir import Node, Value
from engine.ops.ml.forest import SUMS, members_by_branch
from engine.ops.namespace import HostArray
from engine.runtime.view import Address, Loops

_WALK_STEPS_PER_SWEPT_BRANCH = 2.5  # what takes the same time
_SLOTS_PER_SCATTERED_VOTE = 4  # likewise: adding to a whole row of targets uses vectors
_WALKING_TASKS, _FEWEST_WALKING_ROWS = 8, 8


def _has_kernel(node: Node) -> bool:
    """Trees may not share branches, as the tables give each path its own."""
    _, _, _, roots, _, _, children, *_ = _constants(node)
    parents = np.bincount(np.append(roots, children))[: len(children)]
    fits_int32 = (len(roots) + GROUP + children.size) * NODE_WORDS < 2**31
    return bool(node.attributes["aggregate"] in SUMS and fits_int32 and parents.max() <= 1)


@lowers("inferd.Forest", when=_has_kernel)
def forest(c: CpuContext, node: Node) -> None:
    weights, voted, _, roots, features, thresholds, children, nan_passes, *sets = _constants(node)
    ranking = Ranking.of(features, thresholds, nan_passes, members_by_branch(*sets))
    layout = Layout.of(roots, children, idle_leaf=len(children) + len(weights))
    dtype = _signed_type(ranking.ranks)
    # A sweep keeps leaves in the same type as ranks.
    swept_dtype = _signed_type(max(ranking.ranks, layout.leaf_counts.max()))
    sweep = _sweep(c, layout, ranking, swept_dtype)
    dtype = swept_dtype if sweep else dtype

    x, epilogue, block = c.view(node.inputs[2]), c.epilogue(), block_rows(c.target, dtype)
    rows, targets = x.shape[0], node.attributes["targets"]
    walked = minimum(maximum(ceil_divide(rows, _WALKING_TASKS), _FEWEST_WALKING_ROWS), block)
    nodes = layout.nodes(ranking, lowest_rank=np.iinfo(dtype).min)
    columns, searches, outcomes = (
        _table(c, table) for table in (ranking.columns, ranking.searches, ranking.outcomes)
    )
    kernel = Forest(
        Store.of(epilogue),
        Loops.over(epilogue.views, [0]),
        x.start,
        (x.strides[0], x.strides[1]),
        Blocks(rows, block if sweep else walked),
        block,
        groups=len(layout.depths),
        targets=targets,
        divisor=len(roots) if node.attributes["aggregate"] == "AVERAGE" else 1,
        ranks=Ranks(columns, searches, outcomes, len(ranking.columns), dtype),
        walk=Walk(_table(c, nodes), _table(c, layout.depths)),
        sweep=sweep,
        votes=_votes(c, weights, voted, layout.leaves - len(children), targets),
    )
    c.launch(kernel)


def _sweep(c: CpuContext, layout: Layout, ranking: Ranking, dtype: np.dtype[Any]) -> Sweep | None:
    """None if even a full block of rows is quicker to walk."""
    steps_per_row = max(layout.depths.sum() * GROUP, 1)
    least_rows = math.ceil(layout.is_branch.sum() * _WALK_STEPS_PER_SWEPT_BRANCH / steps_per_row)
    if not 0 < least_rows <= block_rows(c.target, dtype):
        return None
    columns, marks = layout.sweeps(ranking, dtype)
    first_leaves = np.append(0, layout.leaf_counts.cumsum())
    return Sweep(_table(c, columns), _table(c, marks), _table(c, first_leaves), least_rows)


def _votes(
    c: CpuContext, weights: HostArray, voted: HostArray, leaves: HostArray, targets: int
) -> Votes:
    # The extra row is the idle leaf. Padding votes have no weight, so any target will do.
    weights, voted = (
        np.pad(table, [(0, 1), (0, 0)])[leaves] for table in (weights, voted % targets)
    )
    slots = weights.shape[1]
    if targets > slots * _SLOTS_PER_SCATTERED_VOTE:
        return Votes(_table(c, weights), _table(c, voted.astype(np.int32)), slots)
    dense = np.zeros((len(leaves), targets))
    np.add.at(dense, (np.arange(len(leaves))[:, None], voted), weights)
    return Votes(_table(c, dense), None, targets)


def _signed_type(values: int) -> np.dtype[Any]:
    """The narrowest with that many values. x86 has no vector comparison of unsigned integers."""
    return np.dtype(f"i{np.min_scalar_type(values - 1).itemsize}")


def _constants(node: Node) -> list[Any]:
    return [value and value.constant for value in node.inputs]


def _table(c: CpuContext, table: HostArray) -> Address:
    return c.view(Value.of(table)).start
