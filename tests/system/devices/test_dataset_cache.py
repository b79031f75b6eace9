"""A data set is copied to the card, or else into the worker's memory if it is read shuffled."""

import numpy as np
import pytest

import recurd
from echo import FLOAT32, INT32, Echo, documented_order
from harness import ledger, wait_until
from recurd.layers import Dense
from small_models import assert_same_bits, small_data
from test_replay import metrics
from wire import Code, Wire, declaration, node, refused, steps, variable

MIB = 2**20
ON_THE_HOST = ("--without", "device-data", "--without", "step-groups")
# Its rows lie across the ends of the copy's chunks, and its last chunk is short.
X, Y = small_data(4001, (501,))
WORDS = declaration("words", [5, 2])


def new_model():
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input(X.shape[1:]), Dense(1)])
    model.compile("sgd", "mse")
    return model


def fit(*data):
    model = new_model()
    model.fit(*data, batch_size=32, epochs=2, verbose=0)
    return model


def staging_bytes(connection):
    return ledger(connection).get(("host", "staging"), 0)


def test_a_copy_is_on_the_ledger_and_changes_no_result(make_daemon, cuda_device):
    connection = make_daemon(*ON_THE_HOST, device=cuda_device).start().connect()
    stored = recurd.data.upload(X.copy()), recurd.data.upload(Y.copy())
    model = fit(*stored)
    assert X.nbytes < staging_bytes(connection) < X.nbytes + MIB
    weights = model.get_weights()

    make_daemon().start().connect()
    for found, expected in zip(weights, fit(X, Y).get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_a_running_jobs_copy_gives_way(make_daemon):
    daemon = make_daemon(*ON_THE_HOST, "--host-memory", "896M", device="fake_cuda").start()
    connection = daemon.connect()
    job = new_model().submit(X, Y, batch_size=32, epochs=1_000_000, name="job", verbose=0)
    wait_until(lambda: staging_bytes(connection) > X.nbytes, "the job has a copy")
    with Wire(daemon.address) as wire:
        workspace_id = wire.workspace()
        nodes = [node("y", "sum", "x")]
        graph_id = wire.graph(workspace_id, [declaration("x", [-1])], nodes, ["y"])
        host = connection.status().host_memory
        wanted = host.limit_bytes - host.used_bytes + X.nbytes // 2
        # Its four sets of buffers are taken before any data comes.
        command = steps("evaluate", graph_id, 1, b"", shapes=[[wanted // 16]])
        stream = wire.stream(workspace_id)
        stream.send(command)
        wait_until(lambda: staging_bytes(connection) > wanted - MIB, "the command is admitted")
        assert staging_bytes(connection) < wanted + MIB
        step = job.step
        wait_until(lambda: job.step > step, "the job goes on")
        stream.cancel()
    job.delete()


def device_staging_bytes(connection):
    return ledger(connection).get(("device", "staging"), 0)


def test_a_copy_on_the_card_is_on_the_ledger_and_changes_no_bit(make_daemon, cuda_device):
    make_daemon(*ON_THE_HOST, device=cuda_device).start().connect()
    expected = fit(X, Y).get_weights()

    connection = make_daemon(device=cuda_device).start().connect()
    model = fit(recurd.data.upload(X.copy()), recurd.data.upload(Y.copy()))
    assert X.nbytes < device_staging_bytes(connection) < X.nbytes + MIB
    assert staging_bytes(connection) < X.nbytes // 2
    assert metrics(connection).device_batches > 220
    assert_same_bits(model.get_weights(), expected)


def test_the_card_cuts_random_layouts_as_numpy_does(make_daemon, cuda_device):
    daemon = make_daemon(device=cuda_device).start()
    connection, rng = daemon.connect(), np.random.default_rng(1)
    with Wire(daemon.address) as wire:
        for trial in range(36):
            kind = ["<f4", "<i4", "<i2", "<u2", "i1", "u1"][trial % 6]
            width, window, stride, dilation, first_row = map(int, rng.integers(1, 8, 5))
            count, one_hot = 3 * 45, int(rng.choice([0, 0, 7]))
            rows = first_row + (count - 1) * stride + (window - 1) * dilation + 1
            bounds = (0, 7) if one_hot else (-(2**31), 2**31)
            table = rng.integers(*bounds, (rows, width)).astype(kind)
            dtype = INT32 if kind != "<f4" and rng.integers(2) else FLOAT32
            seed = [0, trial + 1, 2**64 - 1][rng.integers(3)]
            echo = Echo(wire, table, window * width * max(one_hot, 1), dtype)
            layout = {"first_row": first_row, "stride": stride, "window": window}
            layout |= {"dilation": dilation, "one_hot": one_hot}
            before = metrics(connection).device_batches

            got = echo.run(echo.command(count, 3, seed=seed, column=layout))

            starts = first_row + stride * np.array(documented_order(count, seed))
            expected = table[starts[:, None] + dilation * np.arange(window)]
            expected = np.eye(7)[expected.astype(int)] if one_hot else expected
            expected = expected.astype("<i4" if dtype == INT32 else "<f4")
            assert got == expected.ravel().tolist(), (kind, layout)
            assert metrics(connection).device_batches >= before + 30
            wire.delete_workspaces()


@pytest.mark.parametrize(
    ("bad", "one_hot", "cause"),
    [
        (np.nan, 0, "holds NaN"),
        (-np.inf, 0, "holds infinity"),
        (5, 0, "holds the id 5"),
        (-7, 0, "holds the id -7"),
        (5, 5, "holds the id 5"),
        (-1, 5, "holds the id -1"),
        (1.5, 5, "holds the id 1.5"),
    ],
)
def test_what_the_host_refuses_is_refused_at_the_same_batch(
    make_daemon, cuda_device, bad, one_hot, cause
):
    daemon = make_daemon(device=cuda_device).start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        for value in (4, bad):
            table = np.arange(100, dtype="<f4") % 5
            table[77] = value
            echo = Echo(wire, table, max(one_hot, 1))
            if not one_hot:
                wire.call("CreateVariables", workspace_id=echo.id, variables=[WORDS])
                inputs = [declaration("x", [-1, 1])]
                nodes = [variable("words"), node("y", "embedding", "words", "x")]
                echo.graph_id = wire.graph(echo.id, inputs, nodes, ["y"])
            command = echo.command(100, column={"one_hot": one_hot})
            if value == 4:
                echo.run(command)
                continue
            with refused(Code.INVALID_ARGUMENT, "Batch 78 of 100", cause):
                echo.run(command)
    assert 90 < metrics(connection).device_batches < 100


def test_a_running_jobs_copy_on_the_card_gives_way(make_daemon, cuda_device):
    daemon = make_daemon("--device-memory", "64M", device=cuda_device).start()
    connection = daemon.connect()
    job = new_model().submit(X, Y, batch_size=32, epochs=1_000_000, name="job", verbose=0)
    wait_until(lambda: device_staging_bytes(connection) > X.nbytes, "the job has a copy")
    with Wire(daemon.address) as wire:
        wire.workspace(declaration("big", [60 * MIB // 4]))
        assert device_staging_bytes(connection) < X.nbytes
        step = job.step
        wait_until(lambda: job.step > step, "the job goes on")
        wire.delete_workspaces()
    wait_until(lambda: device_staging_bytes(connection) > X.nbytes, "it has a copy again")
    job.delete()
