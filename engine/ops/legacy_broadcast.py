"""Broadcasting before opset 7, when the second operand could line up with any axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


def _aligned(g: Builder, b: Value, a: Value, axis: int) -> Any:
    """`b` with as many trailing axes as puts its first one at `axis` of `a`."""
    missing = g.Sub(g.Shape(g.Shape(a, start=axis)), g.Shape(g.Shape(b)))
    return g.Reshape(b, g.Concat(g.Shape(b), g.Expand([1], g.Max(missing, [0])), axis=0))


def _declare_binary(name: str) -> None:
    @lowering(name)
    def lower(
        g: Builder, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0
    ) -> Any:
        return getattr(g, name)(a, _aligned(g, b, a, axis) if broadcast and axis is not None else b)


for _name in ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"):
    _declare_binary(_name)


@lowering("PRelu")
def parametric_relu(g: Builder, x: Value, slope: Value) -> Any:
    """The slope has one value for each channel, or one for all."""
    has_full_rank = x.shape is not None and len(x.shape) == len(slope.shape or ())
    return g.PRelu(x, slope if has_full_rank else _aligned(g, slope, x, axis=1))
