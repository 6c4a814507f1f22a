"""Runs inferd on a throwaway Ray cluster, whose nodes are all on this machine's loopback.

python -m benchmarks.http.ray_cluster PORT NODES [SETTING=VALUE ...]
"""

import os
import secrets
import signal
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

_HOST = "127.0.0.1"
_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On Linux too, this is what keeps Ray from swapping loopback for the machine's own address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    # Many processes start at once on few cores, and none should be spare or be given up on.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}


def _serve(port: int, nodes: int, settings: dict[str, str]) -> None:
    # Ray reads its variables as it is imported.
    import ray
    from ray import serve
    from ray.cluster_utils import Cluster

    from service.ray import application

    cluster = Cluster()
    # Even with no dashboard and with reporting off, the API server would ask three clouds'
    # metadata services where it runs, and tell Ray's makers that reporting is off.
    with patch("ray._private.node.Node.start_api_server"):
        for _ in range(nodes):
            cluster.add_node(
                node_ip_address=_HOST,
                include_dashboard=False,
                dashboard_agent_listen_port=0,
                no_monitor=True,
                resources={"TPU": 0},  # it would ask a metadata service about any that it found
            )
    ray.init(cluster.address, _node_ip_address=_HOST)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        serve.start(proxy_location="HeadOnly", http_options={"host": _HOST, "port": port})
        serve.run(application(settings))
        print("Ready", file=sys.stderr, flush=True)
        while True:
            signal.pause()
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    port, nodes, *pairs = sys.argv[1:]
    # Not the caller's folder, whose path may be too long for a Unix socket.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        os.environ |= _VARIABLES | {"RAY_TMPDIR": folder}
        _serve(int(port), int(nodes), dict(pair.split("=", 1) for pair in pairs))
