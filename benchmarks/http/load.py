"""Checks a server's answers, and then measures it under wrk."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx

from benchmarks import zoo
from benchmarks.http.formats import Message, WireFormat
from benchmarks.http.servers import ServerError, checked
from benchmarks.http.workloads import Exchange
from benchmarks.tensors import Feed
from service.measuring.accuracy import relative_error

_SCRIPT = Path(__file__).with_name("wrk.lua")


@dataclass(frozen=True)
class Speed:
    rate: float | None = None
    """Requests a second; None unless every answer was right."""
    p50: float | None = None
    p99: float | None = None
    """In seconds."""
    problem: str | None = None


@dataclass(frozen=True)
class Load:
    """One workload in one format."""

    model: zoo.Model
    exchanges: Sequence[Exchange]
    wire: WireFormat

    @cached_property
    def _requests(self) -> list[Message]:
        return [self.wire.encode(exchange.feed) for exchange in self.exchanges]

    def measure(self, client: httpx.Client, connections: int, seconds: int, *, ours: bool) -> Speed:
        try:
            self._check(client, connections, ours)
            if not seconds:
                return Speed()
            speed = self._run_wrk(client.base_url, connections, seconds)
            self._send(client, 0)  # waits behind the requests that wrk left in the queue
        except (ServerError, httpx.TransportError) as failure:
            return Speed(problem=str(failure) or type(failure).__name__)
        return speed

    def _send(self, client: httpx.Client, index: int) -> Message:
        headers, body = self._requests[index]
        reply = checked(client.post(self.wire.path(self.model.name), content=body, headers=headers))
        return Message(reply.headers, reply.content)

    def _check(self, client: httpx.Client, connections: int, ours: bool) -> None:
        """As concurrently as the timed run, so that merged requests are checked, and warm."""
        count = len(self.exchanges)
        indices = [turn % count for turn in range(max(count, connections))]
        with ThreadPoolExecutor(connections) as threads:
            replies = list(threads.map(lambda index: self._send(client, index), indices))
        for index, reply in zip(indices, replies, strict=True):
            expected = self.exchanges[index].answer
            actual = self.wire.decode(reply, list(expected))
            error = relative_error(*_comparable(actual, expected, ours))
            if error > self.model.tolerance:
                raise ServerError(f"relative error {error:.1e} is over {self.model.tolerance:g}")

    def _run_wrk(self, url: httpx.URL, connections: int, seconds: int) -> Speed:
        with tempfile.TemporaryDirectory(prefix="inferd-benchmark-") as folder:
            paths = [Path(folder, str(index)) for index in range(len(self._requests))]
            for path, (headers, body) in zip(paths, self._requests, strict=True):
                fields = {"Host": url.netloc.decode(), "Content-Length": len(body), **headers}
                head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
                start = f"POST {self.wire.path(self.model.name)} HTTP/1.1\r\n{head}\r\n"
                path.write_bytes(start.encode() + body)
            command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=60"]
            command += [f"--script={_SCRIPT}", str(url), "--", *map(str, paths)]
            result = json.loads(subprocess.check_output(command).splitlines()[-1])
        if result["failures"]:
            raise ServerError(f"{result['failures']} requests failed under load")
        if not result["replies"]:
            raise ServerError(f"no reply came in {seconds} s")
        rate = result["replies"] / result["seconds"]
        return Speed(rate, result["p50"] / 1e6, result["p99"] / 1e6)


def _comparable(actual: Feed, expected: Feed, ours: bool) -> tuple[list[object], list[object]]:
    """A peer may leave out a ZipMap's output, and give a vector as a column."""
    if ours or not actual:
        return [actual[name] for name in expected if name in actual], list(expected.values())
    return [x.squeeze() for x in actual.values()], [expected[name].squeeze() for name in actual]
