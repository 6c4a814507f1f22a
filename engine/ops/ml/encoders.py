"""Translating between categories and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape
from engine.ops.lookup import find, translate
from engine.ops.ml import ML
from engine.ops.ml.scores import text_or_integers
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("CategoryMapper", domain=ML)
def category_mapper(
    g: Builder,
    x: Value,
    *,
    cats_strings: Sequence[str],
    cats_int64s: Sequence[int],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Any:
    text, integers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
    if x.dtype == object:
        return translate(g, x, text, integers, default_int64)
    return translate(g, x, integers, text, default_string)


@lowering("LabelEncoder", domain=ML)
def class_list_encoder(
    g: Builder,
    x: Value,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Any:
    return category_mapper(
        g,
        x,
        cats_strings=classes_strings,
        cats_int64s=range(len(classes_strings)),
        default_int64=default_int64,
        default_string=default_string,
    )


@lowering("LabelEncoder", domain=ML, since=2)
def label_encoder(
    g: Builder,
    x: Value,
    *,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: HostArray | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: HostArray | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: HostArray | None = None,
) -> Any:
    keys = _only("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _only("values", values_floats, values_int64s, values_strings, values_tensor)
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    return translate(
        g, x, keys, values, default if default_tensor is None else default_tensor.item()
    )


def _only(prefix: str, *options: Sequence[Any] | HostArray | None) -> HostArray:
    """The one that is set, of the floats, integers, strings and tensor."""
    typed = zip(options, (np.float32, np.int64, object, None), strict=True)
    given = [np.array(values, dtype).ravel() for values, dtype in typed if values is not None]
    if len(given) != 1:
        raise ValueError(f"exactly one {prefix}_* attribute must be set, not {len(given)}")
    return given[0]


@lowering("OneHotEncoder", domain=ML)
def one_hot_encoder(
    g: Builder,
    x: Value,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Any:
    categories = text_or_integers(cats_strings, cats_int64s)
    keys = x if x.dtype == object else g.Cast(x, to=np.int64)
    if not zeros:
        keys = g.RequireKnown(keys, np.unique(categories), domain=PRIVATE)
    columns = np.arange(len(categories))
    column = translate(g, keys, categories, columns, -1)
    return g.Cast(g.Equal(g.Unsqueeze(column, [-1]), columns), to=np.float32)


@op("RequireKnown", domain=PRIVATE)
def require_known(xp: Namespace, x: Array, categories: Array) -> Array:
    flat = x.ravel()
    known = find(xp, categories, flat) < len(categories)
    xp.require(known.all(), lambda: f"the category {flat[~known][:1].item()!r:.80} is unknown")
    return x


@shape_of(require_known)
def require_known_shape(assume: Assumptions, x: Operand, categories: Operand) -> Shape:
    return x.shape
