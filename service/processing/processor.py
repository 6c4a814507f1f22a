"""Reads the requests of one version that has processing, ahead of any session."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from engine import ValueSpec
from service.codecs.arrays import select_outputs
from service.errors import BadInputError
from service.processing.huggingface import TOKENIZER
from service.processing.images import read_images
from service.processing.nodes import PIXELS, PREFIX, Variant
from service.processing.options import Options
from service.processing.text import TextEncoder, Tokens
from service.store import Port, Signature, Version

_NEEDS = {
    "text": f"register it with its {TOKENIZER}",
    "images": "register it with its preprocessor_config.json, or with the 'image' option",
}


class Selection(NamedTuple):
    """The outputs of one request, and the graph that gives them."""

    variant: Variant
    outputs: Sequence[ValueSpec]
    names_in_graph: list[str]


def not_taken(kind: str) -> BadInputError:
    return BadInputError(f"this model takes no {kind}; {_NEEDS[kind]}")


def request_kinds(version: Version) -> list[str]:
    """What a request to it can usefully carry."""
    signature = version.signature
    inputs = signature.required_inputs
    are_columns = all(port.rank in (1, 2) and port.row_size == 1 for port in inputs)
    kinds = {
        "inputs": True,
        "rows": version.content.options.get("columns") or (inputs and are_columns),
        "text": "text" in signature.processing,
        "pairs": "text" in signature.processing,
        "image": "image" in signature.processing,
    }
    return [kind for kind, is_taken in kinds.items() if is_taken]


class Processor:
    """Any number of threads may use it at once."""

    def __init__(self, signature: Signature, tokenizer: str | None) -> None:
        self.options = options = Options.model_validate(signature.processing)
        self.inputs = [_spec(port) for port in signature.inputs]
        self._own = [_spec(port) for port in signature.outputs]
        self._added = {port.name: _spec(port) for port in signature.added_outputs}
        self._labels = np.array(options.output and options.output.labels, object)
        self._batch = next((port.size(0) for port in signature.required_inputs), None)
        self._encoder: TextEncoder | None = None
        if tokenizer and options.text:
            self._encoder = TextEncoder(tokenizer, options.text, signature.required_inputs)

    def tokens(self, items: Sequence[Sequence[str]]) -> Tokens:
        if not self._encoder:
            raise not_taken("text")
        self._check_batch(len(items), "texts")
        return self._encoder.encode(items)

    def pixels(self, files: Sequence[bytes]) -> dict[str, Any]:
        if not self.options.image:
            raise not_taken("images")
        self._check_batch(len(files), "images")
        return {PIXELS: read_images(files, self.options.image)}

    def _check_batch(self, count: int, kind: str) -> None:
        if self._batch not in (None, count):
            raise BadInputError(
                f"the model's batch is fixed at {self._batch}, and the request has {count} {kind}"
            )

    def select(self, names: list[str] | None, kind: str) -> Selection:
        """A request of `inputs` has the model's own signature, unless it names an added output.

        An added output hides one of the model's that has its name, except from `inputs`.
        """
        added = self._added
        if kind == "inputs":
            own_names = {spec.name for spec in self._own}
            added = {name: spec for name, spec in added.items() if name not in own_names}
        if names:
            outputs = select_outputs(names, [*self._own, *added.values()])
        else:
            outputs = [*added.values()] if added and kind != "inputs" else self._own
        are_added = [spec.name in added for spec in outputs]
        variant = Variant.needed(
            self.options.output, kind == "image", own=not all(are_added), added=any(are_added)
        )
        in_graph = [PREFIX * (spec.name in added) + spec.name for spec in outputs]
        return Selection(variant, outputs, in_graph)

    def finish(self, selection: Selection, values: list[Any]) -> list[Any]:
        """The graph gives labels as numbers, which keeps text off the model's device."""
        if not self._labels.ndim:
            return values
        try:
            return [
                self._labels[value] if name == f"{PREFIX}labels" else value
                for name, value in zip(selection.names_in_graph, values, strict=True)
            ]
        except IndexError:
            raise BadInputError(
                f"the model has more classes than {len(self._labels)} labels"
            ) from None


def _spec(port: Port) -> ValueSpec:
    dtype = np.dtype(object if port.dtype == "string" else port.dtype)
    shape = None if port.shape is None else tuple(port.shape)
    return ValueSpec(port.name, dtype, shape, port.kind, port.optional, not port.optional)
