"""The models and shorthands that tests of GPU sessions share."""

import numpy as np

from engine import Session
from tests.engine.cpu.networks import IMAGES, TEXT, image_feeds, text_feeds
from tests.engine.models import model

NETWORKS = [(IMAGES, image_feeds(2, 9, 12)), (TEXT, text_feeds(2, 7))]


def on(device, proto):
    return Session(proto.SerializeToString(), device)


def uploaded(gpu, feeds):
    return {name: gpu.cupy.asarray(x) for name, x in feeds.items()}


OUTER = model("(float[N, 1] a, float[1, N] b) => (y) { y = Add(a, b) }")


def outer_feeds(length):
    return {"a": np.ones((length, 1), "f"), "b": np.ones((1, length), "f")}
