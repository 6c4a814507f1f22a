"""Rows, text and images in, and embeddings or labels out. docs/processing.md is the manual."""

from service.processing.nodes import OWN, Variant
from service.processing.options import Options
from service.processing.processor import Processor

__all__ = ["OWN", "Options", "Processor", "Variant"]
