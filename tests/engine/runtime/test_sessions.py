"""What a compiled session promises: one compilation, right answers off its guards, own results."""

import itertools

import numpy as np
import pytest

from engine import InputError, LimitError, Session
from engine.cpu.codegen.jit import MachineCode
from tests.engine.cpu.networks import IMAGES, TEXT, image_feeds, normal, text_feeds
from tests.engine.models import assert_same, model, session
from tests.engine.ops.one_node import run_functions


def kernels_run(compiled, feeds):
    return [step.kernel for step in compiled.profile(feeds)[:-1]]


def assert_right(compiled, proto, feeds):
    assert_same(compiled.run(None, feeds), run_functions(proto, feeds), atol=2e-4)


@pytest.mark.parametrize(
    ("proto", "unseen"),
    [
        (IMAGES, [image_feeds(*sizes) for sizes in [(1, 8, 8), (3, 21, 6), (0, 9, 9), (2, 4, 40)]]),
        (TEXT, [text_feeds(*sizes) for sizes in [(1, 1), (4, 37), (2, 300), (1, 16)]]),
    ],
    ids=["images", "text"],
)
def test_unseen_sizes_run_in_kernels_and_compile_nothing(proto, unseen, monkeypatch):
    compiled = Session(proto.SerializeToString(), threads=1)
    monkeypatch.setattr(MachineCode, "__init__", lambda *_: pytest.fail("a run compiled code"))
    for feeds in unseen * 2:
        assert_right(compiled, proto, feeds)
        assert None not in kernels_run(compiled, feeds)


def test_more_sizes_than_are_remembered():
    compiled = session("(float[N] x) => (y) { a = Neg(x)  y = Concat<axis=0>(a, x) }")
    for length in [*range(600), 3]:
        x = np.arange(length, dtype=np.float32)
        assert_same(compiled.run(None, {"x": x}), [np.concatenate([-x, x])])


@pytest.mark.parametrize(
    ("nodes", "fitting", "breaking"),
    [
        ("y = Add(a, b)", (4, 4), (4, 1)),
        ("y = Add(a, b)", (4, 4), (1, 4)),
        ("y = Pad<mode='wrap'>(a, pads)", (4, 1), (2, 1)),
        ("n = Shape(b)  s = Slice(a, zero, n)  y = Add(s, b)", (5, 3), (1, 3)),
        ("m = NonZero(a)  f = Cast<to=1>(m)  y = Mul(f, b)", (3, 3), (3, 1)),
    ],
)
def test_a_broken_guard_costs_only_that_run_its_kernels(nodes, fitting, breaking):
    text = f"(float[N] a, float[M] b) => (y) {{ {nodes} }}".replace("'", '"')
    proto = model(text, weights={"pads": [3, 3], "zero": [0]})
    compiled = Session(proto.SerializeToString())
    for n, m in (fitting, breaking, fitting):
        feeds = {"a": normal(n), "b": normal(m)}
        assert_right(compiled, proto, feeds)
        assert any(kernels_run(compiled, feeds)) == ((n, m) == fitting)


def test_a_guard_broken_inside_a_loop():
    proto = model(
        """(float[N] a, float[M] b, int64 rounds) => (y) {
            y = Loop(rounds, "", a) <body = step (int64 i, bool go, float[] x)
                => (bool again, float[] next) { again = Identity(go)  next = Add(x, b) }> }"""
    )
    compiled = Session(proto.SerializeToString())
    for n, m in [(4, 4), (1, 4), (4, 1)]:
        assert_right(compiled, proto, {"a": normal(n), "b": normal(m), "rounds": np.array(3)})


def test_sizes_that_do_not_fit_are_blamed_on_the_node():
    compiled = session("(float[N] a, float[M] b) => (y) { y = Add(a, b) }")
    with pytest.raises(InputError, match="Add"):
        compiled.run(None, {"a": normal(3), "b": normal(4)})


def test_a_bad_index_fails_that_run_alone():
    compiled, feeds = Session(TEXT.SerializeToString(), threads=3), text_feeds(3, 200)
    spoiled = feeds["ids"].copy()
    spoiled[2, 150] = 123456
    with pytest.raises(InputError, match=r"Gather.*123456"):
        compiled.run(None, {"ids": spoiled})
    assert_right(compiled, TEXT, feeds)


@pytest.mark.parametrize("length", [2**21, 2**22, 2**32])
def test_a_result_too_large_for_memory_is_refused(length):
    """At these lengths the count of bytes wraps round in 64 bits."""
    compiled = session(
        """(float[N, 0] x, float[1] seed) => (y) {
            n = Shape<end=1>(x)  cube = Concat<axis=0>(n, n, n)  wide = Expand(seed, cube)
            p = Softmax(wide)  y = ReduceMax<keepdims=0>(p) }"""
    )
    with pytest.raises(LimitError, match="memory limit"):
        compiled.run(None, {"x": np.empty((length, 0), np.float32), "seed": normal(1)})


ALIASES = model(
    """(float[N, 6] x) => (x, same, flat, w, weight, r, twin, again, turned, part, size, size_too) {
        same = Identity(x)  flat = Flatten<axis=0>(x)  weight = Identity(w)
        r = Relu(x)  twin = Relu(x)  again = Flatten<axis=2>(r)  turned = Transpose(r)
        part = Slice(r, zero, one)  size = Shape(x)  size_too = Shape(r) }""",
    weights={"w": normal(6), "zero": [0], "one": [1]},
)


def test_results_belong_to_the_caller():
    compiled, x = Session(ALIASES.SerializeToString()), normal(4, 6)
    expected = run_functions(ALIASES, {"x": x.copy()})
    first, second = (compiled.run(None, {"x": x}) for _ in range(2))
    for a, b in itertools.combinations([x, *first, *second], 2):
        assert not np.shares_memory(a, b)
    for result in first:
        assert result.flags.c_contiguous
        result[...] = 99
    assert_same(second, expected)
    assert_same(compiled.run(None, {"x": x}), expected)


def test_an_output_asked_for_twice_comes_as_two_arrays():
    results = Session(ALIASES.SerializeToString()).run(["r", "r"], {"x": normal(4, 6)})
    assert not np.shares_memory(*results)


def test_results_outlive_later_runs():
    compiled, feeds = Session(IMAGES.SerializeToString()), image_feeds(1, 9, 9)
    results = compiled.run(None, feeds)
    compiled.run(None, image_feeds(2, 12, 12))
    assert_same(results, run_functions(IMAGES, feeds), atol=2e-4)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "lay_out",
    [
        np.copy,
        np.asfortranarray,
        unaligned,
        lambda x: x[..., ::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[:1], x.shape),
    ],
)
def test_inputs_in_any_layout_are_read_and_never_written(lay_out):
    x = lay_out(image_feeds(2, 9, 7)["image"])
    before = np.array(x, np.float32, order="C")
    results = Session(IMAGES.SerializeToString()).run(None, {"image": x})
    np.testing.assert_array_equal(x, before)
    assert_same(results, run_functions(IMAGES, {"image": before}), atol=2e-4)


def test_a_profile_lists_each_step_with_its_work():
    compiled = session(
        """(float[N, 8] x) => (y) {
            [dense] p = MatMul(x, w)  r = Relu(p)  [determinant] y = Det(r) }""",
        weights={"w": normal(8, 8)},
    )
    product, determinant, _ = steps = compiled.profile({"x": normal(8, 8)})
    assert ("dense" in product.label, product.flops) == (True, 2 * 8 * 8 * 8)
    assert product.kernel is not None
    assert ("determinant" in determinant.label, determinant.kernel) == (True, None)
    assert all(step.seconds >= 0 for step in steps)


def test_inputs_that_are_omitted_unranked_or_no_tensors():
    proto = model(
        """(float[N] x, optional(float[M]) extra, float[] any, seq(float[K]) parts, float[D] bias)
        => (has, y, joined) {
            has = OptionalHasElement(extra)  a = Add(x, bias)  b = Relu(a)  y = Mul(b, any)
            whole = ConcatFromSequence<axis=0>(parts)  joined = Concat<axis=0>(whole, b) }""",
        weights={"bias": normal(4)},
    )
    compiled = Session(proto.SerializeToString())
    required = {"x": normal(4), "any": normal(2, 1), "parts": [normal(3), normal(3)]}
    for more in ({}, {"extra": normal(2)}, {"bias": normal(1)}, {"any": normal()}):
        assert_right(compiled, proto, required | more)
