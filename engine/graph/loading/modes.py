"""The values that attributes may take, which ONNX's schemas give only in prose.

An operator's function sees a wrong one at its first run, if the data lead it there, and a function
body from ONNX takes it for one of the right ones. So they are checked at load.
"""

from collections.abc import Collection, Mapping

from engine.graph.loading.call import Call
from engine.ops import resize, sampling, scatter, text
from engine.ops.axes import require_distinct
from engine.ops.choices import check_choice
from engine.ops.linear_algebra import einsum_terms

_LOSS = {"reduction": ("none", "sum", "mean")}

_MODES: Mapping[str, Mapping[str, Collection[str]]] = {
    "BitShift": {"direction": ("LEFT", "RIGHT")},
    "Cast": {"round_mode": ("up", "down", "nearest")},
    "Gelu": {"approximate": ("none", "tanh")},
    "GridSample": {"mode": sampling.TAPS, "padding_mode": ("zeros", "border", "reflection")},
    "ImageDecoder": {"pixel_format": ("RGB", "BGR", "Grayscale")},
    "LpPool": {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")},
    "NegativeLogLikelihoodLoss": _LOSS,
    "Pad": {"mode": ("constant", "reflect", "edge", "wrap")},
    "Resize": {
        "mode": (*resize.TAPS, "bilinear"),
        "nearest_mode": resize.ROUNDINGS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "coordinate_transformation_mode": (
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
            "tf_half_pixel_for_nn",
            "tf_crop_and_resize",
        ),
    },
    "RoiAlign": {
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    },
    "ScatterElements": {"reduction": scatter.UFUNCS},
    "SoftmaxCrossEntropyLoss": _LOSS,
    "StringNormalizer": {"case_change_action": text.CASE_CHANGES},
    "TensorScatter": {"mode": ("linear", "circular")},
    "Upsample": {"mode": (*resize.TAPS, "bilinear")},
}


def check_modes(call: Call) -> None:
    """For a call whose attributes have the types of its schema. Raises ValueError."""
    for name, allowed in _MODES.get(call.definition.name, {}).items():
        if name in call.attributes:
            check_choice(name, call.attributes[name].s.decode(), allowed)


def check_without_ranks(call: Call) -> None:
    """Faults that show even if ranks are unknown, when no shape rule runs. Raises ValueError."""
    if call.definition.is_standard("Einsum"):
        einsum_terms(call.attributes["equation"].s.decode(), len(call.inputs))
    elif call.definition.is_standard("Unsqueeze"):
        axes = _constant_axes(call)
        require_distinct(axes, axes)


def _constant_axes(call: Call) -> list[int]:
    if "axes" in call.attributes:
        return list(call.attributes["axes"].ints)
    axes = call.inputs[-1]
    return axes.constant.ravel().tolist() if axes and axes.constant is not None else []
