"""Hugging Face's side files, read as options. Their defaults are those of transformers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from service.errors import BadOptionsError, quote
from service.processing.options import Resample

TOKENIZER = "tokenizer.json"
PREPROCESSOR = "preprocessor_config.json"
POOLING = "pooling_config.json"

Settings = dict[str, Any]

MAX_FILE_BYTES = 64 << 20
_NO_LIMIT = 10**9  # transformers writes 1e30 for a length that it does not know

_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CROPS = {"do_center_crop": True, "crop_size": 224}
_KEEPS_PROPORTIONS = {"ConvNext", "Bit", "CLIP", "MobileNetV1", "MobileNetV2"}
_PROCESSORS: dict[str, Settings] = {
    "ViT": {"size": 224, "resample": 2, **_HALVES},
    "Siglip": {"size": 224, "resample": 3, **_HALVES},
    "Segformer": {"size": 512, "resample": 2, **_IMAGENET},
    "DeiT": {"size": 256, "resample": 3, **_CROPS, **_HALVES},
    "Beit": {"size": 256, "resample": 3, **_CROPS, **_HALVES},
    "ConvNext": {"size": 384, "resample": 2, "crop_pct": 0.875, **_HALVES},
    "Bit": {"size": 224, "resample": 3, **_CROPS, **_OPENAI},
    "CLIP": {"size": 224, "resample": 3, **_CROPS, **_OPENAI},
    "MobileNetV1": {"size": 256, "resample": 2, **_CROPS, **_HALVES},
    "MobileNetV2": {"size": 256, "resample": 2, **_CROPS, **_HALVES},
}
_EVERY_PROCESSOR: Settings = {
    "do_resize": True,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
}
_NOT_ABOUT_PIXELS = {
    "image_processor_type", "feature_extractor_type", "processor_class", "_valid_processor_keys",
    "do_convert_rgb", "do_reduce_labels", "reduce_labels",
    "data_format", "default_to_square", "return_tensors", "device", "disable_grouping",
}  # fmt: skip
_CONVNEXT_STRETCHES_FROM = 384

_POOLINGS = {"mean_tokens": "mean", "mean": "mean", "cls_token": "first", "cls": "first"}
# These number their positions from just after the padding token's id.
_LIKE_ROBERTA = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}


class SideFiles:
    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files

    def __contains__(self, name: str) -> bool:
        return name in self._files

    @property
    def may_describe_steps(self) -> bool:
        return any(name in self for name in (TOKENIZER, PREPROCESSOR, "config.json"))

    def text(self, name: str) -> str:
        if self._files[name].stat().st_size > MAX_FILE_BYTES:
            raise BadOptionsError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            return self._files[name].read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise BadOptionsError(f"{name} is not UTF-8 text") from None

    def json(self, name: str, kind: type = dict) -> Any:
        """Empty if there is no such file. A null is the same as a setting left out."""
        try:
            content = json.loads(self.text(name)) if name in self else kind()
        except (ValueError, RecursionError) as error:
            raise BadOptionsError(f"{name} is not JSON: {error}") from None
        if not isinstance(content, kind):
            raise BadOptionsError(f"{name} must hold {'a list' if kind is list else 'an object'}")
        if isinstance(content, dict):
            return {key: value for key, value in content.items() if value is not None}
        return content


def _refusal(file: str, name: str, value: object, remedy: str) -> BadOptionsError:
    return BadOptionsError(
        f"{file} sets {quote(name)} to {quote(value)}, which inferd cannot honour; {remedy}"
    )


# Text


def text_settings(files: SideFiles) -> Settings:
    """But for the length limit. tokenizer.json's own is an accident of how it was saved."""
    tokenizer = files.json("tokenizer_config.json")
    return {
        "cut": "start" if tokenizer.get("truncation_side") == "left" else "end",
        "lowercase": files.json("sentence_bert_config.json").get("do_lower_case", False),
        "pad_id": max(files.json("config.json").get("pad_token_id", 0), 0),
    }


def trained_length(files: SideFiles) -> int | None:
    """The limit that sentence-transformers would use, if it has its own."""
    length: int | None = files.json("sentence_bert_config.json").get("max_seq_length")
    return length


def tokenizer_length(files: SideFiles) -> int | None:
    length = files.json("tokenizer_config.json").get("model_max_length", _NO_LIMIT)
    return int(length) if length < _NO_LIMIT else None


def positions(files: SideFiles) -> int | None:
    config = files.json("config.json")
    count: int | None = config.get("max_position_embeddings", config.get("n_positions"))
    if count is None or count <= 0:
        return None
    is_offset = config.get("model_type") in _LIKE_ROBERTA
    return count - config.get("pad_token_id", 1) - 1 if is_offset else count


# Outputs


def check_embedding_steps(files: SideFiles, *, are_in_the_model: bool) -> None:
    """Refuse whatever else sentence-transformers would do, since the vectors would differ."""
    remedy = "leave that file out to go without it"
    for module in _modules(files):
        if not are_in_the_model and module not in ("Transformer", "Pooling", "Normalize"):
            raise _refusal("modules.json", "type", module, remedy)
    prompts = files.json(file := "config_sentence_transformers.json")
    if prompts.get("prompts", {}).get(name := prompts.get("default_prompt_name")):
        raise _refusal(file, "default_prompt_name", name, remedy)


def pooling(files: SideFiles) -> str | None:
    if POOLING not in files:
        return None
    config = files.json(POOLING)
    flags = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
    named = config.get("pooling_mode", [flag.removeprefix("pooling_mode_") for flag in flags])
    modes = named if isinstance(named, list) else [named]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise _refusal(POOLING, "pooling_mode", modes, "set output.pooling (--pooling)")
    return _POOLINGS[modes[0]]


def normalizes(files: SideFiles) -> bool:
    return "modules.json" not in files or "Normalize" in _modules(files)


def _modules(files: SideFiles) -> list[str]:
    return [module["type"].rpartition(".")[2] for module in files.json("modules.json", list)]


def labels(files: SideFiles) -> list[str] | None:
    names = files.json("config.json").get("id2label")
    if not names:
        return None
    if names.keys() != set(map(str, range(len(names)))):
        raise _refusal("config.json", "id2label", list(names), "its keys must count from 0")
    return [names[str(index)] for index in range(len(names))]


def is_classifier(files: SideFiles) -> bool:
    """Other models' configurations have labels too, which mean nothing."""
    config = files.json("config.json")
    names = config.get("architectures", ["Classification"])
    return "id2label" in config and any("Classification" in name for name in names)


def activation(files: SideFiles) -> str | None:
    """As transformers' pipelines and sentence-transformers' CrossEncoder choose it."""
    config = files.json("config.json")
    old_spelling = config.get("sbert_ce_default_activation_function")
    if function := config.get("sentence_transformers", {}).get("activation_fn", old_spelling):
        known = {"Identity": "none", "Sigmoid": "sigmoid"}
        if (name := function.rpartition(".")[2]) not in known:
            raise _refusal("config.json", "activation_fn", function, "set output.activation")
        return known[name]
    by_problem = {"regression": "none", "multi_label_classification": "sigmoid"}
    return by_problem.get(config.get("problem_type"))


# Images


def image_settings(files: SideFiles) -> Settings:
    given = files.json(PREPROCESSOR)
    family = _processor_family(given, files)
    config = _EVERY_PROCESSOR | _PROCESSORS[family]
    for name, value in given.items():
        if value and name not in config and name not in _NOT_ABOUT_PIXELS:
            raise _image_refusal(name, value)
    config |= given

    filters = dict(enumerate(get_args(Resample)))  # in the order of Pillow's numbers
    if config["resample"] not in filters:
        raise _image_refusal("resample", config["resample"])
    settings: Settings = {"resample": filters[config["resample"]], "channels": "rgb"}
    if config["do_resize"]:
        settings |= _resizing(config, family)
    if config.get("do_center_crop"):
        settings["crop"] = _height_and_width(config, "crop_size")
    settings["scale"] = config["rescale_factor"] if config["do_rescale"] else 1
    if config["do_normalize"]:
        for name in ("mean", "std"):
            value = config[f"image_{name}"]
            settings[name] = value if isinstance(value, list) else [value]
    return settings


def _processor_family(given: Settings, files: SideFiles) -> str:
    """The same settings mean different things to different classes."""
    key = "image_processor_type" if "image_processor_type" in given else "feature_extractor_type"
    # The oldest files name no class, and leave it to the model's type.
    name = given.get(key) or files.json("config.json").get("model_type", "")
    stem = name.removesuffix("Fast").removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
    for family in _PROCESSORS:
        if family.lower() == stem.lower().replace("_", ""):
            return family
    raise _image_refusal(key if key in given else "image_processor_type", name or None)


def _resizing(config: Settings, family: str) -> Settings:
    size = config["size"]
    if isinstance(size, int) and family in _KEEPS_PROPORTIONS:
        size = {"shortest_edge": size}
    if not (isinstance(size, dict) and size.get("shortest_edge")):
        return {"size": _height_and_width(config, "size")}
    if sum(map(bool, size.values())) > 1:
        raise _image_refusal("size", size)
    edge = size["shortest_edge"]
    if family != "ConvNext":
        return {"shortest_edge": edge}
    if edge >= _CONVNEXT_STRETCHES_FROM:
        return {"size": [edge, edge]}
    return {"shortest_edge": int(edge / config["crop_pct"]), "crop": [edge, edge]}


def _height_and_width(config: Settings, name: str) -> list[int]:
    match config[name]:
        case int(side):
            return [side, side]
        case {"height": int(height), "width": int(width)} | [int(height), int(width)]:
            return [height, width]
    raise _image_refusal(name, config[name])


def _image_refusal(name: str, value: object) -> BadOptionsError:
    return _refusal(PREPROCESSOR, name, value, "describe the steps in the 'image' option")
