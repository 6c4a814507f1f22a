"""What a model takes and gives, and the checking of a request's inputs against that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import starmap
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from engine.errors import InputError
from engine.ops.namespace import Array, HostArray

_MISSING = object()
_LONGEST_DISPLAY = 64


@dataclass(frozen=True)
class ValueSpec:
    """An input or output. For a sequence or map, `dtype` and `shape` are its elements'."""

    name: str
    dtype: np.dtype[Any]
    """`object` for text."""
    shape: tuple[int | str | None, ...] | None
    """Each size is fixed, named or unknown. None if even the rank is unknown."""
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False
    """It has ONNX's optional type, so it may be None."""
    required: bool = True
    """False if it is optional or has a default."""
    classes: tuple[Any, ...] | None = None
    """The label of each column, for the tensor behind a classifier's ZipMap."""
    key_dtype: np.dtype[Any] | None = None
    """That of the keys, for a map or a sequence of maps."""

    @property
    def dtype_name(self) -> str:
        return _dtype_name(self.dtype)

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        """Sizes with the same name may differ: exporters reuse names carelessly."""
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and self._fixed(shape) == self._fixed(self.shape)

    @cached_property
    def _fixed(self) -> Callable[[Sequence[object]], object]:
        """Picks out the axes whose size is fixed."""
        axes = [axis for axis, size in enumerate(self.shape or ()) if isinstance(size, int)]
        return itemgetter(*axes) if axes else len


class Signature:
    def __init__(
        self,
        inputs: Sequence[ValueSpec],
        outputs: Sequence[ValueSpec],
        defaults: Mapping[str, HostArray],
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.defaults = defaults
        self.device_array: type | tuple[()] = ()
        """The class of the arrays that are left on their device."""
        self._input_names = frozenset(spec.name for spec in inputs)
        self._output_indices = {spec.name: index for index, spec in enumerate(outputs)}
        self._all_outputs = tuple(range(len(outputs)))
        # For each input, the dtype of the arrays that can be taken as they are, if any can.
        self._plain = [
            (spec, spec.dtype if spec.kind == "tensor" and not spec.dtype.hasobject else None)
            for spec in inputs
        ]

    def bind(self, feeds: Mapping[str, Any]) -> list[Any]:
        """The graph's inputs in order. Arrays are aligned, C-contiguous and native-endian."""
        if not self._input_names.issuperset(feeds):
            raise self._wrong_names(feeds)
        values = []
        for spec, plain_dtype in self._plain:
            value = feeds.get(spec.name, _MISSING)
            if not (
                type(value) is np.ndarray
                and value.dtype is plain_dtype
                and (flags := value.flags).c_contiguous
                and flags.aligned
                and spec.accepts_shape(value.shape)
            ):
                if value is _MISSING and spec.required:
                    raise self._wrong_names(feeds)
                value = (
                    self.defaults.get(spec.name)
                    if value is _MISSING
                    else _convert(spec, value, self.device_array)
                )
            values.append(value)
        return values

    def select(self, output_names: Sequence[str] | None) -> tuple[int, ...]:
        """The positions of those outputs, or of all if none is named."""
        if not output_names:
            return self._all_outputs
        try:
            return tuple([self._output_indices[name] for name in output_names])
        except KeyError as error:
            known = _listing(list(self._output_indices))
            raise InputError(f"there is no output {error}; the model gives {known}") from None

    def _wrong_names(self, feeds: Mapping[str, Any]) -> InputError:
        required = [spec.name for spec in self.inputs if spec.required]
        faults = {
            "missing": [name for name in required if name not in feeds],
            "unknown": [name for name in feeds if name not in self._input_names],
        }
        found = [
            f"{fault} input{'s' * (len(names) > 1)} {_listing(names)}"
            for fault, names in faults.items()
            if names
        ]
        takes = required + [spec.name for spec in self.inputs if not spec.required]
        return InputError(f"{' and '.join(found)}; the model takes {_listing(takes)}")


def zip_map(classes: Sequence[Any], scores: HostArray) -> list[dict[Any, float]]:
    """What ZipMap makes of the tensor behind it: one dict from class to score for each row."""
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(classes):
        raise InputError(f"scores of shape {list(scores.shape)} do not fit {len(classes)} classes")
    rows = scores.tolist() if scores.ndim == 2 else [scores.tolist()]
    return list(starmap(_dict_maker(len(classes))(*classes), rows))


@lru_cache(maxsize=64)
def _dict_maker(count: int) -> Callable[..., Callable[..., dict[Any, float]]]:
    """`maker(*keys)(*values)`. A display builds a small dict in half the time of `dict(zip())`.

    Its source holds only numbered names, never a label from the model.
    """
    if count > _LONGEST_DISPLAY:
        return lambda *keys: lambda *values: dict(zip(keys, values, strict=True))
    keys, values = ([f"{name}{i}" for i in range(count)] for name in "kv")
    items = ", ".join(map("{}: {}".format, keys, values))
    source = f"lambda {', '.join(keys)}: lambda {', '.join(values)}: {{{items}}}"
    return eval(source, {"__builtins__": {}})  # type: ignore[no-any-return]


def _convert(spec: ValueSpec, value: Any, device_array: type | tuple[()]) -> Any:
    if value is None and spec.optional:
        return None
    element = partial(_tensor, kept=device_array) if spec.key_dtype is None else _map
    try:
        if spec.kind != "sequence":
            return element(spec, value)
        if not isinstance(value, list | tuple):
            raise ValueError(f"must be a list, not {type(value).__name__}")
        return [element(spec, item) for item in value]
    except ValueError as error:
        raise InputError(f"input {spec.name!r} {error}") from None


def _tensor(spec: ValueSpec, value: Any, kept: type | tuple[()]) -> Array:
    array: Array = value if isinstance(value, kept) else _array(value, spec.dtype)
    if array.dtype != spec.dtype:
        raise ValueError(f"must have dtype {spec.dtype_name}, not {array.dtype.name}")
    if not spec.accepts_shape(array.shape):
        expected = ", ".join("?" if size is None else str(size) for size in spec.shape or ())
        raise ValueError(f"must have shape [{expected}], not {list(array.shape)}")
    return array


def _map(spec: ValueSpec, value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"must be a dict, not {type(value).__name__}")
    keys = _array(list(value), np.dtype(spec.key_dtype))
    values = _array(list(value.values()), spec.dtype)
    return dict(zip(keys.tolist(), values, strict=True))


def _array(value: Any, dtype: np.dtype[Any]) -> HostArray:
    if dtype.hasobject:
        return _text(value)
    if not (hasattr(value, "__array__") or isinstance(value, list | tuple | int | float)):
        raise ValueError(f"must be an array of {dtype.name}, not {type(value).__name__}")
    if not hasattr(value, "__array__"):
        return _numbers(value, dtype)
    try:
        array = np.asarray(value)
    except TypeError as error:  # such as from a GPU's array, which is never fetched silently
        raise ValueError(f"must be an array in main memory: {error}") from None
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise ValueError(f"must have dtype {dtype.name}, not {_dtype_name(array.dtype)}")
    return np.require(array, dtype, ["C", "A"])


def _numbers(nested: Any, dtype: np.dtype[Any]) -> HostArray:
    """Python's numbers have no width, so they take the model's type if it can hold them."""
    try:
        given = np.asarray(nested)
    except ValueError:
        raise ValueError("is ragged: its rows differ in length") from None
    if given.dtype.kind in "OSU":
        raise ValueError(f"must hold only numbers that fit {dtype.name}")
    with np.errstate(all="ignore"):
        try:
            array = np.array(nested, dtype, order="C")
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"must hold only numbers that fit {dtype.name}: {error}") from None
    rounds = "float" in dtype.name or dtype.kind == "c"
    if not rounds and (changed := given[array != given]).size:
        raise ValueError(f"must hold only numbers that fit {dtype.name}, not {changed[0]}")
    return array


def _text(value: Any) -> HostArray:
    array = np.asarray(value, object, order="C")
    for item in array.flat:
        if not isinstance(item, str):
            raise ValueError(f"must hold only strings, not {type(item).__name__}")
    return array


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OU" else dtype.name


def _listing(names: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more or "nothing"
