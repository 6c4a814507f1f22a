"""What lowerings work with: the view of each value, new buffers, and the device's kernels.

Layout needs no pass of its own. A kernel asks for the order that it wants, its result keeps that
order, and elementwise kernels follow their operands, so images stay channels-last throughout.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Literal

import numpy as np

from engine.dims import Dim, Shape, product, typical
from engine.graph.ir import Node, Value
from engine.ops.namespace import HostArray
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.fusion import Group
from engine.runtime.view import Buffer, View

Role = Literal["view", "copy", "anchor"]
"""A view moves no data. An anchor writes through `Context.epilogue`, so a chain can follow it."""


Reduction = Literal["sum", "mean", "max", "min", "variance"]

Explain = Callable[[int, Callable[[Dim], int]], str]
"""Words a failure of a kernel, from the value at fault and a way to evaluate sizes."""


@dataclass(eq=False)
class Room:
    """A larger tensor that a node would copy inputs into. Kernels can write them there at once."""

    shape: Shape
    corners: Mapping[Value, Shape]
    view: View | None = None
    """Allocated by the first kernel to write there, in the order that it prefers."""

    def place_of(self, value: Value) -> View:
        assert self.view is not None
        view = self.view
        for axis, (first, count) in enumerate(
            zip(self.corners[value], value.operand.shape, strict=True)
        ):
            view = view.slice(axis, first, count)
        return view


@dataclass(frozen=True)
class Lowering:
    role: Role
    function: Callable[[Context, Node], View | Sequence[View] | None]
    """Returns the outputs' views, unless it is an anchor."""
    applies: Callable[[Node], bool]
    room: Callable[[Node], Room | None]


class Lowerings(ChainMap[str, Lowering]):
    """By operator name. A device's own table is a child of the shared one."""

    def lowers(
        self,
        *names: str,
        role: Role = "anchor",
        when: Callable[[Node], bool] = bool,
        room: Callable[[Node], Room | None] = lambda _: None,
    ) -> Callable[[Any], Any]:
        """Declare how operators run natively, for the nodes with proven shapes that pass `when`."""

        def declare(function: Any) -> Any:
            self.update(dict.fromkeys(names, Lowering(role, function, when, room)))
            return function

        return declare

    def role(self, node: Node) -> Role | None:
        lowering = self.get(node.name)
        return lowering.role if lowering and lowering.applies(node) else None


SHARED = Lowerings()
lowers = SHARED.lowers


def gives_floats(node: Node) -> bool:
    """Kernels compute both types in float32. For a CPU, rewriting has widened float16 already."""
    return len(node.outputs) == 1 and node.output.dtype in (np.float32, np.float16)


class Context(ABC):
    """A device supplies the kernels that the shared lowerings launch."""

    lowerings: ClassVar[Lowerings]

    def __init__(self) -> None:
        self.inputs: dict[Value, Buffer] = {}
        self.constants: dict[Buffer, HostArray] = {}
        self.group = Group()
        """The one being lowered."""
        self._views: dict[Value, View] = {}
        self._prepared: dict[Hashable, View] = {}
        self._exported: set[Buffer] = set()
        self._rooms: dict[Node, Room] = {}
        self._room_of: dict[Value, Room] = {}
        self._unread: Counter[Value] = Counter()
        """How many reads of each value are still to come."""

    @abstractmethod
    def elementwise(self, epilogue: Epilogue) -> None: ...

    @abstractmethod
    def gather(
        self, epilogue: Epilogue, data: View, indices: View, axis: int, explain: Explain
    ) -> None: ...

    @abstractmethod
    def reduce(self, epilogue: Epilogue, reduction: Reduction, inputs: Sequence[View]) -> None:
        """Over the axes that follow the output's. A second input is a factor, or the mean."""

    @abstractmethod
    def softmax(self, epilogue: Epilogue, x: View, logarithm: bool) -> None:
        """Along the last axis."""

    @abstractmethod
    def layer_norm(self, epilogue: Epilogue, x: View, epsilon: float, centres: bool) -> None:
        """Along the last axis, which is dense."""

    @abstractmethod
    def multiply_patches(
        self, epilogue: Epilogue, patches: View, key: Hashable, filters: HostArray
    ) -> None:
        """`[group, batch, *output, *kernel, channel]` by `[group, filter, *kernel, channel]`."""

    @property
    def label(self) -> str:
        """That of the node which errors and profiles name for the current group."""
        return (self.group.anchor or self.group.chain[-1]).label

    def lower_all(self, groups: Sequence[Group], outputs: Sequence[Value]) -> list[View]:
        """Gives each of `outputs` as a C-contiguous array of its own."""
        self._unread.update(chain(outputs, *(group.reads() for group in groups)))
        for node in (group.anchor for group in groups):
            if node and (room := self.lowerings[node.name].room(node)):
                self._rooms[node] = room
                self._room_of = dict.fromkeys(room.corners, room) | self._room_of
        for group in groups:
            self._lower(group)
            self._unread.subtract(group.reads())
        return [self._export(value) for value in outputs]

    def _lower(self, group: Group) -> None:
        self.group = group
        if group.anchor is None:
            operands = [self.view(value).broadcast(self._shape) for value in group.operands]
            largest = max(operands, key=_distinct_elements, default=None)
            self.elementwise(self.epilogue(largest.order if largest else None))
        elif (views := self.lowerings[group.anchor.name].function(self, group.anchor)) is not None:
            listed = [views] if isinstance(views, View) else views
            self._views.update(zip(group.outputs, listed, strict=True))

    def _export(self, value: Value) -> View:
        view = self.view(value)
        buffer = view.buffer
        is_shared = (
            buffer in self.constants or buffer in self._exported or buffer in self.inputs.values()
        )
        if is_shared or not view.is_whole_buffer:
            self.group = Group(value.producer)
            view = self.copy(view)
        self._exported.add(view.buffer)
        return view

    def view(self, value: Value | None) -> View:
        assert value is not None
        if value not in self._views:
            view = self._views[value] = self.allocate(value.operand.shape, value.operand.dtype)
            if value.constant is None:
                self.inputs[value] = view.buffer
            else:
                self.constants[view.buffer] = np.ascontiguousarray(value.constant)
        return self._views[value]

    def allocate(
        self, shape: Shape, dtype: Any = np.float32, order: Sequence[int] | None = None
    ) -> View:
        return View.dense(Buffer(np.dtype(dtype), product(shape)), shape, order)

    def prepared(
        self,
        key: Hashable,
        shape: Shape,
        fill: Callable[[HostArray], None],
        dtype: Any = np.float32,
    ) -> View:
        """Weights in a kernel's own layout, made at load and once for each `key`.

        That must tell apart the layouts of one weight, which may well have the same shape.
        """
        view = View.dense(Buffer(np.dtype(dtype), product(shape), fill), shape)
        return self._prepared.setdefault((key, shape, view.dtype), view)

    def epilogue(self, order: Sequence[int] | None = None) -> Epilogue:
        """Allocate the group's output, with its axes nested in `order`."""
        output, operands = self.group.outputs[0], self.group.operands
        if room := self._room_of.get(output):
            room.view = room.view or self.allocate(room.shape, output.dtype, order)
        # Kernels may count on the order that they asked for.
        if room and room.view and room.view.order == self.allocate(room.shape, order=order).order:
            out = room.place_of(output)
        else:
            out = self.allocate(self._shape, output.dtype, order)
            # Overwriting a residual spares fetching other lines only to replace them.
            out = next((self.view(x) for x in operands if self._is_spent(x, like=out)), out)
        self._views[output] = out
        views = (self.view(value).broadcast(out.shape) for value in operands)
        return Epilogue((out, *views), self.group.formula(operands))

    def _is_spent(self, operand: Value, like: View) -> bool:
        """Whether the chain is the last to read its buffer, and reads it just where it writes."""
        view, group = self.view(operand), self.group
        buffer = view.buffer
        if (buffer.dtype, buffer.size, view) != (
            like.dtype,
            like.buffer.size,
            replace(like, buffer=buffer),
        ):
            return False
        if buffer in self.constants or buffer in self.inputs.values():
            return False
        reads_here = sum(x is operand for node in group.chain for x in node.reads())
        sharing = (x for x, other in self._views.items() if other.buffer is buffer)
        return sum(self._unread[x] for x in sharing) == reads_here

    def room(self, shape: Shape, dtype: Any, order: Sequence[int]) -> View:
        """Allocate the current node's room, unless a kernel has done so in the same order."""
        view = self.allocate(shape, dtype, order)
        room = self._rooms.pop(self.group.nodes[0], None)
        is_suitable = room and room.view and room.view == replace(view, buffer=room.view.buffer)
        return room.view if room and room.view and is_suitable else view

    def assign(self, destination: View, source: View | float) -> None:
        """Copy or fill, unless there is nothing to write or it is already there."""
        if 0 in destination.shape or source == destination:
            return
        views = [source.broadcast(destination.shape)] if isinstance(source, View) else []
        formula = Formula.trace(
            lambda xp, _, x=source: xp.asarray(x, destination.dtype),
            [np.dtype(np.float32), *(view.dtype for view in views)],
        )
        self.elementwise(Epilogue((destination, *views), formula))

    def copy(self, view: View, order: Sequence[int] | None = None) -> View:
        out = self.allocate(view.shape, view.dtype, order)
        self.assign(out, view)
        return out

    def dense_along(self, view: View, axis: int) -> View:
        """The view itself if that axis is innermost, or else a copy in which it is."""
        if view.is_dense_along(axis):
            return view
        return self.copy(view, innermost(axis, view.ndim))

    def reshape(self, view: View, shape: Shape) -> View:
        reshaped = view.reshape(shape) or self.copy(view).reshape(shape)
        assert reshaped is not None
        return reshaped

    @property
    def _shape(self) -> Shape:
        return self.group.outputs[0].operand.shape


def innermost(axis: int, rank: int) -> list[int]:
    """The order of axes that is the usual one but for `axis`, which comes last."""
    return [*(other for other in range(rank) if other != axis % rank), axis % rank]


def _distinct_elements(view: View) -> int:
    moving: list[Dim] = [
        dim for dim, stride in zip(view.shape, view.strides, strict=True) if stride != 0
    ]
    return typical(product(moving))
