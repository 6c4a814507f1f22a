"""What /proc says of a server's processes."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

reads_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")


def children(pid):
    found = []
    with suppress(OSError):  # it may have just ended
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, listing.read_text().split())
    return found


def generation(pid, depth):
    """Below a supervisor, 1 is the workers, 2 their fork servers, 3 minders and 4 their jobs."""
    return (
        [each for one in children(pid) for each in generation(one, depth - 1)] if depth else [pid]
    )


def is_running(pid):
    with suppress(OSError):
        return _stat(pid)[0] != "Z"
    return False


def cpu_ticks(pid):
    return sum(map(int, _stat(pid)[11:13]))


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


class Usage(NamedTuple):
    """The sums over a server's lasting processes."""

    mebibytes: int
    mappings: int
    threads: int
    descriptors: int


def usage(supervisor):
    pids = [pid for depth in range(3) for pid in generation(supervisor, depth)]
    folders = [Path(f"/proc/{pid}") for pid in pids]
    statuses = [line.split() for each in folders for line in _lines(each / "status")]
    return Usage(
        sum(int(words[1]) for words in statuses if words[0] == "RssAnon:") >> 10,
        sum(len(_lines(each / "maps")) for each in folders),
        sum(len([*(each / "task").iterdir()]) for each in folders),
        sum(len([*(each / "fd").iterdir()]) for each in folders),
    )


def _lines(path):
    return path.read_text().splitlines()
