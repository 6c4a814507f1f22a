"""Prints results: as a Markdown table that grows a row at a time, or as one JSON document."""

import json
import os
import platform
import statistics
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from typing import Any

from llvmlite import binding

from benchmarks.comparison import Outcome

_PACKAGES = ("inferd", "llvmlite", "numpy", "onnxruntime", "openvino")
_VECTOR_FEATURES = ("avx2", "avx512f", "avx512vnni", "avxvnni", "amx-tile", "neon", "sve")
_NOTE_WIDTH = 240


@dataclass
class Row:
    name: str
    outcomes: dict[str, Outcome]
    figures: dict[str, float | None] = field(default_factory=dict)


class Report:
    def __init__(self, columns: Sequence[str], threads: int, *, as_json: bool) -> None:
        self.rows: list[Row] = []
        self._as_json = as_json
        self._setting = describe_machine() | {"threads": str(threads)}
        self._print(*(f"- {key}: {value}" for key, value in self._setting.items()), "")
        self._print(_table_line(columns), _table_line([":--", *["--:"] * (len(columns) - 1)]))

    def add(self, row: Row, cells: Iterable[str]) -> None:
        self.rows.append(row)
        self._print(_table_line([row.name, *cells]))

    def geometric_mean(self, figure: str, rows: Sequence[Row] = ()) -> dict[str, str]:
        """A line of the summary, over the rows (by default, all) that have the figure."""
        rows = rows or self.rows
        values = [value for row in rows if (value := row.figures[figure]) is not None]
        mean = statistics.geometric_mean(values) if values else None
        return {f"geometric mean {figure}": f"{cell(mean)} ({len(values)} of {len(rows)} cases)"}

    def finish(self, summary: Mapping[str, str]) -> None:
        if self._as_json:
            rows = [asdict(row) for row in self.rows]
            document: dict[str, Any] = {"setting": self._setting, "rows": rows, "summary": summary}
            print(json.dumps(document, indent=2))
        self._print("", *(f"- {key}: {value}" for key, value in summary.items()))
        for row in self.rows:
            for name, outcome in row.outcomes.items():
                if outcome.problem:
                    problem = textwrap.shorten(outcome.problem, _NOTE_WIDTH)
                    self._print(f"- {row.name}, {name}: {problem}")

    def _print(self, *lines: str) -> None:
        if not self._as_json:
            print(*lines, sep="\n", flush=True)


def describe_machine() -> dict[str, str]:
    features = binding.get_host_cpu_features()
    vectors = ", ".join(name for name in _VECTOR_FEATURES if features.get(name))
    versions = [
        f"{name} {found.version}"
        for name in _PACKAGES
        for found in list(metadata.distributions(name=name))[:1]
    ]
    return {
        "processor": f"{binding.get_host_cpu_name()} ({vectors}), {os.cpu_count()} logical cores",
        "system": platform.platform(),
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def cell(value: float | None, style: str = ".2f") -> str:
    return "" if value is None else format(value, style)


def milliseconds(outcome: Outcome) -> str:
    if outcome.seconds is None:
        return "wrong" if outcome.answered else "fails"
    value = outcome.seconds * 1000
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
