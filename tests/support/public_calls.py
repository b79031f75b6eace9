"""Every public class and function of the client, with arguments that it takes, and a use for it."""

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


def model_with(*middle, optimizer="sgd", loss="mse", metrics=None, **dense):
    last = layers.Dense(2, "sigmoid", **dense)
    model = recurd.Sequential([recurd.Input((3, 2)), *middle, layers.Flatten(), last])
    model.compile(optimizer, loss, metrics=metrics)
    return model


def fit(model, **options):
    model.fit(X, Y, verbose=0, **options)


def wire(layer):
    start = recurd.Input((3, 2), batch_size=4)
    takes_two = isinstance(layer, layers.Attention) or type(layer).__module__.endswith("_merging")
    if isinstance(layer, layers.MultiHeadAttention):
        return layer(start, start)
    if type(layer).__name__.endswith(("Cell", "Cells")):
        return layers.RNN(layer)(start)
    return layer([start, start] if takes_two else start)


def tensor():
    return recurd.Input((3, 2), batch_size=4)


# By the argument's name. Any other that has no default is 2.
_USUAL = {
    "activation": lambda: "relu",
    "axis": lambda: 1,
    "boundaries": lambda: [2],
    "cell": lambda: layers.GRUCell(2),
    "cells": lambda: [layers.GRUCell(2)],
    "dims": lambda: (2, 1),
    "equation": lambda: "abc,cd->abd",
    "fn": lambda: recurd.losses.mean_squared_error,
    "function": lambda: abs,
    "layer": lambda: layers.GRU(2),
    "output_shape": lambda: (3, 2),
    "rate": lambda: 0.5,
    "schedule": lambda: lambda epoch: 0.1,
    "sequences": lambda: [[1], [1, 2]],
    "model": model_with,
    "values": lambda: [0.1, 0.01],
    **dict.fromkeys(("config", "identifier"), lambda: None),
    **dict.fromkeys(("custom_objects",), dict),
    **dict.fromkeys(("filename", "filepath"), lambda: "file.keras"),
    **dict.fromkeys(("input_text", "text", "json_string"), lambda: "some words"),
    **dict.fromkeys(("shape", "newshape", "target_shape"), lambda: (2, 3)),
    **dict.fromkeys(("array", "data", "targets"), lambda: Y),
    **dict.fromkeys(("ids",), lambda: [0, 1]),
    **dict.fromkeys(("x", "x1", "x2", "y", "inputs", "tensor", "t", "params"), tensor),
    **dict.fromkeys(("y_true", "y_pred", "logits"), tensor),
}
_USES = {
    "layers": wire,
    "losses": lambda loss: fit(model_with(loss=loss)),
    "metrics": lambda metric: fit(model_with(metrics=[metric])),
    "optimizers": lambda optimizer: fit(model_with(optimizer=optimizer)),
    "optimizers.schedules": lambda rate: fit(model_with(optimizer=recurd.optimizers.SGD(rate))),
    "initializers": lambda initializer: initializer((2, 2)),
    "regularizers": lambda regularizer: fit(model_with(kernel_regularizer=regularizer)),
    "constraints": lambda constraint: fit(model_with(kernel_constraint=constraint)),
    "callbacks": lambda each: fit(model_with(), callbacks=[each], epochs=2, validation_split=0.5),
}
_MADE_FOR_USERS = (recurd.data.LazyArray, recurd.data.UploadedArray)
MODULES = [
    *_USES,
    *("activations", "backend", "data", "models", "ops", "random", "saving", "utils"),
    *("preprocessing.sequence", "preprocessing.text"),
]


def parameters(function):
    found = inspect.signature(function.__init__ if isinstance(function, type) else function)
    return {
        name: each.default is each.empty
        for name, each in found.parameters.items()
        if name != "self" and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }


def _call(module, function):
    def arguments():
        needed = [name for name, is_needed in parameters(function).items() if is_needed]
        usual = _USUAL | ({"x": lambda: [0, 1]} if module == "utils" else {})
        return {name: usual.get(name, lambda: 2)() for name in needed}

    return Call(function, arguments, _USES.get(module, id) if isinstance(function, type) else id)


def calls_in(name):
    module = recurd
    for part in name.split("."):
        module = getattr(module, part)
    listed = vars(module).get("__all__")
    found = [getattr(module, each) for each in listed or vars(module) if each[0] != "_"]
    home = "recurd." if listed else module.__name__
    ours = [each for each in found if callable(each) and each.__module__.startswith(home)]
    return [_call(name, each) for each in dict.fromkeys(ours) if each not in _MADE_FOR_USERS]


def model_calls():
    data = {"x": X, "y": Y}
    needs = {
        "compile": {"loss": "mse"},
        "fit": data | {"verbose": 0},
        "evaluate": data | {"verbose": 0},
        "predict": {"x": X, "verbose": 0},
        "predict_batches": {"x": X},
        "train_on_batch": data,
        "test_on_batch": data,
        "predict_on_batch": {"x": X},
        "summary": {},
        "get_layer": {},
        "add": {"layer": None},
        "build": {"input_shape": (None, 3, 2)},
        "set_weights": {"weights": None},
        "save": {"filepath": "model.keras"},
        "save_weights": {"filepath": "model.weights.h5"},
        "load_weights": {"filepath": "model.weights.h5"},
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
