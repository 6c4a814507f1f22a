"""Runs the conformance cases and traps on a GPU, then times seeded models beside PyTorch.

It exits with 1 if a check fails, or if any engine fails a case or answers it wrongly.
"""

import argparse
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import torch

from benchmarks.comparison import Outcome
from benchmarks.gpu.measurement import TOLERANCES, Result, measure
from benchmarks.gpu.models import ARCHITECTURES, FULL, SMALL, Model
from benchmarks.gpu.table import Table, describe_device
from engine.cpu.threads import available_cores

PARTS = ("checks", *ARCHITECTURES)
ROOT = Path(__file__).parents[2]
CHECKS_SECONDS = 330
"""Leaves time for the models within eight minutes."""


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    names = [name for name in options.parts if name != "checks"]
    with tempfile.TemporaryDirectory() as scratch, Worker() as worker:
        folder = (options.models or Path(scratch)) / ("small" if options.small else "")
        folder.mkdir(parents=True, exist_ok=True)
        models = [
            Model(name, precision, SMALL if options.small else FULL, folder)
            for name, precision in dict.fromkeys(product(names, options.precision))
        ]
        device = worker.pool.submit(describe_device, options.device)
        passed = _check_and_export(models, options)
        print(f"- device: {device.result()}", flush=True)
        if models:
            passed &= _time(models, worker, options)
    if not passed:
        print("Some checks or cases failed.", file=sys.stderr)
    return 0 if passed else 1


class Worker:
    """The process that holds the device. A fatal CUDA error or a crash costs only one case."""

    def __enter__(self) -> "Worker":
        self.pool = _processes(1)
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown()

    def measure(self, model: Model, batch: int, options: argparse.Namespace) -> Result:
        settings = (options.device, options.seconds, options.profile)
        try:
            return self.pool.submit(measure, model, batch, *settings).result()
        except Exception as failure:
            traceback.print_exc(limit=0)  # Its cause holds the other process's frames.
            self.pool.shutdown()
            self.pool = _processes(1)
            return Result({"all engines": Outcome(problem=repr(failure), answered=False)})


def _processes(count: int) -> ProcessPoolExecutor:
    # Spawned, because CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, _start_process, (available_cores() // count,))


def _start_process(threads: int) -> None:
    faulthandler.enable()
    torch.set_num_threads(threads)  # By itself it overlooks a container's share of the cores.


def _check_and_export(models: Sequence[Model], options: argparse.Namespace) -> bool:
    """Both at once, and both over before anything is timed. True unless a check failed."""
    missing = [model for model in models if not model.path.exists()]
    with _processes(min(len(missing), available_cores()) or 1) as pool:
        exports = [pool.submit(model.export) for model in missing]
        passed = "checks" not in options.parts or _run_checks(options.device)
    for export in exports:
        if failure := export.exception():  # Its cases will fail for want of the file.
            traceback.print_exception(failure, limit=0)
    return passed


def _run_checks(device: str) -> bool:
    command = [sys.executable, "-m", "tests.engine.on_device", device]
    with subprocess.Popen(command, cwd=ROOT, process_group=0) as checks:
        try:
            return checks.wait(CHECKS_SECONDS) == 0
        except subprocess.TimeoutExpired:
            print(f"The checks were stopped after {CHECKS_SECONDS} s.", file=sys.stderr)
            return False
        finally:
            if checks.returncode is None:
                os.killpg(checks.pid, signal.SIGKILL)  # with the processes that it started


def _time(models: Sequence[Model], worker: Worker, options: argparse.Namespace) -> bool:
    table = Table(options.device)
    passed = True
    for model, batch in product(models, options.batch):
        result = worker.measure(model, batch, options)
        table.add(f"{model} b{batch}", result)
        passed &= not any(outcome.problem for outcome in result.outcomes.values())
    table.finish()
    return passed


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=PARTS, metavar="PART", help=f"any of {', '.join(PARTS)}")
    add("--precision", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    add("--batch", nargs="+", type=int, default=[1, 32], metavar="N", help="default: 1 32")
    add(
        "--seconds",
        type=float,
        default=0.2,
        metavar="S",
        help="of timing for each contender on each case (default: %(default)s)",
    )
    add("--profile", action="store_true", help="also print where our time goes")
    add("--models", type=Path, metavar="DIR", help="keep the exports here, and use those found")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries out this command")
    add("--small", action="store_true", help="tiny models, to try out this command")
    options = parser.parse_args(arguments)
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(PARTS)}")
    if min(options.batch) < 1:
        parser.error(f"--batch must be at least 1, not {min(options.batch)}")
    if not options.seconds >= 0:
        parser.error(f"--seconds must be at least 0, not {options.seconds}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no GPU")
    if options.device == "cuda" and find_spec("cupy") is None:
        parser.error("CuPy is not installed")
    return options
