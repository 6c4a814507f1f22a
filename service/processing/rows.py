"""From a table's rows to a model's inputs."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from engine import ValueSpec
from service.codecs.arrays import Array, family
from service.codecs.json_reading import read_lists
from service.errors import BadInputError, quote, quote_all


def read_rows(
    rows: Any, inputs: Sequence[ValueSpec], columns: Sequence[str] | None
) -> dict[str, Array]:
    """Each row is keyed by input name, or by the `columns` of the one required input."""
    required = [spec for spec in inputs if spec.required]
    names = columns or [spec.name for spec in required]
    if not (isinstance(rows, list) and set(map(type, rows)) == {dict}):
        raise BadInputError(f"'rows' must be a list of objects with the keys {quote(names)}")
    _check_keys(rows, dict.fromkeys(names).keys())
    if columns is None:
        return {spec.name: _as_input(_column(rows, spec.name, spec), spec) for spec in required}
    (matrix,) = required
    arrays = [_column(rows, name, matrix) for name in columns]
    for name, array in zip(columns, arrays, strict=True):
        if array.ndim > 1:
            raise BadInputError(f"column {quote(name)} takes one value a row, and got lists")
    return {matrix.name: np.stack(arrays, axis=1)}


def _check_keys(rows: list[dict[str, Any]], names: Collection[str]) -> None:
    for index, row in enumerate(rows):
        if row.keys() == names:
            continue
        if strangers := [name for name in row if name not in names]:
            raise BadInputError(
                f"row {index} has the unknown key {quote(strangers[0])}; "
                f"the keys are {quote(list(names))}"
            )
        missing = [name for name in names if name not in row]
        raise BadInputError(f"row {index} lacks {quote_all(missing[:20])}")


def _column(rows: list[dict[str, Any]], name: str, spec: ValueSpec) -> Array:
    values = [row[name] for row in rows]
    if family(spec.dtype) in ("integers", "floats"):  # models are trained on flags as 0 and 1
        values = [int(value) if isinstance(value, bool) else value for value in values]
    return read_lists(values, spec.dtype, f"column {quote(name)}")


def _as_input(column: Array, spec: ValueSpec) -> Array:
    """Exporters declare a column as a matrix that is one wide."""
    return column[:, None] if column.ndim == 1 and len(spec.shape or ()) == 2 else column
