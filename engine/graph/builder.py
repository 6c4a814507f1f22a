"""What a lowering writes standard operators with."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import AttributeProto, helper, numpy_helper

from engine.graph.ir import Value
from engine.graph.loading.call import Call
from engine.graph.loading.schemas import NEWEST_OPSETS, Schema, define
from engine.graph.loading.tensors import read_only
from engine.graph.loading.types import type_code

_PYTHON_DTYPES = {"f": np.float32, "i": np.int64, "U": object}


class Builder:
    """Has a method for each operator at the newest opset: `g.Softmax(g.Mul(x, 0.5), axis=-1)`.

    An argument of None is omitted. Any other that is not a Value becomes a constant: an array
    keeps its dtype, and Python numbers take the one that the operator's schema implies, else
    int64 or float32. An attribute may be a dtype (`to=x.dtype`). `outputs=n` gives a tuple of n
    results, and `domain=` reaches operators outside the standard.
    """

    def __init__(self, add: Callable[[Call], Sequence[Value | None]], label: str) -> None:
        self._add = add
        self._label = label

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name[0].isupper():
            raise AttributeError(name)
        return partial(self._call, name)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            dtype = _PYTHON_DTYPES.get(np.asarray(value).dtype.kind)
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
            raise TypeError("text stands where numbers are needed")
        return Value.of(read_only(array))

    def _call(
        self,
        operator: str,
        /,
        *arguments: Any,
        outputs: int | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> Any:
        definition = define(domain, operator, NEWEST_OPSETS)
        schema = definition.schema
        inputs = [self._input(schema, arguments, index) for index in range(len(arguments))]
        protos = {
            name: _attribute(schema, name, value)
            for name, value in attributes.items()
            if value is not None
        }
        wanted = [True] * (outputs or 1)
        results = self._add(Call.trimmed(definition, inputs, protos, wanted, self._label))
        return results[0] if outputs is None else tuple(results)

    def _input(self, schema: Schema | None, arguments: Sequence[Any], index: int) -> Value | None:
        argument = arguments[index]
        if argument is None or isinstance(argument, Value):
            return argument
        if schema is None or isinstance(argument, np.ndarray | np.generic):
            return self.constant(argument)
        return self.constant(argument, schema.implied_dtype(schema.input(index), arguments))


def _attribute(schema: Schema | None, name: str, value: Any) -> AttributeProto:
    kind = schema.attribute_types.get(name) if schema else None
    if isinstance(value, np.dtype | type):
        value = type_code(np.dtype(value))
    elif kind == AttributeProto.FLOAT:
        value = float(value)
    elif isinstance(value, np.ndarray) and kind in (None, AttributeProto.TENSOR):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value, attr_type=kind)
