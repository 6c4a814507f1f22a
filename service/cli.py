"""The `inferd` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pydantic import ByteSize, ValidationError

from service.errors import ServiceError
from service.settings import Settings


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if the command failed, and 2 if it was called wrongly."""
    arguments = _parser().parse_args(argv)
    # Imported only now, since `--help` should not wait for the engine.
    from engine import EngineError

    try:
        import_module(f"service.commands.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except ValidationError as error:
        problem = error.errors()[0]
        name, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        return _fail(f"{_flag(name)} or INFERD_{name.upper()}: {reason}", status=2)
    except BrokenPipeError:  # as in `inferd ops | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ServiceError, EngineError, OSError) as error:
        return _fail(str(error), status=1)
    except KeyboardInterrupt:
        return 130
    return 0


def _fail(message: str, status: int) -> int:
    print(f"inferd: error: {message}", file=sys.stderr)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("inferd", description="Compile ONNX models and serve them.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    serve = commands.add_parser(
        "serve",
        help="serve models over HTTP",
        description="Serve models over HTTP.",
        epilog="Each flag is also a variable: --cache-size is INFERD_CACHE_SIZE.",
    )
    serve.add_argument("models", nargs="*", metavar="[ID=]MODEL", help=_help("models"))
    _add_settings(serve, [name for name in Settings.model_fields if name != "models"])

    commands.add_parser("ops", help="list the operators that the engine runs")

    profile = commands.add_parser(
        "profile",
        help="show where a model's time goes",
        description="Run a model, and show each step's time, speed and kernel.",
    )
    profile.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    given = profile.add_mutually_exclusive_group()
    given.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="arrays by input name (default: generated)"
    )
    given.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="NAME=N",
        help="the size of a named axis in generated inputs (default: 1)",
    )
    _add_settings(profile, ["device", "threads"])
    return parser


def _add_settings(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    """Flags that are left out stay None, so that variables and defaults apply."""
    for name in names:
        field = Settings.model_fields[name]
        if field.annotation is bool:
            parser.add_argument(_flag(name), action="store_true", default=None, help=_help(name))
        else:
            action = "append" if field.annotation == list[str] else "store"
            parser.add_argument(_flag(name), action=action, metavar=field.title, help=_help(name))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _help(name: str) -> str:
    field = Settings.model_fields[name]
    default = field.default
    shown = default.human_readable() if isinstance(default, ByteSize) else default
    return f"{field.description}{f' (default: {shown})' if shown else ''}".replace("%", "%%")
