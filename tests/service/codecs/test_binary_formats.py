import contextlib
import io
import json
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from engine import ValueSpec
from service.codecs import Reply
from service.codecs.numpy_format import NPY, NPZ
from service.codecs.safetensors_format import SAFETENSORS
from service.errors import BadInputError, ServiceError, UnreadableError
from tests.service.support import npy, npz

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def spec(dtype):
    return ValueSpec("x", np.dtype(dtype), None)


def read(codec, body, dtype="float32"):
    return codec.decode(body, [spec(dtype)], 1 << 20).feeds["x"]


@pytest.mark.parametrize("codec", [NPY, NPZ, SAFETENSORS], ids=lambda each: each.media_type)
def test_round_trips(codec):
    held = set()
    for dtype in ("bool", "uint8", "int64", "float16", "complex64", "bfloat16", "float8_e5m2"):
        if codec.holds(spec(dtype)):
            held.add(dtype)
            for array in (X.astype(dtype).T, np.ones((), dtype), np.ones((2, 0), dtype)):
                result = read(codec, codec.encode(Reply("m", 1, [(spec(dtype), array)])), dtype)
                np.testing.assert_array_equal(result, array, strict=True)
    assert len(held) == (7 if codec is SAFETENSORS else 5)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", "<f2", ">i2", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_byte_order_memory_order_and_width_do_not_matter(dtype, order):
    array = X.astype(dtype, order=order)
    np.testing.assert_array_equal(read(NPY, npy(array)), X, strict=True)
    np.testing.assert_array_equal(read(NPZ, npz(np.savez_compressed, x=array)), X, strict=True)


def test_text_is_unicode_and_never_pickle():
    texts = np.array([["héllo", ""]], object)
    body = NPZ.encode(Reply("m", 1, [(spec(object), texts)]))
    assert np.load(io.BytesIO(body))["x"].dtype == "U5"
    for given in (texts.astype(">U5"), np.strings.encode(texts.astype(str), "utf-8")):
        np.testing.assert_array_equal(read(NPY, npy(given), object), texts, strict=True)
    assert not SAFETENSORS.holds(spec(object))


@pytest.mark.parametrize(
    ("array", "dtype", "message"),
    [
        (np.float32([1.5]), "int64", "not a whole number"),
        (np.float64([2**63]), "int64", "out of range"),
        (np.int64([2**31]), "int32", "out of range"),
        (np.uint64([2**63]), "int64", "out of range"),
        (np.float64([1e9]), "float16", "out of range"),
        (np.array([True]), "float32", "got booleans"),
        (np.complex64([1]), "float32", "got complex"),
        (np.array(["1"]), "float32", "got strings"),
        (np.array(["a"], object), "object", "pickled"),
        (np.uint32([0xD800]).view("U1"), "object", "not valid Unicode"),
        (np.uint32([0x7FFFFFFF]).view("U1"), "object", "not valid Unicode"),
        (np.array([b"\xff"]), "object", "not valid Unicode"),
        (np.ones(1, "bfloat16"), "bfloat16", "raw records"),
    ],
)
def test_nothing_is_coerced(array, dtype, message):
    with pytest.raises(BadInputError, match=message):
        read(NPY, npy(array), dtype)


@pytest.mark.parametrize(
    ("descr", "shape"),
    [("<f4", (10**12,)), ("<f4", (-1, 0)), ("<U0", (10**12,)), ("<f4", (0, 2**70))],
)
def test_an_npy_header_is_checked_against_the_bytes_present(descr, shape):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    with pytest.raises(UnreadableError):
        read(NPY, stream.getvalue())


def test_large_tensors_are_not_copied():
    large = np.ones((100, 1000), np.float32)
    for codec in (NPY, SAFETENSORS):
        pieces = codec.encode(Reply("m", 1, [(spec("float32"), large)]))
        assert np.shares_memory(pieces[-1], large)
        body = b"".join(pieces)
        assert np.shares_memory(read(codec, body), np.frombuffer(body, np.uint8))


def test_safetensors_are_as_their_library_writes_them():
    arrays = {"a": np.int64([[1, 2]]), "é": X.T.copy(), "none": np.ones(0, "f2"), "c": X[0] > 5}
    specs = [ValueSpec(name, array.dtype, None) for name, array in arrays.items()]
    outputs = [*zip(specs, arrays.values(), strict=True)][::-1]
    assert SAFETENSORS.encode(Reply("m", 1, outputs)) == safetensors.numpy.save(arrays)
    body = safetensors.numpy.save(arrays, metadata={"format": "np"})
    np.testing.assert_equal(SAFETENSORS.decode(body, specs, 1 << 20).feeds, arrays)
    with pytest.raises(UnreadableError):
        SAFETENSORS.decode(body + b" ", specs, 1 << 20)


def test_a_safetensors_header_is_checked_against_the_bytes_present():
    header = json.dumps({"x": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}})
    with pytest.raises(UnreadableError):
        read(SAFETENSORS, struct.pack("<Q", len(header)) + header.encode())


def test_an_npz_may_use_only_compression_that_can_be_bounded():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", npy(X))
    with pytest.raises(UnreadableError, match="deflated"):
        read(NPZ, stream.getvalue())


@pytest.mark.parametrize(
    ("codec", "body"),
    [
        (NPY, npy(X)),
        (NPZ, npz(np.savez_compressed, x=X)),
        (SAFETENSORS, safetensors.numpy.save({"x": X})),
    ],
    ids=["npy", "npz", "safetensors"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.filterwarnings("ignore::UserWarning")  # all about odd npy headers
def test_a_damaged_body_is_read_or_refused_but_never_a_fault(codec, body):
    for length in range(len(body)):
        with pytest.raises(UnreadableError):
            read(codec, body[:length])
    random = np.random.default_rng(0)
    for _ in range(2000):
        damaged = bytearray(body)
        damaged[random.integers(len(body))] = random.integers(256)
        with contextlib.suppress(ServiceError):
            read(codec, bytes(damaged))
