"""Each network with seeded weights, its inputs, and its export to ONNX."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.gpu.networks import Bert, Gpt2, ResNet, Size, Vit
from benchmarks.tensors import Array, Feed, noise

FULL = Size()
SMALL = Size(
    width=128,
    heads=2,
    layers=2,
    tokens=16,
    bert_words=1002,
    gpt2_words=1001,
    pixels=32,
    channels=8,
    stages=(2, 1),
)

_ROWS = {0: "batch"}
_TOKENS = {0: "batch", 1: "sequence"}


@dataclass(frozen=True)
class Architecture:
    network: Callable[[Size], nn.Module]
    feed: Callable[[Size, int], Feed]
    input_axes: dict[int, str]
    output_axes: dict[str, dict[int, str]]


def _pictures(size: Size, batch: int) -> Feed:
    return {"pixel_values": noise(batch, 3, size.pixels, size.pixels)}


def _prompts(size: Size, batch: int) -> Feed:
    return {"input_ids": _words(size.gpt2_words, batch, size.tokens)}


def _padded_pairs(size: Size, batch: int) -> Feed:
    lengths = np.random.default_rng(0).integers(size.tokens // 2, size.tokens, (batch, 1))
    positions = np.arange(size.tokens)
    return {
        "input_ids": _words(size.bert_words, batch, size.tokens),
        "attention_mask": (positions < lengths).astype(np.int64),
        "token_type_ids": (positions >= lengths // 2).astype(np.int64),
    }


def _words(vocabulary: int, batch: int, length: int) -> Array:
    return np.random.default_rng(0).integers(vocabulary, size=(batch, length))


ARCHITECTURES = {
    "bert": Architecture(
        Bert, _padded_pairs, _TOKENS, {"last_hidden_state": _TOKENS, "pooler_output": _ROWS}
    ),
    "resnet50": Architecture(ResNet, _pictures, _ROWS, {"logits": _ROWS}),
    "vit": Architecture(Vit, _pictures, _ROWS, {"logits": _ROWS}),
    "gpt2": Architecture(Gpt2, _prompts, _TOKENS, {"logits": _TOKENS}),
}


@dataclass(frozen=True)
class Model:
    name: str
    precision: str
    size: Size
    folder: Path

    def __str__(self) -> str:
        return f"{self.name} {self.precision}"

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}-{self.precision}.onnx"

    def network(self) -> nn.Module:
        """On the host, with the same weights in every process."""
        torch.manual_seed(0)
        network = ARCHITECTURES[self.name].network(self.size).eval().requires_grad_(False)
        for layer in network.modules():
            if isinstance(layer, nn.Embedding):
                layer.weight.mul_(0.1)
            elif isinstance(layer, nn.LayerNorm):  # Ones and zeros could be optimised away.
                layer.weight.normal_(1, 0.1)
                layer.bias.normal_(0, 0.1)
        return network.to(getattr(torch, self.precision))

    def feed(self, batch: int) -> Feed:
        feed = ARCHITECTURES[self.name].feed(self.size, batch)
        return {
            name: array.astype(self.precision) if array.dtype.kind == "f" else array
            for name, array in feed.items()
        }

    def export(self) -> None:
        architecture, feed = ARCHITECTURES[self.name], self.feed(1)
        unfinished = self.path.with_suffix(".part")
        # The TorchScript exporter is deprecated, but the other one needs onnxscript.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            torch.onnx.export(
                self.network(),
                tuple(map(torch.from_numpy, feed.values())),
                str(unfinished),
                input_names=list(feed),
                output_names=list(architecture.output_axes),
                dynamic_axes=dict.fromkeys(feed, architecture.input_axes)
                | architecture.output_axes,
                opset_version=20,
                dynamo=False,
            )
        unfinished.replace(self.path)
