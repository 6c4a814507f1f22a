"""BERT, GPT-2, ViT and ResNet for inference, in plain PyTorch."""

# mypy: disable-error-code="misc"
# (torch is not read for types, so its Module is Any)

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 1000
PATCH = 16
MASKED = -10_000.0


@dataclass(frozen=True)
class Size:
    """The defaults give BERT-base, GPT-2 small, ViT-B/16 and ResNet-50."""

    width: int = 768
    heads: int = 12
    layers: int = 12
    tokens: int = 128
    bert_words: int = 30522
    gpt2_words: int = 50257
    pixels: int = 224
    channels: int = 64
    stages: tuple[int, ...] = (3, 4, 6, 3)


class Block(nn.Module):
    """A transformer layer."""

    def __init__(
        self, size: Size, *, norm_first: bool, causal: bool = False, gelu: str = "none"
    ) -> None:
        super().__init__()
        width = size.width
        self.heads, self.head_width = size.heads, width // size.heads
        self.norm_first, self.causal = norm_first, causal
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(gelu), nn.Linear(4 * width, width)
        )
        self.mlp_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.attention_norm(x), mask)
            return x + self.mlp(self.mlp_norm(x))
        x = self.attention_norm(x + self.attend(x, mask))
        return self.mlp_norm(x + self.mlp(x))

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        batch, length, width = x.shape
        query, key, value = (
            part.view(batch, length, self.heads, self.head_width).transpose(1, 2)
            for part in self.query_key_value(x).split(self.heads * self.head_width, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, is_causal=self.causal and mask is None
        )
        return self.projection(mixed.transpose(1, 2).reshape(batch, length, width))


class Bert(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words = nn.Embedding(size.bert_words, size.width)
        self.positions = nn.Embedding(512, size.width)
        self.token_types = nn.Embedding(2, size.width)
        self.norm = nn.LayerNorm(size.width)
        self.blocks = nn.ModuleList(Block(size, norm_first=False) for _ in range(size.layers))
        self.pooler = nn.Linear(size.width, size.width)

    def forward(self, ids: Tensor, attended: Tensor, types: Tensor) -> tuple[Tensor, ...]:
        positions = self.positions.weight[: ids.shape[1]]
        x = self.norm(self.words(ids) + self.token_types(types) + positions)
        mask = (1 - attended[:, None, None, :].to(x.dtype)) * MASKED
        for block in self.blocks:
            x = block(x, mask)
        return x, self.pooler(x[:, 0]).tanh()


class Gpt2(nn.Module):
    """Reads a whole prompt, and gives the logits at every position."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words = nn.Embedding(size.gpt2_words, size.width)
        self.positions = nn.Embedding(1024, size.width)
        self.blocks = nn.ModuleList(
            Block(size, norm_first=True, causal=True, gelu="tanh") for _ in range(size.layers)
        )
        self.norm = nn.LayerNorm(size.width)

    def forward(self, ids: Tensor) -> tuple[Tensor, ...]:
        length = ids.shape[1]
        x = self.words(ids) + self.positions.weight[:length]
        # The exporter writes `is_causal` as a float32 mask, which makes a float16 model invalid.
        mask = x.new_full((length, length), MASKED).triu(1) if torch.jit.is_tracing() else None
        for block in self.blocks:
            x = block(x, mask)
        return (functional.linear(self.norm(x), self.words.weight),)


class Vit(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, size.width, PATCH, stride=PATCH)
        self.class_token = nn.Parameter(torch.randn(1, 1, size.width))
        self.positions = nn.Embedding((size.pixels // PATCH) ** 2 + 1, size.width)
        self.blocks = nn.Sequential(*(Block(size, norm_first=True) for _ in range(size.layers)))
        self.norm = nn.LayerNorm(size.width)
        self.classifier = nn.Linear(size.width, CLASSES)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        class_tokens = self.class_token.expand(pixels.shape[0], -1, -1)
        x = self.blocks(torch.cat([class_tokens, patches], dim=1) + self.positions.weight)
        return (self.classifier(self.norm(x[:, 0])),)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * inner
        self.branch = nn.Sequential(
            _convolution(inputs, inner, 1),
            nn.ReLU(inplace=True),
            _convolution(inner, inner, 3, stride),
            nn.ReLU(inplace=True),
            # Faint, or each block would double the variance and float16 would run out of range.
            _convolution(inner, outputs, 1, gain=0.25),
        )
        self.shortcut = (
            nn.Identity() if inputs == outputs else _convolution(inputs, outputs, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    """Each batch normalisation is folded into the weights and bias of its convolution."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        channels = size.channels
        self.features = nn.Sequential(
            _convolution(3, channels, 7, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        for stage, blocks in enumerate(size.stages):
            inner = size.channels * 2**stage
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                self.features.append(Bottleneck(channels, inner, stride))
                channels = 4 * inner
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(channels, CLASSES)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.classifier(self.pool(self.features(pixels)).flatten(1)),)


def _convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, gain: float = 2**0.5
) -> nn.Conv2d:
    """The default gain makes up for a ReLU, so that the picture still shows in the last layer."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)
    nn.init.normal_(layer.weight, std=gain / (inputs * kernel**2) ** 0.5)
    return layer
