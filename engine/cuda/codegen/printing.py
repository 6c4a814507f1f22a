"""A function as CUDA C. It includes no header, so that NVRTC alone compiles it, and quickly."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import indent
from typing import Any

import numpy as np

from engine.cuda.codegen.function import FLOAT16, FLOAT32, Function, Statement
from engine.ops.precision import DType

TYPES = {
    np.dtype(name): c_name
    for name, c_name in {
        "bool": "bool",
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned",
        "uint64": "unsigned long long",
        "float16": "unsigned short",
        "float32": "float",
        "float64": "double",
    }.items()
}
_PACK = "template <class T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };"

_ANY_TYPE = {
    "where": "{0} ? {1} : {2}",
    "positive": "{0}",
    "variable": "{0}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "isnan": "{0} != {0}",
}
_NUMBERS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "square": "{0} * {0}",
    "negative": "-{0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
}
_BITS = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_BOOLEANS = {
    "logical_and": "{0} && {1}",
    "logical_or": "{0} || {1}",
    "logical_xor": "{0} != {1}",
    "logical_not": "!{0}",
    "invert": "!{0}",
}
_INTEGERS = {
    "invert": "~{0}",
    "absolute": "{0} < 0 ? -{0} : {0}",
    "quotient": "unsigned({0}) / unsigned({1})",
    "index_remainder": "unsigned({0}) % unsigned({1})",
}
_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_NAMED_AS_IN_C = ("sqrt", "floor", "ceil", "trunc", "rint", "exp", "expm1", "log", "log1p", "erf")
_FLOATS = {
    "divide": "{0} / {1}",
    "reciprocal": "1 / {0}",
    "absolute": "fabs({0})",
    "power": "pow({0}, {1})",
    "fmax": "fmax({0}, {1})",
    "fmin": "fmin({0}, {1})",
    "isinf": "isinf({0})",
    "quick_exp": "__expf({0})",
    "unfused_subtract": "__fsub_rn({0}, {1})",
    **{name: f"{name}({{0}})" for name in (*_NAMED_AS_IN_C, *_TRIGONOMETRY)},
    **{f"arc{name}": f"a{name}({{0}})" for name in _TRIGONOMETRY},
}
EXPRESSIONS = {
    "b": _ANY_TYPE | _BITS | _BOOLEANS,
    "i": _ANY_TYPE | _NUMBERS | _BITS | _INTEGERS,
    "u": _ANY_TYPE | _NUMBERS | _BITS | _INTEGERS,
    "f": _ANY_TYPE | _NUMBERS | _FLOATS,
}
"""By the kind of the last operand."""


def source(function: Function) -> str:
    parameters = [
        f"{_type(p)}* __restrict__ {_result(p)}"
        if p.name == "array"
        else f"long long _{_result(p)}"
        for p in function.parameters
    ]
    sizes = [_define(p, f"_{_result(p)}") for p in function.parameters if p.name == "size"]
    head = f'extern "C" __global__ void __launch_bounds__({function.threads}) {function.name}'
    return f"{_PACK}\n{head}({', '.join(parameters)}) {_block(function.body, sizes)}\n"


def _block(statements: Sequence[Statement], first: Sequence[str] = ()) -> str:
    lines = [*first, *(_STATEMENTS.get(s.name, _expression)(s) for s in statements)]
    return "{\n" + indent("\n".join(lines), "  ") + "\n}"


def _type(s: Statement) -> str:
    return TYPES[s.results[0].dtype]


def _result(s: Statement) -> str:
    return s.results[0].name


def _format(text: str, s: Statement) -> str:
    return text.format(*(x.name for x in s.operands))


def _define(s: Statement, expression: str) -> str:
    return f"{_type(s)} {_result(s)} = {expression};"


def _expression(s: Statement) -> str:
    return _define(s, _format(EXPRESSIONS[s.operands[-1].dtype.kind][s.name], s))


def _constant(s: Statement) -> str:
    """By its bits, so that every value is exact, and infinities and NaN need no spelling."""
    number: Any = s.literal
    bits = f"{int(number.view(f'u{number.itemsize}')):#x}u"
    reinterpret = {"float": "__uint_as_float", "double": "__longlong_as_double"}.get(_type(s), "")
    return f"{_define(s, f'{reinterpret}({bits})')}  // {number}"


def _cast(s: Statement) -> str:
    source, target = s.operands[0].dtype, s.results[0].dtype
    if FLOAT16 not in (source, target):
        return _define(s, s.operands[0].name)
    rounding = ".rn" if target == FLOAT16 else ""
    return _assembly(f"cvt{rounding}.f{8 * target.itemsize}.f{8 * source.itemsize} %0, %1;", s)


def _load(s: Statement) -> str:
    pack, address = f"Pack<{_type(s)}, {len(s.results)}>", _format("{0} + {1}", s)
    parts = ", ".join(f"{x.name} = p{_result(s)}.at[{i}]" for i, x in enumerate(s.results))
    return f"{pack} p{_result(s)} = *({pack}*)({address}); {_type(s)} {parts};"


def _store(s: Statement) -> str:
    array, index, *values = s.operands
    pack = f"Pack<{TYPES[array.dtype]}, {len(values)}>"
    return f"*({pack}*)({array.name} + {index.name}) = {{{{{', '.join(x.name for x in values)}}}}};"


def _loop(s: Statement) -> str:
    i, (start, stop, step) = _result(s), (x.name for x in s.operands)
    return f"for (int {i} = {start}; {i} < {stop}; {i} += {step}) {_block(s.body)}"


def _assembly(instruction: str, s: Statement, inputs: Sequence[str] | None = None) -> str:
    """With `inputs` of its own, it reads or writes memory."""
    declared = "".join(f"{TYPES[x.dtype]} {x.name}; " for x in s.results)
    outputs = ", ".join(f'"={_register(x.dtype)}"({x.name})' for x in s.results)
    given = ", ".join(inputs or [f'"{_register(x.dtype)}"({x.name})' for x in s.operands])
    if inputs is None:
        return f'{declared}asm("{instruction}" : {outputs} : {given});'
    return f'{declared}asm volatile("{instruction}" : {outputs} : {given} : "memory");'


def _register(dtype: DType) -> str:
    return {"float16": "h", "float32": "f", "float64": "d", "uint32": "r"}[dtype.name]


def _registers(*counts: int) -> Iterator[str]:
    numbers = iter(range(sum(counts)))
    return ("{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in counts)


def _multiply_tiles(s: Statement) -> str:
    shape, kind = ("m16n8k8", "tf32") if s.literal == FLOAT32 else ("m16n8k16", "f16")
    name = f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32"
    code = _assembly(f"{name} {', '.join(_registers(4, 4, 2, 4))};", s)
    return code.replace("asm(", "asm volatile(")


_SHARED_ADDRESS = '"r"(unsigned(__cvta_generic_to_shared({0} + {1})))'


def _load_tiles(s: Statement) -> str:
    name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' if s.literal else ''}.shared.b16"
    return _assembly(f"{name} {next(_registers(4))}, [%4];", s, [_format(_SHARED_ADDRESS, s)])


def _start_copy(s: Statement) -> str:
    inputs = [_format(x, s) for x in (_SHARED_ADDRESS, '"l"({2} + {3})', '"r"({4} ? 16 : 0)')]
    return _assembly("cp.async.cg.shared.global [%0], [%1], 16, %2;", s, inputs)


_STATEMENTS: dict[str, Callable[[Statement], str]] = {
    "thread": lambda s: _define(s, "threadIdx.x"),
    "block": lambda s: _define(s, "blockIdx.x"),
    "constant": _constant,
    "cast": _cast,
    "assign": lambda s: _format("{0} = {1};", s),
    "load": _load,
    "store": _store,
    "when": lambda s: f"if ({s.operands[0].name}) {_block(s.body)}",
    "loop": _loop,
    "shared": lambda s: f"__shared__ __align__(16) {_type(s)} {_result(s)}[{s.literal}];",
    "barrier": lambda _: "__syncthreads();",
    "shuffle": lambda s: _define(s, f"__shfl_xor_sync(~0u, {s.operands[0].name}, {s.literal})"),
    "pair_halves": lambda s: _assembly("cvt.rn.f16x2.f32 %0, %2, %1;", s),
    "bits_to_word": lambda s: _define(s, _format("__float_as_uint({0})", s)),
    "bits_to_float": lambda s: _define(s, _format("__uint_as_float({0})", s)),
    "load_tiles": _load_tiles,
    "multiply_tiles": _multiply_tiles,
    "start_copy": _start_copy,
    "finish_copies": lambda s: _assembly("cp.async.wait_all;", s, []),
}
