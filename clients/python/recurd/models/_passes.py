"""Passes over the samples: what fit, evaluate and predict send, and what they make of replies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Callable

import numpy as np

from recurd._data import Run, Samples
from recurd._random import draw_seed
from recurd._remote.stream import PAYLOAD_BYTES, ArrayFiller, Receiver, Stream, bytes_of
from recurd._remote.workspace import Workspace
from recurd._types import ELEMENT_BYTES, FLOAT32, Array
from recurd.callbacks import History
from recurd.errors import InvalidArgumentError
from recurd.models._progress import ProgressBar
from recurd.v1.stream_pb2 import Batches, Command


@dataclass(frozen=True)
class Pass:
    """One graph run over all the samples, batch by batch."""

    graph_id: int
    samples: Samples
    batch_size: int
    trains: bool = False

    @property
    def steps(self) -> int:
        return -(-self.samples.count // self.batch_size)

    def send(
        self,
        stream: Stream,
        receiver_for: Callable[[Run], tuple[int, Receiver]],
        order: Array | None = None,
    ) -> None:
        """`receiver_for` gives the bytes of a run's outputs, and where they go."""
        for run in self.samples.runs(self.batch_size):
            types = [kind.message() for kind in self.samples.batch_types(run.batch_size)]
            batches = Batches(graph_id=self.graph_id, steps=run.steps, inputs=types)
            command = Command(train=batches) if self.trains else Command(evaluate=batches)
            stream.expect(*receiver_for(run))
            stream.send(command, self.samples.chunks(run, order))


class _Scores:
    """The means of a pass's loss and metrics, with each batch weighted by its rows."""

    def __init__(self, names: Sequence[str], on_steps: Callable[[_Scores], None]) -> None:
        self.steps = 0
        self._names = names
        self._on_steps = on_steps
        self._step_bytes = len(names) * ELEMENT_BYTES
        self._sums = np.zeros(len(names))
        self._rows = 0
        self._unfinished_step = b""

    def receiver_for(self, run: Run) -> tuple[int, Receiver]:
        return run.steps * self._step_bytes, partial(self._receive, run.batch_size)

    def means(self) -> dict[str, float]:
        return dict(zip(self._names, (self._sums / self._rows).tolist()))

    def _receive(self, batch_size: int, data: bytes) -> None:
        data = self._unfinished_step + data
        steps = len(data) // self._step_bytes
        self._unfinished_step = data[steps * self._step_bytes :]
        if steps:
            values = np.frombuffer(data, FLOAT32, steps * len(self._names)).reshape(steps, -1)
            self._sums += batch_size * values.sum(axis=0, dtype=np.float64)
            self._rows += steps * batch_size
            self.steps += steps
            self._on_steps(self)


@contextlib.contextmanager
def _locating_bad_values(*passes: Pass | None) -> Iterator[None]:
    """The daemon finds a NaN at no extra cost, but only we know its place in the user's array."""
    try:
        yield
    except InvalidArgumentError:
        for each in filter(None, passes):
            flaw = each.samples.describe_non_finite()
            if flaw:
                raise InvalidArgumentError(
                    f"{flaw}, which is not a finite float32, so its batch was refused",
                    "Remove or fill in such values.",
                ) from None
        raise


@dataclass
class Fit:
    """All of a fit's epochs on one stream. Sending runs ahead, and epochs end as results come."""

    training: Pass
    validation: Pass | None
    score_names: Sequence[str]
    epochs: range
    shuffle: bool
    verbose: int
    history: History

    def run(self, workspace: Workspace) -> None:
        shuffler = np.random.default_rng(draw_seed()) if self.shuffle else None
        validation_names = [f"val_{name}" for name in self.score_names]
        with _locating_bad_values(self.training, self.validation), workspace.stream() as stream:
            report = _FitReport(self, stream)
            for _ in self.epochs:
                order = shuffler.permutation(self.training.samples.count) if shuffler else None
                scores = _Scores(self.score_names, report.on_training)
                self.training.send(stream, scores.receiver_for, order)
                if self.validation:
                    scores = _Scores(validation_names, report.on_validation)
                    self.validation.send(stream, scores.receiver_for)


class _FitReport:
    """Turns a fit's scores, which arrive in order, into its history and progress bar."""

    def __init__(self, fit: Fit, stream: Stream) -> None:
        self._fit = fit
        self._stream = stream
        self._bar = ProgressBar(fit.training.steps, fit.verbose)
        self._logs: dict[str, float] = {}
        self._begin_epoch(fit.epochs.start)

    def on_training(self, scores: _Scores) -> None:
        self._logs = scores.means()
        if scores.steps == self._fit.training.steps and not self._fit.validation:
            self._end_epoch()
        else:
            self._bar.update(scores.steps, self._stream.device_name, self._logs)

    def on_validation(self, scores: _Scores) -> None:
        assert self._fit.validation
        if scores.steps == self._fit.validation.steps:
            self._logs.update(scores.means())
            self._end_epoch()

    def _begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        if epoch in self._fit.epochs and self._fit.epochs.stop > 1:
            self._bar.announce(f"Epoch {epoch + 1}/{self._fit.epochs.stop}")

    def _end_epoch(self) -> None:
        self._fit.history.on_epoch_end(self._epoch, self._logs)
        self._bar.finish(self._stream.device_name, self._logs)
        self._begin_epoch(self._epoch + 1)


def evaluate(
    workspace: Workspace, test: Pass, score_names: Sequence[str], verbose: int
) -> dict[str, float]:
    with _locating_bad_values(test), workspace.stream() as stream:
        bar = ProgressBar(test.steps, verbose)
        scores = _Scores(
            score_names, lambda so_far: bar.update(so_far.steps, stream.device_name, so_far.means())
        )
        test.send(stream, scores.receiver_for)
    bar.finish(stream.device_name, scores.means())
    return scores.means()


def predict(
    workspace: Workspace, inference: Pass, output_shape: tuple[int, ...], verbose: int
) -> Array:
    outputs = np.empty(output_shape, FLOAT32)
    bar = ProgressBar(inference.steps, verbose)
    samples = inference.samples
    [inputs] = samples.batch_types(samples.count)
    fits_a_message = max(inputs.size * ELEMENT_BYTES, outputs.nbytes) <= PAYLOAD_BYTES
    with _locating_bad_values(inference):
        if inference.steps == 1 and fits_a_message and workspace.settled:
            [batch] = samples.chunks(Run(0, 1, samples.count))
            bytes_of(outputs)[:] = workspace.predict(
                inference.graph_id, batch.reshape(inputs.shape)
            )
        else:
            _predict_on_stream(workspace, inference, outputs, bar)
    bar.finish(workspace.device_name, {})
    return outputs


def _predict_on_stream(
    workspace: Workspace, inference: Pass, outputs: Array, bar: ProgressBar
) -> None:
    filler = ArrayFiller(outputs)
    row_bytes = outputs.nbytes // len(outputs)

    def receive(data: bytes) -> None:
        filler(data)
        steps = filler.filled_bytes // (row_bytes * inference.batch_size)
        bar.update(steps, stream.device_name, {})

    with workspace.stream() as stream:
        inference.send(stream, lambda run: (run.steps * run.batch_size * row_bytes, receive))
