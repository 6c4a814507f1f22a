"""A throwaway `inferd serve` on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx

from benchmarks import zoo

_HOST = "127.0.0.1"
_PATIENCE_SECONDS = 120


class ServerError(Exception):
    """The server did not start, or refused a request."""


@contextmanager
def serve(threads: int) -> Iterator[httpx.Client]:
    """A one-connection client of a new server with an empty store."""
    port = _free_port()
    # The user's own settings, such as keys or a store, are not for this server.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("INFERD_")}
    environment["INFERD_CACHE_DIR"] = "off"
    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory(prefix="inferd-benchmark-"))
        command = [sys.executable, "-m", "service", "serve", f"--host={_HOST}", f"--port={port}"]
        command += [f"--store={store}", "--device=cpu", f"--threads={threads}"]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        client = httpx.Client(
            base_url=f"http://{_HOST}:{port}",
            limits=httpx.Limits(max_connections=1),
            timeout=_PATIENCE_SECONDS,
            trust_env=False,
        )
        stack.callback(client.close)
        _await_ready(client, process)
        yield client


def upload(client: httpx.Client, model: zoo.Model) -> None:
    parts = [("model", model.path), *(("files", path) for path in model.external_data())]
    with ExitStack() as stack:
        files = [
            (field, (path.name, stack.enter_context(path.open("rb")))) for field, path in parts
        ]
        checked(client.put(f"/models/{model.name}", files=files))


def checked(reply: httpx.Response) -> httpx.Response:
    if not reply.is_success:
        raise ServerError(f"{reply.url.path} answered {reply.status_code}: {reply.text}")
    return reply


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _await_ready(client: httpx.Client, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if process.poll() is not None:
            raise ServerError(f"the server exited with status {process.returncode}")
        with suppress(httpx.TransportError):
            if client.get("/health/ready").is_success:
                return
        time.sleep(0.1)
    raise ServerError(f"the server was not ready after {_PATIENCE_SECONDS} seconds")
