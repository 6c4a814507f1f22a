"""`inferd verify`."""

import math
import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from service.commands.local import feeds_for, open_session, print_feeds
from service.commands.table import print_json, print_table
from service.errors import ServiceError, quote_all
from service.hub import locate
from service.measuring.accuracy import relative_error
from service.measuring.timing import median_seconds


def run(arguments: Namespace) -> None:
    if find_spec("onnxruntime") is None:
        raise ServiceError("this command needs onnxruntime: pip install 'inferd[verify]'")
    path = locate(arguments.model).model
    session = open_session(path, arguments, zip_maps=True)
    feeds = feeds_for(session, arguments)
    ours = partial(session.run, None, feeds)
    actual = ours()
    original = locate(arguments.original).model if arguments.original else path
    names = [spec.name for spec in session.outputs]
    theirs, expected = _ask_onnxruntime(original, session.threads, names, feeds)
    errors = dict(zip(names, map(relative_error, actual, expected), strict=True))
    wrong = [name for name, error in errors.items() if error > arguments.tolerance]
    seconds = median_seconds({"inferd": ours, "onnxruntime": theirs}, arguments.seconds)
    report = {
        "agree": not wrong,
        "errors": {name: error if math.isfinite(error) else None for name, error in errors.items()},
        "milliseconds": {name: each * 1e3 for name, each in seconds.items()},
        "device": session.device,
        "threads": session.threads,
    }
    if arguments.json:
        print_json(report)
    else:
        print_feeds(feeds)
        _print(report, wrong)
    if wrong:
        raise ServiceError(f"{quote_all(wrong)} differed by more than {arguments.tolerance:g}")


def _ask_onnxruntime(
    path: Path, threads: int, names: list[str], feeds: dict[str, Any]
) -> tuple[Callable[[], list[Any]], list[Any]]:
    """A call that runs the model, and its answer."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it reports usage once imported
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return partial(session.run, names, feeds), session.run(names, feeds)
    except Exception as error:  # its errors have no base of their own
        raise ServiceError(f"inferd runs the model, but onnxruntime does not: {error}") from error


def _print(report: dict[str, Any], wrong: list[str]) -> None:
    rows = [
        (
            name,
            "in shape, type, text or NaNs" if error is None else f"{error:.1e}",
            "no" if name in wrong else "yes",
        )
        for name, error in report["errors"].items()
    ]
    print()
    print_table(("OUTPUT", "DIFFERENCE", "AGREES"), rows, "<><")
    ours, theirs = report["milliseconds"].values()
    print(
        f"\ninferd takes {ours:.3f} ms on {report['device']}, and onnxruntime {theirs:.3f} ms "
        f"on cpu: {theirs / ours:.2f} times as long. Threads: {report['threads']}."
    )
