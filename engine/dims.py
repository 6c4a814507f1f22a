"""Sizes that are known only at run time, as polynomials over symbols.

Arithmetic keeps one canonical form, so `==` tells whether two sizes are provably the same, and a
size that turns out constant is a plain `int`. Code written with `+ - * //`, `minimum` and `maximum`
therefore works alike on real shapes and on symbolic ones.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

MAX_RANK = 64
"""numpy's own limit."""

_symbol_numbers = itertools.count()


@dataclass(frozen=True)
class Symbol:
    """The length of some axis: an unknown integer, never negative."""

    number: int

    def __str__(self) -> str:
        return f"s{self.number}"


@dataclass(frozen=True)
class Call:
    """An operation that polynomials cannot express, treated as one more unknown."""

    function: Literal["floordiv", "min", "max"]
    left: Dim
    right: Dim

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Polynomial:
    """A sum of products of atoms with integer coefficients. `str` gives a Python expression."""

    terms: frozenset[tuple[Monomial, int]]

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms, _terms(other))
        return _collect((_monomial(a + b), m * n) for (a, m), (b, n) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is known only at run time")

    def __repr__(self) -> str:
        return self._source

    @cached_property
    def _source(self) -> str:
        products = (
            "*".join(map(str, atoms if factor == 1 and atoms else (factor, *atoms)))
            for atoms, factor in self.terms
        )
        return " + ".join(sorted(products))


Dim: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Dim, ...]


def new_symbol() -> Dim:
    """A size unrelated to every other."""
    return _from_atom(Symbol(next(_symbol_numbers)))


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol that `dim` consists of, if it is no more than that."""
    match list(_terms(dim)):
        case [((Symbol() as symbol,), 1)]:
            return symbol
    return None


def symbols_in(dims: Iterable[Dim]) -> Iterator[Symbol]:
    for dim in dims:
        for atom in (atom for atoms, _ in _terms(dim) for atom in atoms):
            yield from [atom] if isinstance(atom, Symbol) else symbols_in([atom.left, atom.right])


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_divide(dividend: Dim, divisor: Dim) -> Dim:
    """Round up, for a positive divisor."""
    return (dividend + divisor - 1) // divisor


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _from_atom(Call("min", *sorted((a, b), key=str)))


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return b
    return a if is_nonnegative(a - b) else _from_atom(Call("max", *sorted((a, b), key=str)))


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` holds for every value of the symbols. False means "not proved"."""
    return all(factor > 0 and all(map(_never_negative, atoms)) for atoms, factor in _terms(dim))


def is_unwieldy(dim: Dim) -> bool:
    """Sizes can double in length with each layer. Past this, one is better measured at run time."""
    return len(str(dim)) > 1000


def evaluate(dim: Dim, values: Mapping[Symbol, int], default: int | None = None) -> int:
    """The value of `dim`, with `default` standing for the symbols that `values` lacks."""

    def value_of(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return values[atom] if default is None else values.get(atom, default)
        left, right = evaluate(atom.left, values, default), evaluate(atom.right, values, default)
        return FUNCTIONS[atom.function](left, right)

    return sum(factor * math.prod(map(value_of, atoms)) for atoms, factor in _terms(dim))


def typical(dim: Dim) -> int:
    """A plausible value, for choices that affect speed alone."""
    return evaluate(dim, {}, default=224)


def _floordiv(dividend: int, divisor: int) -> int:
    # Sizes are computed before the guards that rule out a zero divisor are read.
    return dividend // divisor if divisor else 0


FUNCTIONS: dict[str, Callable[[int, int], int]] = {"floordiv": _floordiv, "min": min, "max": max}


def _terms(dim: Dim) -> Iterable[tuple[Monomial, int]]:
    if isinstance(dim, Polynomial):
        return dim.terms
    return [((), int(dim))] if dim else []


def _monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=str))


def _from_atom(atom: Atom) -> Dim:
    return Polynomial(frozenset({((atom,), 1)}))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    factors: Counter[Monomial] = Counter()
    for atoms, factor in terms:
        factors[atoms] += factor
    kept = frozenset(term for term in factors.items() if term[1])
    return Polynomial(kept) if any(atoms for atoms, _ in kept) else factors[()]


def _never_negative(atom: Atom) -> bool:
    if isinstance(atom, Symbol):
        return True
    signs = is_nonnegative(atom.left), is_nonnegative(atom.right)
    return any(signs) if atom.function == "max" else all(signs)


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """Exact wherever the divisor is not zero."""
    if isinstance(divisor, Polynomial):
        quotient = _exact_quotient(dividend, divisor)
        return _from_atom(Call("floordiv", dividend, divisor)) if quotient is None else quotient
    if divisor < 0:
        return -dividend // -divisor
    whole = _collect((atoms, factor // divisor) for atoms, factor in _terms(dividend))
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms if atoms))
    rest = _collect((atoms, factor // common) for atoms, factor in rest.terms)
    return whole + _from_atom(Call("floordiv", rest, divisor // common))


def _exact_quotient(dividend: Dim, divisor: Polynomial) -> Dim | None:
    """Long division, or None if it leaves a remainder."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(_terms(dim), key=lambda term: (len(term[0]), [*map(str, term[0][::-1])]))

    divisor_atoms, divisor_factor = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        atoms, factor = leading(dividend)
        if factor % divisor_factor or not Counter(divisor_atoms) <= Counter(atoms):
            return None
        remaining = _monomial((Counter(atoms) - Counter(divisor_atoms)).elements())
        term = _collect([(remaining, factor // divisor_factor)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient
