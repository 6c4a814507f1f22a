"""The engines that we are measured against, each set up for its lowest float32 latency."""

from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from benchmarks.tensors import Feed, Run

_FATAL_ONLY = 4


def reference(model: Path | bytes) -> Any:
    """The session that gives the right answers: onnxruntime, running the graph as written."""
    options = _options(threads=1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _session(model, options)


def load_onnxruntime(model: Path | bytes, feed: Feed, threads: int, *, fixed: bool = False) -> Run:
    """`fixed` tells it the feed's sizes at load, so that it can fold shape arithmetic away."""
    options = _options(threads)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    if fixed:
        for value in reference(model).get_inputs():
            for symbol, size in zip(value.shape, feed[value.name].shape, strict=False):
                if isinstance(symbol, str):
                    options.add_free_dimension_override_by_name(symbol, size)
    return partial(_session(model, options).run, None, feed)


def load_openvino(model: Path, feed: Feed, threads: int, *, fixed: bool = False) -> Run:
    """`fixed` compiles for the feed's shapes alone."""
    import openvino  # Here, because only the comparison of whole models needs it.

    core = openvino.Core()
    graph = core.read_model(model)
    if fixed:
        graph.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # By default it computes in 16 or 8 bits where the processor or the weights allow.
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    return options


def _session(model: Path | bytes, options: Any) -> Any:
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
