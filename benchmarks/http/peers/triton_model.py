"""For Triton's Python back end, which hands over the requests of a dynamic batch together."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from onnx_model import OnnxModel


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._model = OnnxModel(arguments["model_name"])

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [{x.name(): x.as_numpy() for x in request.inputs()} for request in requests]
        if len(feeds) == 1:
            return [_response(self._model.run(feeds[0]))]
        joined = {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}
        outputs = self._model.run(joined)
        responses, start = [], 0
        for feed in feeds:
            end = start + len(next(iter(feed.values())))
            responses.append(_response({name: y[start:end] for name, y in outputs.items()}))
            start = end
        return responses


def _response(outputs: dict[str, Any]) -> Any:
    return triton.InferenceResponse([triton.Tensor(name, y) for name, y in outputs.items()])
