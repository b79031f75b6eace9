"""What the tests of jobs share: a job that never ends, and the comparison of a job with a fit."""

import itertools
import os

import numpy as np

import recurd
from harness import wait_until
from small_models import assert_same_bits, small_data, small_model

_numbers = itertools.count()


def new_name():
    return f"job-{next(_numbers)}"


def submit(model, *data, **arguments):
    return model.submit(*data, **{"name": new_name(), "verbose": 0} | arguments)


def endless(**arguments):
    """A job that has done an epoch, and has far too many to finish."""
    job = submit(small_model(), *small_data(256), batch_size=1, epochs=1_000_000, **arguments)
    wait_until(lambda: job.epoch > 0, "the job has done an epoch")
    return job


def everything(model):
    """Weights, the optimizer's variables and carried state."""
    layers = [each for each in model._flatten_layers() if getattr(each, "stateful", False)]
    states = recurd.tree.flatten([getattr(each, "states", None) or [] for each in layers])
    return [
        np.atleast_1d(each.numpy())
        for each in (*model.weights, *model.optimizer.variables, *states)
    ]


def checkpoints(daemon):
    files = (daemon.state_dir / "jobs").glob("*.*")
    return sorted(files, key=lambda path: int(path.name.split(".")[1]))


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 4
    path.write_bytes(contents)


def cut_short(path):
    os.truncate(path, 100)


def assert_same_history(ours, theirs):
    assert ours.epoch == theirs.epoch
    assert list(ours.history) == list(theirs.history)
    for name, values in theirs.history.items():
        np.testing.assert_allclose(ours[name], values, rtol=2e-5, atol=2e-6, err_msg=name)


def assert_job_equals_fit(make_model, *data, callbacks=list, **arguments):
    """`make_model` seeds everything, and `callbacks` makes new ones. Gives the job and a model."""
    job = submit(make_model(), *data, callbacks=callbacks(), **arguments)
    history = job.wait(verbose=0)
    recurd.backend.clear_session()
    model = make_model()
    assert_same_history(history, model.fit(*data, callbacks=callbacks(), verbose=0, **arguments))
    assert_same_bits(everything(job.model()), everything(model))
    return job, model
