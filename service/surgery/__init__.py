"""Model surgery: `convert(model, Conversion(outputs=["pooled"], opset=17))`."""

from service.surgery.conversion import Conversion, ConversionError
from service.surgery.files import load, save
from service.surgery.pipeline import convert

__all__ = ["Conversion", "ConversionError", "convert", "load", "save"]
