"""The least and greatest elements of a whole tensor, which dynamic quantisation needs."""

from __future__ import annotations

from dataclasses import dataclass

from engine.cpu.codegen import maths
from engine.cpu.kernel import ELEMENTS_PER_TASK, Blocks, Kernel, Task
from engine.dims import Dim, maximum
from engine.runtime.view import Address

BLOCK = 4 * ELEMENTS_PER_TASK
_CHAINS = 4  # independent vectors, to hide the latency of a comparison


@dataclass(frozen=True)
class Extremes(Kernel):
    """For each block of adjacent elements, the ends of the range that holds them and zero."""

    lows: Address
    highs: Address
    source: Address
    blocks: Blocks

    @property
    def tasks(self) -> Dim:
        return maximum(self.blocks.count, 1)  # an empty tensor has a range too

    def emit(self, k: Task) -> None:
        ((first, end),) = k.share(self.blocks)
        wide = _CHAINS * k.target.lanes
        low, high = (k.variable(k.constant(0, lanes=wide)) for _ in range(2))
        for position, lanes in k.spans(end - first, [wide]):
            x = (k.pointer(self.source) + first + position).load(lanes).splat(wide)
            # Only `low` carries a NaN to the end, which spares `high` two instructions in three.
            low.value, high.value = maths.minimum(low.value, x), maths.at_least(high.value, x)
        lowest = maths.across_lanes(maths.minimum, low.value)
        highest = maths.across_lanes(maths.at_least, high.value)
        k.pointer(self.lows)[k.number] = lowest
        k.pointer(self.highs)[k.number] = maths.is_nan(lowest).where(lowest, highest)
