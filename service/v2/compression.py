"""gzip and deflate, for the bodies of inference requests and replies."""

import zlib

from service.errors import UnreadableError, over_limit, quote

WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}


def decompress(body: bytes, encoding: bytes, limit: int) -> bytes:
    encoding = encoding.strip().lower()
    name = encoding.decode("latin-1")
    if name == "identity":
        return body
    if encoding not in WINDOW_BITS:
        raise UnreadableError(f"Content-Encoding is gzip or deflate, and not {quote(name)}")
    stream = zlib.decompressobj(WINDOW_BITS[encoding])
    try:
        content = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise UnreadableError(f"the body is not {name} data ({error})") from None
    if len(content) > limit:
        raise over_limit("the decompressed body", limit, "--max-request-size")
    if not stream.eof or stream.unused_data:
        raise UnreadableError(f"the body is not exactly one {name} stream")
    return content


def compress(content: bytes, encoding: bytes) -> bytes:
    # Tensors shrink little more at higher levels, and take several times as long.
    return zlib.compress(content, zlib.Z_BEST_SPEED, WINDOW_BITS[encoding])
