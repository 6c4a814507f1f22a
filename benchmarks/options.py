"""The command-line options that the benchmarks share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import onnx.parser
from threadpoolctl import threadpool_limits

from benchmarks import zoo
from benchmarks.comparison import load_session

_IDENTITY = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Identity(x) }'


def common_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {command}", description=description)
    parser.add_argument(
        "--threads", type=int, metavar="N", help="for every engine (default: what inferd would use)"
    )
    add_json_option(parser)
    return parser


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")


def timing_parser(command: str, description: str | None, seconds: float) -> argparse.ArgumentParser:
    parser = common_parser(command, description)
    parser.add_argument(
        "--seconds",
        type=float,
        default=seconds,
        metavar="S",
        help="of timing for each contender on each case (default: %(default)s)",
    )
    return parser


def add_zoo_options(parser: argparse.ArgumentParser, default: Sequence[str]) -> None:
    parser.add_argument(
        "models",
        nargs="*",
        default=default,
        metavar="MODEL",
        help=f"any of {', '.join(zoo.CATALOGUE)}, or a folder of your own in the zoo",
    )
    add_zoo_folder_option(parser)


def add_zoo_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--zoo",
        type=Path,
        default=zoo.DEFAULT_FOLDER,
        metavar="DIR",
        help="where models are kept (default: %(default)s)",
    )


def chosen_models(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[zoo.Model]:
    try:
        return zoo.obtain(options.zoo, options.models)
    except zoo.ZooError as error:
        parser.error(str(error))


def settle_threads(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    """The thread count for every engine. numpy's BLAS, which is part of ours, is held to it too."""
    if options.threads is not None and options.threads < 1:
        parser.error(f"--threads must be at least 1, not {options.threads}")
    identity = onnx.parser.parse_model(_IDENTITY).SerializeToString()
    threads: int = options.threads or load_session(identity, None).threads
    threadpool_limits(threads)
    return threads
