"""The Open Inference Protocol, as Triton's and KServe's clients speak it. See docs/triton.md."""

from service.v2.infer import INFER_PATH, V2Exchange, answer
from service.v2.routes import probes, router

__all__ = ["INFER_PATH", "V2Exchange", "answer", "probes", "router"]
