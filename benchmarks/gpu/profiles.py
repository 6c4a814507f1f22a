"""Says in two lines where a run's time went."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from engine import StepProfile

_ENTRIES = 6


def summarize(steps: Sequence[StepProfile]) -> list[str]:
    total = sum(step.seconds for step in steps)
    by_kernel = _dearest(steps, lambda step: step.kernel or _place(step))
    return [f"{total * 1000:.3f} ms by kernel: {by_kernel}", f"by step: {_dearest(steps, _place)}"]


def _place(step: StepProfile) -> str:
    """The node's name without its layer, since a transformer's layers all cost the same."""
    name = re.sub(r"^node '(.*)' .*", r"\1", step.label)
    return re.sub(r"^.*/blocks\.\d+/", "*/", name)


def _dearest(steps: Sequence[StepProfile], group: Callable[[StepProfile], str]) -> str:
    groups = defaultdict(list)
    for step in steps:
        groups[group(step)].append(step.seconds * 1000)
    ranked = sorted(groups.items(), key=lambda entry: -sum(entry[1]))[:_ENTRIES]
    return "; ".join(f"{name} x{len(times)} {sum(times):.3f}" for name, times in ranked)
