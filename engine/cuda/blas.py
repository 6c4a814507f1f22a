"""Matrix products through cuBLASLt, which unlike CuPy's own can be captured in a graph.

cuBLAS keeps matrices by column, so `out = a @ b` reaches it as `out.T = b.T @ a.T`.
"""

from __future__ import annotations

import weakref
from functools import lru_cache
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from engine.ops.precision import DType
from engine.runtime.sizes import GuardError

Activation = Literal["RELU", "GELU"]

SCRATCH_BYTES = 32 * 2**20
"""What NVIDIA advises for Hopper, whose kernels want the most."""

_DATA_TYPES = {np.dtype(np.float32): 0, np.dtype(np.float16): 2}  # cudaDataType
_FLOAT32_SUMS = 68  # CUBLAS_COMPUTE_32F, which is never TF32
_NOT_SUPPORTED = 15  # cublasStatus_t
_ALGORITHMS = 8
_ONE, _ZERO = (np.array(number, np.float32) for number in (1, 0))
_ONE_ADDRESS, _ZERO_ADDRESS = _ONE.ctypes.data, _ZERO.ctypes.data


class Form(NamedTuple):
    """What is known of a product at load."""

    dtype: DType
    out_dtype: DType
    transposes_a: bool
    transposes_b: bool
    adds_bias: bool = False
    adds_residual: bool = False
    activation: Activation | None = None


class Sizes(NamedTuple):
    """Each matrix has a stride between its rows (or columns, if transposed) and between batches."""

    batch: int
    rows: int
    columns: int
    depth: int
    a_leading: int
    a_stride: int
    b_leading: int
    b_stride: int
    out_leading: int
    out_stride: int


class Blas:
    """For one thread at a time."""

    def __init__(self, library: ModuleType) -> None:
        self._lt = library
        self._handle = _Handle(library.create(), library.destroy)
        self._problem = lru_cache(maxsize=4096)(lambda *key: _Problem(library, self._handle, *key))

    def multiply(
        self,
        form: Form,
        sizes: tuple[int, ...],
        addresses: tuple[int, ...],
        scratch: int,
        stream: int,
    ) -> None:
        """The addresses are of `a`, `b`, the bias, the residual (which is like `out`) and `out`."""
        a, b, bias, residual, out = addresses
        bits = a | b | bias | residual | out | 16
        problem = self._problem(form, sizes, bits & -bits, residual == out)
        if form.adds_bias:
            problem.set_bias(bias)
        b_layout, a_layout, out_layout = problem.layouts
        self._lt.matmul(
            self._handle.address,
            problem.operation.address,
            *(_ONE_ADDRESS, b, b_layout.address, a, a_layout.address),
            _ONE_ADDRESS if form.adds_residual else _ZERO_ADDRESS,
            *(residual, out_layout.address, out, out_layout.address),
            *(problem.algorithm, scratch, SCRATCH_BYTES, stream),
        )


class _Handle:
    def __init__(self, address: int, destroy: Any) -> None:
        self.address = address
        weakref.finalize(self, destroy, address).atexit = False


class _Problem:
    """cuBLASLt's description of one product, and its choice of kernel."""

    def __init__(
        self,
        lt: ModuleType,
        handle: _Handle,
        form: Form,
        numbers: tuple[int, ...],
        alignment: int,
        is_in_place: bool,
    ) -> None:
        self._lt, n = lt, Sizes(*numbers)
        if min(n) < 0:
            raise GuardError
        self.operation = _Handle(lt.matmul_desc_create(_FLOAT32_SUMS, 0), lt.matmul_desc_destroy)
        steps = [form.activation, "BIAS" if form.adds_bias else None]
        epilogue = lt.Epilogue["_".join(filter(None, steps)) or "DEFAULT"]
        options = {"TRANSA": form.transposes_b, "TRANSB": form.transposes_a, "EPILOGUE": epilogue}
        self._set("matmul_desc", self.operation, options)
        self._bias = np.zeros((), np.int64)
        self._bias_option = lt.MatmulDescAttribute.BIAS_POINTER, self._bias.ctypes.data, 8
        if form.adds_bias:
            self.set_bias(alignment)  # the choice of kernel depends only on its low bits

        def layout(dtype: DType, shape: tuple[int, int], leading: int, stride: int) -> _Handle:
            made = lt.matrix_layout_create(_DATA_TYPES[dtype], *shape, leading)
            handle = _Handle(made, lt.matrix_layout_destroy)
            if n.batch > 1:
                batching = {"BATCH_COUNT": n.batch, "STRIDED_BATCH_OFFSET": stride}
                self._set("matrix_layout", handle, batching)
            return handle

        a_shape = (n.rows, n.depth) if form.transposes_a else (n.depth, n.rows)
        b_shape = (n.depth, n.columns) if form.transposes_b else (n.columns, n.depth)
        self.layouts = (
            layout(form.dtype, b_shape, n.b_leading, n.b_stride),
            layout(form.dtype, a_shape, n.a_leading, n.a_stride),
            layout(form.out_dtype, (n.columns, n.rows), n.out_leading, n.out_stride),
        )
        self._found = np.zeros(_ALGORITHMS, lt.matmul_heuristic_result_dtype)
        usable = (x for x in self._search(handle, alignment) if is_in_place or self._copies(x))
        self.algorithm = next(usable, None)
        if self.algorithm is None:
            raise GuardError  # operator functions take any product

    def set_bias(self, address: int) -> None:
        self._bias[()] = address
        self._lt.matmul_desc_set_attribute(self.operation.address, *self._bias_option)

    def _search(self, handle: _Handle, alignment: int) -> list[int]:
        """The addresses of the algorithms that can do it, the most promising first."""
        lt, count = self._lt, np.zeros((), np.int32)
        wishes = _Handle(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        options = {f"MIN_ALIGNMENT_{matrix}_BYTES": alignment for matrix in "ABCD"}
        # The other schemes add up the parts of a split product in float16, or in any order.
        options |= {"REDUCTION_SCHEME_MASK": lt.ReductionScheme.COMPUTE_TYPE}
        self._set("matmul_preference", wishes, options | {"MAX_WORKSPACE_BYTES": SCRATCH_BYTES})
        b, a, out = (layout.address for layout in self.layouts)
        try:
            lt.matmul_algo_get_heuristic(
                *(handle.address, self.operation.address, b, a, out, out, wishes.address),
                *(_ALGORITHMS, self._found.ctypes.data, count.ctypes.data),
            )
        except lt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
            return []
        return [self._found[i:].ctypes.data for i in range(count)]

    def _copies(self, algorithm: int) -> bool:
        """Whether it can read the residual from one place and write the result to another."""
        answer, written = np.zeros((), np.int32), np.zeros((), np.uint64)
        question = self._lt.MatmulAlgoCapAttribute.OUT_OF_PLACE_RESULT_SUPPORT
        self._lt.matmul_algo_cap_get_attribute(
            algorithm, question, answer.ctypes.data, answer.nbytes, written.ctypes.data
        )
        return bool(answer)

    def _set(self, kind: str, target: _Handle, options: dict[str, Any]) -> None:
        """The library names each kind's functions and attributes alike."""
        names = getattr(self._lt, f"{kind.title().replace('_', '')}Attribute")
        for name, value in options.items():
            dtype = getattr(self._lt, f"get_{kind}_attribute_dtype")(names[name])
            word = np.array(int(value), dtype)
            setter = getattr(self._lt, f"{kind}_set_attribute")
            setter(target.address, names[name], word.ctypes.data, word.nbytes)
