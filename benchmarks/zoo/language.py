"""A language model with a key-value cache, and a recurrent tagger."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import DynamicCache, GPT2LMHeadModel

from benchmarks.tensors import Feed
from benchmarks.zoo import Cases
from benchmarks.zoo.export import BATCH, BATCH_SEQ, export
from benchmarks.zoo.text import MINILM, prose, tokenize


def distilgpt2(path: Path) -> Cases:
    repo = "distilbert/distilgpt2"
    model = GPT2LMHeadModel.from_pretrained(repo, attn_implementation="eager").eval()
    slots = [f"{i}.{kind}" for i in range(6) for kind in ("key", "value")]
    tokens = tokenize(repo, [prose(129)], 129)["input_ids"]

    def step(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        # transformers builds its own causal mask with vmap, which cannot be traced.
        keys = torch.arange(mask.shape[1])
        seen = (keys <= keys[past[0].shape[2] :, None]) & mask[:, None, None].bool()
        bias = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
        out = model(ids, cache, attention_mask=bias, position_ids=positions)
        return out.logits, *(t for c in cache.layers for t in (c.keys, c.values))

    def feed(start: int, stop: int) -> Feed:
        past = [np.zeros((1, 12, 0, 64), np.float32)] * len(slots)
        if start:
            _, *present = step(*map(torch.from_numpy, feed(0, start).values()))
            past = [t.detach().numpy() for t in present]
        return {
            "input_ids": tokens[:, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop, dtype=np.int64)[None],
        } | {f"past_key_values.{s}": p for s, p in zip(slots, past, strict=True)}

    axes = dict.fromkeys(["input_ids", "position_ids", "logits"], BATCH_SEQ)
    axes["attention_mask"] = BATCH | {1: "total"}
    axes |= {f"past_key_values.{s}": BATCH | {2: "past"} for s in slots}
    axes |= {f"present.{s}": BATCH | {2: "total"} for s in slots}
    export(path, model, feed(4, 7), axes, step)
    return {"prefill_32": feed(0, 32), "decode_past_128": feed(128, 129)}


def lstm(path: Path) -> Cases:
    torch.manual_seed(0)
    embed, tag = nn.Embedding(30522, 128), nn.Linear(512, 17)
    rnn = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)
    ids = tokenize(MINILM, [prose(64, i) for i in range(16)], 64)["input_ids"]
    cases = {"b1_s64": {"input_ids": ids[:1]}, "b16_s64": {"input_ids": ids}}
    axes = {"input_ids": BATCH_SEQ, "logits": BATCH_SEQ}
    model = nn.ModuleList([embed, rnn, tag])
    export(path, model, cases["b1_s64"], axes, lambda x: tag(rnn(embed(x))[0]))
    return cases
