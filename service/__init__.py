"""The HTTP service: stores ONNX models and answers requests with the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from service.app import App
    from service.settings import Settings

__all__ = ["create_app"]
__version__ = "0.1.0"


def create_app(settings: Settings | None = None) -> App:
    """Open the store and return the ASGI app. Settings default to the INFERD_ variables."""
    # Imported late so that `inferd --help` does not wait for FastAPI and the engine.
    from engine import resolve_device
    from service.app import App
    from service.settings import Settings
    from service.setup import set_up
    from service.workers.peers import Peers

    settings = settings or Settings()
    return App(set_up(settings, resolve_device(settings.device)), Peers())
