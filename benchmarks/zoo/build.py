"""Builds one model of the catalogue: `python -m benchmarks.zoo.build NAME ZOO`."""

import pkgutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.tensors import storable
from benchmarks.zoo import CATALOGUE, MODEL_FILE, Cases


def build(builder: Callable[[Path], Cases], folder: Path) -> None:
    """Build beside `folder` and rename, so that a folder that exists is complete and runs."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        cases = builder(draft / MODEL_FILE)
        reference = peers.reference(draft / MODEL_FILE)
        for case, feed in cases.items():
            reference.run(None, feed)
            np.savez(draft / f"{case}.npz", allow_pickle=False, **storable(feed))
        draft.rename(folder)


if __name__ == "__main__":
    name, zoo = sys.argv[1:]
    build(pkgutil.resolve_name(f"benchmarks.zoo.{CATALOGUE[name]}"), Path(zoo, name))
