"""Measures how fast new data reaches a daemon that is near or far."""

import contextlib
import statistics
import sys
from dataclasses import dataclass, replace

import grpc

from bench.contender import Contender, median_seconds
from bench.daemon import running_daemon
from bench.framework import Target
from bench.relay import Link, running_relay
from bench.targets import Figure
from bench.workloads import STREAMING, WORKLOADS, Workload

LONG_LINK = Link(round_trip_seconds=0.030)
SLOW_LINK = Link(round_trip_seconds=0.050, bytes_per_second=20e6 / 8)


@dataclass(frozen=True)
class Stream:
    path: str
    round_trip_seconds: float
    bytes_per_second: list[float]
    least_megabytes: float  # a second


def round_trip_seconds(address: str, count: int = 11) -> float:
    """Of a call that carries nothing and does nothing."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        return median_seconds(lambda: check(b""), count)


def _fit_seconds(target: Target, workload: Workload, repeats: int) -> list[float]:
    with contextlib.closing(Contender("recurd")) as contender:
        contender.load(target)
        contender.check(replace(workload, steps=1))
        contender.prepare(workload)
        return [contender.time_fit().seconds for _ in range(repeats)]


def _size(workload: Workload) -> int:
    return sum(array.nbytes for array in workload.data())


def measure_streams(device: str, repeats: int) -> list[Stream]:
    streams = []
    with (
        running_daemon(device) as local,
        running_daemon(device, tcp=True) as near,
        running_relay(near, LONG_LINK) as far,
    ):
        relayed = f"relay adding {LONG_LINK.round_trip_seconds * 1e3:.0f} ms"
        paths = [("unix socket", local, 3000), ("loopback TCP", near, 500), (relayed, far, 20)]
        for path, address, least in paths:
            print(f"streaming: {path}", file=sys.stderr)
            seconds = _fit_seconds(Target(device, address), STREAMING, repeats)
            rates = [_size(STREAMING) / each for each in seconds]
            streams.append(Stream(path, round_trip_seconds(address), rates, least))
    return streams


def stream_figures(streams: list[Stream]) -> list[Figure]:
    return [
        Figure(
            f"New data into a model that costs next to nothing, {each.path}: MB/s",
            statistics.median(each.bytes_per_second) / 1e6,
            each.least_megabytes,
        )
        for each in streams
    ]


def slow_link_figures(device: str) -> list[Figure]:
    """One fit each, from a new model. A daemon of its own keeps it from knowing the data."""
    figures = []
    for name, steps in [("mlp", 256), ("gru", 32)]:
        print(f"slow link: {name}", file=sys.stderr)
        workload = replace(WORKLOADS[name], steps=steps, epochs=5)
        with running_daemon(device, tcp=True) as near:
            local = statistics.median(_fit_seconds(Target(device, near), workload, 3))
        with running_daemon(device, tcp=True) as near, running_relay(near, SLOW_LINK) as far:
            (distant,) = _fit_seconds(Target(device, far), workload, 1)
        upload = _size(workload) / SLOW_LINK.bytes_per_second
        measure = f"`{name}` at 50 ms and 20 Mbit/s: time over one upload plus the local time"
        detail = f"{distant:.1f} s against {upload:.1f} + {local:.1f} s"
        figures.append(Figure(measure, distant / (upload + local), most=1.1, detail=detail))
    return figures
