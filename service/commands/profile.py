"""`inferd profile`."""

import re
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine import Session, ValueSpec
from service.codecs.arrays import Array, family
from service.codecs.numpy_format import NPZ
from service.commands.table import print_table
from service.errors import BadInputError, quote, quote_all
from service.settings import Settings

_MIN_RUNS, _MAX_RUNS = 3, 101
_SECONDS = 1.0


def run(arguments: Namespace) -> None:
    settings = Settings.from_arguments(arguments)
    session = Session(arguments.model, settings.device, settings.threads, zip_maps=False)
    if arguments.inputs:
        feeds = NPZ.decode(arguments.inputs.read_bytes(), session.inputs, sys.maxsize).feeds
    else:
        feeds = generate_inputs(session.inputs, _parse_sizes(arguments.size, session.inputs))
    for name, array in feeds.items():
        print(f"Input {quote(name)}: {list(array.shape)}")
    _report(session, feeds)


def _parse_sizes(texts: Sequence[str], inputs: Sequence[ValueSpec]) -> dict[str, int]:
    axes = sorted({size for spec in inputs for size in spec.shape or () if isinstance(size, str)})
    sizes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)=([0-9]+)", text)
        if match is None or match[1] not in axes:
            raise BadInputError(
                f"--size takes NAME=N, and got {quote(text)}; "
                f"the model's named axes are {quote_all(axes) or 'none'}"
            )
        sizes[match[1]] = int(match[2])
    return sizes


def generate_inputs(inputs: Sequence[ValueSpec], sizes: dict[str, int]) -> dict[str, Array]:
    """Seeded noise for floats. Anything else is ones, which suit both token ids and masks."""
    random = np.random.default_rng(0)
    feeds = {}
    for spec in (spec for spec in inputs if spec.required):
        if spec.kind != "tensor" or spec.shape is None:
            raise BadInputError(f"input {spec.name!r} cannot be generated; give --inputs FILE.npz")
        shape = [size if isinstance(size, int) else sizes.get(size or "", 1) for size in spec.shape]
        if family(spec.dtype) == "floats":
            feeds[spec.name] = random.standard_normal(shape).astype(spec.dtype)
        else:
            feeds[spec.name] = np.full(shape, "text" if spec.dtype == object else 1, spec.dtype)
    return feeds


def _report(session: Session, feeds: dict[str, Any]) -> None:
    session.run(None, feeds)  # warms the caches
    runs = [session.profile(feeds)]
    deadline = time.monotonic() + _SECONDS
    while len(runs) < _MIN_RUNS or (len(runs) < _MAX_RUNS and time.monotonic() < deadline):
        runs.append(session.profile(feeds))
    steps = runs[-1]
    medians = [statistics.median(step.seconds for step in each) for each in zip(*runs, strict=True)]
    # The last entry is no step, but the time between them.
    timed = list(zip(steps, medians, strict=True))
    total = sum(medians)

    def share(seconds: float) -> str:
        return f"{seconds / total:.1%}" if total else ""

    rows = [
        (
            f"{seconds * 1e3:.4f}",
            share(seconds),
            f"{step.flops / seconds / 1e9:.1f}" if step.flops and seconds else "",
            step.kernel or "-",
            step.label,
        )
        for step, seconds in timed
    ]
    print()
    print_table(("MS", "SHARE", "GFLOP/S", "KERNEL", "STEP"), rows, alignment=">>><<")
    print(
        f"\n{total * 1e3:.3f} ms in {len(steps) - 1} steps on {session.device}, "
        f"threads: {session.threads}. Each time is the median of {len(runs)} runs."
    )
    untuned = sorted(
        ((t, step.label) for step, t in timed[:-1] if step.kernel is None), reverse=True
    )
    if not untuned:
        print("Every step ran in a tuned kernel.")
        return
    print(f"\nWith no tuned kernel, {share(sum(seconds for seconds, _ in untuned))} of the time:")
    rows_untuned = [(f"{seconds * 1e3:.4f}", share(seconds), label) for seconds, label in untuned]
    print_table(("MS", "SHARE", "STEP"), rows_untuned, alignment=">><")
