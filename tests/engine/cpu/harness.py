"""One differential harness for every kernel.

    relu = model("(float[N, 5] x) => (y) { y = Relu(x) }")
    check(relu, {"x": x}, kernels=["Elementwise"], lanes=4)

compiles the model, runs each kernel's tasks in a shuffled order, and compares the results with
those of the operator functions. Every buffer lies on its own, with an inaccessible page on one
side and poison on the other, and then the other way round. So a stray access crashes, and a read
of what was never written gives NaN.
"""

import ctypes
import mmap
import random
from dataclasses import replace

import numpy as np
import onnx

from engine.cpu.backend import CpuBackend
from engine.cpu.codegen.target import host
from engine.cpu.kernel import METER, WORKSPACE
from engine.cpu.lowering.context import CpuContext
from engine.dims import as_symbol, evaluate
from engine.errors import InputError
from engine.graph.load import load, read
from engine.graph.rewrites import rewrite
from engine.meter import current
from engine.ops.namespace import NUMPY
from engine.runtime.placement import Placement
from engine.runtime.plan import Plan
from engine.runtime.view import Address
from tests.engine.models import assert_same

LANES = (4, 8, 16)

_POISON = 0xFF  # NaN in every float type
_NO_ACCESS = 0
_TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class BrokenGuardError(AssertionError):
    """A session would have left its kernels for the general path."""


def check(proto, *feeds, kernels=None, python=(), lanes=None, rtol=1e-4, atol=1e-5):
    """Compile once, and compare on each of `feeds`.

    `kernels` names exactly the steps that must run, in any order and number: a kernel by its class
    and a node left to Python as `python:Name`. By default any kernels may run, but in Python only
    the operators that `python` lists.
    """
    compiled = Compiled(proto, lanes)
    try:
        if kernels is None:
            left = {step for step in compiled.steps if step.startswith("python:")}
            assert left <= {f"python:{name}" for name in python}, left
        else:
            assert set(compiled.steps) == set(kernels), compiled.steps
        for each in feeds:
            assert_same(compiled.run(each), compiled.reference(each), rtol, atol)
    except Exception as error:
        error.add_note(f"steps {compiled.steps} at {compiled.target.lanes} lanes")
        error.add_note(f"inputs {[{name: x.shape for name, x in each.items()} for each in feeds]}")
        error.add_note(onnx.printer.to_text(proto)[:3000])
        raise
    return compiled


class Compiled:
    """A model without control flow, lowered for the host at some vector width, or for `target`."""

    def __init__(self, proto, lanes=None, target=None):
        self.target = target or replace(host(), lanes=lanes or host().lanes)
        self._loaded = load(*read(proto.SerializeToString(), None))
        self.graph = rewrite(self._loaded.graph, self.target.multiplies_bytes)
        self.launches, self.steps, self._stages = [], [], []
        consumers = self.graph.consumers()
        placement = Placement(self.graph, NUMPY)
        for is_native, groups in CpuBackend(1, self.target).stages(self.graph, placement):
            nodes = [node for group in groups for node in group.nodes]
            if not is_native:
                self._stages += nodes
                self.steps += [f"python:{node.name}" for node in nodes]
                continue
            context = CpuContext(self.target)
            made = [value for group in groups for value in group.outputs]
            leaving = [x for x in made if any(reader not in nodes for reader in consumers[x])]
            results = context.lower_all(groups, leaving)
            self._stages.append((context, dict(zip(leaving, results, strict=True))))
            self.launches += context.launches
            self.steps += [type(launch.kernel).__name__ for launch in context.launches]

    def reference(self, feeds):
        return Plan(self._loaded.graph, NUMPY).run(self._loaded.signature.bind(feeds))

    def run(self, feeds):
        """The outputs, which must not depend on where buffers lie or on the order of tasks."""
        first, second = (self._run(feeds, fence_after) for fence_after in (True, False))
        assert_same(second, first, rtol=0, atol=0)
        return first

    def _run(self, feeds, fence_after):
        run = _Run(self.graph.guards, fence_after)
        run.learn(self.graph.inputs, self._loaded.signature.bind(feeds))
        for stage in self._stages:
            if isinstance(stage, tuple):
                run.kernels(*stage)
            else:
                run.function(stage)
        return [run.array(value) for value in self.graph.outputs]


class _Run:
    def __init__(self, guards, fence_after):
        self._guards, self._fence_after = guards, fence_after
        self._arrays, self._symbols = {None: None}, {}

    def size(self, dim):
        return evaluate(dim, self._symbols)

    def array(self, value):
        if value in self._arrays:
            return self._arrays[value]
        if value.is_symbolic:
            sizes = [self.size(dim) for dim in value.contents.flat]
            return np.array(sizes, value.dtype).reshape(value.contents.shape)
        return value.constant

    def learn(self, values, arrays):
        """Take arrays made outside kernels, whose sizes must be as the compiler assumed."""
        self._arrays.update(zip(values, arrays, strict=True))
        shaped = [value for value in values if value.shape is not None]
        pairs = [p for x in shaped for p in zip(x.shape, self._arrays[x].shape, strict=True)]
        for dim, length in pairs:
            if symbol := as_symbol(dim):
                self._symbols.setdefault(symbol, length)
        if any(self.size(dim) != length for dim, length in pairs):
            raise BrokenGuardError(pairs)
        for guard in self._guards:
            try:
                margin = self.size(guard.dim)
            except KeyError:
                continue  # it concerns a size that is not known yet
            if margin < 0 or (margin and guard.exact):
                raise BrokenGuardError(guard)

    def function(self, node):
        inputs = [self.array(value) for value in node.inputs]
        with np.errstate(all="ignore"):
            results = node.operator.apply(NUMPY, inputs, node.attributes, len(node.outputs))
        self.learn(node.outputs, results)

    def kernels(self, context, exported):
        given = {buffer: self.array(value) for value, buffer in context.inputs.items()}
        given |= context.constants
        used = {buffer for launch in context.launches for buffer in _buffers(launch.kernel)}
        memory = {}
        for buffer in used | {view.buffer for view in exported.values()}:
            block = memory[buffer] = self._block(self.size(buffer.size), buffer.dtype)
            if buffer in given:
                block.array[:] = given[buffer].ravel()
            elif buffer.fill:
                block.array[:] = 0
                buffer.fill(block.array)
        read_only = {x: memory[x].array.tobytes() for x in memory if x in given or x.fill}
        for launch in context.launches:
            self._launch(launch, context.target, memory)
        for buffer, contents in read_only.items():
            assert memory[buffer].array.tobytes() == contents, "an input or a weight was written"
        for value, view in exported.items():
            shape = [*map(self.size, view.shape)]
            self._arrays[value] = memory[view.buffer].array.reshape(shape).copy()

    def _launch(self, launch, target, memory):
        kernel, status = launch.kernel, np.zeros(2, np.int64)
        bases = np.zeros(METER + 1, np.int64)
        bases[WORKSPACE], bases[METER] = status.ctypes.data, current().array.ctypes.data
        words = []
        for argument in kernel.arguments:
            if isinstance(argument, Address):
                array = memory[argument.buffer].array
                words += [0, array.ctypes.data + self.size(argument.offset) * array.itemsize]
            else:
                words.append(self.size(argument))
        arguments = np.array(words, np.int64)
        scratch = self._block(self.size(kernel.scratch), np.float32)
        code = kernel.compile(target)
        task = _TASK(code.address)
        numbers = [*range(self.size(kernel.tasks))]
        random.Random(self._fence_after).shuffle(numbers)
        for number in numbers:
            scratch.array.view(np.uint8)[:] = _POISON
            task(arguments.ctypes.data, bases.ctypes.data, number, scratch.array.ctypes.data)
        for block in [scratch, *(memory[buffer] for buffer in _buffers(kernel))]:
            assert block.is_intact, f"{type(kernel).__name__} wrote outside a buffer"
        if status[0]:
            raise InputError(f"{launch.label}: {launch.explain(int(status[1]), self.size)}")

    def _block(self, count, dtype):
        return _Block(count, np.dtype(dtype), self._fence_after)


class _Block:
    """An array of poison, between two inaccessible pages and touching one of them."""

    def __init__(self, count, dtype, fence_after):
        page, length = mmap.PAGESIZE, count * dtype.itemsize
        pages = np.frombuffer(mmap.mmap(-1, (length // page + 3) * page), np.uint8)
        for fence in (pages[:page], pages[-page:]):
            assert _protect(fence.ctypes.data, page, _NO_ACCESS) == 0
        usable = pages[page:-page]
        usable[:] = _POISON
        if fence_after:
            self._margin, data = np.split(usable, [len(usable) - length])
        else:
            data, self._margin = np.split(usable, [length])
        self.array = data.view(dtype)

    @property
    def is_intact(self):
        return bool((self._margin == _POISON).all())


def _buffers(kernel):
    return {x.buffer for x in kernel.arguments if isinstance(x, Address)}
