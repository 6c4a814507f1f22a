"""Running requests together, and finding the ones that fail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from engine.batching.merging import Batching, Extent, Merging
from engine.errors import EngineError, InputError
from engine.limits import Limits
from engine.signature import Signature, zip_map

Request = tuple[Sequence[str] | None, Mapping[str, Any]]
Answer = list[Any] | Exception

_FORM = attrgetter("__class__", "dtype", "shape")

_Member = tuple[int, tuple[int, ...], Sequence[Any], Extent]
"""A request's number, the positions of its outputs, its inputs in order, and their extent."""


@dataclass
class Batch:
    requests: Sequence[Request]
    signature: Signature
    classes: Sequence[Sequence[Any] | None]
    """The labels of each output that is given as a ZipMap."""
    run_alone: Callable[..., list[Any]]
    """Takes a request as it came."""
    run_merged: Callable[[list[Any]], list[Any]]
    """Takes the plan's inputs, and gives all its outputs. It tries no other plan."""
    limits: Limits

    def answers(self, batching: Batching) -> list[Answer]:
        if not isinstance(batching, Merging) or len(self.requests) <= 1:
            return [*map(self._alone, range(len(self.requests)))]
        if members := self._if_alike(batching):
            return self._bisect(batching, members)
        answers: dict[int, Answer] = {}
        groups: defaultdict[Hashable, list[_Member]] = defaultdict(list)
        select, bind = self.signature.select, self.signature.bind
        for number, (names, feeds) in enumerate(self.requests):
            try:
                selected, inputs = select(names), bind(feeds)
            except InputError as error:
                answers[number] = error
                continue
            extent = batching.extent(inputs)
            key = number if extent.key is None else extent.key
            groups[key].append((number, selected, inputs, extent))
        for members in groups.values():
            numbers = [member[0] for member in members]
            answers.update(zip(numbers, self._bisect(batching, members), strict=True))
        return [answers[number] for number in range(len(answers))]

    def _if_alike(self, merging: Merging) -> list[_Member] | None:
        """Checking each request would cost as much as running a small model. Here one will do."""
        names, feeds = zip(*self.requests, strict=True)
        try:
            columns = [[*map(itemgetter(spec.name), feeds)] for spec in self.signature.inputs]
            if any(len({*map(_FORM, column)}) > 1 for column in columns):
                return None
            selected, first = self.signature.select(names[0]), self.signature.bind(feeds[0])
        except (KeyError, AttributeError, InputError):
            return None
        extent = merging.extent(first)
        are_alike = (
            names.count(names[0]) == len(names)
            and {*map(len, feeds)} == {len(columns)}
            and all(
                x is column[0] and x.dtype != "O" for x, column in zip(first, columns, strict=True)
            )
            and not merging.rowless
            and extent.key is not None
        )
        inputs = zip(*columns, strict=True)
        return [*zip(count(), repeat(selected), inputs, repeat(extent))] if are_alike else None

    def _alone(self, number: int) -> Answer:
        try:
            return self.run_alone(*self.requests[number])
        except Exception as error:
            return error

    def _bisect(self, merging: Merging, members: list[_Member]) -> list[Answer]:
        """A bad request at most triples the work, and n of them multiply it by log n."""
        if len(members) == 1:
            return [self._alone(members[0][0])]
        try:
            return [*self._together(merging, members)]
        except Exception:  # whatever it is, a run alone will raise it again or do without
            half = len(members) // 2
        try:
            self.limits.check()  # a DeadlineError may also be one request's, foreseen in good time
        except EngineError as error:
            return [error] * len(members)
        return [*self._bisect(merging, members[:half]), *self._bisect(merging, members[half:])]

    def _together(self, merging: Merging, members: list[_Member]) -> Iterable[list[Any]]:
        _, selections, inputs, extents = zip(*members, strict=True)
        results = self.run_merged(merging.join(inputs, extents))
        parts = [merging.cut(index, result, extents) for index, result in enumerate(results)]
        owners = [np.ndarray.copy if x is None else partial(zip_map, x) for x in self.classes]
        if len({*selections}) == 1:
            return map(list, zip(*(map(owners[i], parts[i]) for i in selections[0]), strict=True))
        return ([owners[i](parts[i][n]) for i in chosen] for n, chosen in enumerate(selections))
