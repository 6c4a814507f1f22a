"""The service as a Ray Serve application: `serve run service.ray:application store=...`.

A gateway names each request's model, Ray picks a replica that holds it, and the replica runs the
same app as `inferd serve`.
"""

from typing import Any

from ray import serve

from service.ray.gateway import Gateway
from service.ray.replica import Replica
from service.settings import Settings

__all__ = ["application"]

_QUIET = {"enable_access_log": False}  # the app has its own, `log_requests`


def application(arguments: dict[str, Any]) -> Any:
    """`arguments` are settings by name. Each node's INFERD_ variables give the rest."""
    Settings(**arguments)  # a wrong one shows now, and not in some node's log
    replicas = serve.deployment(
        Replica,
        # A replica's default threads and budgets are those of a whole machine.
        max_replicas_per_node=1,
        # Past this many, a model's requests spill to another replica, which loads it too.
        max_ongoing_requests=32,
        autoscaling_config={"min_replicas": 2, "max_replicas": 16, "target_ongoing_requests": 24},
        logging_config=_QUIET,
    )
    gateways = serve.deployment(
        Gateway,
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=256,
        max_queued_requests=1024,
        autoscaling_config={"min_replicas": 2, "max_replicas": 16, "target_ongoing_requests": 64},
        logging_config=_QUIET,
    )
    return gateways.bind(arguments, replicas.bind(arguments))
