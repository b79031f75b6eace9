"""recurd against itself: what dropout, masks and size cost, and what a prediction does."""

import contextlib
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace

from bench.contender import Contender, ContenderError
from bench.daemon import running_daemon
from bench.framework import Target
from bench.streaming import round_trip_seconds
from bench.targets import Figure
from bench.training import compare, difference
from bench.workloads import WORKLOADS, Dense, Embedding, Recurrent, Workload

SMALL_MODEL = Workload(1, (10, 4), (Recurrent("LSTM", 32), Dense(1)), steps=1)
PREDICTIONS = 300
KERAS_PREDICTIONS = 20


@contextlib.contextmanager
def prepared(framework: str, target: Target, workload: Workload) -> Iterator[Contender]:
    with contextlib.closing(Contender(framework)) as contender:
        contender.load(target)
        contender.prepare(workload)
        yield contender


def _time_ratio(target: Target, changed: Workload, plain: Workload, repeats: int) -> float:
    with prepared("recurd", target, changed) as first, prepared("recurd", target, plain) as second:
        rounds = [(first.time_fit().seconds, second.time_fit().seconds) for _ in range(repeats + 1)]
    above, below = zip(*rounds[1:], strict=True)
    return float(statistics.median(above) / statistics.median(below))


def _with_layer(workload: Workload, kind: type, **changes: object) -> Workload:
    layers = [
        replace(layer, **changes) if isinstance(layer, kind) else layer  # type: ignore[arg-type]
        for layer in workload.layers
    ]
    return replace(workload, layers=tuple(layers))


def variant_figures(device: str, repeats: int) -> list[Figure]:
    gru, bilstm, stateful = (WORKLOADS[name] for name in ("gru", "bilstm", "stateful"))
    mlp, short = replace(WORKLOADS["mlp"], steps=256, epochs=2), replace(gru, steps=8)
    pairs = {
        "`gru` with `recurrent_dropout=0.2`": (
            _with_layer(gru, Recurrent, recurrent_dropout=0.2),
            gru,
            1.3,
        ),
        "`bilstm` with `recurrent_dropout=0.2`": (
            _with_layer(bilstm, Recurrent, recurrent_dropout=0.2),
            bilstm,
            1.3,
        ),
        "`bilstm` with masks": (_with_layer(bilstm, Embedding, mask_zero=True), bilstm, 1.3),
        "`stateful`, ten times the steps": (replace(stateful, epochs=10), stateful, 11),
        "`mlp`, ten times the samples": (replace(mlp, steps=10 * mlp.steps), mlp, 11),
        "`gru`, ten times the length": (replace(short, sample_shape=(1000, 32)), short, 11),
    }
    figures = []
    with running_daemon(device) as address:
        for name, (changed, plain, most) in pairs.items():
            print(name, file=sys.stderr)
            ratio = _time_ratio(Target(device, address), changed, plain, repeats)
            figures.append(Figure(f"{name}: time over the plain one's", ratio, most=most))
    return figures


def tape_figures(device: str, repeats: int) -> list[Figure]:
    workload = WORKLOADS["bilstm"]
    results = compare(device, ["recurd-loop"], {"bilstm": workload}, repeats)["bilstm"]
    for result in results:
        if not result.sound:
            raise ContenderError(result.error or "the loop's numbers are not those of fit")
    fit, loop = (statistics.median(result.step_seconds) for result in results)
    detail = f"{loop * 1e3:.1f} ms against {fit * 1e3:.1f} ms"
    return [
        Figure("`bilstm`: a tape loop's time over that of `fit`", loop / fit, None, 1.15, detail)
    ]


def pytorch_figures(device: str, names: list[str], repeats: int) -> list[Figure]:
    """recurd.torch: its `fit` against Keras's on recurd, and its loop against PyTorch's own."""
    peers = ["recurd-torch-fit", "recurd-torch-prepared", "recurd-torch-loop", "recurd-torch-peer"]
    figures = []
    compared = compare(device, peers, {name: WORKLOADS[name] for name in names}, repeats)
    for name, results in compared.items():
        for each in results:
            if each.error:
                raise ContenderError(f"{name}: {each.framework}: {each.error}")
        # Keras's Adam is another, so PyTorch alone gives the numbers to agree with.
        for each in results[1:-1]:
            assert each.outcome and results[-1].outcome
            if not (off := difference(each.outcome, results[-1].outcome)) <= each.tolerance:
                raise ContenderError(f"{name}: {each.framework}: its numbers differ by {off:.0e}")
        keras, fit, prepared, loop, alone = (statistics.median(x.step_seconds) for x in results)
        for what, ours, theirs, most in (
            ("`recurd.torch.fit` over that of Keras's `fit`", fit, keras, 1.05),
            ("that `fit` of a prepared module over that of Keras's", prepared, keras, 1.05),
            ("a loop with `prepare` over that of PyTorch alone", loop, alone, 1),
        ):
            detail = f"{ours * 1e3:.4g} ms against {theirs * 1e3:.4g} ms"
            figures.append(Figure(f"`{name}`: time of {what}", ours / theirs, None, most, detail))
    return figures


def prediction_figures(device: str, peers: list[str], repeats: int) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(running_daemon(device))
        recurd, *keras = [
            stack.enter_context(prepared(name, Target(device, address), SMALL_MODEL))
            for name in ["recurd", *(peer for peer in peers if peer.startswith("keras"))]
        ]
        rounds = [
            (
                round_trip_seconds(address, PREDICTIONS),
                recurd.time_predictions(PREDICTIONS),
                *(peer.time_predictions(KERAS_PREDICTIONS) for peer in keras),
            )
            for _ in range(repeats)
        ]
    empty, ours, *theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    against = f"{ours * 1e6:.0f} µs against {{:.0f}} µs".format
    measure = "`predict` on one sample: "
    figures = [
        Figure(measure + "time over an empty call's", ours / empty, None, 2, against(empty * 1e6))
    ]
    for peer, seconds in zip(keras, theirs, strict=True):
        name = f"{measure}speed over `{peer.name}`"
        figures.append(Figure(name, seconds / ours, 20, None, against(seconds * 1e6)))
    return figures
