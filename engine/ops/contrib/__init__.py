"""Operators from outside the ONNX standard, most of them spelled out in standard ones."""
