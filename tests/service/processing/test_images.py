import io
import json
import threading

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from service.processing import images
from service.processing.huggingface import PREPROCESSOR, SideFiles, image_settings
from service.processing.options import ImageOptions
from tests.service.processing.models import COLOURS, ask, mirror, outputs, register, saved, show
from tests.service.support import adder, assert_error

NOISE = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
PHOTO = Image.fromarray(NOISE)
CONFIG = {"id2label": {"2": "blue", "0": "red", "1": "green"}}
VIT = {"image_processor_type": "ViTImageProcessor"}


def plain(colour, mode="RGB", size=(8, 8)):
    return Image.new(mode, size, colour)


def test_the_steps_are_resize_crop_and_arithmetic(client):
    steps = {"shortest_edge": 6, "crop": [4, 5], "resample": "bicubic", "channels": "bgr"}
    steps |= {"scale": 0.5, "mean": [1, 2, 3], "std": [2, 4, 8]}
    assert register(client, mirror(), {"image": steps}).json()["accepts"] == ["inputs", "image"]
    pixels = np.asarray(PHOTO.resize((10, 6), Image.Resampling.BICUBIC))[1:5, 2:7, ::-1]
    expected = ((pixels * 0.5 - [1, 2, 3]) / [2, 4, 8]).transpose(2, 0, 1)
    np.testing.assert_allclose(outputs(show(client, saved(PHOTO)))["y"], [expected], atol=1e-5)
    tensor = [[[[0.25]]] * 3]
    assert outputs(ask(client, inputs=tensor))["y"].tolist() == tensor


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ("1, 1, 2, 5", "float", np.ones((1, 1, 2, 5))),
        ("n, 2, 5, 3", "uint8", np.full((1, 2, 5, 3), 255)),
        ("n, 3, h, w", "float16", np.ones((1, 3, 8, 8))),
    ],
)
def test_the_model_tells_size_layout_and_channels(client, shape, dtype, expected):
    register(client, mirror(shape, dtype), {"image": {}})
    np.testing.assert_array_equal(outputs(show(client, saved(plain("white"))))["y"], expected)


def turned_by_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(PHOTO.transpose(Image.Transpose.ROTATE_90), exif=exif)


def paletted(**arguments):
    image = plain(1, "P")
    image.putpalette([0, 0, 0, 10, 20, 30])
    return saved(image, **arguments)


PICTURES = {
    "exif": (turned_by_exif(), NOISE),
    "webp": (saved(PHOTO, "WEBP", lossless=True), NOISE),
    "bmp": (saved(PHOTO, "BMP"), NOISE),
    "grey": (saved(plain(77, "L"), "JPEG"), 77),
    "one bit": (saved(plain(1, "1")), 255),
    "sixteen bits": (saved(plain(77 * 257, "I;16")), 77),
    "cmyk": (saved(plain((0, 255, 255, 0), "CMYK"), "JPEG", quality=100), [255, 0, 0]),
    "palette": (paletted(), [10, 20, 30]),
    "gif": (paletted(kind="GIF"), [10, 20, 30]),
    "clear palette": (paletted(transparency=1), 255),
    "clear": (saved(plain((0, 0, 0, 0), "RGBA")), 255),
    "half clear": (saved(plain((0, 128), "LA")), 127),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_is_read_as_a_viewer_shows_it(name):
    file, expected = PICTURES[name]
    assert (images.read_images([file], ImageOptions()) == expected).all()


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_undone_even_beside_a_mistyped_tag(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = orientation, "acme"
    file = saved(PHOTO, "JPEG", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    # The maker's name becomes the resolution, which should be a number.
    mistyped = file.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02", 1)
    assert mistyped != file
    for each in (file, mistyped):
        np.testing.assert_array_equal(images.read_images([each], ImageOptions()), [expected])


def test_side_files_alone_give_labels_for_several_images(client):
    files = {"preprocessor_config.json": VIT | {"size": 4}, "config.json": CONFIG}
    descriptor = register(client, COLOURS, {}, files).json()
    assert descriptor["batchable"]
    assert descriptor["processing"]["output"] == {
        "source": "logits",
        "top_k": 3,
        "activation": "softmax",
    }
    parts = [("images", saved(plain((0, 9, 255)))), ("images", saved(plain("red", size=(3, 9))))]
    answer = outputs(client.post("/models/m/infer", files=parts))
    assert answer["labels"].tolist() == [["blue", "green", "red"], ["red", "green", "blue"]]
    odds = np.exp([1, -1, -1])
    np.testing.assert_allclose(answer["scores"][1], odds / odds.sum(), rtol=1e-5)
    logits = outputs(show(client, saved(plain("red")), "?outputs=logits"))
    np.testing.assert_allclose(logits["logits"], [[1, -1, -1]], rtol=1e-5)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (VIT | {"size": 8}, {"size": [8, 8], "resample": "bilinear", "mean": [0.5] * 3}),
        (VIT | {"do_rescale": False, "do_normalize": False}, {"scale": 1, "std": [1]}),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "resample": 3},
            {"shortest_edge": 256, "crop": [224, 224], "resample": "bicubic"},
        ),
        ({"image_processor_type": "ConvNextImageProcessorFast"}, {"size": [384, 384]}),
        (
            {"image_processor_type": "CLIPImageProcessor", "crop_size": {"height": 2, "width": 3}},
            {"shortest_edge": 224, "crop": [2, 3]},
        ),
    ],
)
def test_each_processor_has_its_own_meaning(tmp_path, config, expected):
    (path := tmp_path / PREPROCESSOR).write_text(json.dumps(config))
    options = ImageOptions(**image_settings(SideFiles({PREPROCESSOR: path})))
    assert expected.items() <= options.model_dump().items()


@pytest.mark.parametrize(
    ("config", "word"),
    [
        (VIT | {"do_pad": True}, "'do_pad'"),
        (VIT | {"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge"),
        (VIT | {"resample": 9}, "'resample'"),
        (VIT | {"image_std": [1, 0, 1]}, "'std'"),
        (VIT | {"size": 5}, "[5, 5]"),
        ({"image_processor_type": "DonutImageProcessor"}, "Donut"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named_and_can_be_replaced(client, config, word):
    model, files = mirror("n, 3, 224, 224"), {"preprocessor_config.json": config}
    assert_error(register(client, model, {}, files), 422, "bad_request", word)
    assert register(client, model, {"image": {}}, files).status_code == 201


def test_wrong_images_are_refused(client):
    register(client, mirror(), {"image": {}})
    for wrong in (b"", b"<html>", saved(PHOTO, "TIFF")):
        assert_error(show(client, wrong), 400, "unreadable", "JPEG")
    assert_error(show(client, saved(PHOTO)[:300]), 400, "unreadable", "damaged")
    unlike = [("images", saved(PHOTO)), ("images", saved(plain("red")))]
    assert_error(client.post("/models/m/infer", files=unlike), 422, "bad_input", "image 1")
    for header in ("multipart/form-data", "multipart/form-data; boundary=b"):
        reply = client.post("/models/m/infer", content=b"--b", headers={"Content-Type": header})
        assert_error(reply, 400, "unreadable", "multipart")
    register(client, mirror("1, 3, 4, 4"), {"image": {}})
    assert_error(client.post("/models/m/infer", files=unlike), 422, "bad_input", "fixed at 1")
    register(client, adder(1))
    assert_error(show(client, saved(PHOTO)), 422, "bad_input", "no images")


def test_too_many_pixels_are_refused_before_they_are_made(client):
    register(client, mirror(), {"image": {"shortest_edge": 256}})
    file = bytearray(saved(plain(0, "L", (60_000, 1)), "BMP"))
    for size in [(9000, 9000), (10_000, 10_000), (60_000, 60_000), (60_000, 1)]:
        file[18:26] = np.array(size, "<i4").tobytes()
        assert_error(show(client, bytes(file)), 413, "too_large", "80,000,000 pixels")


def test_a_damaged_file_is_never_our_fault(client):
    register(client, mirror(), {"image": {"size": [2, 2]}})
    random = np.random.default_rng(0)
    for file, _ in PICTURES.values():
        for _ in range(20):
            damaged = bytearray(file)
            damaged[random.integers(min(len(file), 200))] = random.integers(256)
            assert show(client, bytes(damaged)).status_code in (200, 400, 413)


def test_even_a_tiny_image_is_decoded_off_the_event_loop(client, monkeypatch):
    threads, decode = [], images._decode

    def watched(*arguments):
        threads.append(threading.current_thread())
        return decode(*arguments)

    monkeypatch.setattr(images, "_decode", watched)
    register(client, mirror(), {"image": {}})
    show(client, saved(plain("red")))
    (thread,) = threads
    assert thread is not threading.current_thread()
