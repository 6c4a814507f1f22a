"""Writes a PyTorch module as ONNX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.tensors import Feed

Axes = dict[str, dict[int, str]]

BATCH = {0: "batch"}
BATCH_SEQ = {0: "batch", 1: "sequence"}


def export(
    path: Path,
    module: Any,
    feed: Feed,
    axes: Axes,
    call: Callable[..., Any] | None = None,
) -> None:
    """Trace `call(*inputs)` with the TorchScript exporter.

    `axes` gives dynamic axes by name; its names that are not inputs are the outputs.
    """

    class Traced(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *inputs: Any) -> Any:
            return (call or self.model)(*inputs)

    torch.onnx.export(
        Traced().eval(),
        tuple(map(torch.from_numpy, feed.values())),
        path,
        input_names=list(feed),
        output_names=[name for name in axes if name not in feed],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
