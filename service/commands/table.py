"""What commands print: tables for people, and JSON for programs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]], alignment: str) -> None:
    """`alignment` has a "<" or a ">" for each column. An empty heading is left out."""
    lines = [[printable(str(cell)) for cell in row] for row in (heading, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, alignment, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def print_facts(facts: Mapping[str, object]) -> None:
    print_table((), [(name, value) for name, value in facts.items() if value != ""], "<<")


def print_signature(model: Mapping[str, Any]) -> None:
    """`inputs`, `outputs` and any `added_outputs`, as a descriptor has them."""
    sides = {"input": "inputs", "output": "outputs", "added": "added_outputs"}
    rows = [
        (side, port["name"], _type(port), shape_text(port["shape"]))
        for side, key in sides.items()
        for port in model.get(key, ())
    ]
    print_table(("", "NAME", "TYPE", "SHAPE"), rows, "<<<<")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def printable(text: str) -> str:
    """A model's names must not reach the terminal as control codes."""
    return text if text.isprintable() else repr(text)


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "any"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def verdict(obstacle: str | None) -> str:
    return "yes" if obstacle is None else f"no: {obstacle}"


def _type(port: Mapping[str, Any]) -> str:
    container = "" if port["kind"] == "tensor" else f" {port['kind']}"
    return f"{'optional ' * port['optional']}{port['dtype']}{container}"
