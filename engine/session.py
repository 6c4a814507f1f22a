"""The engine's front door."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from engine.errors import DeviceError
from engine.graph.load import load, read
from engine.ops.namespace import NUMPY
from engine.runtime.interpreter import interpret
from engine.signature import zip_map


class Session:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        *,
        files: Mapping[str, Path] | None = None,
        zip_maps: bool = True,
    ) -> None:
        if device not in ("auto", "cpu"):
            raise DeviceError(f"device {device!r} is not available")
        self._model = load(*read(model, files))
        self._zip_maps = zip_maps
        self.inputs = self._model.signature.inputs
        self.outputs = self._model.signature.outputs
        self.device = "cpu"
        self.threads = threads or 1

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them in the model's order."""
        signature = self._model.signature
        selected = signature.select(output_names)
        results = interpret(NUMPY, self._model.graph, signature.bind(feeds))
        return [self._present(index, results[index]) for index in selected]

    def _present(self, index: int, result: Any) -> Any:
        classes = self.outputs[index].classes
        if self._zip_maps and classes is not None:
            return zip_map(classes, result)
        return copy.deepcopy(result)
