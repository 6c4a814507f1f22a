"""The `inferd` command."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pydantic import ValidationError

from service.commands.parser import UsageError, build_parser, flag
from service.errors import ServiceError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if the command failed, and 2 if it was called wrongly."""
    arguments = build_parser().parse_args(argv)
    try:
        import_module(f"service.commands.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except UsageError as error:
        return _fail(str(error), status=2)
    except ValidationError as error:
        problem = error.errors()[0]
        name, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        return _fail(f"{flag(name)} or INFERD_{name.upper()}: {reason}", status=2)
    except BrokenPipeError:  # as in `inferd ops | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _fail(reason, status=1)
    except ServiceError as error:
        return _fail(str(error), status=1)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        # Imported only now, since most commands need not wait for the engine.
        from engine import EngineError

        if not isinstance(error, EngineError):
            raise
        return _fail(str(error), status=1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"inferd: error: {message}", file=sys.stderr)
    return status
