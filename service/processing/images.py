"""From image files to pixels of the size that a model takes. The arithmetic is in its graph."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from service.codecs.arrays import Array
from service.errors import BadInputError, TooLargeError, UnreadableError
from service.processing.options import ImageOptions

MAX_IMAGES = 256
MAX_PIXELS = 80_000_000

# Pillow knows dozens more, some of which it reads by starting other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
# By EXIF orientation. `exif_transpose` also writes the tags anew, which fails on some cameras' own.
_UPRIGHT: dict[object, str] = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_BOMBS = (Image.DecompressionBombError, Image.DecompressionBombWarning)


def split_form(body: bytes, boundary: bytes) -> list[bytes]:
    """The content of each part of a multipart body, whatever its name."""
    parts: list[bytearray] = []
    ended: list[bool] = []

    def begin_part() -> None:
        if len(parts) == MAX_IMAGES:
            raise TooLargeError(f"a request is limited to {MAX_IMAGES} images")
        parts.append(bytearray())

    try:
        MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_part_data": lambda data, start, end: parts[-1].extend(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except FormParserError as error:
        raise UnreadableError(f"the multipart body is malformed: {error}") from None
    if not (parts and ended):
        raise UnreadableError("the multipart body has no parts, or lacks its closing boundary")
    return list(map(bytes, parts))


def read_images(files: Sequence[bytes], options: ImageOptions) -> Array:
    """Bytes of the shape `[images, height, width, channels]`."""
    arrays: list[Array] = []
    for index, file in enumerate(files):
        label = f"image {index}" if len(files) > 1 else "the image"
        image = _fit(_decode(file, "L" if options.channels == "grey" else "RGB", label), options)
        _check_pixels((len(files), *image.size), "the resized images")
        arrays.append(np.atleast_3d(np.asarray(image)))
        if arrays[-1].shape != arrays[0].shape:
            raise BadInputError(
                f"{label} comes out in another size than image 0; send them apart, "
                "or register the model with 'image.size' or 'image.crop'"
            )
    return np.stack([each[..., ::-1] if options.channels == "bgr" else each for each in arrays])


def _check_pixels(sizes: Sequence[int], what: str) -> None:
    if math.prod(sizes) > MAX_PIXELS:
        raise _too_many_pixels(f"{what} ({' x '.join(map(str, sizes))})")


def _too_many_pixels(what: str) -> TooLargeError:
    return TooLargeError(f"{what} would pass the limit of {MAX_PIXELS:,} pixels")


def _decode(file: bytes, mode: str, label: str) -> Image.Image:
    """The picture as a viewer shows it: upright, and on white where it is transparent."""
    try:
        image: Image.Image = Image.open(io.BytesIO(file), formats=_FORMATS)
        _check_pixels(image.size, label)  # so far, only the header has been read
        image.load()
        if turn := _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation)):
            image = image.transpose(Image.Transpose[turn])
        if image.mode == "I;16":  # Pillow would clip these to 255, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == mode else image.convert(mode)
    except _BOMBS:
        raise _too_many_pixels(label) from None
    except UnidentifiedImageError:
        raise UnreadableError(f"{label} is not in one of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableError(f"{label} is damaged: {error}") from None


def _fit(image: Image.Image, options: ImageOptions) -> Image.Image:
    """It rounds as transformers does, so that the pixels are the very same."""
    resample = Image.Resampling[options.resample.upper()]
    if options.size:
        image = image.resize((options.size[1], options.size[0]), resample)
    elif options.shortest_edge:
        width, height = (options.shortest_edge * side // min(image.size) for side in image.size)
        _check_pixels((width, height), "the resized image")
        image = image.resize((width, height), resample)
    if options.crop:
        height, width = options.crop
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    return image
