"""The server's settings as amounts for one worker, with the defaults that the machine gives."""

import math

from engine import Limits, available_cores, device_memory, machine_memory
from service.settings import Settings
from service.workers.peers import Peers


class Budgets:
    def __init__(self, settings: Settings, device: str, peers: Peers) -> None:
        self.device = device
        self.seconds = settings.timeout
        self.batch_rows = settings.max_batch_rows

        # Any run may use every thread. The engine divides them among the server's runs.
        self.threads = settings.threads or available_cores()
        self.runs = math.ceil(self.threads / peers.count)

        # Connections are dealt to the workers in turn, so each takes an equal part of the queues.
        self.queue_length = math.ceil(settings.max_queue / peers.count)
        self.queue_bytes = (settings.max_queue_size or machine_memory() // 16) // peers.count

        # The workers keep to these together. The rest is left for loads and for the server itself.
        memory = device_memory(device) or machine_memory()
        self.cache_bytes = memory * 2 // 5 if settings.cache_size is None else settings.cache_size
        all_runs = settings.max_total_run_memory or memory * 2 // 5
        self._all_runs = peers.memory_budget(all_runs)
        self._one_run = settings.max_run_memory or all_runs // 2

    def limits(self, seconds: float) -> Limits:
        return Limits(seconds, self._one_run, self._all_runs)
