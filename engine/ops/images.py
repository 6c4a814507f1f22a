"""Decoding image files."""

import io

import numpy as np
from PIL import Image

from engine.meter import current
from engine.ops.choices import choose
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.table import op

FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
"""Those that ONNX lists. Pillow's other decoders, one of which starts a program, stay unused."""

MAX_PIXELS = 1 << 26
"""A small file can claim to hold a huge image."""

_DECODING_BYTES = 14  # for each pixel, in Pillow's copies and ours


@op("ImageDecoder", on_host=True)
def image_decoder(xp: Namespace, encoded: HostArray, *, pixel_format: str = "RGB") -> Array:
    mode = choose("pixel_format", pixel_format, {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"})
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            current().require(_DECODING_BYTES * image.width * image.height)
            pixels = np.atleast_3d(np.array(image.convert(mode)))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ValueError(f"the image has more than {MAX_PIXELS} pixels") from error
    except (OSError, SyntaxError, ValueError):
        # ONNX asks for an empty image when the bytes cannot be decoded.
        pixels = np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
