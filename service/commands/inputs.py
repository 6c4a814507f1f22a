"""A model's inputs, from the command line or made up."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import ml_dtypes  # noqa: F401 - teaches numpy the names of the small types
import numpy as np

from service.commands.parser import UsageError
from service.errors import BadInputError, quote, quote_all

Port = Mapping[str, Any]
"""An input as a descriptor has it."""


def assignments(texts: Sequence[str], usage: str, value: str = ".*") -> dict[str, str]:
    """NAME=VALUE, where each value matches a pattern."""
    pairs = {}
    for text in texts:
        if (match := re.fullmatch(f"(.+?)=({value})", text, re.DOTALL)) is None:
            raise UsageError(f"expected {usage}, and got {quote(text)}")
        pairs[match[1]] = match[2]
    return pairs


def axis_sizes(texts: Sequence[str]) -> dict[str, int]:
    sizes = assignments(texts, "--size AXIS=N", "[0-9]{1,18}")
    return {axis: int(size) for axis, size in sizes.items()}


def read_json(argument: str) -> Any:
    """JSON itself, or the name of a file of it."""
    is_inline = argument.lstrip().startswith(("{", "["))
    try:
        return json.loads(argument if is_inline else Path(argument).expanduser().read_bytes())
    except ValueError as error:
        raise BadInputError(f"{quote(argument)} is not JSON: {error}") from None


def read_inputs(argument: str) -> Any:
    """Values by name, or a model's only input alone. A whole request's body will do too."""
    if not argument.lower().endswith((".npy", ".npz")):
        document = read_json(argument)
        is_body = isinstance(document, dict) and document.keys() == {"inputs"}
        return document["inputs"] if is_body else document
    try:
        with Path(argument).expanduser().open("rb") as file:
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, BadZipFile):
        raise BadInputError(
            f"{argument} is damaged, or holds pickled objects; save text with .astype(str)"
        ) from None


def generate_inputs(inputs: Sequence[Port], sizes: Mapping[str, int]) -> dict[str, Any]:
    """Seeded noise for floats. Anything else is ones, which suit both token ids and masks."""
    axes = sorted(
        {size for port in inputs for size in port["shape"] or () if isinstance(size, str)}
    )
    if unknown := [axis for axis in sizes if axis not in axes]:
        raise BadInputError(
            f"no input has an axis {quote(unknown[0])}; "
            f"the model's named axes are {quote_all(axes) or 'none'}"
        )
    random = np.random.default_rng(0)
    feeds = {}
    for port in (port for port in inputs if not port["optional"]):
        name, dtype = port["name"], port["dtype"]
        if port["kind"] != "tensor" or port["shape"] is None:
            raise BadInputError(f"input {quote(name)} cannot be generated; give --inputs")
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in port["shape"]]
        if "float" in dtype:
            feeds[name] = random.standard_normal(shape).astype(dtype)
        else:
            feeds[name] = (
                np.full(shape, "text", object) if dtype == "string" else np.ones(shape, dtype)
            )
    return feeds
