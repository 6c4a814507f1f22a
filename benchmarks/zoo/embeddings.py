"""A sentence encoder as people download it, in three precisions and with pooling."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from benchmarks.zoo import Cases
from benchmarks.zoo.text import MINILM, prose, tokenize


def minilm(path: Path, file: str = "model.onnx") -> Cases:
    shutil.copyfile(hf_hub_download(MINILM, f"onnx/{file}"), path)
    words = np.random.default_rng(0).permutation(np.geomspace(3, 120, 32).astype(int))
    return {
        "b1_s16": tokenize(MINILM, [prose(16)], 16),
        "b1_s128": tokenize(MINILM, [prose(128)], 128),
        "b32_ragged": tokenize(MINILM, [prose(n, i) for i, n in enumerate(words)], 128),
    }


def minilm_int8(path: Path) -> Cases:
    return minilm(path, "model_quantized.onnx")


def minilm_fp16(path: Path) -> Cases:
    cases = minilm(path)
    half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    OnnxModel(half).save_model_to_file(str(path))  # also sorts the new Cast nodes
    return cases


def minilm_pooled(path: Path) -> Cases:
    """One embedding per sentence: the mean over real tokens, so padded ones never matter."""
    cases = minilm(path)
    model = onnx.load(path)
    head = onnx.parser.parse_graph("""pool () => (float[batch_size,384] embedding) {
        pool_mask = Cast <to = 1> (attention_mask)
        pool_weights = Unsqueeze <axes = [2]> (pool_mask)
        pool_real = Mul(last_hidden_state, pool_weights)
        pool_sum = ReduceSum <axes = [1], keepdims = 0> (pool_real)
        pool_count = ReduceSum <axes = [1], keepdims = 0> (pool_weights)
        embedding = Div(pool_sum, pool_count)
    }""")
    model.graph.node.extend(head.node)
    model.graph.output[0].CopyFrom(head.output[0])
    onnx.save(model, path)
    return {name: cases[name] for name in ("b1_s16", "b32_ragged")}
