"""The onnxruntime session behind every peer. This folder runs in the peers' own environments."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

PLAN = json.loads(os.environ["BENCHMARK_PLAN"])


class OnnxModel:
    def __init__(self, name: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = PLAN["threads"]
        self._session = onnxruntime.InferenceSession(PLAN["models"][name], options)
        # The protocol has no maps, so a peer is spared a classifier's probabilities.
        self.outputs = [each.name for each in self._session.get_outputs() if "map" not in each.type]
        Path(PLAN["folder"], f"loaded-{name}-{os.getpid()}").touch()

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.outputs, self._session.run(self.outputs, feeds), strict=True))
