"""`python -m tests.engine.on_device DEVICE` runs the conformance cases and the traps there.

It needs only the engine's dependencies, and exits with 1 if any fails.
"""

import faulthandler
import multiprocessing
import os
import re
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

from engine import Session, available_cores, resolve_device
from tests.engine import conformance, test_traps

TRAPS = [name for name in vars(test_traps) if name.startswith("test_")]

_MOST_PROCESSES = 12  # each has a CUDA context of its own


def check_trap(name, device):
    with patch.object(test_traps, "Session", partial(Session, device=device)):
        getattr(test_traps, name)()


def run_all(checks, known_misses=()):
    """Prints each failure as it comes, and counts the outcomes. A crash fails all that are left."""
    outcomes = Counter(passed=0, failed=0)
    processes = min(available_cores(), _MOST_PROCESSES)
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    with ProcessPoolExecutor(processes, context, faulthandler.enable) as pool:
        for name, result in [(name, pool.submit(check)) for name, check in checks.items()]:
            if (error := result.exception()) is None:
                outcomes["passed"] += 1
            elif type(error) is AssertionError and any(re.fullmatch(x, name) for x in known_misses):
                outcomes["missed as documented"] += 1
            else:
                outcomes["failed"] += 1
                print(f"{name} failed:", *traceback.format_exception(error), sep="\n", flush=True)
    return outcomes


def main(device):
    os.environ["INFERD_CACHE_DIR"] = "off"
    device = resolve_device(device)
    cases = conformance.included(conformance.make_cases())
    checks = {name: partial(conformance.check_case, case, device) for name, case in cases.items()}
    checks |= {f"trap {name}": partial(check_trap, name, device) for name in TRAPS}
    misses = conformance.MISSED_IN_FLOAT16, conformance.MISSED_BY_CUFFT
    outcomes = run_all(checks, () if device == "cpu" else misses)
    print(f"- checks on {device}:", ", ".join(f"{n} {what}" for what, n in outcomes.items()))
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
