"""Prints each case as a row, as soon as it is measured."""

import sys

import torch

from benchmarks.comparison import Outcome, fastest, ratio
from benchmarks.gpu import engines
from benchmarks.gpu.measurement import Result
from benchmarks.report import Report, Row, cell, milliseconds
from engine.cpu.threads import available_cores

_RATIOS = ("vs eager", "vs best")


class Table:
    def __init__(self, device: str) -> None:
        self._ours, self._peers = ["ours"], ["eager"]
        if device != "cpu":
            self._ours.append("ours numpy")
            self._peers += ["graph", "ort"] if engines.has_onnxruntime_cuda() else ["graph"]
        times = [f"{name} ms" for name in self._ours + self._peers]
        columns = ["case", *times, *_RATIOS, "our error", "eager error", "load s", "first run s"]
        self._report = Report(columns, available_cores(), as_json=False)

    def add(self, case: str, result: Result) -> None:
        best = {name: result.outcomes.get(name, Outcome(answered=False)) for name in self._ours}
        best |= {peer: _in_best_layout(peer, result) for peer in self._peers}
        ours, eager = best["ours"], best["eager"]
        best_peer = fastest(*(best[peer] for peer in self._peers))
        figures = dict(zip(_RATIOS, (ratio(ours, eager), ratio(ours, best_peer)), strict=True))
        cells = [
            *map(milliseconds, best.values()),
            *map(cell, figures.values()),
            *(cell(outcome.error, ".1e") for outcome in (ours, eager)),
            *map(cell, (result.load_seconds, result.first_run_seconds)),
        ]
        self._report.add(Row(case, result.outcomes, figures), cells)
        for line in result.profile:
            print(f"  {line}", file=sys.stderr)

    def finish(self) -> None:
        over_eager, over_best = map(self._report.geometric_mean, _RATIOS)
        self._report.finish(over_eager | over_best)


def describe_device(device: str) -> str:
    if device == "cpu":
        return f"cpu (torch {torch.__version__})"
    import cupy

    return f"{torch.cuda.get_device_name()} (torch {torch.__version__}, CuPy {cupy.__version__})"


def _in_best_layout(peer: str, result: Result) -> Outcome:
    tried = [outcome for name, outcome in result.outcomes.items() if name.startswith(peer)]
    return fastest(*tried, Outcome(answered=False))
