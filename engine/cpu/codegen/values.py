"""Typed values of a function under construction. Python's operators on them emit instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

DType: TypeAlias = np.dtype[Any]
Index: TypeAlias = "int | Expr"
"""An integer that is either known while generating code or computed by it."""
Number: TypeAlias = "float | Expr"

BOOL, BYTE, INT32, INT64, FLOAT32 = map(np.dtype, ("bool", "uint8", "int32", "int64", "float32"))
POINTER = ir.PointerType()

_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_LANE = ir.IntType(32)


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def constant(builder: Any, number: float, dtype: DType, lanes: int = 1) -> Expr:
    scalar = ir.Constant(llvm_type(dtype), float(number) if dtype.kind == "f" else int(number))
    return Expr(builder, scalar, dtype).splat(lanes)


def call(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    """Call a function by name, declaring it from the types of its arguments."""
    declared = builder.module.globals.get(name)
    if declared is None:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        declared = ir.Function(builder.module, signature, name)
    return builder.call(declared, arguments)


@dataclass(frozen=True, eq=False)
class Expr:
    """A scalar or a vector. Scalars and Python numbers stretch to the vector that they meet.

    `//` and `%` are for indices, and need both sides to be non-negative.
    """

    builder: Any
    llvm: Any
    dtype: DType
    lanes: int = 1

    def __add__(self, other: Number) -> Expr:
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: Number) -> Expr:
        return self._binary(other, "sub", "fsub")

    def __mul__(self, other: Number) -> Expr:
        return self._binary(other, "mul", "fmul")

    def __truediv__(self, other: Number) -> Expr:
        return self._binary(other, "fdiv")

    def __floordiv__(self, other: Number) -> Expr:
        return self._binary(other, "udiv")

    def __mod__(self, other: Number) -> Expr:
        return self._binary(other, "urem")

    def __and__(self, other: Number) -> Expr:
        return self._binary(other, "and_")

    def __or__(self, other: Number) -> Expr:
        return self._binary(other, "or_")

    def __xor__(self, other: Number) -> Expr:
        return self._binary(other, "xor")

    def __lshift__(self, other: Number) -> Expr:
        return self._binary(other, "shl")

    def __rshift__(self, other: Number) -> Expr:
        return self._binary(other, "ashr" if self.dtype.kind == "i" else "lshr")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Expr:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Expr:
        return self.like(other) / self

    def __rfloordiv__(self, other: int) -> Expr:
        return self.like(other) // self

    def __rmod__(self, other: int) -> Expr:
        return self.like(other) % self

    def __neg__(self) -> Expr:
        return self._same(self.builder.fneg(self.llvm)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype == BOOL else -1)

    def __lt__(self, other: Number) -> Expr:
        return self._compare("<", other)

    def __le__(self, other: Number) -> Expr:
        return self._compare("<=", other)

    def __gt__(self, other: Number) -> Expr:
        return self._compare(">", other)

    def __ge__(self, other: Number) -> Expr:
        return self._compare(">=", other)

    def equals(self, other: Number) -> Expr:
        return self._compare("==", other)

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the generated code runs")

    def like(self, number: Number) -> Expr:
        """`number` with this value's type, and at least its width."""
        if isinstance(number, Expr):
            return number.splat(max(self.lanes, number.lanes))
        return constant(self.builder, number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Expr:
        if lanes == self.lanes:
            return self
        empty = ir.Constant(llvm_type(self.dtype, 2), ir.Undefined)
        first = self.builder.insert_element(empty, self.llvm, _LANE(0))
        return Expr(self.builder, first, self.dtype, 2).shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], other: Expr | None = None) -> Expr:
        """Pick lanes from this vector followed by `other`."""
        if len(lanes) == 1:
            return Expr(
                self.builder, self.builder.extract_element(self.llvm, _LANE(lanes[0])), self.dtype
            )
        mask = ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes))
        second = self if other is None else other
        picked = self.builder.shuffle_vector(self.llvm, second.llvm, mask)
        return Expr(self.builder, picked, self.dtype, len(lanes))

    def where(self, if_true: Number, if_false: Number) -> Expr:
        """Choose by this condition. Two Python numbers give an index."""
        typed = [value for value in (if_true, if_false) if isinstance(value, Expr)]
        lanes = max(value.lanes for value in (self, *typed))
        model = constant(self.builder, 0, typed[0].dtype if typed else INT64, lanes)
        choices = model.like(if_true).llvm, model.like(if_false).llvm
        return model._same(self.builder.select(self.llvm, *choices))

    def intrinsic(self, name: str, *others: Number) -> Expr:
        """An LLVM intrinsic whose arguments and result all have one type."""
        operands = self._aligned(*others)
        first = operands[0]
        name = f"llvm.{name}.{first._suffix}"
        return first._same(call(self.builder, name, first.llvm.type, [x.llvm for x in operands]))

    def multiply_add(self, factor: Number, addend: Number) -> Expr:
        """Rounds once where the processor can, which `a * b + c` never does."""
        return self.intrinsic("fmuladd", factor, addend)

    def bitcast(self, dtype: DType) -> Expr:
        bits = self.builder.bitcast(self.llvm, llvm_type(dtype, self.lanes))
        return Expr(self.builder, bits, dtype, self.lanes)

    def astype(self, dtype: DType) -> Expr:
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        builder, result = self.builder, llvm_type(dtype, self.lanes)
        if self.dtype.kind == "f" and dtype.kind != "f":
            # A plain conversion is undefined out of range. Narrow types wrap, as in numpy.
            if self.dtype == FLOAT32 and np.can_cast(dtype, INT32):  # this way stays in vectors
                safe = (self.intrinsic("fabs") < 2.0**31).where(self, -(2.0**31))
                whole = builder.fptosi(safe.llvm, llvm_type(INT32, self.lanes))
                return Expr(builder, whole, INT32, self.lanes).astype(dtype)
            wide = dtype if dtype.itemsize == 8 else INT64
            model = constant(builder, 0, wide, self.lanes)
            name = (
                f"llvm.fpto{'s' if wide.kind == 'i' else 'u'}i.sat.{model._suffix}.{self._suffix}"
            )
            return model._same(call(builder, name, model.llvm.type, [self.llvm])).astype(dtype)
        widens, signed = dtype.itemsize >= self.dtype.itemsize, self.dtype.kind == "i"
        if self.dtype.kind == "f":
            convert = builder.fpext if widens else builder.fptrunc
        elif dtype.kind == "f":
            convert = builder.sitofp if signed else builder.uitofp
        else:
            convert = (builder.sext if signed else builder.zext) if widens else builder.trunc
        return Expr(builder, convert(self.llvm, result), dtype, self.lanes)

    @property
    def _suffix(self) -> str:
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def _same(self, llvm: Any) -> Expr:
        return Expr(self.builder, llvm, self.dtype, self.lanes)

    def _aligned(self, *others: Number) -> list[Expr]:
        widest = self.splat(max(x.lanes for x in (self, *others) if isinstance(x, Expr)))
        return [widest, *map(widest.like, others)]

    def _binary(self, other: Number, instruction: str, on_floats: str | None = None) -> Expr:
        a, b = self._aligned(other)
        name = on_floats if on_floats and self.dtype.kind == "f" else instruction
        return a._same(getattr(self.builder, name)(a.llvm, b.llvm))

    def _compare(self, relation: str, other: Number) -> Expr:
        a, b = self._aligned(other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return Expr(
            self.builder, getattr(self.builder, name)(relation, a.llvm, b.llvm), BOOL, a.lanes
        )


def smaller(a: Index, b: Index) -> Index:
    if isinstance(a, Expr):
        return (a < b).where(a, b)
    return smaller(b, a) if isinstance(b, Expr) else min(a, b)


def larger(a: Index, b: Index) -> Index:
    if isinstance(a, Expr):
        return (a > b).where(a, b)
    return larger(b, a) if isinstance(b, Expr) else max(a, b)


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an element, aligned or not. Offsets and strides count elements."""

    builder: Any
    llvm: Any
    dtype: DType

    def __add__(self, offset: Index) -> Pointer:
        steps = [self._index(offset).llvm]
        moved = self.builder.gep(self.llvm, steps, source_etype=llvm_type(self._stored))
        return Pointer(self.builder, moved, self.dtype)

    def __getitem__(self, offset: Index) -> Expr:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Number) -> None:
        typed = value if isinstance(value, Expr) else constant(self.builder, value, self.dtype)
        (self + offset).store(typed)

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, self.llvm, dtype)

    def address(self) -> Expr:
        return Expr(self.builder, self.builder.ptrtoint(self.llvm, llvm_type(INT64)), INT64)

    @staticmethod
    def at(address: Expr, dtype: DType) -> Pointer:
        return Pointer(address.builder, address.builder.inttoptr(address.llvm, POINTER), dtype)

    def load(self, lanes: int = 1, stride: Index = 1, available: Index | None = None) -> Expr:
        """If fewer than `lanes` elements are `available`, the last one repeats."""
        if lanes == 1 or (stride == 1 and available is None):
            loaded = self.builder.load(self.llvm, typ=llvm_type(self._stored, lanes), align=1)
            return Expr(self.builder, loaded, self._stored, lanes).astype(self.dtype)
        first = self[0].splat(lanes)
        vector = first.llvm
        for lane in range(1, 1 if stride == 0 else lanes):
            position = lane if available is None else smaller(lane, available - 1)
            vector = self.builder.insert_element(vector, self[position * stride].llvm, _LANE(lane))
        return Expr(self.builder, vector, self.dtype, lanes)

    def store(self, value: Expr, stride: Index = 1) -> None:
        if value.lanes == 1 or stride == 1:
            self.builder.store(value.astype(self._stored).llvm, self.llvm, align=1)
        else:
            for lane in range(value.lanes):
                self[lane * stride] = value.shuffle([lane])

    def prefetch(self) -> None:
        """Start fetching this cache line. Any address is safe."""
        read, keep_near, data = _LANE(0), _LANE(2), _LANE(1)
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self.llvm, read, keep_near, data])

    def atomic_load(self) -> Expr:
        loaded = self.builder.load_atomic(self.llvm, "acquire", 8, typ=llvm_type(INT64))
        return Expr(self.builder, loaded, INT64)

    def atomic(self, operation: str, value: Index) -> Expr:
        """Apply `add` or `xchg`, and return the value that was there."""
        old = self.builder.atomic_rmw(operation, self.llvm, self._index(value).llvm, "acq_rel")
        return Expr(self.builder, old, INT64)

    def replace(self, expected: Index, value: Index) -> Expr:
        """Compare and swap. True if `expected` was there."""
        operands = self._index(expected).llvm, self._index(value).llvm
        outcome = self.builder.cmpxchg(self.llvm, *operands, "acq_rel", "acquire")
        return Expr(self.builder, self.builder.extract_value(outcome, 1), BOOL)

    @property
    def _stored(self) -> DType:
        return BYTE if self.dtype == BOOL else self.dtype

    def _index(self, index: Index) -> Expr:
        return index if isinstance(index, Expr) else constant(self.builder, index, INT64)
