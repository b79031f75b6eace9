"""Optimizers. Their state, and the learning rate, are variables beside the model's weights."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from recurd._arguments import missing_name
from recurd._serialization import CustomObjects, serialize
from recurd._serialization import deserialize as _deserialize
from recurd.errors import InvalidArgumentError
from recurd.optimizers import schedules
from recurd.optimizers._base import Optimizer
from recurd.optimizers._rules import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Nadam, RMSprop

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Nadam",
    "Optimizer",
    "RMSprop",
    "deserialize",
    "get",
    "schedules",
    "serialize",
]

# TensorFlow 2.9 to 2.15 had two sets of optimizers. Here both names lead to this one.
legacy = experimental = sys.modules[__name__]
sys.modules[f"{__name__}.legacy"] = sys.modules[f"{__name__}.experimental"] = legacy

_BUILTINS = {
    name: each
    for each in (SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Nadam, RMSprop)
    for name in (each.__name__, each.__name__.lower())
}


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Optimizer:
    optimizer: Optimizer = _deserialize(config, _BUILTINS, "optimizer", custom_objects)
    return optimizer


def get(identifier: Any) -> Optimizer:
    if isinstance(identifier, Optimizer):
        return identifier
    if isinstance(identifier, (str, Mapping)):
        return deserialize(identifier.lower() if isinstance(identifier, str) else identifier)
    raise InvalidArgumentError(
        f"{identifier!r} cannot be used as an optimizer",
        'Give a name such as "adam", or an object such as recurd.optimizers.Adam().',
    )


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__, "docs/keras.md lists the optimizers.")
