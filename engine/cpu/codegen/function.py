"""One generated function, with control flow that reads like Python's.

The body of `for i in f.range(n):` runs once, while generating, and emits the body of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from llvmlite import ir

from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import (
    BOOL,
    FLOAT32,
    INT64,
    POINTER,
    DType,
    Expr,
    Index,
    Pointer,
    call,
    constant,
    llvm_type,
)

SYMBOL = "entry"
CACHE_LINE = 64
_WORD = llvm_type(INT64)


class Loaded(Protocol):
    address: int


class Variable:
    """A value that changes across iterations or branches. It ends up in a register."""

    def __init__(self, place: Pointer, initial: Expr) -> None:
        self._place, self._lanes = place, initial.lanes
        self.value = initial

    @property
    def value(self) -> Expr:
        return self._place.load(self._lanes)

    @value.setter
    def value(self, value: Expr) -> None:
        self._place.store(value)


class Function:
    """Takes 64-bit words, each an index or a pointer, and returns one."""

    def __init__(self, target: Target, parameters: Sequence[DType | None]) -> None:
        """A parameter is a pointer to elements of its dtype, or an index for None."""
        self.target = target
        self.callees: dict[str, Loaded] = {}
        types = [_WORD if dtype is None else POINTER for dtype in parameters]
        self._function = ir.Function(ir.Module(), ir.FunctionType(_WORD, types), SYMBOL)
        self._function.attributes.add("nounwind")
        self._prologue = ir.IRBuilder(self._function.append_basic_block())
        self._builder = builder = ir.IRBuilder(self._function.append_basic_block())
        self.parameters: list[Any] = [
            Expr(builder, argument, INT64) if dtype is None else Pointer(builder, argument, dtype)
            for dtype, argument in zip(parameters, self._function.args, strict=True)
        ]

    def finish(self) -> str:
        """Close the function, and give its module as text."""
        self._prologue.branch(self._function.blocks[1])
        self._builder.ret(_WORD(0))
        return str(self._function.module)

    def index(self, value: Index) -> Expr:
        return value if isinstance(value, Expr) else self.constant(value, INT64)

    def constant(self, number: float, dtype: DType = FLOAT32, lanes: int = 1) -> Expr:
        return constant(self._builder, number, dtype, lanes)

    def stack(self, dtype: DType, count: Index) -> Pointer:
        """Uninitialised memory that lasts for this call. Keep a run-time `count` out of loops."""
        builder = self._builder if isinstance(count, Expr) else self._prologue
        memory = builder.alloca(ir.IntType(8), self.index(count * dtype.itemsize).llvm)
        memory.align, memory.type = CACHE_LINE, POINTER
        return Pointer(self._builder, memory, dtype)

    def variable(self, initial: Index) -> Variable:
        value = self.index(initial)
        return Variable(self.stack(value.dtype, value.lanes), value)

    def call(self, callee: Loaded | Expr | str, *arguments: Index | Pointer) -> Expr:
        """Call generated code, an address, or a C function of this process by name."""
        words = [(x if isinstance(x, Pointer) else self.index(x)).llvm for x in arguments]
        if isinstance(callee, Expr):
            signature = ir.FunctionType(_WORD, [word.type for word in words])
            function = self._builder.inttoptr(callee.llvm, signature.as_pointer())
            return Expr(self._builder, self._builder.call(function, words), INT64)
        if not isinstance(callee, str):
            known = (name for name, loaded in self.callees.items() if loaded is callee)
            name = next(known, f"callee{len(self.callees)}")
            self.callees[name], callee = callee, name
        return Expr(self._builder, call(self._builder, callee, _WORD, words), INT64)

    def pause(self) -> None:
        """Tell the processor that this is a busy wait."""
        if self.target.is_x86:
            call(self._builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif self.target.is_arm:
            call(self._builder, "llvm.aarch64.hint", ir.VoidType(), [ir.IntType(32)(1)])

    def return_if(self, condition: Expr, result: Index = 0) -> None:
        with self.when(condition):
            self._builder.ret(self.index(result).llvm)

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return self._builder.if_then(condition.llvm)  # type: ignore[no-any-return]

    def while_(self, condition: Callable[[], Expr]) -> Iterator[None]:
        builder = self._builder
        head, body, after = (self._function.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch(condition().llvm, body, after)
        builder.position_at_end(body)
        yield
        builder.branch(head)
        builder.position_at_end(after)

    def forever(self) -> Iterator[None]:
        return self.while_(lambda: self.constant(True, BOOL))

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Expr]:
        if stop is None:
            start, stop = 0, start
        if isinstance(start, int) and isinstance(stop, int) and start >= stop:
            return
        counter = self.variable(start)
        for _ in self.while_(lambda: counter.value < stop):
            current = counter.value
            yield current
            counter.value = current + step

    def spans(self, count: Index, widths: Sequence[int] = ()) -> Iterator[tuple[Expr, int]]:
        """Cover `count` elements as (start, lanes): by each of `widths` in turn, then one by one.

        The body is emitted once for each width, so no access ever passes the end.
        """
        start: Index = 0
        for width in widths or [self.target.lanes]:
            stop = count // width * width
            yield from ((position, width) for position in self.range(start, stop, width))
            start = stop
        yield from ((position, 1) for position in self.range(start, count))
