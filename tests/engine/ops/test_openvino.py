"""OpenVINO is the oracle where it is installed. The worked examples always run."""

import numpy as np
import pytest
from onnx import numpy_helper

from engine import ModelError
from tests.engine.models import assert_same, run
from tests.engine.ops.one_node import apply, f32, ramp
from tests.engine.ops.oracle import seeds, single

DOMAIN = {"domain": "org.openvinotoolkit"}


def both(operator, *inputs, **options):
    """Our result and OpenVINO's."""
    openvino = pytest.importorskip("openvino")
    proto, feeds = single(operator, *inputs, opset=13, **DOMAIN, **options)
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(proto.SerializeToString()), "CPU", settings)
    return run(proto, feeds)[0], compiled(list(feeds.values()))[0]


def test_normalize_by_hand():
    x = f32([[[3, 0], [4, 12]]])
    y = apply("Normalize", x, f32([10, 1]), **DOMAIN)
    assert_same(y, f32([[[6, 0], [0.8, 1]]]))
    shared = {"channel_shared": 1, **DOMAIN}
    assert_same(apply("Normalize", x, f32([13]), across_spatial=1, **shared), x)
    assert_same(apply("Normalize", x, f32([1]), eps=25.0, **shared), x / np.sqrt(f32([50, 169])))
    assert_same(
        apply("Normalize", x, f32([1]), eps=100.0, eps_mode="max", **shared), x / f32([10, 12])
    )


def test_a_shared_scale_is_one_value():
    proto, feeds = single("Normalize", ramp(1, 2), f32([1, 2]), channel_shared=1, **DOMAIN)
    proto.graph.initializer.append(numpy_helper.from_array(feeds.pop("x1"), "x1"))
    del proto.graph.input[1]
    with pytest.raises(ModelError, match="the size of scale is 2, but must be 1"):
        run(proto, feeds)


def test_a_file_need_not_import_the_domain():
    proto, feeds = single("Normalize", f32([[3, 4]]), f32([5, 5]), **DOMAIN)
    del proto.opset_import[1:]
    assert_same(run(proto, feeds), [f32([[3, 4]])])


def test_fake_quantize_by_hand():
    x = f32([-1, 0.2, 0.3, 0.8, 2])
    y = apply("FakeQuantize", x, f32(0), f32(1), f32(10), f32(20), levels=3, **DOMAIN)
    assert y.tolist() == [10, 10, 15, 20, 20]


def test_prior_box_by_hand():
    sizes = {"min_size": [4.0], "aspect_ratio": [4.0], "variance": [0.2]}
    y = apply("PriorBox", ramp(1, 1, 1, 2), ramp(1, 3, 10, 20), **sizes, **DOMAIN)
    corners = [[3, 3, 7, 7], [1, 4, 9, 6], [13, 3, 17, 7], [11, 4, 19, 6]]
    assert_same(y, f32([[np.divide(corners, [20, 10, 20, 10]).ravel(), [0.2] * 16]]))


def test_detection_output_by_hand():
    priors = f32([[[0, 0, 0.5, 0.5, 0, 0, 0.5, 0.6, 0.6, 0.6, 0.8, 0.8], [0.1] * 12]])
    offsets, scores = f32([[0] * 8 + [1] * 4]), f32([[0.3, 0.7, 0.1, 0.9, 0.4, 0.6]])
    y = apply("DetectionOutput", offsets, scores, priors, nms_threshold=0.5, keep_top_k=3, **DOMAIN)
    rows = [[0, 1, 0.9, 0, 0, 0.5, 0.6], [0, 1, 0.6, 0.7, 0.7, 0.9, 0.9], [-1, 0, 0, 0, 0, 0, 0]]
    assert_same(y, f32([[rows]]))


@seeds(4)
def test_normalize_and_fake_quantize(draw):
    x, shared = draw.normal(2, 3, 4, 5), draw.one(0, 1)
    options = {"channel_shared": shared, "across_spatial": draw.one(0, 1), "eps": 0.1}
    assert_same(*both("Normalize", x, draw.normal(1 if shared else 3), constants=[1], **options))
    ranges = -draw.uniform(1, 2, 1, 3, 1, 1), draw.uniform(1, 2, 1, 3, 1, 1), f32(-3), f32(5)
    assert_same(*both("FakeQuantize", x, *ranges, constants=range(1, 5), levels=draw.one(16, 255)))


@seeds(16)
def test_prior_boxes(draw):
    inputs = ramp(1, 1, 3, 4), ramp(1, 1, 30, 48)
    common = {
        "clip": draw.one(0, 1),
        "offset": 0.4,
        "variance": draw.one([0.3], [0.1, 0.1, 0.2, 0.2]),
    }
    sizes = draw.one(
        {"min_size": [6.0, 9.0], "max_size": [12.0, 20.0], "step": draw.one(0.0, 8.0)},
        {"min_size": [0.2, 0.3], "scale_all_sizes": 0, "step": draw.one(-1.0, 0.25)},
        {"fixed_size": [9.0, 16.0], "density": [2.0, 3.0], "fixed_ratio": draw.one(None, [2.0])},
    )
    ratios = {"aspect_ratio": [2.0, 3.0], "flip": draw.one(0, 1)}
    ratios["min_max_aspect_ratios_order"] = draw.one(0, 1)
    if sizes.get("fixed_ratio"):  # OpenVINO would leave room for boxes that it does not make.
        del ratios["aspect_ratio"]
    assert_same(*both("PriorBox", *inputs, **common, **sizes, **ratios))
    steps = draw.one({}, {"step_w": 7.0, "step_h": 9.0})
    shapes = {"width": [5.0, 11.0], "height": [8.0, 3.0]}
    assert_same(*both("PriorBoxClustered", *inputs, **common, **shapes, **steps))


@seeds(24)
def test_detection_output(draw):
    images, count, classes = 2, 20, 3
    shared, encoded, normalized, by_prior = (draw.one(0, 1) for _ in range(4))
    shared |= by_prior
    corner = draw.uniform(0, 0.7, count, 2)
    boxes = np.hstack([corner, corner + draw.uniform(0.1, 0.4, count, 2)])
    if not normalized:
        boxes, encoded = np.column_stack([np.zeros(count, "f"), boxes * f32([40, 30, 40, 30])]), 1
    priors = np.stack([boxes.ravel(), draw.uniform(0.1, 0.2, boxes.size)])[None, : 2 - encoded]
    offsets = 0.03 * draw.normal(images, count * 4 * (1 if shared else classes))
    # OpenVINO divides refined priors by the image's size twice.
    refinement = (draw.uniform(0, 1, images, count * 2), offsets[::-1].copy()) if normalized else ()
    ours, theirs = both(
        "DetectionOutput",
        *(offsets, draw.uniform(0, 1, images, count * classes), priors, *draw.one((), refinement)),
        nms_threshold=0.3,
        confidence_threshold=0.2,
        objectness_score=0.3,
        code_type=draw.one("CORNER", "caffe.PriorBoxParameter.CENTER_SIZE"),
        top_k=draw.one(-1, 8),
        keep_top_k=draw.one(-1, 5, 50),
        share_location=shared,
        variance_encoded_in_target=encoded,
        clip_before_nms=draw.one(0, 1),
        clip_after_nms=draw.one(0, 1),
        normalized=normalized,
        input_width=40,
        input_height=30,
        decrease_label_id=by_prior,
    )
    assert_same(ours, theirs)
