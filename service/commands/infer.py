"""`inferd infer`."""

import sys
from argparse import Namespace
from pathlib import Path
from textwrap import indent

import httpx
import numpy as np

from service.client import Client, Outputs
from service.client.calls import Call
from service.client.tensors import JSON, NPY, NPZ
from service.commands.parser import UsageError
from service.commands.remote import connect, inference_call
from service.commands.table import printable, shape_text

_MEDIA_TYPES = {".json": JSON, ".npy": NPY, ".npz": NPZ}
_MOST_SHOWN = 100


def run(arguments: Namespace) -> None:
    with connect(arguments) as client:
        call = inference_call(client, arguments)
        if arguments.save:
            _save(client, call, arguments.save, arguments.force)
        elif arguments.json:
            sys.stdout.buffer.write(_fetch(client, call, JSON) + b"\n")
        else:
            _print(client.send(call))


def _save(client: Client, call: Call[Outputs], path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _MEDIA_TYPES:
        raise UsageError(f"--save takes a name that ends in one of {', '.join(_MEDIA_TYPES)}")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; --force replaces it")
    path.write_bytes(_fetch(client, call, _MEDIA_TYPES[path.suffix.lower()]))


def _fetch(client: Client, call: Call[Outputs], media_type: str) -> bytes:
    """The reply as the server writes it."""
    headers = call.arguments["headers"] | {"Accept": media_type}
    response = client.send(
        Call(call.method, call.path, lambda reply: reply, {**call.arguments, "headers": headers})
    )
    _warn_of_cuts(response.headers)
    return response.content


def _print(outputs: Outputs) -> None:
    _warn_of_cuts(outputs.headers)
    for name, value in outputs.items():
        if isinstance(value, np.ndarray):
            dtype = "string" if value.dtype.kind == "U" else value.dtype.name
            print(f"{printable(name)}: {dtype} {shape_text(value.shape)}")
            print(indent(np.array2string(value, 96, separator=", ", threshold=_MOST_SHOWN), "  "))
        else:
            print(f"{printable(name)}:\n{indent(repr(value), '  ')}")


def _warn_of_cuts(headers: httpx.Headers) -> None:
    if count := int(headers.get("inferd-truncated", 0)):
        print(f"Texts that were cut to the model's length limit: {count}", file=sys.stderr)
