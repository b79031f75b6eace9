"""On a GPU, the worker keeps a copy of a data set that it reads in shuffled order."""

import numpy as np
import pytest

import recurd
from harness import ledger, wait_until
from recurd.layers import Dense
from small_models import small_data
from wire import Wire, declaration, node, steps

MIB = 2**20
# Its rows lie across the ends of the copy's chunks, and its last chunk is short.
X, Y = small_data(4001, (501,))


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
    connection = make_daemon(device=cuda_device).start().connect()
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
    daemon = make_daemon("--host-memory", "896M", device="fake_cuda").start()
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
