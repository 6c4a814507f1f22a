"""Mixtures of experts."""

import numpy as np

from engine.ops.choices import check_range
from engine.ops.claims import CHECK, require_rank, require_shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import widen
from engine.ops.table import op


@op("GroupedMatMul", host=["groups"])
def grouped_matmul(
    xp: Namespace,
    x: Array,
    weights: Array,
    groups: HostArray,
    bias: Array | None = None,
    *,
    transB: int = 0,  # noqa: N803
) -> Array:
    """One product for each group in use. ONNX's function body copies a matrix for each token."""
    require_rank(weights, "weights", 3, 3)
    require_rank(groups, "group_indices", 2, 2)
    weights = weights.swapaxes(1, 2) if transB else weights
    require_shape(CHECK, x.shape, (len(groups), weights.shape[1]), "the input")
    check_range("group", groups, len(weights))
    y = xp.empty((*groups.shape, weights.shape[2]), x.dtype)
    for group in np.unique(groups).tolist():
        tokens, selections = map(xp.asarray, np.nonzero(groups == group))
        rows = xp.matmul(widen(x[tokens]), widen(weights[group]))
        y[tokens, selections] = rows if bias is None else rows + widen(bias[group])
    return y
