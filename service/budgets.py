"""The server's settings as amounts for one worker, with the defaults that the machine gives."""

import math

from engine import Limits, MemoryBudget, Session, available_cores, device_memory, machine_memory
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
        main, gpu = machine_memory() * 2 // 5, (device_memory(device) or 0) * 2 // 5
        self.cache_bytes, self.gpu_cache_bytes = main, gpu
        if (size := settings.cache_size) is not None:
            self.cache_bytes, self.gpu_cache_bytes = size, size if gpu else 0
        all_runs = peers.memory_budget(settings.max_total_run_memory or main)
        # A run on a GPU may fill either memory, and its limit counts both as one.
        gpu_runs = peers.memory_budget(settings.max_total_run_memory or gpu, on_gpu=True)
        self._on_the_cpu, self._on_the_gpu = all_runs, _Both(gpu_runs, all_runs)
        self._one_run = settings.max_run_memory

    def limits(self, session: Session, seconds: float) -> Limits:
        budget = self._on_the_cpu if session.device == "cpu" else self._on_the_gpu
        return Limits(seconds, self._one_run or budget.size // 2, budget)


class _Both(MemoryBudget):
    def __init__(self, first: MemoryBudget, second: MemoryBudget) -> None:
        super().__init__(min(first.size, second.size))
        self._first, self._second = first, second

    def take(self, amount: int) -> bool:
        if not self._first.take(amount):
            return self._refuse(self._first)
        if not self._second.take(amount):
            self._first.give_back(amount)
            return self._refuse(self._second)
        return True

    def _refuse(self, full: MemoryBudget) -> bool:
        self.held = self.size - (full.size - full.held)  # for the refusal's message
        return False

    def give_back(self, amount: int) -> None:
        self._first.give_back(amount)
        self._second.give_back(amount)
