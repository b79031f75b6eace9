"""What watchers cost a job. Its rate comes from steps done and the client's clock."""

import contextlib
import statistics
import sys
import threading
from collections.abc import Iterator
from typing import Any

import grpc

import recurd
from bench.daemon import running_daemon
from bench.sharing import Lab, step_rates
from bench.targets import Figure
from bench.workloads import WORKLOADS, Workload
from recurd.v1.metrics_pb2 import WatchMetricsRequest, WatchMetricsResponse

WATCHERS = 10


def _drain(call: Any) -> None:
    with contextlib.suppress(grpc.RpcError):
        for _ in call:
            pass


@contextlib.contextmanager
def _watched(address: str, job: recurd.Job) -> Iterator[None]:
    """Each watcher has a connection of its own, replays the whole history, and follows."""
    request = WatchMetricsRequest(job={"name": job.name, "owner": job.owner}, follow=True)
    with contextlib.ExitStack() as stack:
        for _ in range(WATCHERS):
            channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
            method: Any = channel.unary_stream(
                "/recurd.v1.RecurdService/WatchMetrics",
                WatchMetricsRequest.SerializeToString,
                WatchMetricsResponse.FromString,
            )
            call = method(request)
            next(call)
            reader = threading.Thread(target=_drain, args=[call])
            reader.start()
            stack.callback(reader.join)
            stack.callback(channel.close)
        yield


def watcher_figures(
    device: str, repeats: int, workload: Workload = WORKLOADS["gru"], seconds: float = 3
) -> list[Figure]:
    """Each repeat is four spells: alone, watched, watched, alone. So a drift favours neither."""
    print("watchers", file=sys.stderr)
    ratios, rates = [], []
    with (
        running_daemon(device, "--log-level", "warning") as address,
        Lab(address, seconds).training("user-a", workload, 1) as jobs,
    ):
        for _ in range(repeats):
            alone = step_rates(seconds, jobs)
            with _watched(address, jobs[0]):
                watched = step_rates(seconds, jobs) + step_rates(seconds, jobs)
            alone += step_rates(seconds, jobs)
            ratios.append(sum(alone) / sum(watched))
            rates += alone
    measure = f"`gru` as a job: a step's time with {WATCHERS} watchers, over that with none"
    detail = (
        f"{min(ratios):.3f} to {max(ratios):.3f}; {1e3 / statistics.median(rates):.1f} ms alone"
    )
    return [Figure(measure, statistics.median(ratios), most=1.03, detail=detail)]
