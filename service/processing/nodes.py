"""The arithmetic of processing, as nodes of the model's graph, where it fuses and batches.

Each step is a local function, which has an opset of its own, whatever the model's is.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, parser

from service.codecs.arrays import Array
from service.processing.options import ImageOptions, Options, OutputOptions
from service.processing.text import MASK
from service.store import Port, Signature

PREFIX = "inferd/"  # keeps our values' names apart from the model's
PIXELS = f"{PREFIX}pixels"

_DOMAIN = "inferd.processing"
_STEPS = [
    """Pixels <to> (bytes, factor, offset) => (y) {
        x = Cast <to = 1> (bytes)
        scaled = Mul(x, factor)
        shifted = Add(scaled, offset)
        y = Cast <to: int = @to> (shifted)
    }""",
    "ChannelsFirst (x) => (y) { y = Transpose <perm = [0, 3, 1, 2]> (x) }",
    "Float (x) => (y) { y = Cast <to = 1> (x) }",
    "Rows (x) => (y) { y = Flatten(x) }",
    "Mean (x) => (y) { y = ReduceMean <axes = [1], keepdims = 0> (x) }",
    # The engine sees in this product that padding need not be computed.
    """MaskedMean (x, mask) => (y) {
        tokens = Constant <value_ints = [1]> ()
        features = Constant <value_ints = [2]> ()
        flags = Cast <to = 1> (mask)
        weights = Unsqueeze(flags, features)
        real = Mul(x, weights)
        sum = ReduceSum <keepdims = 0> (real, tokens)
        count = ReduceSum <keepdims = 0> (weights, tokens)
        y = Div(sum, count)
    }""",
    """First (x) => (y) {
        zero = Constant <value_int = 0> ()
        y = Gather <axis = 1> (x, zero)
    }""",
    """Normalize (x) => (y) {
        tiny = Constant <value_float = 1e-12> ()
        length = ReduceL2 <axes = [1]> (x)
        divisor = Max(length, tiny)
        y = Div(x, divisor)
    }""",
    "ToSoftmax (x) => (y) { y = Softmax(x) }",
    "ToSigmoid (x) => (y) { y = Sigmoid(x) }",
    "Best (x, k) => (scores, indices) { scores, indices = TopK(x, k) }",
    "Same (x) => (y) { y = Identity(x) }",
]


class Variant(NamedTuple):
    """Which graph a request needs. Each is a session of its own, loaded when first needed."""

    takes_pixels: bool = False
    gives_own: bool = True
    gives_added: bool = False

    @classmethod
    def usual(cls, signature: Signature) -> "Variant":
        """The one for a request of text or images that names no outputs."""
        options = Options.model_validate(signature.processing)
        return cls.needed(options.output, bool(options.image), own=False, added=True)

    @classmethod
    def needed(
        cls, output: OutputOptions | None, takes_pixels: bool, *, own: bool, added: bool
    ) -> "Variant":
        """One graph serves all outputs, except with pooling, which alone needs no padded token."""
        if output and output.pools:
            return cls(takes_pixels, own, added)
        return cls(takes_pixels, gives_own=True, gives_added=output is not None)

    def key(self, digest: str) -> str:
        """For the session cache."""
        return digest if self == OWN else f"{digest} {''.join(str(int(flag)) for flag in self)}"


OWN = Variant()


def session_keys(digests: Iterable[str]) -> set[str]:
    """Those of every variant."""
    variants = [Variant(*flags) for flags in product((False, True), repeat=len(OWN))]
    return {variant.key(digest) for digest in digests for variant in variants}


def digest_in(session_key: str) -> str:
    return session_key.partition(" ")[0]


def added_outputs(output: OutputOptions | None, signature: Signature) -> list[Port]:
    if output is None:
        return []
    source = signature.output(output.source)
    batch = source.shape[0] if source.shape else None
    if output.embeds:
        width = source.row_size if output.pooling == "none" else source.size(2)
        return [Port(name="embedding", dtype="float32", shape=[batch, width])]
    shape = [batch, output.top_k]
    return [
        Port(name="labels", dtype="string" if output.labels else "int64", shape=shape),
        Port(name="scores", dtype="float32", shape=shape),
    ]


def extend(model: ModelProto, signature: Signature, variant: Variant) -> None:
    """Change the model in place. Our inputs and outputs have names that start with `PREFIX`."""
    header = f'<domain: "{_DOMAIN}", opset_import: ["": 17]>'
    model.functions.extend(parser.parse_function(f"{header} {step}") for step in _STEPS)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    graph, processing = _Graph(model), Options.model_validate(signature.processing)
    if variant.takes_pixels and processing.image:
        graph.take_pixels(processing.image, signature.required_inputs[0])
    if variant.gives_added and (output := processing.output):
        source = graph.source(signature.output(output.source), flat=not output.pools)
        if output.embeds:
            has_mask = any(port.name == MASK and port.rank == 2 for port in signature.inputs)
            values = [graph.embed(source, output, has_mask)]
        else:
            values = graph.classify(source, output)
        if not variant.gives_own:
            del model.graph.output[:]
        for value, port in zip(values, added_outputs(output, signature), strict=True):
            graph.give(value, PREFIX + port.name)


class _Graph:
    def __init__(self, model: ModelProto) -> None:
        self._graph = model.graph

    def _step(self, name: str, *inputs: str) -> str:
        self._call(name, inputs, [output := PREFIX + name])
        return output

    def _call(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._graph.node.append(helper.make_node(name, inputs, outputs, name, domain=_DOMAIN))

    def _constant(self, name: str, array: Array) -> str:
        self._graph.initializer.append(numpy_helper.from_array(array, PREFIX + name))
        return PREFIX + name

    def give(self, value: str, name: str) -> None:
        self._call("Same", [value], [name])
        self._graph.output.add().name = name

    def take_pixels(self, image: ImageOptions, port: Port) -> None:
        declared = next(each for each in self._graph.input if each.name == port.name)
        dtype, layout = declared.type.tensor_type.elem_type, image.layout or "nchw"
        shape = [(port.shape or [])[layout.index(axis)] for axis in "nhw"]
        shape[1:] = image.crop or image.size or shape[1:]
        shape.append(1 if image.channels == "grey" else 3)
        declared.CopyFrom(helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, shape))

        mean, std = np.array(image.mean), np.array(image.std)
        factor = self._constant("factor", (np.array(image.scale) / std).astype(np.float32))
        offset = self._constant("offset", (-mean / std).astype(np.float32))
        values = f"{PREFIX}Pixels"
        arrange = "ChannelsFirst" if layout == "nchw" else "Same"
        for node in (
            helper.make_node(arrange, [values], [port.name], domain=_DOMAIN),
            helper.make_node(
                "Pixels", [PIXELS, factor, offset], [values], domain=_DOMAIN, to=dtype
            ),
        ):
            self._graph.node.insert(0, node)

    def source(self, port: Port, *, flat: bool) -> str:
        behind_zip_maps = {
            node.output[0]: node.input[0] for node in self._graph.node if node.op_type == "ZipMap"
        }
        value = behind_zip_maps.get(port.name, port.name)
        if port.dtype != "float32":
            value = self._step("Float", value)
        return self._step("Rows", value) if flat and port.rank != 2 else value

    def embed(self, value: str, output: OutputOptions, has_mask: bool) -> str:
        if output.pooling == "mean":
            value = self._step("MaskedMean", value, MASK) if has_mask else self._step("Mean", value)
        elif output.pooling == "first":
            value = self._step("First", value)
        return self._step("Normalize", value) if output.normalize else value

    def classify(self, value: str, output: OutputOptions) -> list[str]:
        if output.activation != "none":
            value = self._step(
                "ToSoftmax" if output.activation == "softmax" else "ToSigmoid", value
            )
        scores, indices = f"{PREFIX}best", f"{PREFIX}indices"
        self._call(
            "Best", [value, self._constant("k", np.array([output.top_k]))], [scores, indices]
        )
        return [indices, scores]
