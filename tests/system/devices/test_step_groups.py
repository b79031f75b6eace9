"""On a card, eight short steps are one launch, and nothing else shows it."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import recurd
from bench.keras_style import KerasTrainer
from bench.workloads import WORKLOADS, Embedding, Recurrent
from recurd.layers import Dense
from recurd.v1.stream_pb2 import Command
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data
from test_gpu_setup import fake_cuda_settings
from test_replay import metrics
from wire import Code, Learner, Wire, floats, last_totals, outputs, refused, steps

ONE_BY_ONE = ("--without", "step-groups", "--without", "device-data")
# By then a step has been timed, and a small data set is on the card.
WARM_UP = 48


def with_and_without(make_daemon, device, work):
    """What the work gives one step at a time, what it gives in groups, and the counts of that."""
    found = []
    for flags in (ONE_BY_ONE, ()):
        daemon = make_daemon(*flags, device=device).start()
        connection = daemon.connect()
        found.append(work(daemon))
        counts = metrics(connection)
        assert not flags or counts.grouped_steps == counts.device_batches == 0
    return *found, counts


@pytest.mark.parametrize("is_uploaded", [False, True], ids=["streamed", "uploaded"])
def test_a_fit_gives_the_same_bits(make_daemon, cuda_device, is_uploaded):
    def work(_):
        model = model_with_all_kinds_of_state()
        x, y = (recurd.data.upload(a) if is_uploaded else a for a in small_data(4 * 43))
        options = {"batch_size": 4, "verbose": 0}
        history = model.fit(x, y, validation_data=(x, y), epochs=3, shuffle=False, **options)
        return history.history, [*model.get_weights(), model.predict(x, **options)]

    expected, found, counts = with_and_without(make_daemon, cuda_device, work)
    assert found[0] == expected[0]
    assert_same_bits(found[1], expected[1])
    assert counts.grouped_steps >= 100
    assert (counts.device_batches >= 250) == is_uploaded


def test_a_job_has_the_same_bits_and_history(make_daemon, cuda_device):
    """Its points are eight steps apart from step 4,096 on. An epoch's last batch is short."""

    def work(_):
        recurd.utils.set_random_seed(0)
        model = recurd.Sequential([recurd.Input((3,)), Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"])
        x, y = small_data(3201, (3,))
        job = model.submit(
            x, y, batch_size=2, epochs=3, validation_split=0.05, name="job", verbose=0
        )
        history = job.wait(verbose=0).history
        keys = ["step", "steps", "loss", "gradient_norm", "learning_rate", "epoch_mae", "samples"]
        points = [[point[key] for key in keys] for point in job.step_history()]
        return history, points, job.model().get_weights()

    expected, found, counts = with_and_without(make_daemon, cuda_device, work)
    assert found[:2] == expected[:2]
    assert_same_bits(found[2], expected[2])
    assert found[1][-2][1] == 8
    assert counts.grouped_steps >= 300 and counts.device_batches >= 4000


@pytest.mark.parametrize("sums", [False, True], ids=["outputs", "totals"])
def test_a_group_stops_at_the_step_that_fails(make_daemon, cuda_device, sums):
    """3e38 has no finite square, and the host refuses NaN."""

    def run(wire, value, cause, place):
        learner = Learner(wire)
        wire.run(learner.id, learner.learn(np.ones(WARM_UP), sum_outputs=sums))
        values = np.linspace(1, 2, 32)
        values[place] = value
        stream = wire.stream(learner.id)
        stream.send(learner.learn(values, sum_outputs=sums))
        with refused(*cause):
            stream.finish()
        assert learner.count(wire) == stream.responses[-1].applied.step == WARM_UP + place
        return last_totals(stream.responses) if sums else outputs(stream.responses)

    def work(daemon):
        with Wire(daemon.address) as wire:
            return [
                run(wire, value, cause, place)
                for place in (7, 8, 9, 12, 15)
                for value, cause in [
                    (3e38, (Code.OUT_OF_RANGE, f"at step {WARM_UP + place + 1}")),
                    (np.nan, (Code.INVALID_ARGUMENT, f"Batch {place + 1} of 32", "NaN")),
                ]
            ]

    expected, found, counts = with_and_without(make_daemon, cuda_device, work)
    assert found == expected and all(found)
    assert counts.grouped_steps >= 10 * 16


def test_steps_do_not_wait_for_the_rest_of_their_group(make_daemon, cuda_device):
    """The data is cut within steps, and a piece is sent once the last has been applied."""
    data = floats(np.linspace(1, 2, 64))

    def work(daemon):
        with Wire(daemon.address) as wire:
            learner = Learner(wire)
            wire.run(learner.id, learner.learn(np.ones(WARM_UP)))
            stream, done = wire.stream(learner.id), 0
            stream.send(steps("train", learner.graph_id, 64))
            for end in (14, 16, 63, 65, 150, 256):
                stream.send(Command(data=data[done:end]))
                done, step = end, WARM_UP + end // 4
                stream.receive_until(lambda response: response.applied.step == step)  # noqa: B023
            losses = outputs(stream.finish())
            for extra, count, cause in [(-2, 15, "truncated"), (4, 15, "too long")]:
                before = learner.count(wire)
                with refused(Code.INVALID_ARGUMENT, cause):
                    wire.run(learner.id, steps("train", learner.graph_id, 16, data[: 64 + extra]))
                assert learner.count(wire) == before + count
            return losses

    expected, found, counts = with_and_without(make_daemon, cuda_device, work)
    assert found == expected and len(found) == 64
    assert counts.grouped_steps >= 32


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_long_steps_are_launched_one_by_one(make_daemon):
    environment = fake_cuda_settings(OPERATION_MICROSECONDS=500)
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        learner = Learner(wire)
        wire.run(learner.id, learner.learn(np.ones(200)))
    assert metrics(connection).replayed_steps == 199
    assert metrics(connection).grouped_steps == 0


def narrowed(workload, steps):
    """The same layers and operations, with few enough numbers for the fake driver."""
    layers = [
        replace(each, units=4) if isinstance(each, Recurrent | Embedding) else each
        for each in workload.layers
    ]
    layers = [replace(each, rows=50) if isinstance(each, Embedding) else each for each in layers]
    batch_size = min(workload.batch_size, 4)
    return replace(workload, layers=tuple(layers), batch_size=batch_size, steps=steps)


@pytest.mark.fake_cuda
@pytest.mark.dev_only
@pytest.mark.parametrize(("name", "n_steps"), [("stateful", 328), ("gru", 32), ("bilstm", 96)])
def test_after_the_first_epoch_a_launch_has_eight_steps_and_no_upload(
    make_daemon, tmp_path, name, n_steps
):
    """The epochs together have more data than one message, which would be streamed."""
    trace, epochs = tmp_path / "trace", 8
    environment = fake_cuda_settings(TRACE_FILE=trace)
    make_daemon(device="fake_cuda", environment=environment).start().connect()
    workload = narrowed(WORKLOADS[name], n_steps)
    trace.touch()
    lines = []

    def take_lines(*_):
        lines.append([line.split() for line in trace.read_text().splitlines()])
        trace.write_text("")

    KerasTrainer(recurd, workload).model.fit(
        *workload.data(),
        batch_size=workload.batch_size,
        epochs=epochs,
        shuffle=name != "stateful",
        verbose=0,
        callbacks=[recurd.callbacks.LambdaCallback(on_epoch_end=take_lines)],
    )
    assert any(event == "upload" for event, _ in lines[0])
    for epoch in lines[1:]:
        assert not any(event == "upload" for event, _ in epoch)
        # The small graph of the gradient statistics may come too.
        graphs = Counter(int(size) for event, size in epoch if event == "graph")
        assert graphs[max(graphs)] == n_steps // 8
