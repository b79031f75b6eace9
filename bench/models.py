"""Models that have no fused layer to lean on: users' own cells, convolutions, attention, and the
optimizers other than Adam."""

import contextlib
import math
import sys
from dataclasses import replace
from statistics import median

from bench import report
from bench.contender import Contender, ContenderError
from bench.daemon import running_daemon
from bench.framework import Target
from bench.targets import Figure, speed
from bench.training import TOLERANCE, compare, difference
from bench.workloads import (
    WORKLOADS,
    Average,
    Cell,
    ConvLSTM,
    Decoder,
    Dense,
    Positions,
    Recurrent,
    TemporalBlock,
    TransformerBlock,
    Workload,
)

_TEMPORAL = tuple(TemporalBlock(kernel_size=3, dilation=dilation) for dilation in (1, 2, 4, 8))
_ATTENTION = (TransformerBlock(heads=4, hidden=256, rate=0.1),) * 2

# Each workload with the speed that it should reach, over Keras on JAX or over the fastest peer.
AGAINST_JAX = {
    "layernorm-lstm": (Workload(64, (100, 32), (Cell("LayerNormLSTM", 128), Dense(1)), 8), 2.0),
    "mingru": (Workload(64, (100, 32), (Cell("minGRU", 128), Dense(1)), steps=32), 2.0),
    "decoder": (Workload(32, (96, 7), (Recurrent("GRU", 64), Decoder(336, 7)), steps=32), 2.0),
}
AGAINST_ALL = {
    # Adam magnifies each ReLU that rounding flips: after ten steps, PyTorch is
    # up to 5e-4 from its own float64.
    "tcn": (
        Workload(
            32, (128, 8), (Dense(64), *_TEMPORAL, Average(), Dense(1)), steps=16, checked_steps=3
        ),
        1.5,
    ),
    "transformer": (
        Workload(32, (128, 16), (Dense(64), Positions(), *_ATTENTION, Average(), Dense(1)), 16),
        2.0,
    ),
    "convlstm": (Workload(4, (10, 32, 32, 1), (ConvLSTM(32, 3), Dense(1)), steps=4), 1.0),
}
CUSTOM_LSTM = Workload(64, (100, 32), (Cell("LSTM", 128), Dense(1)), steps=32)
TRACED = Workload(2, (10, 8), (Cell("LayerNormLSTM", 32), Dense(1)), steps=1)
TRACED_LENGTH = 10_000
TRACES_PER_REPEAT = 3
OPTIMIZED = {"gru": WORKLOADS["gru"], "mlp": replace(WORKLOADS["mlp"], steps=512)}
OPTIMIZERS = [
    *("Adadelta", "Adafactor", "Adagrad", "AdamW", "Adamax", "Ftrl", "Lamb", "Lion", "Muon"),
    *("Nadam", "RMSprop", "SGD", "ScheduleFreeAdamW"),
]
NAMES = [*AGAINST_JAX, *AGAINST_ALL, "custom-lstm", "tracing", *OPTIMIZED]


def _race(
    device: str, peers: list[str], entries: dict[str, tuple[Workload, float]], repeats: int
) -> tuple[list[Figure], bool]:
    """Prints each workload's rows as it ends."""
    workloads = {name: workload for name, (workload, _) in entries.items()}
    results = compare(
        device,
        peers,
        workloads,
        repeats,
        on_result=lambda name, each: print(
            report.training_rows(name, workloads[name], each, None), flush=True
        ),
    )
    against = f"`{peers[0]}`" if len(peers) == 1 else "the fastest peer"
    figures = [
        Figure(f"`{name}`: speed over {against}", ratio, least)
        for name, (_, least) in entries.items()
        if (ratio := speed(results[name], results[name][0]))
    ]
    return figures, all(result.sound for each in results.values() for result in each)


def _failed(measure: str, most: float, error: ContenderError) -> Figure:
    return Figure(measure, math.nan, most=most, detail=report.failure(str(error)))


def _time_figures(
    recurd: Contender, plain: Workload, changed: dict[str, Workload], most: float, repeats: int
) -> list[Figure]:
    """Each changed workload's step over the plain one's. They take turns, and first warm up."""
    seconds: dict[Workload, list[float]] = {each: [] for each in [plain, *changed.values()]}
    errors: dict[Workload, ContenderError] = {}
    for _ in range(repeats + 1):
        for workload in [each for each in seconds if each not in errors]:
            try:
                recurd.switch_to(workload)
                fit = recurd.time_fit()
                if not math.isfinite(fit.loss):
                    raise ContenderError(f"its loss is {fit.loss}")
                seconds[workload].append(fit.seconds / workload.steps / workload.epochs)
            except ContenderError as error:
                errors[workload] = error
    figures = []
    for measure, workload in changed.items():
        if failure := errors.get(workload) or errors.get(plain):
            figures.append(_failed(measure, most, failure))
        else:
            above, below = median(seconds[workload][1:]), median(seconds[plain][1:])
            detail = f"{above * 1e3:.3g} ms against {below * 1e3:.3g} ms"
            figures.append(Figure(measure, above / below, most=most, detail=detail))
    return figures


def custom_lstm_figures(recurd: Contender, custom: Workload, repeats: int) -> list[Figure]:
    measure, most = "`custom-lstm`: time over the fused layer's", 1.5
    layers = [Recurrent("LSTM", x.units) if isinstance(x, Cell) else x for x in custom.layers]
    fused = replace(custom, layers=tuple(layers))
    try:
        if not (gap := difference(recurd.check(custom), recurd.check(fused))) <= TOLERANCE:
            raise ContenderError(f"its numbers differ from the fused layer's by {gap:.0e}")
    except ContenderError as error:
        return [_failed(measure, most, error)]
    return _time_figures(recurd, fused, {measure: custom}, most, repeats)


def optimizer_figures(
    recurd: Contender, name: str, workload: Workload, optimizers: list[str], repeats: int
) -> list[Figure]:
    changed = {
        f"`{name}` with {optimizer}: time over Adam's": replace(workload, optimizer=optimizer)
        for optimizer in optimizers
    }
    return _time_figures(recurd, workload, changed, 1.2, repeats)


def tracing_figures(recurd: Contender, short: Workload, length: int, repeats: int) -> list[Figure]:
    measure = f"`tracing`: time for {length:,} steps over that for {short.sample_shape[0]}"
    long = replace(short, sample_shape=(length, *short.sample_shape[1:]))
    try:
        rounds = [
            (recurd.time_tracing(long), recurd.time_tracing(short))
            for _ in range(TRACES_PER_REPEAT * repeats + 1)
        ]
    except ContenderError as error:
        return [_failed(measure, 1, error)]
    above, below = (median(each) for each in zip(*rounds[1:], strict=True))
    detail = f"{above * 1e3:.0f} ms against {below * 1e3:.0f} ms"
    return [Figure(measure, above / below, most=1, detail=detail)]


def _own_figures(device: str, names: list[str], repeats: int) -> list[Figure]:
    """recurd against itself."""
    figures = []
    with running_daemon(device) as address:
        for name in names:
            print(name, file=sys.stderr)
            with contextlib.closing(Contender("recurd")) as recurd:
                recurd.load(Target(device, address))
                if name == "custom-lstm":
                    figures += custom_lstm_figures(recurd, CUSTOM_LSTM, repeats)
                elif name == "tracing":
                    figures += tracing_figures(recurd, TRACED, TRACED_LENGTH, repeats)
                else:
                    figures += optimizer_figures(recurd, name, OPTIMIZED[name], OPTIMIZERS, repeats)
    return figures


def model_figures(
    device: str, peers: list[str], names: list[str], repeats: int
) -> tuple[list[Figure], bool]:
    """Also says whether everything ran, and computed the same numbers."""
    raced = AGAINST_JAX | AGAINST_ALL
    if any(name in raced for name in names):
        print(f"\n{report.training_header()}", flush=True)
    figures: list[Figure] = []
    sound = True
    only_jax = [peer for peer in peers if peer in ("keras-jax", "other-recurd")]
    for entries, against in ((AGAINST_JAX, only_jax), (AGAINST_ALL, peers)):
        if chosen := {name: entries[name] for name in names if name in entries}:
            found, agreed = _race(device, against, chosen, repeats)
            figures, sound = figures + found, sound and agreed
    figures += _own_figures(device, [name for name in names if name not in raced], repeats)
    return figures, sound and not any(math.isnan(figure.ratio) for figure in figures)
