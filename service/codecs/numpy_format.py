"""numpy's own files: npy for one tensor, npz for several. Nothing is ever unpickled."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from engine import ValueSpec
from service.codecs.arrays import Array, feeds_from, raw_bytes, sole_input, specs_for, view_bytes
from service.codecs.format import (
    NPY_TYPE,
    NPZ_TYPE,
    Body,
    Decoded,
    Format,
    Pieces,
    Reply,
    body_of,
    is_plain_tensor,
)
from service.errors import BadInputError, TooLargeError, UnreadableError, over_limit, quote_all

# numpy reads a header as a Python literal, and lets that parser's exceptions through.
_BAD_HEADER = (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError)
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError)

_MAX_PADDED_CHARACTERS = 2**28


def read_npy(data: bytes, label: str) -> Array:
    """Unlike `np.load`, this copies nothing, and allocates nothing on the header's word."""
    stream = io.BytesIO(data)
    try:
        major, _ = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(stream)
    except _BAD_HEADER as error:
        raise UnreadableError(f"{label} is not an npy file: {error}") from None
    if dtype.hasobject:
        raise BadInputError(f"{label} holds pickled objects; save text with .astype(str)")
    if dtype.kind == "V":
        raise BadInputError(
            f"{label} holds raw records; npy cannot name small types such as bfloat16, so send "
            "them as float32 or as safetensors"
        )
    array = view_bytes(
        memoryview(data)[stream.tell() :], dtype, shape[::-1] if column_major else shape, label
    )
    return array.T if column_major else array


def _npy_pieces(array: Array) -> Pieces:
    if array.dtype == object:
        longest = max(map(len, array.flat), default=0)
        if longest * array.size > _MAX_PADDED_CHARACTERS:
            raise TooLargeError(
                "npy pads each text to the longest, which passes the limit of "
                f"{_MAX_PADDED_CHARACTERS:,} characters; ask for JSON"
            )
    # Row-major always, since many readers outside numpy ignore the header's order flag.
    plain = np.asarray(array, dtype=str if array.dtype == object else None, order="C")
    npy.write_array_header_1_0(header := io.BytesIO(), npy.header_data_from_array_1_0(plain))
    return [header.getvalue(), raw_bytes(plain)]


def _decode_npy(body: bytes, inputs: Sequence[ValueSpec], limit: int) -> Decoded:
    spec = sole_input(inputs)
    if spec is None:
        raise BadInputError(
            f"npy holds one tensor, and the model takes {quote_all(each.name for each in inputs)}; "
            f"send {NPZ_TYPE}"
        )
    return Decoded(feeds_from({spec.name: read_npy(body, "the body")}, inputs))


def _encode_npy(reply: Reply) -> Body:
    return body_of(_npy_pieces(reply.outputs[0][1]))


def _decode_npz(body: bytes, inputs: Sequence[ValueSpec], limit: int) -> Decoded:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            if sum(member.file_size for member in members.values()) > limit:
                raise over_limit("the npz, once decompressed,", limit, "--max-request-size")
            files = {
                spec.name: _extract(archive, members[spec.name])
                for spec in specs_for(members, inputs)
            }
    except _BAD_ARCHIVE as error:
        raise UnreadableError(f"the body is not an npz file: {error}") from None
    arrays = {name: read_npy(data, f"input {name!r}") for name, data in files.items()}
    return Decoded(feeds_from(arrays, inputs))


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Only deflate, and only when given a size, stops expanding at what the member declares.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile("its members must be stored or deflated")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _encode_npz(reply: Reply) -> bytes:
    # np.savez takes names as keyword arguments, so it cannot write an output named "file".
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for spec, array in reply.outputs:
            with archive.open(f"{spec.name}.npy", "w", force_zip64=True) as member:
                member.writelines(_npy_pieces(array))
    return stream.getvalue()


def _holds(spec: ValueSpec) -> bool:
    return is_plain_tensor(spec) and spec.dtype.type.__module__ == "numpy"


NPY = Format(NPY_TYPE, _decode_npy, _encode_npy, _holds, holds_several=False)
NPZ = Format(NPZ_TYPE, _decode_npz, _encode_npz, _holds, compresses=True)
