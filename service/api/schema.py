"""Completes the OpenAPI schema that FastAPI makes."""

from typing import Any

_LOCAL, _SHARED = "#/$defs/", "#/components/schemas/"


def share_definitions(node: Any, shared: dict[str, Any]) -> None:
    """A body's schema refers to its `$defs` as if it were the whole document. Move them."""
    if isinstance(node, dict):
        definitions = node.pop("$defs", {})
        if isinstance(target := node.get("$ref"), str):
            node["$ref"] = target.replace(_LOCAL, _SHARED)
        share_definitions([*node.values(), *definitions.values()], shared)
        shared |= definitions | shared
    elif isinstance(node, list):
        for item in node:
            share_definitions(item, shared)
