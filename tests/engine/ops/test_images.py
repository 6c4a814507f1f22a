import io

import numpy as np
import pytest
from PIL import Image

from engine import InputError
from tests.engine.ops.one_node import apply

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 13


def encode(image, file_format):
    file = io.BytesIO()
    image.save(file, file_format)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_channel_orders():
    png = encode(Image.fromarray(PIXELS), "PNG")
    np.testing.assert_array_equal(apply("ImageDecoder", png), PIXELS)
    np.testing.assert_array_equal(apply("ImageDecoder", png, pixel_format="BGR"), PIXELS[..., ::-1])
    gray = apply("ImageDecoder", png, pixel_format="Grayscale")
    np.testing.assert_allclose(gray, PIXELS @ [[0.299], [0.587], [0.114]], atol=0.51)


def test_what_cannot_be_decoded_is_an_empty_image():
    png, gif = (encode(Image.fromarray(PIXELS), name) for name in ("PNG", "GIF"))
    for encoded in png[:45], png[:0], gif:
        assert apply("ImageDecoder", encoded).shape == (0, 0, 3)


@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(InputError, match="pixels"):
        apply("ImageDecoder", np.frombuffer(f"P5 {side} {side} 255 ".encode(), np.uint8))
