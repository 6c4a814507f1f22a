"""cuBLASLt's bindings with numpy inside. The names and numbers come from the real module."""

import ctypes
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
from nvmath.bindings import cublasLt

from engine.ops.activations import gelu
from engine.ops.namespace import NUMPY

_DTYPES = {0: np.dtype(np.float32), 2: np.dtype(np.float16)}
_KINDS = ("matmul_desc", "matrix_layout", "matmul_preference")


class Cublas:
    def __init__(self, driver):
        self._driver, self._objects, self._numbers = driver, {}, count(1)
        for kind in _KINDS:
            setattr(self, f"{kind}_create", self.create)
            setattr(self, f"{kind}_destroy", self.destroy)
            setattr(self, f"{kind}_set_attribute", partial(self._set, kind))

    def __getattr__(self, name):
        assert name[0].isupper() or name.endswith(("_dtype", "Error")), name
        return getattr(cublasLt, name)

    def create(self, *arguments):
        self._objects[number := next(self._numbers)] = SimpleNamespace(arguments=arguments)
        return number

    def destroy(self, number):
        del self._objects[number]

    def _set(self, kind, number, attribute, address, size):
        dtype = getattr(cublasLt, f"get_{kind}_attribute_dtype")(attribute)
        assert size == np.dtype(dtype).itemsize
        setattr(self._objects[number], attribute.name, int(_host(address, dtype)[0]))

    def matmul_algo_get_heuristic(self, *arguments):
        _host(arguments[-1], np.int32)[0] = 2

    def matmul_algo_cap_get_attribute(self, algorithm, attribute, address, size, written):
        _host(address, np.int32)[0] = 1

    def matmul(self, handle, number, alpha, a, a_is, b, b_is, beta, c, c_is, d, d_is, *rest):
        operation = SimpleNamespace(**vars(self._objects[number]))
        assert operation.arguments == (68, 0), "sums must be float32"
        a, b, c, d = map(self._matrices, (a, b, c, d), (a_is, b_is, c_is, d_is))
        alpha, beta = (float(_host(x, np.float32)[0]) for x in (alpha, beta))
        epilogue = cublasLt.Epilogue(operation.EPILOGUE).name

        def run():
            left, right = (
                (x.mT if transposes else x).astype(np.float32)
                for x, transposes in ((a, operation.TRANSA), (b, operation.TRANSB))
            )
            result = alpha * (left @ right) + (beta * c.astype(np.float32) if beta else 0)
            if "BIAS" in epilogue:
                assert d.ctypes.data != operation.BIAS_POINTER, "only C may be D"
                result += self._strided(operation.BIAS_POINTER, d.dtype, (d.shape[1], 1), (1, 0))
            if "RELU" in epilogue:
                result = np.maximum(result, 0)
            assert result.shape == d.shape
            d[...] = gelu(NUMPY, result, approximate="tanh") if "GELU" in epilogue else result

        self._driver.enqueue("cuBLAS", run, stream=rest[-1])

    def _matrices(self, address, number):
        layout = vars(self._objects[number])
        dtype, rows, columns, leading = layout["arguments"]
        assert leading >= rows > 0
        shape = layout.get("BATCH_COUNT", 1), rows, columns
        strides = layout.get("STRIDED_BATCH_OFFSET", 0), 1, leading
        assert strides[0] >= 0
        return self._strided(address, _DTYPES[dtype], shape, strides)

    def _strided(self, address, dtype, shape, strides):
        """numpy refuses one that would reach outside the allocation."""
        memory, offset = self._driver.memory_at(address)
        return np.ndarray(shape, dtype, memory, offset, [x * dtype.itemsize for x in strides])


def _host(address, dtype):
    return np.frombuffer((ctypes.c_char * np.dtype(dtype).itemsize).from_address(address), dtype)
