"""Running requests together, and finding the ones that fail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine.batching.merging import Batching, Extent, Merging
from engine.errors import CancelledError, DeadlineError, InputError
from engine.signature import Signature, zip_map

Request = tuple[Sequence[str] | None, Mapping[str, Any]]
Answer = list[Any] | Exception


class _Member(NamedTuple):
    number: int
    selected: tuple[int, ...]
    inputs: list[Any]
    extent: Extent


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

    def answers(self, batching: Batching) -> list[Answer]:
        if not isinstance(batching, Merging) or len(self.requests) == 1:
            return [*map(self._alone, range(len(self.requests)))]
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
            groups[key].append(_Member(number, selected, inputs, extent))
        for members in groups.values():
            numbers = [member.number for member in members]
            answers.update(zip(numbers, self._bisect(batching, members), strict=True))
        return [answers[number] for number in range(len(answers))]

    def _alone(self, number: int) -> Answer:
        try:
            return self.run_alone(*self.requests[number])
        except Exception as error:
            return error

    def _bisect(self, merging: Merging, members: list[_Member]) -> Sequence[Answer]:
        """One bad request costs the others about two more runs, and all of them log n each."""
        if len(members) == 1:
            return [self._alone(members[0].number)]
        try:
            return self._together(merging, members)
        except (CancelledError, DeadlineError) as error:
            return [error] * len(members)
        except Exception:  # whatever it is, a run alone will raise it again or do without
            half = len(members) // 2
        return [*self._bisect(merging, members[:half]), *self._bisect(merging, members[half:])]

    def _together(self, merging: Merging, members: list[_Member]) -> list[list[Any]]:
        _, selections, inputs, extents = zip(*members, strict=True)
        results = self.run_merged(merging.join(inputs, extents))
        parts = [merging.cut(index, result, extents) for index, result in enumerate(results)]
        labels = self.classes
        return [
            [own[i].copy() if labels[i] is None else zip_map(labels[i], own[i]) for i in selected]
            for selected, own in zip(selections, zip(*parts, strict=True), strict=True)
        ]
