"""`inferd serve`."""

import asyncio
import multiprocessing
import socket
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor

from engine import resolve_device
from service import logs
from service.errors import ServiceError
from service.settings import Settings
from service.setup import set_up
from service.workers.supervisor import Supervisor

_BACKLOG = 2048


def run(arguments: Namespace) -> None:
    settings = Settings.from_arguments(arguments)
    logs.configure(settings.log_format)
    with _listen(settings.host, settings.port) as listener:
        setup = set_up(settings, _resolve_elsewhere(settings.device))
        asyncio.run(Supervisor(setup, listener).serve())


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise ServiceError(f"cannot listen on {host} port {port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _resolve_elsewhere(device: str) -> str:
    """A process that has so much as looked for a GPU cannot fork a child that uses one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(resolve_device, device).result()
