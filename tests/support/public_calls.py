"""The public calls that are recurd's own, with arguments that each takes, and a use for it."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import recurd
from recurd import layers

X = np.linspace(0.1, 0.9, 24, dtype=np.float32).reshape(4, 3, 2)
Y = np.float32([[0, 1], [1, 0], [0, 1], [1, 0]])


class Call(NamedTuple):
    function: Callable
    # Makes the arguments that it needs.
    arguments: Callable[[], dict]
    use: Callable = id


def model_with():
    model = recurd.Sequential([recurd.Input((3, 2)), layers.Flatten(), layers.Dense(2)])
    model.compile("sgd", "mse")
    return model


def parameters(function):
    found = inspect.signature(function.__init__ if isinstance(function, type) else function)
    return {
        name: each.default is each.empty
        for name, each in found.parameters.items()
        if name != "self" and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }


def data_calls():
    return [
        Call(recurd.data.windows, {"data": Y, "length": 2}.copy),
        Call(recurd.data.one_hot, {"ids": [0, 1], "num_classes": 2}.copy),
        Call(recurd.data.upload, {"array": Y}.copy),
    ]


def model_calls():
    data = {"x": X, "y": Y}
    needs = {
        "fit": data | {"verbose": 0},
        "evaluate": data | {"verbose": 0},
        "predict": {"x": X, "verbose": 0},
        "predict_batches": {"x": X},
        "train_on_batch": data,
        "test_on_batch": data,
        "predict_on_batch": {"x": X},
        "set_weights": {"weights": None},
    }
    uses = {"predict_batches": list}
    return [
        Call(getattr(model_with(), name), given.copy, uses.get(name, id))
        for name, given in needs.items()
    ]


def job_calls(job):
    needs = {
        "wait": {"verbose": 0},
        "follow": {},
        "model": {},
        "load_into": {"model": model_with()},
        "export_tensorboard": {"log_dir": "logs"},
    }
    return [
        Call(recurd.job, lambda: {"name": job.name}),
        Call(recurd.jobs, dict),
        *(
            Call(getattr(job, name), given.copy, list if name == "follow" else id)
            for name, given in needs.items()
        ),
    ]


def published_calls():
    model = model_with()
    published = model.publish("model")
    return [
        Call(model.publish, {"name": "model"}.copy),
        Call(recurd.model, {"name": "model"}.copy),
        Call(published.predict, {"x": X}.copy),
        Call(published.predict_on_batch, {"x": X}.copy),
        Call(published.share, dict),
    ]
