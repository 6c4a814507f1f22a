"""`inferd serve`."""

import asyncio
import logging
import socket
from argparse import Namespace

import uvicorn

from service.app import App
from service.errors import ServiceError
from service.settings import Settings

logger = logging.getLogger("inferd")

# Longer than proxies and clients keep a connection, so that they are the ones to close it.
_IDLE_SECONDS = 75


def run(arguments: Namespace) -> None:
    settings = Settings.from_arguments(arguments)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
    with _listen(settings.host, settings.port) as listener:
        app = App(settings)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            lifespan="on",
            ws="none",
        )
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(_serve(app, uvicorn.Server(config), listener))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise ServiceError(f"cannot listen on {host} port {port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _serve(app: App, server: uvicorn.Server, listener: socket.socket) -> None:
    """Answer the probes while the first models load, and stop if one of them cannot."""
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def report(start: asyncio.Task[None]) -> None:
        if app.is_ready:
            logger.info("Ready on %s", url)
        else:
            server.should_exit = True

    app.start().add_done_callback(report)
    await server.serve([listener])
    if not app.start().cancelled():
        await app.start()  # raises what stopped it
