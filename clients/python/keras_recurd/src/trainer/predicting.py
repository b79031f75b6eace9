"""The loops of `predict`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from keras.src import tree

from keras_recurd.src.trainer.callbacks import Callbacks
from keras_recurd.src.trainer.passes import Inference
from recurd._display.progress import ProgressBar
from recurd._training.feeds import ArrayFeed
from recurd._training.outputs import Outputs, check_destination
from recurd._training.passes import graph_for
from recurd._training.smaller_batches import PredictionSender
from recurd._transport.predictions import fits_a_message
from recurd.errors import InvalidArgumentError, ResourceExhaustedError, UnsupportedError

# How far `predict_batches` works ahead of its reader.
_AHEAD_BYTES = 4 << 20
_AHEAD_STEPS = 256


def predict(inference: Inference, callbacks: Callbacks, verbose: int, out: Any = None) -> Any:
    bar, outputs = ProgressBar(inference.feed.steps, verbose), None
    if out is None and not callbacks.callbacks:
        outputs = _in_one_round_trip(inference, bar)
    outputs = outputs or _streamed(inference, callbacks, bar, verbose, out)
    inference.refuse_spoiled(outputs)
    return inference.network.packed(outputs)


def _in_one_round_trip(inference: Inference, bar: ProgressBar) -> list[Any] | None:
    feed = inference.feed
    if not isinstance(feed, ArrayFeed) or feed.steps > 1:
        return None
    run = feed.first_run()
    if not fits_a_message(types := run.types()):
        return None
    graph = graph_for(inference.network, inference.step_for(run.samples), types)
    inference.check(graph, run.samples)
    workspace, graph_id = graph.place()
    try:
        outputs = workspace.run(graph_id, run.first_batch(), repeatable=graph.is_repeatable)
    except ResourceExhaustedError as refusal:
        if not refusal.largest_batch:
            raise
        return None  # The sender may be able to cut it into smaller batches.
    bar.finish(1, workspace.device_name, {})
    return outputs


def _streamed(
    inference: Inference, callbacks: Callbacks, bar: ProgressBar, verbose: int, out: Any
) -> list[Any]:
    network, feed = inference.network, inference.feed
    count = feed.rows if isinstance(feed, ArrayFeed) else None
    starts: dict[object, int] = {}
    shown = 0.0

    def show(rows: int) -> None:
        nonlocal shown
        shown += rows / sender.batch_size
        bar.update(int(shown), sender.session.device_name, dict)

    def end_batch(number: int) -> bool:
        batch = [output.since(starts.get(output, 0)) for output in sink.outputs]
        starts.update({output: output.rows for output in sink.outputs})
        callbacks.call("on_predict_batch_end", number, {"outputs": network.packed(batch)})
        return bool(network.model.stop_predicting)

    sink = Outputs(count, [] if out is None else _destinations(inference, out), show)
    network.model.stop_predicting = False
    with PredictionSender(network, bool(callbacks.callbacks) or not count) as sender:
        sender.prepare([(inference, 1)], verbose)
        callbacks.call("on_predict_begin", {})
        steps = sender.send_epoch(inference, sink, callbacks.batch_hooks("predict", end_batch))
    bar.finish(steps, sender.session.device_name, {})
    callbacks.call("on_predict_end", {})
    return sink.results()


def _destinations(inference: Inference, out: Any) -> list[Any]:
    """`out`, which is nested as the outputs are, in their flat order."""
    network, feed = inference.network, inference.feed
    if isinstance(feed, ArrayFeed):
        # Only the trace says what the outputs are.
        graph_for(network, inference.step_for(feed.samples), feed.first_run().types())
    elif isinstance(out, (list, tuple, Mapping)):
        raise UnsupportedError(
            "Several arrays in `out` need x to be arrays", "Fill them from predict_batches."
        )
    else:
        return [out]
    try:
        tree.assert_same_paths(network.outputs, out)
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            "`out` does not have an array for each of the model's outputs",
            "Arrange the arrays as the outputs are.",
        ) from None
    pairs = zip(tree.flatten(network.outputs), tree.flatten(out))
    found = [(spec, array) for spec, array in pairs if spec is not None]
    for spec, array in found:
        check_destination(array, (feed.rows, *spec.shape[1:]))
    return [array for _, array in found]


def predict_batches(inference: Inference) -> Iterator[Any]:
    """No stream is open while the caller has the turn."""
    network = inference.network
    sender = PredictionSender(network, runs_user_code=not inference.feed.samples)
    sender.prepare([(inference, 1)])
    runs, ahead, done = inference.epoch(1), 1, 0
    while True:
        sinks: list[Outputs] = []
        with sender:
            for _, run in zip(range(ahead), runs):
                sinks.append(Outputs(run.batch_size))
                sender.send(inference, run, sinks[-1])
        if not sinks:
            return
        batches = [sink.results() for sink in sinks]
        # A stateful model's reader may reset it between two batches.
        if not network.stateful_layers:
            largest = max(sum(output.nbytes for output in batch) for batch in batches)
            ahead = max(1, min(2 * ahead, _AHEAD_STEPS, _AHEAD_BYTES // largest))
        for batch in batches:
            inference.refuse_spoiled(batch, done)
            done += len(batch[0])
            yield network.packed(batch)
