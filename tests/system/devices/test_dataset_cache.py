"""On a GPU, the worker keeps a copy of a data set that it reads in shuffled order."""

import numpy as np

import recurd
from harness import ledger
from recurd.layers import Dense
from small_models import small_data

MIB = 2**20
# Its rows lie across the ends of the copy's chunks, and its last chunk is short.
X, Y = small_data(4001, (501,))


def fit():
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input(X.shape[1:]), Dense(1)])
    model.compile("sgd", "mse")
    model.fit(X, Y, batch_size=32, epochs=2, verbose=0)
    return model


def staging_bytes(connection):
    return ledger(connection).get(("host", "staging"), 0)


def test_a_copy_is_on_the_ledger_and_changes_no_result(make_daemon, cuda_device):
    connection = make_daemon(device=cuda_device).start().connect()
    model = fit()
    assert X.nbytes < staging_bytes(connection) < X.nbytes + MIB
    weights = model.get_weights()

    make_daemon().start().connect()
    for found, expected in zip(weights, fit().get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
