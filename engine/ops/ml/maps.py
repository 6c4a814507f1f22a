"""Converting between maps and tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from engine.meter import charge_objects
from engine.ops.choices import check_choice, choose
from engine.ops.ml import ML
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.table import op


@op("ZipMap", domain=ML, on_host=True)
def zip_map(
    xp: Namespace,
    x: HostArray,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[dict[int | str, float]]:
    labels: Sequence[int | str] = classlabels_strings or classlabels_int64s
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise ValueError(f"an input of shape {x.shape} does not fit {len(labels)} labels")
    charge_objects(x.size)
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@op("CastMap", domain=ML, on_host=True)
def cast_map(
    xp: Namespace,
    x: Mapping[int, Any],
    *,
    cast_to: str = "TO_FLOAT",
    map_form: str = "DENSE",
    max_map: int = 1,
) -> Array:
    check_choice("map_form", map_form, ("DENSE", "SPARSE"))
    dtype = choose("cast_to", cast_to, {"TO_FLOAT": "f4", "TO_INT64": "i8", "TO_STRING": "O"})
    if map_form == "SPARSE" and min(x, default=0) < 0:
        raise ValueError(f"key {min(x)} is negative")
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    charge_objects(len(keys))
    if cast_to == "TO_STRING":
        values = (x.get(key, "0.f") for key in keys)
        return np.array([[v if isinstance(v, str) else f"{v:f}" for v in values]], object)
    return np.array([[x.get(key, 0) for key in keys]], object).astype(dtype)


@op("DictVectorizer", domain=ML, on_host=True)
def dict_vectorizer(
    xp: Namespace,
    x: Mapping[Any, Any],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> Array:
    """The values of a map are numpy scalars or str, and give the result their type."""
    sample = next(iter(x.values()), np.float32(0))
    absent, dtype = ("", object) if isinstance(sample, str) else (0, sample.dtype)
    return np.array([[x.get(key, absent) for key in string_vocabulary or int64_vocabulary]], dtype)
