from itertools import groupby

import pytest

from service.measuring import timing


class Clock:
    """Stands in for the `time` module, and logs what happens."""

    def __init__(self):
        self.now = 0
        self.events = []

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.events.append("pause")

    def call(self, name, seconds):
        def run():
            is_cold = self.events[-1] != name
            self.now += seconds * (100 if is_cold else 1)
            self.events.append(name)

        return run


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", Clock())
    return timing.time


def test_engines_take_turns_and_a_pause_precedes_every_block(clock):
    timing.median_seconds({"a": clock.call("a", 1), "b": clock.call("b", 2)}, 40)
    blocks = [event for event, _ in groupby(clock.events)]
    assert set(blocks[::2]) == {"pause"}
    assert "".join(blocks[1::2]) == "abbaabba"


@pytest.mark.parametrize("seconds", [0, 40])
def test_cold_calls_are_not_counted(clock, seconds):
    calls = {"a": clock.call("a", 1), "b": clock.call("b", 2)}
    assert timing.median_seconds(calls, seconds) == {"a": 1, "b": 2}


def test_the_number_of_calls_is_bounded(clock):
    timing.median_seconds({"a": clock.call("a", 0)}, 1)
    assert clock.events.count("a") == timing.ROUNDS * 2 * timing.MOST_CALLS_IN_A_BLOCK
