"""Image classifiers, and a style-transfer net."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_sample_images
from torch import nn
from transformers import (
    MobileNetV2Config,
    MobileNetV2ForImageClassification,
    ResNetForImageClassification,
    ViTForImageClassification,
)

from benchmarks.tensors import Array
from benchmarks.zoo import Cases
from benchmarks.zoo.export import BATCH, export


def resnet50(path: Path) -> Cases:
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export_classifier(path, model)


def mobilenetv2(path: Path) -> Cases:
    torch.manual_seed(0)
    config = MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = settle(MobileNetV2ForImageClassification(config), imagenet(8))
    return {"b1": export_classifier(path, model)["b1"]}


def vit(path: Path) -> Cases:
    """Through the dynamo exporter, with its weights as external data."""
    pixels = photos(2) * 2 - 1
    torch.onnx.export(
        ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval(),
        (torch.from_numpy(pixels),),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=(BATCH,),
        dynamo=True,
        external_data=True,
    )
    return {"b1": {"pixel_values": pixels[:1]}}


def style(path: Path) -> Cases:
    torch.manual_seed(0)

    def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[Any]:
        norm = nn.InstanceNorm2d(outputs, affine=True)
        nn.init.normal_(norm.weight, 1, 0.1)
        nn.init.normal_(norm.bias, 0, 0.1)
        pad = nn.ReflectionPad2d(size // 2)
        return [pad, nn.Conv2d(inputs, outputs, size, stride), norm, nn.ReLU()]

    down = nn.Sequential(*conv(3, 16, 9), *conv(16, 32, 3, 2), *conv(32, 64, 3, 2))
    blocks = [nn.Sequential(*conv(64, 64), *conv(64, 64)[:3]) for _ in range(5)]
    grow = nn.Upsample(scale_factor=2)
    up = nn.Sequential(grow, *conv(64, 32), grow, *conv(32, 16), *conv(16, 3, 9)[:2])

    def call(x: Any) -> Any:
        x = down(x)
        for block in blocks:
            x = x + block(x)
        return up(x)

    feed = {"input": photos(1, 256, 256) * 255}
    axes = {"input": BATCH, "output": BATCH}
    export(path, nn.ModuleList([down, *blocks, up]), feed, axes, call)
    return {"b1": feed}


def export_classifier(path: Path, model: Any) -> Cases:
    """Export a transformers image classifier; its cases are batches of 1 and 8."""
    cases = {f"b{n}": {"pixel_values": imagenet(n)} for n in (1, 8)}
    axes = {"pixel_values": BATCH, "logits": BATCH}
    export(path, model, cases["b1"], axes, lambda x: model(x).logits)
    return cases


def settle(model: Any, images: Array) -> Any:
    """Make an untrained net look trained: no bias is 0 and activations stay O(1)."""
    with torch.no_grad():
        for vector in (p for p in model.parameters() if p.ndim == 1):
            vector += 0.1 * torch.randn_like(vector)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        model.train()(torch.from_numpy(images))
    return model.eval()


def photos(batch: int, height: int = 224, width: int = 224) -> Array:
    """Seeded crops of scikit-learn's sample photographs: NCHW, in [0, 1]."""
    images, rng, crops = load_sample_images().images, np.random.default_rng(0), []
    for i in range(batch):
        image = images[i % len(images)]
        y, x = rng.integers([image.shape[0] - height, image.shape[1] - width])
        crops.append(image[y : y + height, x : x + width].transpose(2, 0, 1))
    return np.ascontiguousarray(crops, np.float32) / 255


def imagenet(batch: int) -> Array:
    """The photographs, normalised as ImageNet classifiers expect."""
    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    pixels = photos(batch)
    return np.asarray((pixels - mean[:, None, None]) / std[:, None, None])
