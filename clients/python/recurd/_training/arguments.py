"""Checks the arguments of `fit`, and opens its data."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any

from recurd._arguments import whole_number
from recurd._training.checks import split_for_validation
from recurd._training.feeds import (
    ArrayFeed,
    Feed,
    Seeds,
    array_feed,
    holds_batches,
    open_feed,
    optional_count,
)
from recurd._training.interface import ARGUMENT_NAMES, Binder, Network
from recurd.errors import InvalidArgumentError, UnsupportedError

# It takes the batch size and the class weights.
NewBinder = Callable[[Any, Any], Binder]

_SIZES = ("batch_size", "steps_per_epoch", "validation_batch_size", "validation_steps")
_VALIDATION_NAMES = ("validation_data[0]", "validation_data[1]", "validation_data[2]")


def checked_frequency(given: object) -> int | Container[int]:
    if isinstance(given, (list, tuple, set, range)):
        return {whole_number("validation_freq", epoch) for epoch in given}
    return whole_number("validation_freq", given)


def open_feeds(
    given: Mapping[str, Any], new_binder: NewBinder, seeds: Seeds
) -> tuple[Feed, Feed | None]:
    """For training, and for validation. `given` has the arguments of `fit` by name."""
    shuffle, held_out = given["shuffle"], given["validation_data"]
    if shuffle == "batch":
        raise UnsupportedError('`shuffle="batch"` is not supported', "Give True or False.")
    if shuffle not in (True, False):
        raise InvalidArgumentError(f"`shuffle` is {shuffle!r}", "Give True or False.")
    size, limit, test_size, test_limit = (optional_count(name, given[name]) for name in _SIZES)
    binder = new_binder(size, given["class_weight"])
    order = seeds if shuffle else None
    data, fraction = (given["x"], given["y"], given["sample_weight"]), given["validation_split"]
    if held_out is None and fraction:
        sizes = (size, limit), (test_size, test_limit)
        return _split(binder, data, fraction, order, *sizes)
    training = open_feed(binder, data, ARGUMENT_NAMES, size, limit, order, "training")
    if held_out is None:
        return training, None
    return training, _validation_feed(
        new_binder(None, None), held_out, test_size or size, test_limit
    )


def _split(
    binder: Binder,
    data: tuple[Any, Any, Any],
    fraction: float,
    seeds: Seeds | None,
    sizes: tuple[int | None, int | None],
    test_sizes: tuple[int | None, int | None],
) -> tuple[Feed, Feed]:
    """The sizes are those of a batch and of an epoch."""
    if holds_batches(data[0]):
        raise InvalidArgumentError(
            f"`validation_split` needs arrays, but x is a {type(data[0]).__name__}",
            "Give `validation_data`.",
        )
    samples = binder(*data, names=ARGUMENT_NAMES)
    head, tail = split_for_validation(samples, fraction)
    network = binder.network
    training = array_feed(network, head, *sizes, "training", seeds or int)
    size = test_sizes[0] or sizes[0] or (training.batch_size if network.stateful_layers else None)
    tail = binder.without_class_weights(tail)
    return training, array_feed(network, tail, size, test_sizes[1], "validation")


def _validation_feed(binder: Binder, given: Any, batch_size: int | None, limit: int | None) -> Feed:
    data, names = (given, None, None), ("validation_data", "", "")
    if not holds_batches(given):
        if not isinstance(given, (tuple, list)) or not 1 <= len(given) <= 3:
            raise InvalidArgumentError(
                f"`validation_data` is a {type(given).__name__} that cannot be unpacked",
                "Give (inputs, targets), (inputs, targets, sample_weight) or batches of them.",
            )
        padded = (*given, None, None)
        data, names = (padded[0], padded[1], padded[2]), _VALIDATION_NAMES
    return open_feed(binder, data, names, batch_size, limit, role="validation")


def check_before_training(network: Network, training: Feed, validation: Feed | None) -> None:
    if (
        network.stateful_layers
        and isinstance(training, ArrayFeed)
        and isinstance(validation, ArrayFeed)
        and validation.batch_size != training.batch_size
    ):
        raise InvalidArgumentError(
            f"The model is stateful with batches of {training.batch_size}, "
            f"but validation has batches of {validation.batch_size}",
            "Use one size for both.",
        )
    for feed in (training, validation):
        if feed and feed.samples:
            feed.samples.check()
