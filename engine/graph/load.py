"""From the bytes of an ONNX file to a graph. All that can be refused is refused here."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import GraphProto, TypeProto, ValueInfoProto

from engine.dims import MAX_RANK, Dim, new_symbol
from engine.errors import ModelError
from engine.graph.ir import Graph, Value
from engine.graph.listed_weights import UNCHANGED, listed_weights
from engine.graph.loading import tensors
from engine.graph.loading.axis_names import axis_names, naming_axes
from engine.graph.loading.files import Bytes, ExternalData, Source, opened, page_out, read
from engine.graph.loading.importer import Importer, live_graph
from engine.graph.loading.scope import MAX_DEPTH, Scope
from engine.graph.loading.source import parse
from engine.graph.loading.survey import Survey
from engine.graph.loading.tensors import TensorReader
from engine.graph.loading.types import Types, declared_shape, fixed_sizes, numpy_dtype, type_name
from engine.meter import current
from engine.ops.namespace import HostArray
from engine.signature import Signature, ValueSpec

__all__ = ["Model", "external_files", "external_locations", "load", "read"]

LOAD_MEMORY, LOAD_GROWTH = 2**30, 64
"""Loading may make arrays of this many bytes, plus this multiple of the model's own."""

_FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every initialiser had to be listed as an input, so being one meant nothing."""


@dataclass(frozen=True)
class Model:
    graph: Graph
    signature: Signature
    """Describes the graph's inputs and outputs, in the same order."""
    listed_weights: frozenset[str]


def external_files(model: str | os.PathLike[str]) -> dict[str, Path]:
    """The external data that a model needs from its folder, as `Session` takes it for `files`."""
    found = ExternalData(model, None).find(external_locations(model))
    return {path.name: path for path in found.values()}


def external_locations(model: str | os.PathLike[str]) -> list[str]:
    """Where a model says that its external data is, relative to its folder."""
    with refusing_depth(), opened(model) as file:
        # Whoever asks may be about to inspect or cut off the operators that the engine lacks.
        survey = Survey(parse(file.read()), must_run=False)
        return sorted(tensors.external_locations(survey.tensors))


@contextmanager
def refusing_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ModelError(
            f"the model's functions or subgraphs are nested too deeply; the limit is {MAX_DEPTH}"
        ) from None


@refusing_depth()
def load(data: Bytes, external: ExternalData, fixed: Collection[str] = ()) -> Model:
    """Load what `read` gave: `load(*read(path))`. The `fixed` inputs become their defaults."""
    model = parse(data)
    page_out(data)
    survey = Survey(model)
    types = Types()
    importer = Importer(survey.functions, TensorReader(survey.tensors, external), types)
    scope = Scope(types, survey.opsets)
    current().limits.allow(LOAD_GROWTH * Source(data, external).size)

    constants = importer.initializers(model.graph)
    specs, defaults = _inputs(model.graph, constants, model.ir_version >= _FIRST_IR_WITH_DEFAULTS)
    defaults |= dict.fromkeys(fixed, UNCHANGED)
    scope.define_constants({n: x for n, x in constants.items() if n in fixed or n not in defaults})
    symbols: defaultdict[str, Dim] = defaultdict(new_symbol)
    declared = {info.name: info.type for info in model.graph.input}
    inputs = [
        Value(UNCHANGED.dtype, UNCHANGED.shape)
        if spec.name in fixed
        else _input_value(spec, declared[spec.name], types, symbols)
        for spec in specs
    ]
    scope.define(("" if spec.name in fixed else spec.name for spec in specs), inputs)

    with naming_axes(axis_names(specs, inputs)):
        results = zip(model.graph.output, importer.outputs(model.graph, scope), strict=True)
    outputs, output_specs = zip(
        *(_output(info, value, types) for info, value in results), strict=True
    )
    graph = live_graph(inputs, scope.nodes, outputs)
    return Model(graph, Signature(specs, output_specs, defaults), listed_weights(specs, constants))


def _inputs(
    graph: GraphProto, constants: Mapping[str, HostArray], overridable: bool
) -> tuple[list[ValueSpec], dict[str, HostArray]]:
    """The inputs that a request may give, and the defaults of those that have one."""
    specs, defaults = [], {}
    for info in graph.input:
        if info.name not in constants:
            specs.append(_describe(info.name, info.type))
        elif overridable:
            defaults[info.name] = constants[info.name]
            specs.append(_describe_default(info, defaults[info.name]))
    return specs, defaults


def _describe_default(info: ValueInfoProto, default: HostArray) -> ValueSpec:
    """The declared shape holds if the default has it. Otherwise the default's own does."""
    spec = ValueSpec(info.name, default.dtype, declared_shape(info.type), required=False)
    if spec.shape is not None and spec.accepts_shape(default.shape):
        return spec
    return replace(spec, shape=default.shape)


def _input_value(
    spec: ValueSpec, declared: TypeProto, types: Types, symbols: defaultdict[str, Dim]
) -> Value:
    if spec.kind != "tensor" or spec.optional:
        return types.new_value(declared)
    if spec.shape is None:
        return Value(spec.dtype)
    sizes = (new_symbol() if n is None else n for n in spec.shape)
    return Value(spec.dtype, tuple(symbols[n] if isinstance(n, str) else n for n in sizes))


def _output(info: ValueInfoProto, value: Value, types: Types) -> tuple[Value, ValueSpec]:
    if zipped := _behind_zip_map(value):
        scores, classes = zipped
        rows = None if scores.shape is None else fixed_sizes(scores.shape[:-1])
        shape = (None, len(classes)) if rows is None else (*rows, len(classes))
        return scores, replace(
            _describe(info.name, types.proto(scores)), shape=shape, classes=classes
        )
    spec = _describe(info.name, types.proto(value))
    if type_name(info.type):
        # Only a description: the declared shape has the names that users know.
        declared = _describe(info.name, info.type)
        if declared.kind == spec.kind and declared.shape is not None:
            spec = replace(spec, shape=declared.shape)
    return value, spec


def _behind_zip_map(value: Value) -> tuple[Value, tuple[Any, ...]] | None:
    """The scores and classes of a classifier's list of dicts."""
    node = value.producer
    if not (node and node.operator.name == "ZipMap" and node.inputs[0]):
        return None
    labels = node.attributes["classlabels_strings"] or node.attributes["classlabels_int64s"]
    return node.inputs[0], labels


def _describe(name: str, proto: TypeProto) -> ValueSpec:
    optional = proto.HasField("optional_type")
    inner = proto.optional_type.elem_type if optional else proto
    traits: dict[str, Any] = {"optional": optional, "required": not optional}
    if inner.HasField("sequence_type"):
        traits["kind"], inner = "sequence", inner.sequence_type.elem_type
    if inner.HasField("map_type"):
        traits.setdefault("kind", "map")
        traits["key_dtype"], inner = numpy_dtype(inner.map_type.key_type), inner.map_type.value_type
    if (rank := len(inner.tensor_type.shape.dim)) > MAX_RANK:
        raise ModelError(f"{name!r} has rank {rank}; the limit is {MAX_RANK}")
    if not inner.tensor_type.elem_type:
        raise ModelError(
            f"{name!r} has {type_name(proto) or 'no known'} type, which is unsupported"
        )
    return ValueSpec(
        name, numpy_dtype(inner.tensor_type.elem_type), declared_shape(inner), **traits
    )
