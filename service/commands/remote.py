"""What the commands that talk to a server share."""

import os
import sys
from argparse import Namespace
from typing import Any

from service.client import Client, Outputs, calls
from service.client.clients import DEFAULT_URL
from service.commands.inputs import axis_sizes, generate_inputs, read_inputs, read_json
from service.commands.table import printable, shape_text


def connect(arguments: Namespace, **options: Any) -> Client:
    url = arguments.url or os.environ.get("INFERD_URL") or DEFAULT_URL
    return Client(url, arguments.key or os.environ.get("INFERD_KEY"), **options)


def split_reference(text: str) -> tuple[str, str | None]:
    """ID[@VERSION]. In `m@$UNSET` the version is empty, and is refused: it does not mean all."""
    model_id, at, version = text.partition("@")
    return model_id, version if at else None


def inference_call(client: Client, arguments: Namespace) -> calls.Call[Outputs]:
    model_id, version = split_reference(arguments.reference)
    given: dict[str, Any]
    if arguments.text or arguments.pair or arguments.image:
        given = {"text": arguments.text, "pairs": arguments.pair, "image": arguments.image}
    elif arguments.rows is not None:
        given = {"rows": read_json(arguments.rows)}
    elif arguments.inputs is not None:
        given = {"inputs": read_inputs(arguments.inputs)}
    else:
        ports = client.describe(model_id, version)["inputs"]
        given = {"inputs": generate_inputs(ports, axis_sizes(arguments.size))}
        for name, array in given["inputs"].items():
            print(f"Generated {printable(name)}: {shape_text(array.shape)}", file=sys.stderr)
    return calls.infer(model_id, **given, outputs=arguments.output, version=version)
