"""Seeded random models. `random_case(seed)` gives a small graph and inputs that fit it."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from tests.engine.models import node_model
from tests.engine.ops.one_node import run_functions
from tests.engine.recipes import RECIPES, SOURCES, UnfitError

OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 21, 22, 23, 24)
SIZES = (1, 2, 2, 3, 3, 4, 5, 6, 8, 17)
LARGEST = 20_000


@dataclass(frozen=True)
class Tensor:
    """A value of the graph, with what it holds for the first feeds."""

    name: str
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape

    @property
    def ndim(self):
        return self.array.ndim


@dataclass(frozen=True)
class Step:
    operator: str
    inputs: list
    attributes: dict
    outputs: int
    opset: int

    def run(self):
        named = {f"x{index}": array for index, array in enumerate(self.inputs)}
        options = {"opset": self.opset, "outputs": self.outputs, **self.attributes}
        return run_functions(*node_model(self.operator, named, **options))


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: dict

    def __str__(self):
        return onnx.printer.to_text(self.model)

    def steps(self):
        """Each node, with the arrays that it is given."""
        graph = self.model.graph
        opset = self.model.opset_import[0].version
        values = self.feeds | {c.name: numpy_helper.to_array(c) for c in graph.initializer}
        for node in graph.node:
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            arrays = [values.get(name) for name in node.input]
            step = Step(node.op_type, arrays, attributes, len(node.output), opset)
            values.update(zip(node.output, step.run(), strict=True))
            yield step

    def resized_feeds(self, seed):
        """Feeds with other lengths on the dynamic axes, which the nodes may well refuse."""
        draw, lengths, feeds = random.Random(seed), {}, {}
        for info in self.model.graph.input:
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_param and dim.dim_param not in lengths:
                    own = int(dim.dim_param.removeprefix("n"))
                    lengths[dim.dim_param] = draw.choice([own, own, own + 1, 2 * own, 1, 0])
            dims = info.type.tensor_type.shape.dim
            shape = [lengths.get(dim.dim_param, dim.dim_value) for dim in dims]
            feeds[info.name] = np.resize(self.feeds[info.name], shape)
        return feeds


class Draft(random.Random):
    """A graph under construction, and the source of its random choices."""

    def __init__(self, seed, opset=None):
        super().__init__(seed)
        self.opset = opset or self.choice(OPSETS)
        self.nodes, self.feeds, self.constants = [], {}, {}
        self._numbers = np.random.default_rng(self.getrandbits(32))

    def chance(self, probability=0.5):
        return self.random() < probability

    def maybe(self, *options):
        """One of the options, or None for the default."""
        return self.choice([None, *options])

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def sizes(self, rank):
        return tuple(self.choices(SIZES, k=rank))

    def axis(self, rank):
        if not rank:
            raise UnfitError
        return self.randrange(-rank, rank)

    def axes(self, rank):
        """Some distinct axes, at least one, counted from the back only where the opset can."""
        chosen = self.sample(range(rank), self.axis(rank) % rank + 1)
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def floats(self, shape, low=-2, high=2):
        """Coarse values, so that ties and zeros are common."""
        return (self._numbers.integers(8 * low, 8 * high, shape, endpoint=True) / 8).astype("f")

    def indices(self, shape, low, high):
        return self._numbers.integers(low, high, shape, endpoint=True)

    def input(self, array):
        return self._define(self.feeds, "x", array)

    def constant(self, array):
        return self._define(self.constants, "c", array)

    def tensor(self, array):
        """Mostly a weight, and sometimes one more input."""
        return self.constant(array) if self.chance(0.7) else self.input(array)

    def _define(self, table, prefix, array):
        tensor = Tensor(f"{prefix}{len(table)}", np.asarray(array))
        table[tensor.name] = tensor.array
        return tensor

    def node(self, operator, *inputs, outputs=1, **named):
        """Add a node. A named argument is an attribute or an input, whichever the opset has."""
        if not defs.has(operator, self.opset) or defs.get_schema(operator, self.opset).deprecated:
            raise UnfitError
        schema = defs.get_schema(operator, self.opset)
        formals, inputs, attributes = [p.name for p in schema.inputs], list(inputs), {}
        for name, value in named.items():
            if value is None:
                continue
            if name in schema.attributes:
                attributes[name] = value
            elif name in formals:
                inputs += [None] * (formals.index(name) + 1 - len(inputs))
                inputs[formals.index(name)] = value
            else:
                raise UnfitError
        inputs = [self._as_tensor(value) for value in inputs]
        arrays = [tensor and tensor.array for tensor in inputs]
        results = Step(operator, arrays, attributes, outputs, self.opset).run()
        if any(result.size > LARGEST for result in results):
            raise UnfitError
        tensors = [Tensor(f"t{len(self.nodes)}_{i}", result) for i, result in enumerate(results)]
        names = [tensor.name if tensor else "" for tensor in inputs]
        self.nodes.append(
            helper.make_node(operator, names, [t.name for t in tensors], **attributes)
        )
        return tensors[0] if outputs == 1 else tensors

    def _as_tensor(self, value):
        if value is None or isinstance(value, Tensor):
            return value
        return self.constant(np.float32(value) if isinstance(value, float) else np.int64(value))

    def attempt(self, recipe, x):
        """The recipe's results, or none, and no change, if it does not fit `x` or the opset."""
        before = self.nodes[:], dict(self.feeds), dict(self.constants)
        try:
            results = recipe(self, x)
        except UnfitError:
            self.nodes, self.feeds, self.constants = before
            return []
        return results if isinstance(results, list) else [results]

    def finish(self, outputs):
        # Axes of equal length share a name, so that they still agree when they are resized.
        dynamic = {size for size in range(64) if self.chance()}

        def describe(name, array, shape):
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, code, shape)

        graph = helper.make_graph(
            self.nodes,
            "random",
            [
                describe(name, x, [f"n{size}" if size in dynamic else size for size in x.shape])
                for name, x in self.feeds.items()
            ],
            [describe(tensor.name, tensor.array, None) for tensor in outputs],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.feeds)


def recipe_case(name, seed, opset=None):
    """A graph of one recipe."""
    for attempt in range(1000):
        draft = Draft(f"{name} {seed} {attempt}", opset)
        x = draft.input(draft.floats(draft.sizes(draft.randint(0, 5))))
        if x.array.size <= LARGEST and (results := draft.attempt(RECIPES[name], x)):
            return draft.finish(results)
    raise AssertionError(f"{name} fits no input")


def random_case(seed, steps=5, recipes=RECIPES):
    """A graph of several recipes, with branches that meet and inner values as outputs."""
    draft = Draft(seed)
    values = [draft.input(draft.floats(draft.sizes(draft.choice([2, 3, 3, 4, 4]))))]
    outputs = []
    while len(values) <= steps:
        name = draft.choice(list(recipes))
        # A step such as ArgMax would turn rounding upstream into a different answer.
        x = values[0] if name in SOURCES else draft.choice([values[-1]] * 8 + values)
        results = draft.attempt(RECIPES[name], x)
        if not results:
            continue
        y, *extras = results
        if y.array.dtype != np.float32 or not y.array.size or not np.all(abs(y.array) < 100):
            outputs += results
            continue
        twins = [other for other in values if other.shape == y.shape]
        if twins and draft.chance(0.3):
            y = draft.node(draft.choice(["Add", "Mul"]), y, draft.choice(twins))
        values.append(y)
        outputs += extras + [y] * (len(values) > steps or draft.chance(0.2))
    return draft.finish(outputs)
