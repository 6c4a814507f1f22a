"""Keeps the measurements of several runs, and sets inferd's beside each peer's best."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.comparison import Outcome
from benchmarks.http.formats import FORMATS
from benchmarks.http.load import Speed
from benchmarks.http.servers import OURS, SERVERS
from benchmarks.report import Report, Row, cell, milliseconds


@dataclass(frozen=True)
class Trial:
    workload: str
    format: str
    connections: int
    server: str
    setting: str


Results = dict[Trial, Speed]
_FILE = TypeAdapter(list[tuple[Trial, Speed]])


def read(path: Path | None) -> Results:
    return dict(_FILE.validate_json(path.read_bytes())) if path and path.exists() else {}


def write(path: Path, results: Results) -> None:
    path.write_bytes(_FILE.dump_json(list(results.items()), indent=1))


def show(results: Results, cores: int, *, as_json: bool) -> None:
    peers = [name for name in SERVERS if name != OURS and name in {t.server for t in results}]
    columns = ["Workload, format", "connections", "inferd /s", *(f"{name} /s" for name in peers)]
    columns += ["lead", "p50 ms", "peer's", "p99 ms", "peer's", "best peer"]
    report = Report(columns, cores, as_json=as_json)
    ours = sorted((t for t in results if t.server == OURS), key=lambda trial: -trial.connections)
    for trial in ours:
        speed = results[trial]
        rivals = [each for each in results if each.server != OURS and _is_rival(each, trial)]
        best = _fastest(results, rivals)
        theirs = results[best] if best else Speed()
        lead = speed.rate / theirs.rate if speed.rate and theirs.rate else None
        each_peer = [_fastest(results, (t for t in rivals if t.server == name)) for name in peers]
        cells = [str(trial.connections), _rate(speed)]
        cells += [_rate(results[each]) if each else "" for each in each_peer]
        cells += [cell(lead), *map(_latency, (speed.p50, theirs.p50, speed.p99, theirs.p99))]
        cells.append(f"{best.server}, {best.setting}" if best and theirs.rate else "")
        outcomes = {
            _label(each): Outcome(results[each].p50, problem=results[each].problem)
            for each in [trial, *rivals]
        }
        figures = {"connections": trial.connections, "rate": speed.rate, "lead": lead}
        figures |= {"p50": speed.p50, "p99": speed.p99}
        report.add(Row(f"{trial.workload}, {trial.format}", outcomes, figures), cells)

    groups = defaultdict(list)
    for row, trial in zip(report.rows, ours, strict=True):
        groups[f"{FORMATS[trial.format].route}, -c{trial.connections}"].append(row)
    report.finish(
        {
            f"{key} ({group})": value
            for group, rows in groups.items()
            for key, value in report.geometric_mean("lead", rows).items()
        }
    )


def _is_rival(theirs: Trial, ours: Trial) -> bool:
    """Our JSON meets their JSON. Our binary formats meet whichever of theirs is fastest."""
    same_load = (theirs.workload, theirs.connections) == (ours.workload, ours.connections)
    return same_load and FORMATS[theirs.format].binary <= FORMATS[ours.format].binary


def _fastest(results: Results, trials: Iterable[Trial]) -> Trial | None:
    return max(trials, key=lambda trial: results[trial].rate or 0, default=None)


def _label(trial: Trial) -> str:
    return OURS if trial.server == OURS else f"{trial.server} ({trial.setting}, {trial.format})"


def _rate(speed: Speed) -> str:
    if speed.problem:
        return "fails"
    return cell(speed.rate, ",.0f" if (speed.rate or 0) >= 99.95 else "#.3g")


def _latency(seconds: float | None) -> str:
    return milliseconds(Outcome(seconds)) if seconds else ""
