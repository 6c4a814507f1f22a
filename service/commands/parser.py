"""Every command's arguments. It imports little, so that `--help` is quick."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ByteSize

from service import __version__
from service.settings import Settings


class UsageError(Exception):
    """A command was called wrongly, in a way that the parser cannot see."""


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("inferd", description="Compile ONNX models and serve them.")
    parser.add_argument("--version", action="version", version=f"inferd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define in (
        _serve,
        _push,
        _ls,
        _rm,
        _infer,
        _bench,
        _inspect,
        _verify,
        _profile,
        _convert,
        _ops,
    ):
        summary = define.__doc__ or ""
        brief = summary[:1].lower() + summary[1:].removesuffix(".")
        define(commands.add_parser(define.__name__[1:], help=brief, description=summary))
    return parser


def _serve(parser: ArgumentParser) -> None:
    """Serve models over HTTP."""
    parser.epilog = "Each flag is also a variable: --cache-size is INFERD_CACHE_SIZE."
    parser.add_argument("models", nargs="*", metavar="[ID=]MODEL", help=_help("models"))
    _add_settings(parser, [name for name in Settings.model_fields if name != "models"])


def _push(parser: ArgumentParser) -> None:
    """Upload a model, with its external data and side files."""
    add = parser.add_argument
    add("model", metavar="[ID=]MODEL", help=_MODEL)
    add("--file", **_MANY, type=Path, help="one more side file")
    add("--no-side-files", action="store_true", help="bring only its external data and --file")
    add("--options", metavar="JSON|FILE", help="the version's options")
    add("--pooling", choices=["mean", "first"], help="short for the option output.pooling")
    add("--no-promote", action="store_true", help="stage the version without traffic")
    add("--alias", **_MANY, metavar="NAME", help="point this alias at the version")
    _add_server(parser)


def _ls(parser: ArgumentParser) -> None:
    """List a server's models, or describe one."""
    parser.add_argument("reference", nargs="?", metavar="ID[@VERSION]", help=_REFERENCE)
    _add_server(parser)


def _rm(parser: ArgumentParser) -> None:
    """Delete models, or single versions."""
    parser.add_argument("references", nargs="+", metavar="ID[@VERSION]", help=_REFERENCE)
    parser.add_argument("--all", action="store_true", help="needed for an id of several versions")
    _add_server(parser)


def _infer(parser: ArgumentParser) -> None:
    """Run a served model once."""
    _add_request(parser)
    parser.add_argument("--save", type=Path, metavar="FILE", help="as .npz, .npy or .json")
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    _add_server(parser)


def _bench(parser: ArgumentParser) -> None:
    """Measure a served model's latency and throughput."""
    _add_request(parser)
    add = parser.add_argument
    add(
        "--clients", type=_positive(int), default=1, metavar="N", help=f"requests at once{_DEFAULT}"
    )
    add("--seconds", type=_positive(float), default=5, metavar="S", help=f"how long{_DEFAULT}")
    _add_server(parser)


def _inspect(parser: ArgumentParser) -> None:
    """Show a model's signature and operators, and whether it runs here."""
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--tensors", action="store_true", help="list the tensors to cut at")
    _add_settings(parser, ["device"])
    _add_json(parser)


def _verify(parser: ArgumentParser) -> None:
    """Compare our answers and time with onnxruntime's."""
    _add_local_run(parser)
    add = parser.add_argument
    add("--original", metavar="MODEL", help="what onnxruntime runs, to check a conversion of it")
    add(
        "--tolerance",
        type=_positive(float),
        default=1e-3,
        metavar="X",
        help=f"the largest relative error that passes{_DEFAULT}",
    )
    add(
        "--seconds",
        type=_positive(float),
        default=2,
        metavar="S",
        help=f"how long to time each{_DEFAULT}",
    )
    _add_json(parser)


def _profile(parser: ArgumentParser) -> None:
    """Show where a model's time goes."""
    _add_local_run(parser)
    _add_json(parser)


def _convert(parser: ArgumentParser) -> None:
    """Write a changed copy of a model."""
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    add("destination", type=Path, metavar="NEW", help="the file to write")
    add("--input", **_MANY, metavar="TENSOR", help="make this tensor an input")
    add("--output", **_MANY, metavar="TENSOR", help="give this tensor in place of the outputs")
    add(
        "--shape", **_MANY, metavar="INPUT=SHAPE", help="as x=batch,3,224,224: a name frees an axis"
    )
    add("--size", **_MANY, metavar="AXIS=N", help="fix a named axis, in every input")
    add("--freeze", **_MANY, metavar="INPUT=JSON", help="replace an input by a constant")
    add("--opset", type=int, metavar="N", help="write for this version of the standard operators")
    add("--float16", action="store_true", help="store weight matrices as float16")
    add("--force", action="store_true", help="replace NEW if it exists")
    _add_json(parser)


def _ops(parser: ArgumentParser) -> None:
    """List the operators that the engine runs."""
    _add_json(parser)


_MANY: dict[str, Any] = {"action": "append", "default": []}
_DEFAULT = " (default: %(default)s)"
_MODEL = "an .onnx file, or hf://OWNER/REPO[@REVISION]/PATH.onnx"
_REFERENCE = "a model's id, and perhaps a version's number or alias"
_INPUTS = "JSON by input name, or an .npz, .npy or .json file (default: generated)"
_SIZE = "the size of a named axis in generated inputs (default: 1)"


def _add_server(parser: ArgumentParser) -> None:
    parser.add_argument("--url", help="the server (default: INFERD_URL, or http://127.0.0.1:8000)")
    parser.add_argument("--key", help="the key to send (default: INFERD_KEY)")
    _add_json(parser)


def _add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")


def _add_request(parser: ArgumentParser) -> None:
    parser.add_argument("reference", metavar="ID[@VERSION]", help=_REFERENCE)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--inputs", metavar="JSON|FILE", help=_INPUTS)
    add("--size", **_MANY, metavar="AXIS=N", help=_SIZE)
    add("--text", action="append", help="a text; repeat it for a batch")
    add("--pair", action="append", nargs=2, metavar="TEXT", help="two texts; repeat it likewise")
    add("--image", action="append", type=Path, metavar="FILE", help="an image; repeat it likewise")
    add("--rows", metavar="JSON|FILE", help="a list of objects keyed by column")
    parser.add_argument(
        "--output", action="append", metavar="NAME", help="an output that is wanted"
    )


def _add_local_run(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--inputs", metavar="JSON|FILE", help=_INPUTS)
    add("--size", **_MANY, metavar="AXIS=N", help=_SIZE)
    _add_settings(parser, ["device", "threads"])


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise ArgumentTypeError(f"{text} is not a number above 0")
        return value

    return number


def _add_settings(parser: ArgumentParser, names: Sequence[str]) -> None:
    """Flags that are left out stay None, so that variables and defaults apply."""
    for name in names:
        field = Settings.model_fields[name]
        if field.annotation is bool:
            parser.add_argument(flag(name), action="store_true", default=None, help=_help(name))
        else:
            action = "append" if field.annotation == list[str] else "store"
            parser.add_argument(flag(name), action=action, metavar=field.title, help=_help(name))


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _help(name: str) -> str:
    field = Settings.model_fields[name]
    default = field.default
    shown = default.human_readable() if isinstance(default, ByteSize) else default
    return f"{field.description}{f' (default: {shown})' if shown else ''}".replace("%", "%%")
