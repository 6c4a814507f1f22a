"""Check and time models through a real server, in each wire format, beside `Session.run`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import httpx
import numpy as np

from benchmarks import options, peers, zoo
from benchmarks.comparison import Contender, Loader, compare, session_run
from benchmarks.http.formats import FORMATS, WireFormat, read_reply
from benchmarks.http.server import ServerError, checked, serve, upload
from benchmarks.report import Report, Row, cell, milliseconds
from benchmarks.tensors import Array, Feed
from benchmarks.timing import median_seconds
from engine import Session

DEFAULT_MODELS = ("mlp", "minilm", "minilm-pooled", "resnet50", "vit")
IN_PROCESS = "Session.run"


def measure(client: httpx.Client, model: zoo.Model, threads: int, seconds: float) -> Iterator[Row]:
    upload(client, model)
    # The server answers with the tensor behind a ZipMap, so this session does too.
    session = Session(model.path, device="cpu", threads=threads, zip_maps=False)
    names = [output.name for output in session.outputs]
    for case, feed in model.cases().items():
        loaders: dict[str, Loader] = {IN_PROCESS: partial(session_run, session, feed)}
        for name, wire in FORMATS.items():
            if wire.can_hold(feed):
                loaders[name] = partial(_request, client, model.name, wire, feed, names)
        answers = peers.reference(model.path).run(None, feed)
        expected = [
            answer if output.classes is None else _unzip_maps(answer, output.classes)
            for answer, output in zip(answers, session.outputs, strict=True)
        ]
        outcomes = compare(loaders, expected, model.tolerance, seconds)
        errors = [outcome.error for outcome in outcomes.values() if outcome.error is not None]
        yield Row(f"{model.name} {case}", outcomes, {"worst error": max(errors, default=None)})


def _unzip_maps(rows: Sequence[Mapping[Any, float]], classes: Sequence[Any]) -> Array:
    return np.array([[row[label] for label in classes] for row in rows], np.float32)


def _request(
    client: httpx.Client, model: str, wire: WireFormat, feed: Feed, outputs: Sequence[str]
) -> Contender:
    """The body is encoded once, so that the time is the server's and the connection's."""
    request = client.build_request(
        "POST",
        f"/models/{model}/infer",
        content=wire.encode(feed),
        headers={"Content-Type": wire.media_type},
    )

    def read(reply: httpx.Response) -> list[Any]:
        return read_reply(reply.headers["Content-Type"], reply.content, outputs)

    return Contender(lambda: checked(client.send(request)), read)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.timing_parser("benchmarks.http", __doc__, seconds=1.0)
    options.add_zoo_options(parser, default=DEFAULT_MODELS)
    chosen = parser.parse_args(arguments)
    threads = options.settle_threads(parser, chosen)
    models = options.chosen_models(parser, chosen)

    contenders = [IN_PROCESS, *FORMATS]
    columns = ["Case", "worst error", *(f"{name} ms" for name in contenders)]
    report = Report(columns, threads, as_json=chosen.json)
    try:
        with serve(threads) as client:
            for model in models:
                for row in measure(client, model, threads, chosen.seconds):
                    times = {name: milliseconds(result) for name, result in row.outcomes.items()}
                    error = cell(row.figures["worst error"], ".0e")
                    report.add(row, [error, *(times.get(name, "") for name in contenders)])
            floor = median_seconds({"live": lambda: client.get("/health/live")}, chosen.seconds)
    except ServerError as failure:
        parser.exit(1, f"{failure}\n")
    report.finish({"round trip of GET /health/live": f"{floor['live'] * 1000:.2f} ms"})
    return int(any(outcome.problem for row in report.rows for outcome in row.outcomes.values()))
