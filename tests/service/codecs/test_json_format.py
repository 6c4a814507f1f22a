import json
import math

import ml_dtypes
import numpy as np
import pytest

from engine import ValueSpec
from service.codecs import Reply, json_parsing, json_slicing, json_writing
from service.codecs.json_format import JSON
from service.errors import BadInputError, UnreadableError

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def spec(dtype, name="x", **fields):
    return ValueSpec(name, np.dtype(dtype), None, **fields)


def decode(inputs, *specs):
    return JSON.decode(f'{{"inputs": {inputs}}}'.encode(), specs, 1 << 30).feeds


def read(text, dtype, **fields):
    return decode(f'{{"x": {text}}}', spec(dtype, **fields))["x"]


def write(value):
    text = JSON.encode(Reply("m", 1, [(spec("float32"), value)])).decode()
    json.loads(text, parse_constant=pytest.fail)
    return text.removeprefix('{"model":"m","version":1,"outputs":{"x":').removesuffix("}}")


@pytest.fixture(params=[1, 2000], ids=["short", "long"])
def repeats(request):
    """Long bodies take the other parser."""
    return request.param


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (3, 5), (40, 1, 50)])
def test_any_bits_survive_a_round_trip(dtype, shape):
    bits = np.random.default_rng(0).bytes(math.prod(shape) * np.dtype(dtype).itemsize)
    array = np.frombuffer(bits, dtype).reshape(shape).T
    result = read(write(array), dtype)
    assert (result.dtype, result.shape) == (array.dtype, array.shape)
    with np.errstate(invalid="ignore"):
        numbers = ~np.isnan(array)
        assert np.isnan(result[~numbers]).all()
    assert result[numbers].tobytes() == array[numbers].tobytes()


@pytest.mark.parametrize(
    ("array", "text"),
    [
        *((np.array([0.3, -0.0], dtype), "[0.3,-0.0]") for dtype in FLOATS),
        (np.float32([[np.nan, 1], [np.inf, -np.inf]]), '[["NaN",1.0],["Infinity","-Infinity"]]'),
        (np.array(np.nan, np.float16), '"NaN"'),
        (np.uint64([2**64 - 1]), "[18446744073709551615]"),
        (np.array([-8, 7], ml_dtypes.int4), "[-8,7]"),
        (np.array([True, False]), "[true,false]"),
        (np.array([["null", "é\n"]], object), '[["null","é\\n"]]'),
        (np.empty((2, 0)), "[[],[]]"),
        (np.empty((10**9, 0)), "[]"),
    ],
)
def test_how_data_is_written(array, text):
    assert write(array).endswith(f'"data":{text}}}')
    assert write(read(write(array), array.dtype)) == write(array)


@pytest.mark.parametrize(
    ("items", "dtype", "expected"),
    [
        ("3.0, 1e2, -0.0", "int8", [3, 100, 0]),
        ("9007199254740993, 3.0", "int64", [2**53 + 1, 3]),
        ("18446744073709551615, 1", "uint64", [2**64 - 1, 1]),
        ("1E-2,\r\n\t0.1000000000001", "float32", [0.01, 0.1]),
        ("1, 100000000000000000000000", "float32", [1, 1e23]),
        ('null, "NaN", "Infinity", "-Infinity"', "float32", [np.nan, np.nan, np.inf, -np.inf]),
        ("NaN, Infinity, -Infinity", "float16", [np.nan, np.inf, -np.inf]),
        ('"NaN", "[1,", "\\u00e9"', "object", ["NaN", "[1,", "é"]),
        ("true, false", "bool", [True, False]),
    ],
)
def test_what_is_read(items, dtype, expected, repeats):
    result = read(f"[{', '.join([items] * repeats)}]", dtype)
    np.testing.assert_array_equal(result, np.array(expected * repeats, dtype), strict=True)


@pytest.mark.parametrize(
    ("item", "dtype", "message"),
    [
        ("1.5", "int64", "1.5 is not a whole number"),
        ("NaN", "int64", "not a whole number"),
        ("128", "int8", "128, which is out of range"),
        ("8", "int4", "8, which is out of range"),
        ("-1", "uint64", "-1, which is out of range"),
        ("9223372036854775808", "int64", "9223372036854775808, which is out of range"),
        ("9007199254740993.0", "int64", "too large to be exact"),
        ("1e39", "float32", "out of range"),
        ("1" + "0" * 400, "float64", "out of range"),
        ("true", "float32", "takes floats, and got true"),
        ("false", "int64", "takes integers, and got false"),
        ("null", "int64", "got null"),
        ('"1"', "float32", "got '1'"),
        ("{}", "float32", "got an object"),
        ("[1]", "float32", "ragged"),
        ("1", "bool", "takes booleans"),
        ("1", "object", "takes strings"),
    ],
)
def test_nothing_is_coerced(item, dtype, message, repeats):
    with pytest.raises(BadInputError, match=f"input 'x'.*{message}"):
        read(f"[{'0, ' * repeats}{item}]", dtype)


@pytest.mark.parametrize(
    "rows", ["[1], [2, 3, 4]", "[1, [2]]", "1, 2", "[[1, 2]]", "[1, 2, []]", "[]", "[[1], [2]]"]
)
def test_ragged_lists_are_refused_even_if_the_count_fits(rows, repeats):
    with pytest.raises(BadInputError, match=rf"ragged: \[0\].*\[{repeats}\]"):
        read(f"[{'[0, 0], ' * repeats}{rows}]", "float32")


@pytest.mark.skipif(not json_parsing.HAS_SIMDJSON, reason="no pysimdjson for this Python")
def test_large_tensors_make_no_python_numbers():
    image = np.arange(3000).reshape(3, 1000, 1)
    document = {
        "outputs": ["a,b"],
        "inputs": {"[x]": image.tolist(), "y": {"data": (image / 2).tolist(), "dtype": "float32"}},
    }
    text = json.dumps(document, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    inputs = json_parsing.parse(text)["inputs"]
    np.testing.assert_array_equal(inputs["[x]"].array, image)
    np.testing.assert_array_equal(inputs["y"]["data"].array, image / 2)


def test_a_tensor_may_be_an_object():
    expected = np.float32([[1, 2], [3, 4]])
    for text in (
        '{"shape": [2, 2], "data": [1, 2, 3, 4]}',
        '{"data": [[1, 2], [3, 4]], "dtype": "int64"}',
    ):
        np.testing.assert_array_equal(read(text, "float32"), expected, strict=True)
        np.testing.assert_array_equal(decode(text, spec("float32"))["x"], expected, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"shape": [3], "data": [1, 2]}', r"shape \[3\]"),
        ('{"shape": [2, 1], "data": [[1, 2]]}', r"shape \[2, 1\]"),
        ('{"shape": [-1], "data": [1]}', "-1"),
        ('{"shape": 1, "data": [1]}', "must be a list"),
        ('{"dtype": "FP32", "data": [1]}', "unknown dtype 'FP32'"),
        ('{"dtype": "bool", "data": [true]}', "takes floats"),
        ('{"values": [1]}', "'values'"),
        ("[" * 40 + "]" * 40, "32 axes"),
    ],
)
def test_a_wrong_object_is_refused(text, message):
    with pytest.raises(BadInputError, match=message):
        read(text, "float32")


def test_the_only_input_needs_no_name():
    defaulted = spec("int8", "k", required=False)
    assert decode("7", spec("int8"), defaulted) == {"x": 7}
    named_data = spec("int8", "data")
    for text in ("[7]", '{"data": [7]}', '{"data": [7], "shape": [1]}', '{"data": {"data": [7]}}'):
        assert decode(text, named_data)["data"].tolist() == [7]
    with pytest.raises(BadInputError, match="'x', 'data'"):
        decode("7", spec("int8"), named_data)


def test_sequences_maps_and_optionals(repeats):
    sequence = [np.arange(repeats, dtype=np.int32)] * 2
    for text in (write(sequence), json.dumps([each.tolist() for each in sequence])):
        np.testing.assert_array_equal(read(text, "int32", kind="sequence"), sequence, strict=True)
    by_integer = {"kind": "map", "key_dtype": np.dtype("int64")}
    assert write({1: np.float32(0.1), 2: math.inf}) == '{"1":0.1,"2":"Infinity"}'
    assert read('{"1": 0.5, "-2": 3}', "float32", **by_integer) == {1: 0.5, -2: 3}
    assert decode('{"1": 0.5}', spec("float32", **by_integer)) == {"x": {1: 0.5}}
    with pytest.raises(BadInputError, match="integer keys"):
        read('{"one": 1}', "float32", **by_integer)
    assert read(write(None), "float32", optional=True) is None


@pytest.mark.parametrize("text", ["", "[1,]", "[" * 5000, '"\\ud800"', "[1] trailing"])
def test_what_is_not_json_is_unreadable(text):
    with pytest.raises(UnreadableError):
        decode(text, spec("object"))


def in_slices(monkeypatch):
    monkeypatch.setattr(json_parsing, "_MIN_SLICED_BYTES", 0)
    monkeypatch.setattr(json_slicing, "SLICE_BYTES", 50)
    monkeypatch.setattr(json_writing, "_VALUES_AT_ONCE", 50)


@pytest.mark.skipif(not json_parsing.HAS_SIMDJSON, reason="no pysimdjson for this Python")
@pytest.mark.parametrize("shape", [(999,), (1, 999), (999, 1), (3, 70, 5), (2, 1, 300)])
def test_a_huge_tensor_is_read_and_written_in_slices(shape, monkeypatch):
    array = np.arange(math.prod(shape), dtype=np.float32).reshape(shape) / 2
    odd = np.where(array == 3, np.float32("nan"), array)
    at_once = [write(each) for each in (odd, array > 9, array.astype(int).T)]
    in_slices(monkeypatch)
    assert [write(each) for each in (odd, array > 9, array.astype(int).T)] == at_once

    tensor = {"datatype": 'a": [\\', "data": array.tolist()}
    text = json.dumps({"inputs": [tensor, tensor | {"shape": [1]}], "x": array.tolist()}, indent=1)
    document = json_parsing._parse_in_slices(text.encode())
    for block in [document["x"], *(each["data"] for each in document["inputs"])]:
        np.testing.assert_array_equal(block.array, array)
        assert block.as_lists.func is json_parsing._lists_at
        assert block.as_lists() == array.tolist()


@pytest.mark.parametrize("sliced", [False, True])
def test_both_parsers_agree_on_damaged_bodies(monkeypatch, sliced):
    def outcome(text, dtype, simdjson):
        if sliced:
            in_slices(monkeypatch)
        monkeypatch.setattr(json_parsing, "HAS_SIMDJSON", simdjson and json_parsing.HAS_SIMDJSON)
        try:
            return [(each.shape, each.tobytes()) for each in decode(text, spec(dtype)).values()]
        except (BadInputError, UnreadableError) as error:
            return type(error)
        finally:
            monkeypatch.undo()

    random = np.random.default_rng(0)
    clean = json.dumps({"x": random.integers(1000, size=(20, 15, 2)).tolist()})
    scraps = ["", "[", "]", ",", "], [", "[]", ", []", "[7]", ".5", "e30", "-", '"', "{}", "null"]
    for _ in range(1000):
        text = clean
        for at in random.integers(len(clean), size=random.integers(1, 3)):
            text = text[:at] + random.choice(scraps) + text[at + random.integers(5) :]
        dtype = random.choice(["int64", "float32"])
        assert outcome(text, dtype, simdjson=True) == outcome(text, dtype, simdjson=False), text


@pytest.mark.skipif(not json_parsing.HAS_SIMDJSON, reason="no pysimdjson for this Python")
@pytest.mark.parametrize("ending", ["1", "1]", "1, oops]}", "1,]}", "1],}", '1], "outputs"}'])
def test_a_huge_malformed_body_is_refused_without_being_parsed_whole(ending, monkeypatch):
    in_slices(monkeypatch)
    lengths, parse_whole = [0], json_parsing._parse_whole
    monkeypatch.setattr(
        json_parsing, "_parse_whole", lambda body: lengths.append(len(body)) or parse_whole(body)
    )
    with pytest.raises(UnreadableError, match="not JSON"):
        JSON.decode(('{"inputs": [' + "1, " * 1000 + ending).encode(), [spec("int64")], 1 << 30)
    assert max(lengths) < 200
