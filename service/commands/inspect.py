"""`inferd inspect`."""

import math
from argparse import Namespace
from collections import Counter
from typing import Any

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from engine import ModelError
from service import surgery
from service.commands.local import open_session, signature
from service.commands.table import (
    print_facts,
    print_json,
    print_signature,
    print_table,
    shape_text,
    verdict,
)
from service.hub import locate
from service.surgery.graphs import all_nodes, all_tensors
from service.surgery.value_types import inferred_types, shape_of


def run(arguments: Namespace) -> None:
    found = locate(arguments.model)
    report = _contents(surgery.load(found.model)[0], arguments.tensors)
    report["side_files"] = list(found.files)
    show = print_json if arguments.json else _print
    try:
        session = open_session(found.model, arguments)
    except ModelError as error:
        show(report | {"runs": False, "error": str(error)})
        raise
    obstacle = session.batching.obstacle
    batching = {"batchable": obstacle is None, "batch_obstacle": obstacle}
    show(report | signature(session) | {"runs": True, "device": session.device} | batching)


def _contents(model: ModelProto, with_tensors: bool) -> dict[str, Any]:
    """What the file says of itself, which can be shown even if it does not run."""
    graph = model.graph
    weights = {each.name for each in graph.initializer}
    nodes = [*all_nodes(graph), *(node for function in model.functions for node in function.node)]
    operators = Counter(f"{node.domain}.{node.op_type}".removeprefix(".") for node in nodes)
    contents = {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opsets": {each.domain or "ai.onnx": each.version for each in model.opset_import},
        "weights": sum(math.prod(tensor.dims) for tensor in all_tensors(model)),
        "inputs": [_declared(each) for each in graph.input if each.name not in weights],
        "outputs": [_declared(each) for each in graph.output],
        "operators": dict(operators.most_common()),
    }
    if with_tensors:
        types = inferred_types(model)
        contents["tensors"] = [
            _declared(types.get(name, ValueInfoProto(name=name))) | {"operator": node.op_type}
            for node in graph.node
            for name in node.output
            if name and node.op_type != "Constant"
        ]
    return contents


def _declared(value: ValueInfoProto) -> dict[str, Any]:
    element, dtype = value.type.tensor_type.elem_type, "?"
    if element in helper.get_all_tensor_dtypes():
        is_text = element == TensorProto.STRING
        dtype = "string" if is_text else helper.tensor_dtype_to_np_dtype(element).name
    kind = (value.type.WhichOneof("value") or "tensor").removesuffix("_type")
    shape = shape_of(value.type)
    return {"name": value.name, "dtype": dtype, "shape": shape, "kind": kind, "optional": False}


def _print(report: dict[str, Any]) -> None:
    print_facts(
        {
            "Made by": report["producer"],
            "Opsets": ", ".join(f"{name} {number}" for name, number in report["opsets"].items()),
            "Weights": f"{report['weights']:,}",
            "Side files": ", ".join(report["side_files"]),
            "Runs here": f"yes, on {report['device']}" if report["runs"] else "no",
            "Batches": verdict(report["batch_obstacle"]) if report["runs"] else "",
        }
    )
    print()
    print_signature(report)
    print()
    print_table(("OPERATOR", "NODES"), report["operators"].items(), "<>")
    if "tensors" in report:
        rows = [
            (each["name"], each["operator"], each["dtype"], shape_text(each["shape"]))
            for each in report["tensors"]
        ]
        print()
        print_table(("TENSOR", "FROM", "TYPE", "SHAPE"), rows, "<<<<")
