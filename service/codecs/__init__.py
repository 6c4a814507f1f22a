"""Tensors to and from bytes. A new wire format is one module, and one entry in FORMATS."""

from service.codecs.format import Format, Reply
from service.codecs.negotiation import FORMATS, reply_format, request_format

__all__ = ["FORMATS", "Format", "Reply", "reply_format", "request_format"]
