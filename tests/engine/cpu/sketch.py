"""Random small models for the harness: odd sizes, static or symbolic, and inputs in odd layouts."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.engine.cpu.harness import LANES, check

ODD = (1, 2, 3, 5, 7, 8, 9, 16, 17, 31, 33, 67)
SMALL = (1, 2, 3, 5)
_RUNS = 5  # of a model with symbolic sizes


@dataclass(frozen=True)
class Free:
    """A symbolic size, and its value in each run."""

    name: str
    lengths: tuple[int, ...]

    def __mul__(self, factor):
        return Free(f"{self.name}_times_{factor}", tuple(n * factor for n in self.lengths))


def shortest(size):
    return min(size.lengths) if isinstance(size, Free) else size


class Sketch(random.Random):
    """A model under construction. Consecutive seeds go through the vector widths."""

    def __init__(self, seed, symbolic=None):
        super().__init__(seed)
        self.lanes = LANES[seed % len(LANES)]
        self.numbers = np.random.default_rng(seed)
        self._symbolic = seed % 2 if symbolic is None else symbolic
        self._nodes, self._inputs, self._constants = [], [], []
        self._feeds = [{} for _ in range(_RUNS)]

    def chance(self, probability=0.5):
        return self.random() < probability

    def size(self, options=ODD, empty=True):
        """One of the options or, in every other model, a size that varies and is sometimes 0."""
        if not (self._symbolic and self.chance(0.7)):
            return self.choice(options)
        lengths = self.choices(options, k=_RUNS)
        if empty and self.chance():
            lengths[self.randrange(_RUNS - 2, _RUNS)] = 0
        return Free(f"n{self.getrandbits(32)}", tuple(lengths))

    def shape(self, rank, empty=True):
        """At most two axes are long."""
        long = self.sample(range(rank), min(rank, 2))
        return [self.size(ODD if axis in long else SMALL, empty) for axis in range(rank)]

    def stretchable(self, shape):
        """A shape that broadcasts to `shape`."""
        return [size if self.chance(0.6) else 1 for size in shape[self.randint(0, len(shape)) :]]

    def normal(self, shape):
        return self.numbers.standard_normal(shape).astype(np.float32)

    def constant(self, array):
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def input(self, shape, make=None):
        """`make(shape)` gives each run's values."""
        name = f"x{len(self._inputs)}"
        for run, feeds in enumerate(self._feeds):
            lengths = [size.lengths[run] if isinstance(size, Free) else size for size in shape]
            feeds[name] = np.asarray((make or self.normal)(lengths))
        code = helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
        dims = [size.name if isinstance(size, Free) else size for size in shape]
        self._inputs.append(helper.make_tensor_value_info(name, code, dims))
        return name

    def view(self, shape, make=None):
        """An input that kernels may see transposed, reversed, with gaps or repeated."""
        layout = self.choice(["dense", "dense", "transposed", "reversed", "gaps", "repeated"])
        if layout == "dense" or not shape:
            return self.input(shape, make)
        axis = self.randrange(len(shape))
        if layout == "transposed":
            order = self.sample(range(len(shape)), len(shape))
            x = self.input([shape[each] for each in order], make)
            return self.node("Transpose", x, perm=np.argsort(order).tolist())
        # Reversing an empty axis is left to the general path.
        if layout == "reversed" and shortest(shape[axis]):
            return self.node("Slice", self.input(shape, make), [-1], [-(2**63)], [axis], [-1])
        if layout == "gaps":
            x = self.input([*shape[:axis], shape[axis] * 2, *shape[axis + 1 :]], make)
            return self.node("Slice", x, [0], [2**63 - 1], [axis], [2])
        x = self.input([*shape[:axis], 1, *shape[axis + 1 :]], make)
        return self.node("Expand", x, self.node("Shape", self.input(shape)))

    def operand(self, shape, make=None):
        """A weight, where the shape allows, or a view."""
        if all(isinstance(size, int) for size in shape) and self.chance():
            return self.constant((make or self.normal)(shape))
        return self.view(shape, make)

    def node(self, operator, *inputs, outputs=1, **attributes):
        """Inputs are names, None, or the values of a constant."""
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        results = [f"t{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def epilogue(self, y, shape=()):
        """Elementwise nodes for a kernel to absorb, with operands that broadcast to `shape`."""
        for _ in range(self.randint(0, 2)):
            operator = self.choice(["Relu", "Neg", "Add", "Sub"])
            others = [self.operand(self.stretchable(shape))] if operator in ("Add", "Sub") else []
            y = self.node(operator, y, *others)
        return y

    def check(self, *outputs, using=None, opset=23, **options):
        """No node may be left to Python, and the kernel `using` must be among those that run."""
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self._nodes, "sketch", self._inputs, results, self._constants)
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        feeds = self._feeds if self._symbolic else self._feeds[:1]
        compiled = check(proto, *feeds, lanes=self.lanes, **options)
        assert using is None or using in compiled.steps, compiled.steps
        return compiled
