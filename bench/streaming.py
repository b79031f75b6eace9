"""Measures how fast a fit's data reaches a daemon that is near, and one that is far away."""

import contextlib
import statistics
import sys
import time
from dataclasses import dataclass

import grpc

from bench.contender import Contender
from bench.daemon import running_daemon
from bench.framework import Target
from bench.relay import running_relay
from bench.workloads import STREAMING

ADDED_ROUND_TRIP_SECONDS = 0.030


@dataclass(frozen=True)
class Stream:
    path: str
    round_trip_seconds: float
    bytes_per_second: list[float]


def _round_trip_seconds(address: str) -> float:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        seconds = []
        for _ in range(11):
            started = time.perf_counter()
            check(b"", timeout=10)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _measure(path: str, target: Target, repeats: int) -> Stream:
    print(f"streaming: {path}", file=sys.stderr)
    size = sum(array.nbytes for array in STREAMING.data())
    with contextlib.closing(Contender("recurd")) as contender:
        contender.load(target)
        contender.prepare(STREAMING)
        rates = [size / contender.time_fit() for _ in range(repeats)]
    return Stream(path, _round_trip_seconds(target.address), rates)


def measure_streams(device: str, repeats: int) -> list[Stream]:
    relayed = f"relay adding {ADDED_ROUND_TRIP_SECONDS * 1e3:.0f} ms"
    with (
        running_daemon(device, tcp=True) as near,
        running_relay(near, ADDED_ROUND_TRIP_SECONDS) as far,
    ):
        return [
            _measure("loopback TCP", Target(device, near), repeats),
            _measure(relayed, Target(device, far), repeats),
        ]
