"""What the commands that need no server share."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from engine import Session, ValueSpec
from service.client.tensors import encode_inputs
from service.codecs import request_format
from service.commands.inputs import axis_sizes, generate_inputs, read_inputs
from service.errors import quote
from service.settings import Settings

_NO_LIMIT = 2**63


def open_session(path: Path, arguments: Namespace, *, zip_maps: bool = False) -> Session:
    settings = Settings.from_arguments(arguments)
    return Session(path, settings.device, settings.threads, zip_maps=zip_maps)


def feeds_for(session: Session, arguments: Namespace) -> dict[str, Any]:
    if arguments.inputs is None:
        return generate_inputs(signature(session)["inputs"], axis_sizes(arguments.size))
    # The way that they would go to a server, so that the same conversions apply.
    media_type, body = encode_inputs(read_inputs(arguments.inputs))
    return request_format(media_type.encode()).decode(body, session.inputs, _NO_LIMIT).feeds


def print_feeds(feeds: dict[str, Any]) -> None:
    for name, value in feeds.items():
        print(f"Input {quote(name)}: {list(value.shape) if hasattr(value, 'shape') else 'given'}")


def signature(session: Session) -> dict[str, list[dict[str, Any]]]:
    return {
        "inputs": [_port(spec, not spec.required) for spec in session.inputs],
        "outputs": [_port(spec, spec.optional) for spec in session.outputs],
    }


def _port(spec: ValueSpec, optional: bool) -> dict[str, Any]:
    traits = {"dtype": spec.dtype_name, "shape": spec.shape, "kind": spec.kind}
    return {"name": spec.name, **traits, "optional": optional}
