"""The model behind `inferd serve --demo`. `train.py` makes it."""

from pathlib import Path

DEMO_MODEL = Path(__file__).with_name("iris.onnx")
