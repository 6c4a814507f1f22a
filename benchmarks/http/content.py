"""Requests that carry a sentence or a photo, with answers worked out apart from the service."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import scipy.special
from huggingface_hub import hf_hub_download
from PIL import Image

from benchmarks import peers, zoo
from benchmarks.tensors import Feed
from benchmarks.zoo.text import MINILM, prose, tokenize

Examples = list[tuple[Feed, Feed]]
"""What each request carries, and its right answer."""

_SIDE = 224


def sentences(model: zoo.Model) -> Examples:
    """32 of mixed length. The model gets side files that make it a sentence encoder."""
    shutil.copyfile(hf_hub_download(MINILM, "tokenizer.json"), model.folder / "tokenizer.json")
    _write(model.folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    reference, examples = peers.reference(model.path), []
    lengths = np.random.default_rng(0).permutation(np.geomspace(3, 120, 32).astype(int))
    for seed, words in enumerate(lengths):
        text = prose(words, seed)
        mean = reference.run(None, tokenize(MINILM, [text], 512))[0].mean(axis=1)
        examples.append(({"text": np.array(text)}, {"embedding": mean / np.linalg.norm(mean)}))
    return examples


def photo(model: zoo.Model) -> Examples:
    """A JPEG of 640x480. The model gets side files that make it give its best five scores."""
    random = np.random.default_rng(0)
    blotches = Image.fromarray(random.integers(32, 224, (12, 16, 3), np.uint8)).resize((640, 480))
    grainy = np.asarray(blotches) + random.normal(0, 6, (480, 640, 1))
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=90
    )

    pixels = np.asarray(Image.open(file).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    tensor = (pixels / 127.5 - 1).transpose(2, 0, 1)[None].astype(np.float32)
    (logits,) = peers.reference(model.path).run(None, {"pixel_values": tensor})
    best = np.sort(scipy.special.softmax(logits, axis=1))[:, :-6:-1]

    processor = {"image_processor_type": "ViTImageProcessor", "size": _SIDE}
    _write(model.folder / "preprocessor_config.json", processor)
    labels = {index: f"class {index}" for index in range(logits.shape[1])}
    _write(model.folder / "config.json", {"id2label": labels})
    return [({"jpeg": np.frombuffer(file.getvalue(), np.uint8)}, {"scores": best})]


def _write(path: Path, settings: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))
