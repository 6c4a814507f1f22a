"""CuPy's array API with numpy inside, for machines without a GPU.

It offers less than CuPy does, and never more: test_cupy_api.py holds the tables below against the
real package. It counts transfers and waits, and computes as CuPy does where numpy would hide a
fault.
"""

import inspect
import operator
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.special
from numpy.lib.mixins import NDArrayOperatorsMixin

_REDUCTION = "axis=None, out=None, keepdims=False"
_TYPED_REDUCTION = "axis=None, dtype=None, out=None, keepdims=False"
_CREATION = "dtype=None, order='C'"
_JOIN = "tup, axis=0, out=None, *, dtype=None, casting='same_kind'"

FUNCTIONS = {
    **dict.fromkeys(["all", "any", "max", "min"], f"a, {_REDUCTION}"),
    **dict.fromkeys(["prod", "sum", "mean"], f"a, {_TYPED_REDUCTION}"),
    **dict.fromkeys(["argmax", "argmin"], "a, axis=None, *, keepdims=False"),
    **dict.fromkeys(["cumprod", "cumsum"], "a, axis=None, dtype=None, out=None"),
    **dict.fromkeys(["empty", "ones", "zeros"], f"shape, {_CREATION}"),
    **dict.fromkeys(["ones_like", "zeros_like"], "a, dtype=None"),
    **dict.fromkeys(["concatenate", "stack"], _JOIN),
    **dict.fromkeys(["atleast_1d", "atleast_2d"], "*arys"),
    **dict.fromkeys(["flatnonzero", "nonzero", "linalg.det"], "a"),
    **dict.fromkeys(["fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"], "a, n=None, axis=-1"),
    "arange": "start, stop=None, step=1, dtype=None",
    "argsort": "a, axis=-1, kind=None",
    "array": "obj, dtype=None",
    "asarray": "a, dtype=None, order=None, *, blocking=False",
    "ascontiguousarray": "a, dtype=None",
    "asnumpy": "a, stream=None, order='C', out=None, *, blocking=True",
    "bincount": "x, weights=None, minlength=None",
    "broadcast_to": "array, shape",
    "clip": "a, a_min, a_max, out=None",
    "copyto": "dst, src, casting='same_kind'",
    "einsum": "*operands, optimize=False",
    "expand_dims": "a, axis",
    "eye": "N, M=None, k=0, dtype=None",
    "flip": "a, axis=None",
    "full": f"shape, fill_value, {_CREATION}",
    "full_like": "a, fill_value, dtype=None",
    "indices": "dimensions, dtype=None",
    "lib.stride_tricks.as_strided": "x, shape=None, strides=None",
    "matmul": "*args, out=None",
    "may_share_memory": "a, b",
    "moveaxis": "a, source, destination",
    "pad": "array, pad_width",
    "searchsorted": "a, v, side='left'",
    "swapaxes": "a, axis1, axis2",
    "take": "a, indices, axis=None, out=None",
    "take_along_axis": "a, indices, axis",
    "tile": "A, reps",
    "where": "condition, x, y",
}
"""The parameters that each function may be called with."""

METHODS = {
    **dict.fromkeys(["all", "any", "max", "min"], _REDUCTION),
    **dict.fromkeys(["prod", "sum", "mean"], _TYPED_REDUCTION),
    **dict.fromkeys(["copy", "ravel", "flatten", "tobytes"], "order='C'"),
    **dict.fromkeys(["item", "tolist", "nonzero"], ""),
    "astype": "dtype, order='K', *, copy=True",
    "clip": "min=None, max=None, out=None",
    "cumsum": "axis=None, dtype=None, out=None",
    "fill": "value",
    "reshape": "*shape",
    "squeeze": "axis=None",
    "swapaxes": "axis1, axis2",
    "take": "indices, axis=None, out=None",
    "transpose": "*axes",
    "view": "dtype=None",
}

UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctanh bitwise_and bitwise_or bitwise_xor
    ceil copysign cos cosh divide equal exp expm1 floor floor_divide fmax fmin fmod frexp greater
    greater_equal invert isfinite isinf isnan left_shift less less_equal log log1p logical_and
    logical_not logical_or logical_xor maximum minimum mod multiply negative not_equal power
    reciprocal remainder right_shift rint sign sin sinh sqrt square subtract tan tanh trunc
""".split()  # noqa: SIM905
SPECIAL = ["erf", "ndtri"]
CONSTANTS = """
    bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 generic inf nan
""".split()  # noqa: SIM905

SCATTERS = {"add": "iIlLqQefd", "maximum": "iIlLqQ", "minimum": "iIlLqQ"}
"""The ufuncs that have `at`, and the types for which it is right."""

_DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQefdFD"}
_ARRAY_PARAMETERS = {"a", "array", "A", "x", "y", "v", "condition", "weights", "out", "dst", "src"}
_ARRAY_LISTS = {"tup", "arys", "args"}
_WAITS = {"bincount", "flatnonzero", "nonzero"}
_READS = {"item", "tolist", "tobytes"}
_KEEPS_LAYOUT = {
    *("astype", "atleast_1d", "atleast_2d", "broadcast_to", "copy", "expand_dims", "flip"),
    *("moveaxis", "reshape", "squeeze", "swapaxes", "transpose", "view", "einsum"),
    *("empty", "ones", "zeros", "full", "lib.stride_tricks.as_strided"),
}


@dataclass
class Traffic:
    uploads: int = 0
    downloads: int = 0
    synchronisations: int = 0
    """A download is one too, unless it is told not to block."""

    def reset(self):
        self.uploads = self.downloads = self.synchronisations = 0


TRAFFIC = Traffic()
USED = set()
"""Each function that has been called, with the names of the keywords that it was given."""


@dataclass(frozen=True, eq=False)
class MemoryPointer:
    ptr: int
    mem: object
    """What keeps the memory alive."""

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset, self.mem)


class DeviceArray(NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_array")
    device = SimpleNamespace(id=0)

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self._array = np.empty(shape, _supported(dtype), order)
        if memptr is not None and self.size:
            interface = self._array.__array_interface__ | {"data": (memptr.ptr, False)}
            interface |= {} if strides is None else {"strides": tuple(strides)}
            self._array = np.asarray(SimpleNamespace(__array_interface__=interface, of=memptr))

    @property
    def data(self):
        return MemoryPointer(self._array.ctypes.data, self._array)

    def get(self, stream=None, order="C", out=None, blocking=True):
        TRAFFIC.downloads += 1
        TRAFFIC.synchronisations += blocking
        if out is None:
            return np.array(self._array, order=order)
        _require_alike(out, self)
        out[...] = self._array
        return out

    def set(self, arr, stream=None):
        _require_alike(arr, self)
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        TRAFFIC.uploads += 1
        self._array[...] = arr

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, *_):
        return NotImplemented

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if ufunc is np.matmul:
            return _function("matmul")(*inputs, **options)
        return getattr(Ufunc(ufunc), method)(*inputs, **options)

    def __getitem__(self, index):
        return _on_device(self._array[_index(self, index)], is_new=_is_advanced(index))

    def __setitem__(self, index, value):
        value = _uploaded(value) if _is_advanced(index) else _operand(value)
        self._array[_index(self, index)] = _converted(np.asarray(value), self.dtype)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)


class Ufunc:
    def __init__(self, ufunc):
        self._ufunc, self._name = ufunc, ufunc.__name__
        if self._name not in (*UFUNCS, *SPECIAL):
            raise TypeError(f"the stand-in has no ufunc {self._name}")

    def __call__(self, *inputs, **options):
        USED.add((self._name, tuple(options)))
        if options.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {options}")
        inputs, given = inputs[: self._ufunc.nin], options.pop("out", inputs[self._ufunc.nin :])
        out = given if isinstance(given, DeviceArray) else next(iter(given or ()), None)
        if out is not None:
            options["out"] = _operand(out)
        with np.errstate(all="ignore"):
            result = _AS_CUPY.get(self._name, self._ufunc)(*map(_operand, inputs), **options)
        return _on_device(result) if out is None else out

    def at(self, a, indices, b):
        USED.add((f"{self._name}.at", ()))
        if self._name not in SCATTERS:
            raise NotImplementedError(f"`cupy_{self._name}.at` is not supported yet")
        if a.dtype.char not in SCATTERS[self._name]:
            raise TypeError(f"cupy.{self._name}.at does not support {a.dtype}")
        self._ufunc.at(_operand(a), _index(a, indices), np.asarray(_uploaded(b)).astype(a.dtype))


def make_cupy():
    cupy = ModuleType("cupy")
    cupy.ndarray = DeviceArray
    vars(cupy).update({name: getattr(np, name) for name in CONSTANTS})
    vars(cupy).update({name: Ufunc(getattr(np, name)) for name in UFUNCS})
    for path in FUNCTIONS:
        *parents, name = path.split(".")
        module = cupy
        for parent in parents:
            module = vars(module).setdefault(parent, ModuleType(parent))
        setattr(module, name, _function(path))
    return cupy


def make_special():
    special = ModuleType("cupyx.scipy.special")
    vars(special).update({name: Ufunc(getattr(scipy.special, name)) for name in SPECIAL})
    return special


@cache
def signature(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None"))


def _function(name):
    def call(*arguments, **keywords):
        USED.add((name, tuple(keywords)))
        bound = signature(FUNCTIONS[name]).bind(*arguments, **keywords)
        if name in _TRANSFERS:
            return _TRANSFERS[name](*arguments, **keywords)
        function = _AS_CUPY.get(name) or operator.attrgetter(name)(np)
        return _run(name, function, bound, len(arguments), keywords)

    return call


def _method(name):
    def call(self, *arguments, **keywords):
        USED.add((f"ndarray.{name}", tuple(keywords)))
        bound = signature(f"a, {METHODS[name]}").bind(self, *arguments, **keywords)
        if name in _READS:
            return getattr(self.get(), name)(*arguments, **keywords)
        function = _AS_CUPY.get(name) or getattr(np.ndarray, name)
        result = _run(name, function, bound, 1 + len(arguments), keywords)
        return self if name == "astype" and result._array is self._array else result

    return call


def _run(name, function, bound, positional, keywords):
    """Call numpy's function on what is inside the arguments."""
    for parameter, value in bound.arguments.items():
        if parameter in _ARRAY_LISTS:
            value = tuple(map(_inside, value))
        elif parameter == "operands":
            value = (value[0], *map(_inside, value[1:]))
        elif parameter == "indices" and name == "take":
            value = _uploaded(value)
        elif name in ("where", "clip", "copyto") and parameter not in ("condition", "casting"):
            value = None if value is None else _operand(value)
        elif parameter in (*_ARRAY_PARAMETERS, "indices", "b") and value is not None:
            value = _inside(value)
        elif parameter == "dtype" and value is not None:
            _supported(value)
        elif parameter == "kind" and value not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        bound.arguments[parameter] = value
    TRAFFIC.synchronisations += name in _WAITS
    with np.errstate(all="ignore"):
        result = function(*bound.args[:positional], **{k: bound.arguments[k] for k in keywords})
    if result is None or name == "may_share_memory":
        return result
    return _on_device(result, is_new=name not in _KEEPS_LAYOUT)


def _on_device(result, is_new=True):
    """What CuPy computes is in C order, whatever the order of the operands."""
    if isinstance(result, tuple):
        return tuple(_on_device(each, is_new) for each in result)
    array = object.__new__(DeviceArray)
    array._array = np.asarray(result, order="C" if is_new else None)
    _supported(array.dtype)
    return array


def _supported(dtype):
    if np.dtype(dtype) not in _DTYPES:
        raise ValueError(f"Unsupported dtype {np.dtype(dtype)}")
    return dtype


def _inside(x):
    if not isinstance(x, DeviceArray):
        raise TypeError(f"Unsupported type {type(x)}")
    return x._array


def _operand(x):
    """Kernels take device arrays and scalars."""
    return x if isinstance(x, (int, float, complex, np.number, np.bool_)) else _inside(x)


def _uploaded(x):
    """Indexing also takes host arrays, and copies them over each time."""
    return _operand(_asarray(x) if isinstance(x, (list, tuple, np.ndarray)) else x)


def _require_alike(host, device):
    if not isinstance(host, np.ndarray) or host.dtype != device.dtype:
        raise TypeError(f"a numpy array of {device.dtype} is needed")
    if host.shape != device.shape:
        raise ValueError(f"Shape mismatch: {host.shape} and {device.shape}")


def _asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, DeviceArray):
        return a.astype(dtype or a.dtype, order or "K", copy=False)
    TRAFFIC.uploads += 1
    host = np.asarray(a, dtype)
    return _on_device(np.array(host, order=order or "A"), is_new=False)


def _ascontiguousarray(a, dtype=None):
    _inside(a)
    contiguous = _asarray(a, dtype, "C")
    return contiguous if a.ndim else contiguous.reshape(1)


def _asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out, blocking) if isinstance(a, DeviceArray) else np.asarray(a)


_TRANSFERS = {
    "array": lambda obj, dtype=None: _asarray(obj, dtype).copy(),
    "asarray": _asarray,
    "ascontiguousarray": _ascontiguousarray,
    "asnumpy": _asnumpy,
}


def _parts(index):
    return index if isinstance(index, tuple) else (index,)


def _is_advanced(index):
    return any(isinstance(part, (DeviceArray, np.ndarray, list, tuple)) for part in _parts(index))


def _index(array, index):
    """As numpy's index. Arrays of positions wrap, and a mask must be counted, which waits."""
    parts = [
        part if part is None or part is ... or isinstance(part, slice) else _uploaded(part)
        for part in _parts(index)
    ]
    is_mask = [isinstance(part, np.ndarray) and part.dtype == bool for part in parts]
    TRAFFIC.synchronisations += sum(is_mask)
    spans = [
        part.ndim if mask else int(part is not None and part is not ...)
        for part, mask in zip(parts, is_mask, strict=True)
    ]
    axis = 0
    for i, part in enumerate(parts):
        if isinstance(part, np.ndarray) and not is_mask[i]:
            parts[i] = _wrapped(part, array.shape[axis])
        axis += array.ndim - sum(spans) if part is ... else spans[i]
    # With an ellipsis, a lone element is a view and not a scalar.
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)


def _wrapped(positions, length):
    if np.asarray(positions).dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer or boolean type")
    if np.size(positions) and not length:
        raise AssertionError("CuPy would reach outside an empty axis")
    return np.asarray(positions).astype(np.int64) % max(length, 1)


def _take(a, indices, axis=None, out=None):
    return a.take(_wrapped(indices, a.size if axis is None else a.shape[axis]), axis, out)


def _converted(a, dtype):
    """CUDA takes a float that is out of range to the nearest integer of 32 or 64 bits."""
    dtype = np.dtype(dtype)
    if a.dtype.kind != "f" or dtype.kind not in "iu":
        return a
    limits = np.iinfo(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    real = np.nan_to_num(a.astype(np.float64))
    inside = np.clip(real, limits.min, np.nextafter(float(limits.max + 1), 0)).astype(limits.dtype)
    return np.where(real >= float(limits.max + 1), limits.dtype.type(limits.max), inside)


def _fmod(a, b, **options):
    """Integers go through float64."""
    dtype = np.result_type(a, b)
    if dtype.kind == "f":
        return np.fmod(a, b, **options)
    return np.where(b == 0, 0, np.fmod(a, b, dtype=np.float64)).astype(dtype)


def _remainder(a, b, **options):
    if np.result_type(a, b).kind == "f":
        return np.subtract(a, np.floor(a / b) * b, **options)
    return np.remainder(a, b, **options)


_AS_CUPY = {
    "astype": lambda a, dtype, *rest, **options: _converted(a, dtype).astype(
        dtype, *rest, **options
    ),
    "fmod": _fmod,
    "remainder": _remainder,
    "take": _take,
    "take_along_axis": lambda a, indices, axis: np.take_along_axis(
        a, _wrapped(indices, a.shape[axis]), axis
    ),
}

for _name in METHODS:
    setattr(DeviceArray, _name, _method(_name))
for _name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
    setattr(DeviceArray, _name, property(operator.attrgetter(f"_array.{_name}")))
for _name in ("T", "real", "imag"):
    setattr(
        DeviceArray,
        _name,
        property(lambda self, name=_name: _on_device(getattr(self._array, name), is_new=False)),
    )
