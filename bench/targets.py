"""What recurd aims at, beside what one run measured."""

import statistics
from dataclasses import dataclass

from bench.training import Result

CPU_SPEEDS = {"stateful": 3.5, "mlp": 2, "mlp-once": 1, "gru": 3.5, "bilstm": 2.4, "music": 1.5}
CUDA_SPEEDS = {"stateful": 3, "mlp": 3, "gru": 3, "bilstm": 3, "music": 1}


@dataclass(frozen=True)
class Figure:
    """A ratio of two things that one run measured."""

    measure: str
    ratio: float
    least: float | None = None
    most: float | None = None
    detail: str = ""

    @property
    def is_met(self) -> bool:
        too_low = self.least is not None and not self.ratio >= self.least
        return not too_low and (self.most is None or self.ratio <= self.most)


def speed(results: list[Result], own: Result) -> float | None:
    """Over the fastest peer that ran; recurd is the first of `results`."""
    peers = [statistics.median(peer.step_seconds) for peer in results[1:] if peer.error is None]
    if not peers or own.error is not None:
        return None
    return min(peers) / statistics.median(own.step_seconds)


def training_figures(
    device: str, results: dict[str, list[Result]], shares: dict[str, float]
) -> list[Figure]:
    """`shares` are recurd's, of the machine's peak."""
    figures = []
    for name, least in (CPU_SPEEDS if device == "cpu" else CUDA_SPEEDS).items():
        if name in results and (ratio := speed(results[name], results[name][0])):
            figures.append(Figure(f"`{name}`: speed over the fastest peer", ratio, least))
    if device == "cuda":
        return figures
    if "music" in shares:
        figures.append(Figure("`music`: share of the peak", shares["music"], least=0.75))
    ours, *others = [each.start for each in results.get("stateful", [Result("")])]
    if ours and (peers := [start for start in others if start]):
        seconds = ours.seconds / min(start.seconds for start in peers)
        memory = ours.peak_bytes / min(start.peak_bytes for start in peers)
        figures += [
            Figure("`stateful`: time to the first step, over the quickest's", seconds, most=1 / 2),
            Figure("`stateful`: memory, over the leanest peer's", memory, most=1 / 3),
        ]
    return figures


def mixed_figures(device: str, precision: str, results: dict[str, list[Result]]) -> list[Figure]:
    music = results.get("music")
    if not music or not (ratio := speed(music, music[0])):
        return []
    least = 1.4 if device == "cpu" else 1
    return [Figure(f"`music` in `{precision}`: speed over the fastest peer", ratio, least)]


def sweep_figures(results: dict[str, list[Result]]) -> list[Figure]:
    speeds = {name: ratio for name, each in results.items() if (ratio := speed(each, each[0]))}
    if not speeds:
        return []
    worst = min(speeds, key=speeds.__getitem__)
    return [
        Figure("Sweep: the least speed over the fastest peer", speeds[worst], 1, detail=worst),
        Figure("Sweep: the geometric mean", statistics.geometric_mean(speeds.values()), least=2),
    ]
