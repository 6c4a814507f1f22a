"""Throwaway servers on loopback: inferd at its defaults, and each peer at several settings."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from benchmarks import peers, zoo
from benchmarks.http.formats import DATATYPES, FORMATS

OURS = "inferd"

_HOST = "127.0.0.1"
_PATIENCE_SECONDS = 120
_PEER_CODE = Path(__file__).parent / "peers"


class ServerError(Exception):
    """The server did not start, or refused a request."""


class Setting(NamedTuple):
    copies: int = 1
    """Of each model. They divide the cores."""
    batch: int = 0

    def __str__(self) -> str:
        return f"{self.copies} {'copies' if self.copies > 1 else 'copy'}" + (
            ", batching" if self.batch else ""
        )


@dataclass(frozen=True)
class Launch:
    """What a server is started with."""

    models: Sequence[zoo.Model]
    setting: Setting
    environment: Path
    """A peer's virtual environment."""
    folder: Path
    port: int
    variables: dict[str, str]


Command = list[str | Path]


def _inferd(launch: Launch) -> Command:
    command: Command = [sys.executable, "-m", "service", "serve", "--device=cpu"]
    command += [f"--host={_HOST}", f"--port={launch.port}"]
    command += [f"--store={launch.folder / 'store'}", f"--cache-dir={launch.folder / 'cache'}"]
    return command + [f"{model.name}={model.path.absolute()}" for model in launch.models]


def _fastapi(launch: Launch) -> Command:
    command: Command = [launch.environment / "bin/uvicorn", "fastapi_app:app", "--no-access-log"]
    command += [f"--host={_HOST}", f"--port={launch.port}"]
    # A worker that is busy with a large body must not be taken for dead.
    return [*command, f"--workers={launch.setting.copies}", "--timeout-worker-healthcheck=120"]


def _mlserver(launch: Launch) -> Command:
    for model in launch.models:
        described = {"name": model.name, "implementation": "mlserver_model.Model"}
        (launch.folder / model.name).mkdir()
        (launch.folder / model.name / "model-settings.json").write_text(json.dumps(described))
    settings = {
        "host": _HOST,
        "http_port": launch.port,
        "grpc_port": _free_port(),
        "metrics_endpoint": None,
        "debug": False,
        "parallel_workers": launch.setting.copies if launch.setting.copies > 1 else 0,
    }
    (launch.folder / "settings.json").write_text(json.dumps(settings))
    return [launch.environment / "bin/mlserver", "start", launch.folder]


def _triton(launch: Launch) -> Command:
    """The real server with its Python back end, which is what `nvidia-pytriton` ships."""
    script = "import sysconfig as s; print(s.get_path('purelib'), s.get_config_var('LIBDIR'),"
    script += "s.get_python_version(), sep='\\n')"
    answer = subprocess.check_output([launch.environment / "bin/python", "-c", script], text=True)
    packages, python_library, version = answer.splitlines()
    home = Path(packages, "pytriton/tritonserver")
    stub = home / "python_backend_stubs" / version / "triton_python_backend_stub"
    shutil.copy(stub, home / "backends/python")
    repository = launch.folder / "repository"
    for model in launch.models:
        folder = repository / model.name
        (folder / "1").mkdir(parents=True)
        shutil.copy(_PEER_CODE / "triton_model.py", folder / "1/model.py")
        shutil.copy(_PEER_CODE / "onnx_model.py", folder / "1")
        (folder / "config.pbtxt").write_text(_triton_config(model, launch.setting))
    launch.variables["LD_LIBRARY_PATH"] = f"{packages}/nvidia_pytriton.libs:{python_library}"
    launch.variables["PATH"] = f"{launch.environment}/bin:{os.environ['PATH']}"  # picks its Python
    command: Command = [home / "bin/tritonserver", f"--model-repository={repository}"]
    command += [f"--backend-directory={home / 'backends'}"]
    command += [f"--http-address={_HOST}", f"--http-port={launch.port}"]
    return [*command, "--allow-grpc=false", "--allow-metrics=false"]


def _triton_config(model: zoo.Model, setting: Setting) -> str:
    def tensor(kind: str, value: Any) -> str:
        element = value.type.removeprefix("tensor(").removesuffix(")")
        datatype = DATATYPES[{"float": "float32", "double": "float64"}.get(element, element)]
        dims = [-1] * (len(value.shape) - bool(setting.batch))
        shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
        return f'{kind} {{ name: "{value.name}" data_type: TYPE_{datatype} {shape} }}'

    session = peers.reference(model.path)
    lines = ['backend: "python"', f"max_batch_size: {setting.batch}"]
    lines += [tensor("input", value) for value in session.get_inputs()]
    lines += [tensor("output", each) for each in session.get_outputs() if "map" not in each.type]
    lines.append(f"instance_group {{ count: {setting.copies} kind: KIND_CPU }}")
    return "\n".join([*lines, "dynamic_batching {}" if setting.batch else ""])


@dataclass(frozen=True)
class Server:
    command: Callable[[Launch], Command]
    formats: Sequence[str]
    packages: str = ""
    """For its virtual environment. The peers pin conflicting versions, so each has its own."""
    batch_sizes: Sequence[int] = (0,)

    def settings(self, cores: int) -> list[Setting]:
        if not self.packages:
            return [Setting()]
        return [Setting(n, batch) for n in sorted({1, cores}) for batch in self.batch_sizes]


SERVERS = {
    OURS: Server(_inferd, list(FORMATS)),
    # Triton refuses a request of more rows than its batch size.
    "triton": Server(_triton, ["v2-json", "v2-binary"], "nvidia-pytriton onnxruntime", (0, 16384)),
    "fastapi": Server(_fastapi, ["v2-json"], "fastapi uvicorn[standard] orjson onnxruntime"),
    # Its parallel workers cannot start on a later uvloop.
    "mlserver": Server(_mlserver, ["v2-json"], "mlserver uvloop<0.22 onnxruntime"),
}


def install(server: Server, environment: Path) -> None:
    """Make a peer's virtual environment, unless it is there."""
    done = environment / "installed"
    if server.packages and not done.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        command = [str(environment / "bin/pip"), "install", "--quiet", *server.packages.split()]
        subprocess.run(command, stdout=sys.__stderr__, check=True)
        done.touch()


@contextmanager
def serve(
    server: Server, setting: Setting, models: Sequence[zoo.Model], environment: Path, cores: int
) -> Iterator[httpx.Client]:
    """A client of a new server, which has every copy of every model loaded."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inferd-benchmark-")))
        # The user's own settings, such as keys or a store, are not for this server.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("INFERD_")}
        plan = {
            "models": {model.name: str(model.path.absolute()) for model in models},
            "threads": max(1, cores // setting.copies),
            "folder": str(folder),
        }
        if server.packages:
            variables |= {"PYTHONPATH": str(_PEER_CODE), "BENCHMARK_PLAN": json.dumps(plan)}
        launch = Launch(models, setting, environment.absolute(), folder, _free_port(), variables)
        log = stack.enter_context((folder / "log").open("w"))
        process = subprocess.Popen(
            server.command(launch),
            cwd=folder if server.packages else None,
            env=variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        stack.callback(_stop, process)
        url = f"http://{_HOST}:{launch.port}"
        # A kept connection would sit idle through a run, and a peer may be closing it just then.
        limits = httpx.Limits(max_keepalive_connections=0)
        client = httpx.Client(
            base_url=url, timeout=_PATIENCE_SECONDS, limits=limits, trust_env=False
        )
        stack.callback(client.close)
        _await_ready(client, process, launch, len(models) * setting.copies * bool(server.packages))
        yield client


def checked(reply: httpx.Response) -> httpx.Response:
    if not reply.is_success:
        raise ServerError(f"{reply.url.path} answered {reply.status_code}: {reply.text}")
    return reply


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _await_ready(
    client: httpx.Client, process: subprocess.Popen[bytes], launch: Launch, sessions: int
) -> None:
    """A peer with several workers answers once the first is up, so their sessions are counted."""
    paths = [f"/v2/models/{model.name}/ready" for model in launch.models] if sessions else []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(httpx.TransportError):
            loaded = len(list(launch.folder.glob("loaded-*"))) >= sessions
            if loaded and all(client.get(path).is_success for path in paths or ["/health/ready"]):
                return
        time.sleep(0.1)
    raise ServerError(f"the server did not start:\n{(launch.folder / 'log').read_text()[-8000:]}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # first, so that Triton gives back its shared memory
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
