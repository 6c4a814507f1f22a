"""Tables for the terminal."""

from collections.abc import Sequence


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]], alignment: str) -> None:
    """`alignment` has a "<" or a ">" for each column."""
    # A model's names must not reach the terminal as control codes.
    lines = [
        [cell if cell.isprintable() else repr(cell) for cell in row] for row in (heading, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, alignment, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
