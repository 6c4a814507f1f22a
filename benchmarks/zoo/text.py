"""English text for the models that read it, and its tokens."""

from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.tensors import Feed

MINILM = "Xenova/all-MiniLM-L6-v2"


SENTENCES = (
    "The ferry left the harbour an hour late because of the thick morning fog.",
    "Please reset my password.",
    "A good sourdough loaf needs little more than flour, water, salt and patience.",
    "Quarterly revenue rose by 12 percent, although shipping costs ate the gain.",
    "Why does the compiler reject this loop when the index is unsigned?",
    "She tuned the old piano by ear while the children argued in the kitchen.",
    "The patient reported a mild headache and was sent home the same evening.",
    "Glaciers carve wide valleys, and leave behind ridges of gravel called moraines.",
    "I loved the first half of the film, but the ending was a terrible mess.",
    "Tenants must give thirty days of written notice before moving out.",
    "The goalkeeper saved two penalties and the home crowd sang until midnight.",
    "Astronomers found water vapour in the atmosphere of a small, distant planet.",
)


def prose(words: int, seed: int = 0) -> str:
    """That many words of the sentences above, in a seeded order."""
    picks = np.random.default_rng(seed).integers(len(SENTENCES), size=words)
    return " ".join(" ".join(SENTENCES[i] for i in picks).split()[:words])


def tokenize(repo: str, texts: Sequence[str], limit: int) -> Feed:
    """Tokens cut at `limit` and padded to the longest row."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.enable_truncation(limit)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(texts))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }
