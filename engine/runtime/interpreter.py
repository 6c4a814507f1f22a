"""Running nodes through their operator functions."""

from collections.abc import Callable, Sequence
from typing import Any

from engine.errors import InputError
from engine.graph.ir import Graph, Node, Value
from engine.ops.namespace import Namespace


def call_operator(
    xp: Namespace, node: Node, inputs: Sequence[Any], **bodies: Callable[..., Any]
) -> list[Any]:
    """One result for each of the node's outputs."""
    try:
        results = node.operator.function(xp, *inputs, **{**node.attributes, **bodies})
    except (ValueError, IndexError) as error:
        raise InputError(f"{node.label}: {error}") from error
    results = results if isinstance(results, tuple) else (results,)
    return [xp.asarray(r) if isinstance(r, xp.generic) else r for r in results[: len(node.outputs)]]


def interpret(xp: Namespace, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    values: dict[Value | None, Any] = dict(zip(graph.inputs, inputs, strict=True))

    def read(value: Value | None) -> Any:
        return None if value is None else values.get(value, value.contents)

    for node in graph.nodes:
        bodies = {
            name: lambda *args, body=body: interpret(
                xp, body.graph, [*args, *map(read, body.captured)]
            )
            for name, body in node.subgraphs.items()
        }
        with xp.errstate(all="ignore"):
            results = call_operator(xp, node, [read(value) for value in node.inputs], **bodies)
        values.update(zip(node.outputs, results, strict=True))
    return [read(value) for value in graph.outputs]
