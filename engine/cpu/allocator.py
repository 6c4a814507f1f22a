"""numpy's allocator during a run. It counts each array before it exists, whatever makes it.

It also refuses every array once the run must stop, which ends any loop of numpy calls. numpy finds
its allocator in a context variable (NEP 49), so code outside a run is not affected.
"""

import ctypes
import pickle
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from engine.cpu.clock import must_stop
from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import Target, host
from engine.cpu.codegen.values import INT64, Expr, Pointer, smaller
from engine.errors import EngineError, LimitError
from engine.limits import Limits
from engine.meter import ALLOWED, METER, OBJECT_BYTES, RUN_NUMBER, USED, Meter

Result = TypeVar("Result")

# Entries of numpy's C API, and the words of its PyDataMem_Handler.
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306
_CONTEXT, _MALLOC, _CALLOC, _REALLOC, _FREE = range(16, 21)
_CAPSULE_NAME = b"mem_handler"

# Our handler has numpy's fields, and then these. Its context is its own address.
_METER, _ASK, _DEFAULT = range(21, _HANDLER_WORDS := 24)

# Before each block: its size, and the run that it counts against.
_SIZE, _OWNER = range(_HEADER_WORDS := 2)
_HEADER_BYTES = 8 * _HEADER_WORDS
_LARGEST = 2**62  # bytes, so that sums cannot overflow

_Ask = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_spare: list["_Allocator"] = []
_linked: list["Code"] = []


def metered(limits: Limits, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call the function as a run with these limits."""
    try:
        allocator = _spare.pop()
    except IndexError:
        allocator = _Allocator()
    meter = allocator.meter
    meter.start(limits)
    try:
        return allocator.context.run(function, *arguments)
    except MemoryError:
        limits.check()
        raise allocator.refusal or out_of_memory() from None
    finally:
        allocator.refusal = None
        meter.stop()
        _spare.append(allocator)


def out_of_memory() -> LimitError:
    return LimitError("the run needs more memory than the machine has")


class _Allocator:
    """A meter, and a context in which numpy reports to it."""

    def __init__(self) -> None:
        self.meter, self.context = Meter(), Context()
        self.refusal: EngineError | None = None
        self._ask = _Ask(self._make_room)
        self._handler = handler = (ctypes.c_int64 * _HANDLER_WORDS)()
        ctypes.memmove(handler, b"inferd".ljust(127, b"\0") + b"\1", 128)  # its name and version
        self._code = code().functions
        handler[_CONTEXT] = ctypes.addressof(handler)
        handler[_MALLOC : _FREE + 1] = [function.address for function in self._code]
        handler[_METER] = self.meter.array.ctypes.data
        handler[_ASK] = ctypes.c_int64.from_buffer(self._ask).value
        default = ctypes.py_object.from_address(_numpy_api(_DEFAULT_HANDLER)).value
        handler[_DEFAULT] = _capsule_address(default, _CAPSULE_NAME)

        set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
            _numpy_api(_SET_HANDLER)
        )
        self.context.run(set_handler, _new_capsule(handler, _CAPSULE_NAME, None))
        self.context.run(METER.set, self.meter)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # arrays are freed up to the very end

    def _make_room(self, size: int) -> None:
        """No exception can pass through numpy, which raises its own MemoryError."""
        try:
            self.meter.require(size)
        except EngineError as error:
            self.refusal = error.with_traceback(None)


_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _numpy_api(entry: int) -> int:
    table = _capsule_address(_multiarray_umath._ARRAY_API, None)
    return ctypes.c_int64.from_address(table + 8 * entry).value


@dataclass(frozen=True)
class Code:
    """It travels with each stored plan, so that a process which loads one compiles nothing."""

    target: Target
    functions: list[MachineCode]

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (self.target, pickle.dumps(self.functions))


def code() -> Code:
    if not _linked:
        writers = _malloc, _calloc, _realloc, _free
        _linked.append(Code(host(), [MachineCode(write()) for write in writers]))
    return _linked[0]


def _adopt(target: Target, functions: bytes) -> Code:
    if not _linked and target == host():
        _linked.append(Code(target, pickle.loads(functions)))
    return code()


def _malloc() -> Function:
    f = Function(host(), [INT64, None])
    handler, size = f.parameters
    _admit(f, handler, size)
    _hand_over(f, handler, _delegate(f, handler, _MALLOC, size + _HEADER_BYTES), size)
    return f


def _calloc() -> Function:
    f = Function(host(), [INT64, None, None])
    handler, count, each = f.parameters
    size = count * each  # numpy has checked that this fits
    _admit(f, handler, size)
    _hand_over(f, handler, _delegate(f, handler, _CALLOC, size + _HEADER_BYTES, f.index(1)), size)
    return f


def _realloc() -> Function:
    f = Function(host(), [INT64, None, None])
    handler, data, size = f.parameters
    _admit(f, handler, size)
    old = (data > 0).where(data - _HEADER_BYTES, 0)
    block = _delegate(f, handler, _REALLOC, old, size + _HEADER_BYTES)
    with f.when((old > 0) & (block > 0)):
        _discount(f, handler, Pointer.at(block, INT64))
    _hand_over(f, handler, block, size)
    return f


def _free() -> Function:
    f = Function(host(), [INT64, None, None])
    handler, data, _ = f.parameters
    f.return_if(data.equals(0))
    header = Pointer.at(data - _HEADER_BYTES, INT64)
    _discount(f, handler, header)
    _delegate(f, handler, _FREE, header.address(), header[_SIZE] + _HEADER_BYTES)
    return f


def _admit(f: Function, handler: Pointer, size: Expr) -> None:
    """Return null, unless the run may have `size` more bytes."""
    meter, cost = Pointer.at(handler[_METER], INT64), smaller(size, _LARGEST) + OBJECT_BYTES
    f.return_if((size < 0) | must_stop(f, meter))
    with f.when(meter[USED] + cost > meter[ALLOWED]):
        f.call(handler[_ASK], cost)
        f.return_if(meter[USED] + cost > meter[ALLOWED])


def _delegate(f: Function, handler: Pointer, function: int, *arguments: Expr) -> Expr:
    """numpy's own allocator keeps small blocks at hand, and gives large ones huge pages."""
    default = Pointer.at(handler[_DEFAULT], INT64)
    return f.call(default[function], default[_CONTEXT], *arguments)


def _hand_over(f: Function, handler: Pointer, block: Expr, size: Expr) -> None:
    f.return_if(block.equals(0))
    meter, header = Pointer.at(handler[_METER], INT64), Pointer.at(block, INT64)
    header[_SIZE], header[_OWNER] = size, meter[RUN_NUMBER]
    meter[USED] += size + OBJECT_BYTES
    f.return_if(block > 0, block + _HEADER_BYTES)


def _discount(f: Function, handler: Pointer, header: Pointer) -> None:
    meter = Pointer.at(handler[_METER], INT64)
    with f.when(header[_OWNER].equals(meter[RUN_NUMBER])):
        meter[USED] -= header[_SIZE] + OBJECT_BYTES
