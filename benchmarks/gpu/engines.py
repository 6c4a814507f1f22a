"""The contenders. Inputs and outputs stay on the device, and a run ends when it has finished."""

import copy
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.gpu.models import Model
from benchmarks.tensors import Feed, Run

_RUNS_BEFORE_CAPTURE = 3


def equalize_precision() -> None:
    """float32 is never TF32, and float16 products are summed in float32, as in our engine."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.allow_tf32 = False


def exact_answers(network: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    """In float64, from the same rounded weights and inputs that the contenders get."""
    torch.backends.cudnn.benchmark = False  # One run would not repay the search.
    widened = copy.deepcopy(network).double()
    return list(widened(*(x.double() if x.is_floating_point() else x for x in inputs)))


def layouts(network: nn.Module) -> dict[str, nn.Module]:
    """The network in each memory format that may be its fastest, by the suffix of its name."""
    if not any(isinstance(layer, nn.Conv2d) for layer in network.modules()):
        return {"": network}
    channels_last = copy.deepcopy(network).to(memory_format=torch.channels_last)
    return {"": network, " channels_last": channels_last}


def on_device(feed: Feed, device: str) -> Feed:
    """The feed as our engine takes it without a copy."""
    if device == "cpu":
        return feed
    import cupy

    uploaded = {name: cupy.asarray(array) for name, array in feed.items()}
    cupy.cuda.get_current_stream().synchronize()
    return uploaded


def eager(network: nn.Module, inputs: list[Tensor]) -> Run:
    if not inputs[0].is_cuda:
        return partial(network, *inputs)
    torch.backends.cudnn.benchmark = True
    stream = torch.cuda.current_stream()

    def run() -> Any:
        outputs = network(*inputs)
        stream.synchronize()
        return outputs

    return run


def cuda_graph(network: nn.Module, inputs: list[Tensor]) -> Run:
    """The graph holds only the weights' addresses, so the caller keeps `network` alive."""
    torch.backends.cudnn.benchmark = True
    static_inputs = [x.clone() for x in inputs]
    stream, side_stream = torch.cuda.current_stream(), torch.cuda.Stream()
    side_stream.wait_stream(stream)
    with torch.cuda.stream(side_stream):
        for _ in range(_RUNS_BEFORE_CAPTURE):
            network(*static_inputs)
    stream.wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side_stream):
        outputs = network(*static_inputs)

    def run() -> Any:
        for static, x in zip(static_inputs, inputs, strict=True):
            static.copy_(x)
        graph.replay()
        stream.synchronize()
        return outputs

    return run


@cache
def has_onnxruntime_cuda() -> bool:
    if find_spec("onnxruntime") is None:
        return False
    import onnxruntime

    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def onnxruntime_cuda(model: Model, feed: Feed, shapes: list[tuple[int, ...]]) -> Run:
    """With its inputs, and outputs of these shapes, bound to the device's memory."""
    import onnxruntime

    providers = [("CUDAExecutionProvider", {"use_tf32": "0"})]
    session = onnxruntime.InferenceSession(model.path, providers=providers)
    if "CUDAExecutionProvider" not in session.get_providers():
        raise RuntimeError("onnxruntime could not start its CUDA provider")
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda"))
    dtype = getattr(torch, model.precision)
    outputs = [torch.empty(shape, dtype=dtype, device="cuda") for shape in shapes]
    for value, output, shape in zip(session.get_outputs(), outputs, shapes, strict=True):
        binding.bind_output(value.name, "cuda", 0, model.precision, shape, output.data_ptr())

    def run() -> Any:
        session.run_with_iobinding(binding)  # It synchronises unless told not to.
        return outputs

    return run
