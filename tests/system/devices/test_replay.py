"""A CUDA graph is captured once for each shape, and stays with its plan."""

import numpy as np
import pytest

import recurd
from harness import ledger, wait_until
from recurd.layers import Dense, SimpleRNN
from recurd.v1.metrics_pb2 import GetMetricsRequest
from small_models import assert_same_bits, small_data, small_model, train
from test_gpu_setup import fake_cuda_settings
from wire import Wire, declaration

MIB = 2**20
# So that a small layer goes to cuDNN too.
ON_CUDNN = ("--without", "persistent")


def metrics(connection):
    return connection._service().get_metrics(GetMetricsRequest()).devices[0]


def counts(connection):
    device = metrics(connection)
    return device.graph_captures, device.replayed_steps, device.plain_steps


def fit_with_three_shapes():
    """An epoch is three batches of 32 and one of 4, and then two of 32 for validation."""
    model = small_model()
    history = model.fit(
        *small_data(100), validation_data=small_data(64), epochs=10, shuffle=False, verbose=0
    )
    return model.get_weights(), history.history


@pytest.mark.parametrize("flags", [(), ON_CUDNN], ids=["persistent", "cudnn"])
def test_ten_epochs_capture_each_shape_once(make_daemon, cuda_device, flags):
    plain = make_daemon("--without", "replay", *flags, device=cuda_device).start().connect()
    expected_weights, expected_history = fit_with_three_shapes()
    _, replayed, steps = counts(plain)
    assert replayed == 0 and steps >= 60

    connection = make_daemon(*flags, device=cuda_device).start().connect()
    weights, history = fit_with_three_shapes()
    assert_same_bits(weights, expected_weights)
    assert history == expected_history
    assert counts(connection) == (3, 57, 3)
    assert bool(metrics(connection).cudnn_passes) == bool(flags)
    assert metrics(connection).cudnn_fallbacks == 0


def test_a_loop_of_train_on_batch_replays(make_daemon, cuda_device):
    connection = make_daemon(device=cuda_device).start().connect()
    model, (x, y) = small_model(), small_data(8)
    for _ in range(3):
        model.train_on_batch(x, y)
    (captures, replayed, plain), lines = counts(connection), ledger(connection)
    for _ in range(20):
        model.train_on_batch(x, y)
    assert counts(connection) == (captures, replayed + 20, plain)
    assert ledger(connection)["host", "staging"] == lines["host", "staging"] > 0


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_such_a_loop_asks_the_driver_for_nothing(make_daemon, tmp_path):
    """Each of those calls would ruin the GPU."""
    faults = tmp_path / "faults"
    make_daemon(
        device="fake_cuda", environment=fake_cuda_settings(FAULT_FILE=faults)
    ).start().connect()
    model, (x, y) = small_model(), small_data(8)
    losses = [model.train_on_batch(x, y) for _ in range(3)]
    calls = ["cuMemHostAlloc", "cuMemAlloc", "cuMemCreate", "cuEventCreate"]
    calls += ["cuStreamBeginCapture", "cudnnCreateRNNDescriptor", "cudnnRNNForward"]
    faults.write_text(",".join(f"{call}:1+:700" for call in calls) + "\n")
    losses += [model.train_on_batch(x, y) for _ in range(20)]
    assert not faults.exists() and losses[-1] < losses[0]
    with pytest.raises(recurd.AbortedError):
        model.fit(x[:6], y[:6], batch_size=2, verbose=0)


def train_long_sequences(steps):
    recurd.utils.set_random_seed(0)
    # On the general kernels, which launch twice for each time step.
    model = recurd.Sequential([recurd.Input((steps, 1)), SimpleRNN(130, "softsign"), Dense(1)])
    model.compile("sgd", "mse")
    model.fit(*small_data(4, (steps, 1)), batch_size=1, shuffle=False, verbose=0)
    return model


def test_a_graph_takes_no_more_than_it_is_charged(make_daemon, cuda_device):
    """On a real GPU this tests the figures in cuda/graphs.c, which nothing else can."""
    taken = []
    for flags in (["--without", "replay"], []):
        # Otherwise a long step that is not replayed would get a thread, on the same line.
        daemon = make_daemon("--without", "streams", *flags, device=cuda_device).start()
        connection = daemon.connect()
        models = [train_long_sequences(480) for _ in range(5)]
        connection.doctor()
        lines, now = ledger(connection), metrics(connection)
        assert now.graph_captures == (0 if flags else len(models))
        taken.append([lines["host", "graphs"], now.worker.resident_bytes])
        del models
        daemon.finish_test()
        daemon.stop()
    charged, resident = np.subtract(taken[1], taken[0])
    assert charged > 100 * MIB
    assert resident <= charged


def test_graphs_and_idle_buffers_give_way_before_a_model_is_parked(make_daemon, cuda_device):
    daemon = make_daemon("--device-memory", "64M", device=cuda_device).start()
    connection = daemon.connect()
    model = train_long_sequences(400)
    lines = ledger(connection)
    assert lines["device", "graphs"] > 16 * MIB
    free = 64 * MIB - connection.status().devices[0].memory.used_bytes
    with Wire(daemon.address) as wire:
        wire.workspace(declaration("big", [(free + 8 * MIB) // 4]))
        lines = ledger(connection)
        assert lines["workspaces"] == 2
        assert lines.get(("device", "graphs"), 0) == lines.get(("device", "staging"), 0) == 0
    assert model.get_weights()


def test_an_idle_model_gives_its_buffers_back(make_daemon):
    connection = make_daemon("--lease", "4s").start().connect()
    model = recurd.Sequential([recurd.Input((100_000,)), Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(*small_data(8, (100_000,)))
    assert ledger(connection)["host", "staging"] > 3 * MIB
    wait_until(lambda: ledger(connection).get(("host", "staging"), 0) < MIB, "they are freed")


@pytest.mark.fake_cuda
@pytest.mark.dev_only
@pytest.mark.parametrize("fault", ["cudnnRNNForward:1:3000", "cudnnRNNBackwardData:1:3000"])
def test_a_fit_goes_on_when_cudnn_refuses_a_layer(make_daemon, tmp_path, fault):
    faults, runs_on = tmp_path / "faults", "recurd's own kernels"
    daemon = make_daemon(
        *ON_CUDNN, device="fake_cuda", environment=fake_cuda_settings(FAULT_FILE=faults)
    ).start()
    connection = daemon.connect()
    expected = train(small_model())
    model = small_model()
    faults.write_text(fault + "\n")
    np.testing.assert_allclose(train(model), expected, rtol=1e-5)
    assert metrics(connection).cudnn_fallbacks > 0
    assert f"runs on {runs_on}" in daemon.log
    runs = connection._service().get_metrics(GetMetricsRequest()).runs
    assert any(f"runs on {runs_on}" in run.notice for run in runs)


@pytest.mark.fake_cuda
@pytest.mark.parametrize(
    ("fault", "work"),
    [
        ("cudnnGetRNNTempSpaceSizes:1+:3000", "fit"),
        ("cudnnRNNForward:1:3000", "fit"),
        ("cudnnRNNForward:1:3000", "predict"),
    ],
)
def test_the_client_hears_of_a_refusal(make_daemon, tmp_path, capsys, fault, work):
    faults = tmp_path / "faults"
    daemon = make_daemon(
        *ON_CUDNN, device="fake_cuda", environment=fake_cuda_settings(FAULT_FILE=faults)
    ).start()
    connection = daemon.connect()
    model, (x, y) = small_model(), small_data(40)
    faults.write_text(fault + "\n")
    model.fit(x, y, verbose=0) if work == "fit" else model.predict(x, verbose=0)
    assert " runs on " in "".join(capsys.readouterr())
    assert metrics(connection).cudnn_fallbacks > 0


@pytest.mark.fake_cuda
def test_a_capture_that_lacked_memory_is_tried_again(make_daemon, tmp_path):
    faults = tmp_path / "faults"
    daemon = make_daemon(
        device="fake_cuda", environment=fake_cuda_settings(FAULT_FILE=faults)
    ).start()
    connection = daemon.connect()
    model = small_model()
    faults.write_text("cuGraphInstantiateWithFlags:1:2\n")
    model.fit(*small_data(300), batch_size=1, verbose=0)
    captures, replayed, plain = counts(connection)
    # The second is that of a group of steps.
    assert captures == 2 and replayed > 0 and plain > 256
