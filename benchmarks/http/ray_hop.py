"""What Ray adds to a request: the same loads on a plain server, and on a local two-node cluster."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from benchmarks import options, zoo
from benchmarks.comparison import Outcome
from benchmarks.http import servers, workloads
from benchmarks.http.formats import FORMATS
from benchmarks.http.load import Load, Speed
from benchmarks.http.servers import OURS, SERVERS, Command, Launch, Server, Setting
from benchmarks.report import Report, Row, cell

_NODES = 2
_CONNECTIONS = (1, 16)
_WIRE = "safetensors"
_COLUMNS = ["Workload", "connections", "plain /s", "Ray /s", "plain p50 ms", "Ray p50 ms", "hop ms"]

Speeds = dict[tuple[str, int], Speed]
"""By workload and connections."""


def _on_ray(launch: Launch) -> Command:
    settings = {
        "models": ",".join(f"{model.name}={model.path.absolute()}" for model in launch.models),
        "store": launch.folder / "store",
        "cache_dir": launch.folder / "cache",
        "device": "cpu",
        "no_auth": True,
    }
    command: Command = [sys.executable, "-m", "benchmarks.http.ray_cluster"]
    return [*command, str(launch.port), str(_NODES), *(f"{k}={v}" for k, v in settings.items())]


def _measure(server: Server, replicas: int, loads: dict[str, Load], seconds: int) -> Speeds:
    models = list(dict.fromkeys(load.model for load in loads.values()))
    with servers.serve(server, Setting(), models, Path(), cores=1) as client:
        while client.get("/metrics").text.count("\ninferd_workers") < replicas:
            time.sleep(0.2)  # one that is still starting would take the cores
        return {
            (name, connections): load.measure(client, connections, seconds, ours=True)
            for (name, load), connections in product(loads.items(), _CONNECTIONS)
        }


def _show(plain: Speeds, on_ray: Speeds, *, as_json: bool) -> None:
    report = Report(_COLUMNS, len(os.sched_getaffinity(0)), as_json=as_json)
    for name, connections in plain:
        both = {"plain": plain[name, connections], "ray": on_ray[name, connections]}
        direct, routed = (speed.p50 and speed.p50 * 1000 for speed in both.values())
        # With more connections, the difference is mostly queueing.
        hop = routed - direct if direct and routed and connections == 1 else None
        rates = {f"{key} rate": speed.rate for key, speed in both.items()}
        outcomes = {key: Outcome(speed.p50, problem=speed.problem) for key, speed in both.items()}
        cells = [str(connections), *(cell(rate, ",.0f") for rate in rates.values())]
        row = Row(name, outcomes, {"connections": connections, "hop ms": hop, **rates})
        report.add(row, [*cells, cell(direct), cell(routed), cell(hop)])
    report.finish({})


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.http.ray_hop", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["mlp", "minilm"], metavar="WORKLOAD", help="of tensors")
    add("--seconds", type=int, default=2, metavar="S", help="of each run (default: 2); 0 checks")
    options.add_json_option(parser)
    options.add_zoo_folder_option(parser)
    chosen = parser.parse_args(arguments)
    asked = {name: workloads.named(name) for name in chosen.workloads}
    try:
        with tempfile.TemporaryDirectory(prefix="inferd-benchmark-") as scratch:
            names = {each.model for each in asked.values()}
            models = workloads.obtain(chosen.zoo, names, Path(scratch))
            loads = {}
            for name, workload in asked.items():
                model = models[workload.model]
                loads[name] = Load(model, workloads.exchanges(workload, model), FORMATS[_WIRE])
            plain = _measure(SERVERS[OURS], 1, loads, chosen.seconds)
            on_ray = _measure(Server(_on_ray, [_WIRE]), _NODES, loads, chosen.seconds)
    except (zoo.ZooError, servers.ServerError) as failure:
        parser.exit(1, f"{failure}\n")
    _show(plain, on_ray, as_json=chosen.json)
    return int(any(speed.problem for speed in [*plain.values(), *on_ray.values()]))


if __name__ == "__main__":
    sys.exit(main())
