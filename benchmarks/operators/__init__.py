"""Check and time single operators beside onnxruntime, and list the worst ratios."""

from collections.abc import Sequence
from functools import partial

from benchmarks import options, peers
from benchmarks.comparison import Loader, compare, load_session, ratio, session_run
from benchmarks.operators.families import FAMILIES
from benchmarks.operators.workload import Workload
from benchmarks.report import Report, Row, cell, milliseconds
from benchmarks.tensors import FLOAT32_TOLERANCE

_WORST_LISTED = 15


def measure(family: str, workload: Workload, threads: int, seconds: float) -> Row:
    model, feed = workload.model, workload.feed
    loaders: dict[str, Loader] = {
        "inferd": lambda: session_run(load_session(model, threads), feed),
        "onnxruntime": partial(peers.load_onnxruntime, model, feed, threads),
    }
    expected = peers.reference(model).run(None, feed)
    outcomes = compare(loaders, expected, FLOAT32_TOLERANCE, seconds)
    return Row(f"{family}: {workload.label}", outcomes, {"ratio": ratio(*outcomes.values())})


def worst_ratios(rows: Sequence[Row]) -> dict[str, str]:
    timed = [(value, row.name) for row in rows if (value := row.figures["ratio"]) is not None]
    worst = sorted(timed, reverse=True)[:_WORST_LISTED]
    return {f"worst {n}": f"{value:.2f}, {name}" for n, (value, name) in enumerate(worst, 1)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.timing_parser("benchmarks.operators", __doc__, seconds=0.4)
    parser.add_argument(
        "families",
        nargs="*",
        default=FAMILIES,
        metavar="FAMILY",
        help=f"any of {', '.join(FAMILIES)}",
    )
    chosen = parser.parse_args(arguments)
    if unknown := [family for family in chosen.families if family not in FAMILIES]:
        parser.error(f"{', '.join(unknown)}: not one of {', '.join(FAMILIES)}")
    threads = options.settle_threads(parser, chosen)

    columns = ["Operator", "error", "inferd ms", "onnxruntime ms", "ratio"]
    report = Report(columns, threads, as_json=chosen.json)
    for family in chosen.families:
        for workload in FAMILIES[family]():
            row = measure(family, workload, threads, chosen.seconds)
            error = cell(row.outcomes["inferd"].error, ".0e")
            times = map(milliseconds, row.outcomes.values())
            report.add(row, [error, *times, cell(row.figures["ratio"])])
    report.finish(report.geometric_mean("ratio") | worst_ratios(report.rows))
    return int(any(row.outcomes["inferd"].problem for row in report.rows))
