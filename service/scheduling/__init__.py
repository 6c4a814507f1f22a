"""What happens to an inference request between its protocol's decoding and encoding."""

from service.scheduling.exchange import Answer, Client, Exchange
from service.scheduling.inference import Inference

__all__ = ["Answer", "Client", "Exchange", "Inference"]
