"""Runs a trial's function on a daemon, and on another if that one is lost."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from recurd._arguments import number_in_range
from recurd._display.console import say
from recurd._transport.connection import Connection
from recurd._transport.discovery import connect
from recurd._transport.retry import backoff_delays, duration_text
from recurd._transport.routes import INSECURE_SCHEME
from recurd._transport.tokens import as_pasted, token_from_environment
from recurd.errors import AbortedError, InvalidArgumentError, NotFoundError, UnavailableError
from recurd.tune import _trial
from recurd.tune._dispatcher import Dispatcher

_TIMEOUT_SECONDS = 30.0
_LEAVING_SECONDS = 10.0
# A model that brings down every worker that it meets must not go round for ever.
_MAX_LOSSES_IN_AN_EPOCH = 5
_CONNECT_OPTIONS = [name for name in inspect.signature(connect).parameters if name != "address"]


def spread(
    function: Callable[..., Any],
    daemons: Sequence[str] | Mapping[str, Mapping[str, Any]],
    *,
    wait: float = 600.0,
    **options: Any,
) -> Callable[..., Any]:
    """Makes a trainable that calls `function(config)`, connected to one of the daemons.

    `daemons` lists addresses, or maps each to arguments of `recurd.connect` that override
    `options`. A trial goes to the daemon that has the fewest; one listed twice gets twice as many.
    If that is lost for `patience` seconds, by default 30, the function is called again on another.
    A trial fails if no daemon has answered for `wait` seconds.
    """
    if not callable(function) or inspect.isclass(function) or inspect.isgeneratorfunction(function):
        raise InvalidArgumentError(
            f"{function!r} is not a plain function", "Give one that takes a trial's config."
        )
    addresses = _checked_addresses(daemons)
    own = daemons if isinstance(daemons, Mapping) else {}
    settings = {each: _portable(each, {**options, **own.get(each, {})}) for each in addresses}
    wait = number_in_range("wait", wait, float("inf"))
    actor = _trial.ray_module("ray").remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
    dispatcher = actor(Dispatcher).remote(addresses, settings)

    def trainable(config: dict[str, Any], **parameters: Any) -> Any:
        return _run(partial(function, config, **parameters), dispatcher, wait)

    trainable.__name__ = getattr(function, "__name__", "trial")
    # A function's attributes are unpickled before what it uses, so recurd is imported before Keras.
    vars(trainable).update(
        __mixins__=(_trial.ReleasesWhenStopped,), _resources=getattr(function, "_resources", None)
    )
    return trainable


def _checked_addresses(daemons: Any) -> list[str]:
    addresses = list(daemons) if isinstance(daemons, (list, tuple, Mapping)) else []
    if not addresses or not all(isinstance(each, str) and each.strip() for each in addresses):
        raise InvalidArgumentError(
            "`daemons` is not a list of addresses", 'Give one such as ["gpu-a:7878", "gpu-b:7878"].'
        )
    return addresses


def _portable(address: str, given: dict[str, Any]) -> dict[str, Any]:
    """Trials run in other directories and on other machines, without this one's environment."""
    for name in given:
        if name not in _CONNECT_OPTIONS:
            raise InvalidArgumentError(
                f"recurd.connect takes no `{name}`", f"Use {', '.join(_CONNECT_OPTIONS)}."
            )
    options = {"patience": _TIMEOUT_SECONDS, **given}
    options["token"] = as_pasted(options.get("token")) or token_from_environment(address)
    if address.strip().startswith(("unix:", INSECURE_SCHEME)):
        return options
    for name in ("ca", "cert", "key"):
        value = options.get(name)
        value = os.environ.get(f"RECURD_{name.upper()}") if value is None else value
        if value and os.path.isfile(value):
            value = Path(value).read_text() if name == "ca" else os.path.abspath(value)
        options[name] = value
    return options


def _run(work: Callable[[], Any], dispatcher: Any, wait: float) -> Any:
    trial = _trial.ray_module("ray.tune").get_context().get_trial_id()
    losses = 0
    while True:
        connection = _find_daemon(dispatcher, trial, wait)
        release = partial(_release, dispatcher, trial, connection)
        attempt = _trial.attempt = _trial.Attempt(connection.address, release)
        try:
            return work()
        except (UnavailableError, AbortedError, NotFoundError) as loss:
            if attempt.was_stopped:
                raise
            dispatcher.note_failure.remote(attempt.address)
            losses = 1 if attempt.has_reported else losses + 1
            if losses == _MAX_LOSSES_IN_AN_EPOCH:
                raise
            say(f"trial {trial} leaves {attempt.address}. {loss.cause.rstrip('.')}.")
        finally:
            release()
            _trial.attempt = None


def _release(dispatcher: Any, trial: str, connection: Connection) -> None:
    left = dispatcher.leave.remote(trial)
    connection.close()
    _trial.ray_module("ray").wait([left], timeout=_LEAVING_SECONDS)


def _find_daemon(dispatcher: Any, trial: str, wait: float) -> Connection:
    deadline, waits = time.monotonic() + wait, backoff_delays()
    causes: dict[str, str] = {}
    while True:
        address, options = _trial.ray_module("ray").get(dispatcher.place.remote(trial))
        if address in causes and time.monotonic() >= deadline:
            dispatcher.leave.remote(trial)
            raise UnavailableError(
                f"No daemon took the trial within {duration_text(wait)}. "
                + ". ".join(causes.values()),
                "Check the addresses, and that the daemons are running.",
            )
        try:
            return _connect_for_work(address, options)
        except UnavailableError as failure:
            if address not in causes:
                say(f"trial {trial} passes over a daemon. {failure.cause.rstrip('.')}.")
            causes[address] = failure.cause.rstrip(".")
        dispatcher.note_failure.remote(address)
        time.sleep(next(waits))


def _connect_for_work(address: str, options: dict[str, Any]) -> Connection:
    connection = connect(address, **options)
    try:
        if all(device.is_drained for device in connection.status().devices):
            raise UnavailableError(f"The daemon at {address} is drained")
    except BaseException:
        connection.close()
        raise
    return connection
