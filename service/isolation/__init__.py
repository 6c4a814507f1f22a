"""Does the work that a stranger's model could crash or stall in a child process, under caps."""

from service.isolation.child import Caps
from service.isolation.fork_server import FORK_SERVER, isolated

__all__ = ["FORK_SERVER", "Caps", "isolated"]
