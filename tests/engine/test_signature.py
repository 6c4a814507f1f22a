import numpy as np
import pytest

from engine import InputError, ValueSpec
from engine.signature import Signature, zip_map
from tests.engine.models import assert_same, session

X = np.float32([[1, 2], [3, 4]])


def spec(dtype, shape=None, name="x", **traits):
    return ValueSpec(name, np.dtype(dtype), shape, **traits)


def bind(value, *args, **traits):
    [bound] = Signature([spec(*args, **traits)], [], {}).bind({"x": value})
    return bound


def test_a_right_array_is_taken_as_it_is():
    assert bind(X, "f4", ("N", 2)) is X


@pytest.mark.parametrize(
    "given",
    [
        X.astype(">f4"),
        np.asfortranarray(X),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 2),
        [[1, 2], [3.0, 4]],
    ],
    ids=["swapped", "fortran", "unaligned", "lists"],
)
def test_other_layouts_are_converted(given):
    bound = bind(given, "f4", (None, 2))
    assert_same(bound, X)
    assert bound.flags.c_contiguous
    assert bound.flags.aligned


@pytest.mark.parametrize(
    ("given", "dtype"),
    [(3, "i8"), (3.0, "i4"), (np.float32(3), "f4"), (True, "?"), (2**64 - 1, "u8")],
)
def test_scalars_keep_rank_zero(given, dtype):
    assert_same(bind(given, dtype, ()), np.array(given, dtype))


@pytest.mark.parametrize("given", [["a", "é"], np.array(["a", "é"]), np.array(["a", "é"], object)])
def test_text_becomes_an_object_array(given):
    assert_same(bind(given, object), np.array(["a", "é"], object))


@pytest.mark.parametrize(
    ("given", "dtype", "shape", "cause"),
    [
        (X.astype("f8"), "f4", None, "must have dtype float32, not float64"),
        (np.array(["a"]), "f4", None, "must have dtype float32, not string"),
        (X, "f4", ("N", 3), r"must have shape \[N, 3\], not \[2, 2\]"),
        (X, "f4", (None,), r"must have shape \[\?\], not \[2, 2\]"),
        (X, "f4", (), r"must have shape \[\], not"),
        ([[1], [2, 3]], "f4", None, "is ragged"),
        ([1.5], "i8", None, "fit int64, not 1.5"),
        ([300], "u1", None, "fit uint8"),
        ([2], "?", None, "fit bool, not 2"),
        (["1"], "f4", None, "only numbers"),
        (None, "f4", None, "not NoneType"),
        (X, object, None, "only strings, not float"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(given, dtype, shape, cause):
    with pytest.raises(InputError, match=f"input 'x' .*{cause}"):
        bind(given, dtype, shape)


def test_sizes_of_the_same_name_may_differ():
    assert bind(X[:1], "f4", ("N", "N")).shape == (1, 2)


def test_sequences_maps_and_optionals():
    assert_same(bind((X, [1]), "f4", kind="sequence"), [X, np.float32([1])])
    assert bind({1: 0.5}, "f4", kind="map", key_dtype=np.dtype("i8")) == {1: 0.5}
    assert bind(None, "f4", optional=True) is None
    with pytest.raises(InputError, match="must be a list, not ndarray"):
        bind(X, "f4", kind="sequence")
    with pytest.raises(InputError, match="must be a dict, not ndarray"):
        bind(X, "f4", kind="map", key_dtype=np.dtype("i8"))


def test_inputs_come_in_graph_order_with_defaults_filled():
    specs = [spec("f4", name="w", required=False), spec("f4", name="o", required=False), spec("f4")]
    assert_same(Signature(specs, [], {"w": -X}).bind({"x": X}), [-X, None, X])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("", "missing inputs 'a', 'b'"),
        ("abc", "unknown input 'c'"),
        ("ac", "missing input 'b' and unknown input 'c'"),
    ],
)
def test_wrong_names_are_all_listed(names, cause):
    signature = Signature([spec("f4", name=name) for name in "ab"], [], {})
    with pytest.raises(InputError, match=f"^{cause}; the model takes 'a', 'b'$"):
        signature.bind(dict.fromkeys(names, X))


def test_outputs_are_selected_by_name():
    signature = Signature([], [spec("f4", name=name) for name in "ab"], {})
    assert signature.select(None) == (0, 1)
    assert signature.select(["b", "a", "b"]) == (1, 0, 1)
    with pytest.raises(InputError, match="no output 'c'; the model gives 'a', 'b'"):
        signature.select(["c"])


def test_a_models_inputs_are_described():
    inputs = "string[N, ?, 3] t, seq(int64[]) s, optional(float[1]) o, map(string, double) m"
    assert session(f"({inputs}) => (t) {{}}").inputs == (
        spec(object, ("N", None, 3), "t"),
        spec("i8", None, "s", kind="sequence"),
        spec("f4", (1,), "o", optional=True, required=False),
        spec("f8", (), "m", kind="map", key_dtype=np.dtype(object)),
    )


def test_zip_map_needs_a_score_for_each_class():
    assert zip_map([7, 9], X) == [{7: 1, 9: 2}, {7: 3, 9: 4}]
    with pytest.raises(InputError, match="do not fit 3 classes"):
        zip_map("abc", X)


@pytest.mark.parametrize("count", [0, 1, 3, 200])
def test_zip_map_pairs_each_class_with_its_column(count):
    classes = tuple(f"'{{{number}" for number in range(count))
    scores = np.arange(2 * count, dtype=np.float32).reshape(2, count)
    expected = [{label: row * count + i for i, label in enumerate(classes)} for row in range(2)]
    assert zip_map(classes, scores) == expected
    assert zip_map(classes, scores[1]) == expected[1:]
