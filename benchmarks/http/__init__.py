"""Check and load real servers: inferd at its defaults, beside each peer at its best setting."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import platformdirs

from benchmarks import options, zoo
from benchmarks.http import results, servers, workloads
from benchmarks.http.formats import FORMATS, TENSOR_FORMATS
from benchmarks.http.load import Load, Speed
from benchmarks.http.results import Trial
from benchmarks.http.servers import OURS, SERVERS

Loads = dict[tuple[str, str], Load]
"""By workload and format."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.http", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        default=list(workloads.TABLE),
        metavar="WORKLOAD",
        help=f"any of {', '.join(workloads.WORKLOADS)}, or MODEL/CASE from the zoo",
    )
    add("--servers", nargs="*", choices=SERVERS, default=list(SERVERS), help="default: all")
    add(
        "--formats", nargs="+", choices=[*TENSOR_FORMATS, "all"], help="default: the workload's own"
    )
    add("--connections", nargs="+", type=int, default=[16], metavar="N", help="default: 16")
    add("--seconds", type=int, default=3, metavar="S", help="of each run (default: 3); 0 checks")
    add("--results", type=Path, metavar="FILE", help="add to this file, and show all that it holds")
    add(
        "--peers",
        type=Path,
        default=platformdirs.user_cache_path("inferd-peers"),
        metavar="DIR",
        help="where the peers are installed (default: %(default)s)",
    )
    options.add_json_option(parser)
    options.add_zoo_folder_option(parser)
    return parser


def _loads(chosen: argparse.Namespace, scratch: Path) -> Loads:
    asked = {name: workloads.named(name) for name in chosen.workloads}
    models = workloads.obtain(chosen.zoo, {each.model for each in asked.values()}, scratch)
    loads = {}
    for name, workload in asked.items():
        model = models[workload.model]
        wires = chosen.formats or workload.formats
        if workload.examples:
            model, wires = workloads.copy_for(workload, model, scratch), workload.formats
        exchanges = workloads.exchanges(workload, model)
        for wire in TENSOR_FORMATS if "all" in wires else wires:
            if FORMATS[wire].can_hold(exchanges[0].feed):
                loads[name, wire] = Load(model, exchanges, FORMATS[wire])
    return loads


def _measure(
    name: str, loads: Loads, chosen: argparse.Namespace, cores: int
) -> Iterator[tuple[Trial, Speed]]:
    """One server, at each of its settings."""
    server, environment = SERVERS[name], chosen.peers / name
    loads = {key: load for key, load in loads.items() if key[1] in server.formats}
    if not (models := list(dict.fromkeys(load.model for load in loads.values()))):
        return
    servers.install(server, environment)
    for setting in server.settings(cores):
        with servers.serve(server, setting, models, environment, cores) as client:
            for ((title, wire), load), wanted in product(loads.items(), chosen.connections):
                workload = workloads.named(title)
                connections = min(wanted, workload.most_connections or wanted)
                seconds = chosen.seconds * workload.stretch
                trial = Trial(title, wire, connections, name, str(setting))
                yield trial, load.measure(client, connections, seconds, ours=name == OURS)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    chosen = parser.parse_args(arguments)
    if chosen.seconds and chosen.servers and not shutil.which("wrk"):
        parser.error("wrk is not installed; Debian's package is `wrk`")
    cores = len(os.sched_getaffinity(0))
    measured = results.read(chosen.results)
    try:
        with tempfile.TemporaryDirectory(prefix="inferd-benchmark-") as scratch:
            loads = _loads(chosen, Path(scratch)) if chosen.servers else {}
            for name in chosen.servers:
                for trial, speed in _measure(name, loads, chosen, cores):
                    print(trial, speed, file=sys.stderr)
                    measured[trial] = speed
                    if chosen.results:
                        results.write(chosen.results, measured)
    except (zoo.ZooError, servers.ServerError) as failure:
        parser.exit(1, f"{failure}\n")
    results.show(measured, cores, as_json=chosen.json)
    return int(any(speed.problem for trial, speed in measured.items() if trial.server == OURS))
