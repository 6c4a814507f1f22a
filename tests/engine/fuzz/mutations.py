"""Seeded damage to a valid model and its inputs."""

import random
from contextlib import suppress

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

NUMBERS = (0, 0, 1, 1, -1, -1, 2, -2, 3, 5, -7, 33, 64, 65, 1000, 10**5, 2**31 - 1, 2**31, 2**32)
NUMBERS += (10**12, -(10**12), 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-30, 1e5, 1e12, 3e38, -3e38, np.inf, -np.inf, np.nan)
TEXTS = (
    b"",
    b" ",
    b"?",
    b"NOTSET",
    b"SAME_UPPER",
    b"VALID",
    b"(a*)*b",
    b"\xff",
    b"{}%s\n",
    b"1e999",
)
SCHEMAS = sorted({(schema.domain, schema.name) for schema in defs.get_all_schemas()})

MUTATIONS = []
_NOT_APPLICABLE = LookupError, ValueError, TypeError, OverflowError, NotImplementedError


def mutation(weight):
    return lambda function: MUTATIONS.extend([function] * weight) or function


class Mutant:
    """`data` and `feeds` are the result."""

    def __init__(self, data, feeds, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.model, self.feeds = onnx.load_from_string(data), dict(feeds)
        self.graph, self.applied = self.model.graph, []
        wanted = self.pick([1, 1, 1, 2, 2, 3, 5])
        while len(self.applied) < wanted:
            function = self.pick(MUTATIONS)
            # A mutation that finds nothing to work on makes way for another.
            with (
                suppress(*_NOT_APPLICABLE),
                np.errstate(all="ignore"),
            ):
                function(self)
                self.applied.append(function.__name__)
        self.data = self.model.SerializeToString()
        if self.random.random() < 0.12:
            self.data = self._damaged(bytearray(self.data))
            self.applied.append("bytes")

    def bodies(self, graph=None):
        """The graphs and functions, at any depth."""
        for body in [graph] if graph else [self.graph, *self.model.functions]:
            yield body
            for attribute in (a for node in body.node for a in node.attribute if a.HasField("g")):
                yield from self.bodies(attribute.g)

    def graphs(self):
        return [body for body in self.bodies() if isinstance(body, onnx.GraphProto)]

    def nodes(self):
        return [node for body in self.bodies() for node in body.node]

    def attributes(self):
        return [attribute for node in self.nodes() for attribute in node.attribute]

    def tensors(self):
        held = [attribute.t for attribute in self.attributes() if attribute.HasField("t")]
        return held + [tensor for graph in self.graphs() for tensor in graph.initializer]

    def tensor_input(self):
        return self.pick(
            [x for x in self.graph.input if type(self.feeds.get(x.name)) is np.ndarray]
        )

    def edit(self, items, choices):
        """Change, drop, repeat or add an item of a repeated field."""
        action = self.pick(["change"] * 4 + ["all", "drop", "add", "clear"]) if items else "add"
        new = [*items]
        position = self.random.randrange(len(new) or 1)
        if action == "change":
            new[position] = self.pick(choices)
        elif action == "all":
            new = [self.pick(choices)] * len(new)
        elif action == "add":
            new.insert(position, self.pick([*choices, *new]))
        else:
            del new[slice(position, position + 1) if action == "drop" else slice(None)]
        items[:] = new

    def other_shape(self, array):
        shape = [*array.shape]
        self.edit(shape, (0, 1, 1, 2, 3, 7, 17))
        if np.prod(shape, dtype=float) > 50_000:
            raise ValueError
        filler = np.full(1, "" if array.dtype.hasobject else 0, array.dtype)
        return np.resize(array if array.size else filler, shape)

    def other_values(self, array):
        texts = [text.decode("latin-1") for text in TEXTS]
        choices = {"O": texts, "i": NUMBERS, "u": NUMBERS}.get(array.dtype.kind, FLOATS)
        changed = array.copy()
        place = self.pick([slice(None), *[self.random.randrange(array.size)] * 3])
        changed.reshape(-1)[place] = np.array(self.pick(choices)).astype(array.dtype)
        return changed

    def _damaged(self, data):
        for _ in range(self.pick([1, 1, 2, 4])):
            start = self.random.randrange(len(data))
            flipped = bytes([data[start] ^ 1 << self.random.randrange(8)])
            data[start : start + 1] = self.pick([flipped] * 4 + [b"\0", b"\xff", b"\x7f\x7f"])
        return bytes(data[: self.pick([len(data)] * 9 + [start])])


@mutation(10)
def change_attribute(m, attribute=None):
    attribute = attribute or m.pick(m.attributes())
    match attribute.type:
        case AttributeProto.INT:
            attribute.i = m.pick([*NUMBERS, attribute.i + 1, attribute.i - 1])
        case AttributeProto.FLOAT:
            attribute.f = m.pick(FLOATS)
        case AttributeProto.STRING:
            attribute.s = m.pick(TEXTS)
        case AttributeProto.INTS:
            m.edit(attribute.ints, NUMBERS)
        case AttributeProto.FLOATS:
            m.edit(attribute.floats, FLOATS)
        case AttributeProto.STRINGS:
            m.edit(attribute.strings, TEXTS)
        case _:
            raise TypeError


@mutation(4)
def add_attribute(m):
    node = m.pick(m.nodes())
    if not defs.has(node.op_type, node.domain):
        raise LookupError
    name, known = m.pick(sorted(defs.get_schema(node.op_type, node.domain).attributes.items()))
    attribute = AttributeProto(name=name, type=int(known.type))
    for _ in range(m.pick([1, 2, 4])):
        change_attribute(m, attribute)
    node.attribute.append(attribute)


@mutation(2)
def drop_attribute(m):
    attributes = m.pick(m.nodes()).attribute
    del attributes[m.random.randrange(len(attributes))]


@mutation(1)
def retype_attribute(m):
    m.pick(m.attributes()).type = m.pick(AttributeProto.AttributeType.values())


@mutation(8)
def change_input(m):
    info = m.tensor_input()
    array = m.pick([m.other_shape, m.other_values])(m.feeds[info.name])
    _feed(m, info, array)


@mutation(3)
def retype_inputs(m):
    old = m.feeds[m.tensor_input().name].dtype
    new = helper.tensor_dtype_to_np_dtype(m.pick(sorted(helper.get_all_tensor_dtypes())))
    for info in m.graph.input:
        if getattr(array := m.feeds.get(info.name), "dtype", "") == old:
            real = array.real.astype(np.float64)
            _feed(m, info, np.array(real.astype(str) if new.hasobject else real, new))


@mutation(6)
def make_constant(m):
    info = m.tensor_input()
    array = m.pick([np.asarray, m.other_values, m.other_shape])(m.feeds[info.name])
    m.graph.initializer.append(numpy_helper.from_array(array, info.name))
    m.graph.input.remove(info)
    del m.feeds[info.name]


@mutation(4)
def change_constant(m):
    tensor = m.pick(m.tensors())
    if tensor.data_location or not tensor.data_type:
        raise TypeError
    array = m.pick([m.other_shape, m.other_values])(numpy_helper.to_array(tensor))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


@mutation(1)
def misdescribe_constant(m):
    tensor = m.pick(m.tensors())
    match m.pick(["dims", "dims", "type", "external"]):
        case "dims":
            m.edit(tensor.dims, NUMBERS)
        case "type":
            tensor.data_type = m.random.randrange(30)
        case "external":
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=m.pick(["", "absent", "../absent"]))


@mutation(3)
def free_axes(m):
    shape = m.tensor_input().type.tensor_type
    for dim in shape.shape.dim:
        if m.random.random() < 0.7:
            dim.dim_param = m.pick(["", "", "N", "M"])
    if m.random.random() < 0.3:
        shape.ClearField("shape")


@mutation(2)
def enlarge(m):
    """An input is stretched inside the graph, so that a small request makes a large tensor."""
    info = m.tensor_input()
    array, name = m.feeds[info.name], info.name
    axis = m.random.randrange(array.ndim)
    sizes = np.array(array.shape, np.int64)
    sizes[axis] = m.pick([300, 10**5, 10**9, 10**12])
    thin = array.take([0], axis)
    del m.feeds[name]
    info.name = f"{name} thin"
    _feed(m, info, thin)
    m.graph.initializer.append(numpy_helper.from_array(sizes, f"{name} sizes"))
    m.graph.node.insert(0, helper.make_node("Expand", [info.name, f"{name} sizes"], [name]))


@mutation(2)
def lie_about_value(m):
    graph = m.pick(m.graphs())
    name = m.pick([name for node in graph.node for name in node.output])
    shape = [m.pick(NUMBERS) for _ in range(m.pick([0, 1, 2, 3, 4, 70]))]
    lie = helper.make_tensor_value_info(name, m.pick([1, 1, 6, 7, 8, 9, 11]), shape)
    m.pick([graph.value_info.add(), *graph.output, *graph.input]).type.CopyFrom(lie.type)


@mutation(3)
def change_opset(m):
    m.pick(m.model.opset_import).version = m.random.randrange(-1, defs.onnx_opset_version() + 2)


@mutation(3)
def change_operator(m):
    node = m.pick(m.nodes())
    node.domain, node.op_type = m.pick(SCHEMAS)
    known = defs.get_schema(node.op_type, node.domain).attributes
    for attribute in [a for a in node.attribute if a.name not in known]:
        node.attribute.remove(attribute)


@mutation(4)
def rewire(m):
    nodes = m.nodes()
    names = ["", *(name for node in nodes for name in [*node.input, *node.output])]
    node = m.pick(nodes)
    m.edit(m.pick([node.input] * 4 + [node.output]), names)


@mutation(1)
def expose_value(m):
    graph = m.pick(m.graphs())
    graph.output.add(name=m.pick([name for node in graph.node for name in node.input]))


def _feed(m, info, array):
    """The input is declared to match, so that the request gets past the signature."""
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    info.type.CopyFrom(helper.make_tensor_type_proto(element, array.shape))
    m.feeds[info.name] = array
