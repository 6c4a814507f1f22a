"""Text to speech, and the encoder of a speech recogniser that listens to it."""

import json
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly
from transformers import WhisperFeatureExtractor, WhisperModel

from benchmarks import peers
from benchmarks.tensors import Array, Feed
from benchmarks.zoo import Cases
from benchmarks.zoo.export import BATCH, export

# "The quick brown fox jumps over the lazy dog, and then it sleeps in the sun."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɪt slˈiːps ɪnðə sˈʌn."  # noqa: RUF001


def piper(path: Path) -> Cases:
    shutil.copyfile(piper_file(".onnx"), path)
    return {"sentence": piper_feed()}


def whisper_encoder(path: Path) -> Cases:
    repo = "openai/whisper-tiny"
    model = WhisperModel.from_pretrained(repo).encoder
    extract = WhisperFeatureExtractor.from_pretrained(repo)
    feed = dict(extract(speech(), sampling_rate=16000, return_tensors="np"))
    axes = {"input_features": BATCH, "last_hidden_state": BATCH}
    export(path, model, feed, axes, lambda x: model(x).last_hidden_state)
    return {"b1": feed}


def piper_file(suffix: str) -> Path:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
    return Path(hf_hub_download("rhasspy/piper-voices", voice + suffix))


def piper_feed() -> Feed:
    config = piper_file(".onnx.json")
    table = json.loads(config.read_text("utf-8"))["phoneme_id_map"]
    ids = [i for p in "^" + PHONEMES for i in table[p] + table["_"]] + table["$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # noise, length, duration noise
    }


def speech() -> Array:
    """A sentence spoken by Piper, at 16 kHz."""
    audio = peers.reference(piper_file(".onnx")).run(None, piper_feed())[0]
    return np.asarray(resample_poly(audio.ravel(), 16000, 22050), np.float32)
