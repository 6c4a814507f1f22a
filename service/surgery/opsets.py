"""Rewrites a model for another version of the standard operators."""

import re

from onnx import ModelProto, defs, helper, inliner, shape_inference, version_converter

from service.surgery.conversion import ConversionError
from service.surgery.downgrades import DOWNGRADES
from service.surgery.graphs import (
    STANDARD_DOMAINS,
    all_graphs,
    all_nodes,
    keep_only,
    name_maker,
    standard_opset,
)

_HIDDEN = "inferd.hidden"  # onnx's converter passes over any domain but the standard one
_OLDEST_IR = 4  # before it, every weight is an input too


def change_opset(model: ModelProto, target: int) -> ModelProto:
    if (current := standard_opset(model)) is None:
        model.opset_import.append(helper.make_opsetid("", current := target))
    outputs = list(model.graph.output)
    try:
        model = inliner.inline_local_functions(model, convert_version=True)
        if target > current:
            model = version_converter.convert_version(model, target)
        for version in range(current, target, -1):
            model = _step_down(_spell_out(model, version - 1), version)
    except RuntimeError as error:
        reason = re.sub(r"^.*? failed: ", "", str(error)).replace("$", "")
        raise ConversionError(f"the model cannot be written for opset {target}: {reason}") from None
    # The tools leave behind all that they inferred, with axis names of their own making.
    for graph in all_graphs(model.graph):
        del graph.value_info[:]
    for output, declared in zip(model.graph.output, outputs, strict=True):
        output.type.CopyFrom(declared.type)
    # A runtime old enough to need this opset refuses a newer file format too.
    model.ir_version = max(_OLDEST_IR, helper.find_min_ir_version_for(model.opset_import, True))
    return model


def _spell_out(model: ModelProto, target: int) -> ModelProto:
    """Replaces each operator that `target` lacks by the body that defines it."""
    while lacking := _lacking(model, target):
        functions = [("", name) for name in lacking]
        model = _with_types(model)
        # The inliner looks for every type in the main graph.
        main, *inner = all_graphs(model.graph)
        main.value_info.extend(
            each for graph in inner for each in (*graph.input, *graph.value_info, *graph.output)
        )
        model = inliner.inline_selected_functions(model, functions, inline_schema_functions=True)
        if _lacking(model, target) == lacking:
            raise ConversionError(
                f"the model needs opset {target + 1} for {', '.join(sorted(lacking))}, "
                "which ONNX does not define in older operators"
            )
    return model


def _lacking(model: ModelProto, target: int) -> set[str]:
    used = {node.op_type for node in all_nodes(model.graph) if node.domain in STANDARD_DOMAINS}
    return {name for name in used if not defs.has(name, target)}


def _with_types(model: ModelProto) -> ModelProto:
    """With all that can be inferred in `value_info`, and the weights' types too."""
    model = shape_inference.infer_shapes(model, data_prop=True)
    for graph in all_graphs(model.graph):
        typed = {each.name for each in (*graph.input, *graph.output, *graph.value_info)}
        graph.value_info.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            for each in graph.initializer
            if each.name not in typed
        )
    return model


def _step_down(model: ModelProto, version: int) -> ModelProto:
    """To the opset before `version`."""
    model = _with_types(model)
    new_name = name_maker(model.graph)
    for graph in list(all_graphs(model.graph)):
        types = {each.name: each.type for each in (*graph.input, *graph.value_info, *graph.output)}
        for position, node in reversed(list(enumerate(graph.node))):
            if node.domain in STANDARD_DOMAINS and (node.op_type, version) in DOWNGRADES:
                nodes = DOWNGRADES[node.op_type, version](node, types, new_name)
                for offset, each in enumerate(nodes, start=1):
                    graph.node.insert(position + offset, each)
                    graph.node[position + offset].domain = _HIDDEN
                del graph.node[position]
    model.opset_import.append(helper.make_opsetid(_HIDDEN, 1))
    model = version_converter.convert_version(model, version - 1)
    keep_only(model.opset_import, lambda each: each.domain != _HIDDEN)
    for node in all_nodes(model.graph):
        if node.domain == _HIDDEN:
            node.ClearField("domain")
    return model
