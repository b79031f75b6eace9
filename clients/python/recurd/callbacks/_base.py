"""What a callback is, and how several are called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Optional

from recurd._arguments import function_given
from recurd._reporting import check_constructor
from recurd.errors import InvalidArgumentError, UnsupportedError

Logs = Optional[dict[str, Any]]

_BATCH_HOOKS = {
    "train": ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end"),
    "test": ("on_test_batch_begin", "on_test_batch_end"),
    "predict": ("on_predict_batch_begin", "on_predict_batch_end"),
}


class Callback:
    """Override the hooks that you need. In any of them the model is at rest, and can be used.

    A hook for batches costs a round trip to the daemon for each; the others cost next to nothing.
    """

    model: Any = None
    params: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_constructor(cls)

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.params = params

    def _listens_to(self, hook: str) -> bool:
        method = getattr(self, hook)
        return getattr(method, "__func__", method) is not getattr(Callback, hook)

    def on_train_begin(self, logs: Logs = None) -> None: ...

    def on_train_end(self, logs: Logs = None) -> None: ...

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None: ...

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None: ...

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None: ...

    def on_batch_end(self, batch: int, logs: Logs = None) -> None: ...

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Logs = None) -> None: ...

    def on_test_end(self, logs: Logs = None) -> None: ...

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None: ...

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None: ...

    def on_predict_begin(self, logs: Logs = None) -> None: ...

    def on_predict_end(self, logs: Logs = None) -> None: ...

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None: ...

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None: ...


def _to_all(hook: str, numbered: bool) -> Callable[..., None]:
    def call(self: CallbackList, *arguments: Any, logs: Logs = None) -> None:
        if len(arguments) > numbered:
            logs = arguments[-1]
        # One dict for all, so that each sees what those before it added.
        logs = {} if logs is None else logs
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments[:numbered], logs)

    return call


def _flattened(given: Any) -> list[Callback]:
    if isinstance(given, CallbackList):
        return given.callbacks
    if isinstance(given, (list, tuple)):
        return [callback for each in given for callback in _flattened(each)]
    if isinstance(given, Callback):
        return [given]
    if isinstance(given, type) and issubclass(given, Callback):
        raise InvalidArgumentError(
            f"`callbacks` holds the class {given.__name__}", f"Write {given.__name__}(...)."
        )
    raise UnsupportedError(
        f"`callbacks` holds a {type(given).__module__}.{type(given).__name__}",
        "Use those of recurd.callbacks, or a subclass of its Callback.",
    )


class CallbackList(Callback):
    """Calls each of several in turn."""

    def __init__(self, callbacks: Any = None, *, model: Any = None, **params: Any) -> None:
        self.callbacks = [] if callbacks is None else list(_flattened(callbacks))
        if model is not None:
            self.set_model(model)
        if params:
            self.set_params(params)

    def append(self, callback: Callback) -> None:
        self.callbacks += _flattened(callback)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        for callback in self.callbacks:
            callback.set_model(model)

    def set_params(self, params: Mapping[str, Any]) -> None:
        super().set_params(params)
        for callback in self.callbacks:
            callback.set_params(params)

    def _listens_to(self, hook: str) -> bool:
        return any(callback._listens_to(hook) for callback in self.callbacks)

    def needs_batches(self, mode: str) -> bool:
        """`mode` is "train", "test" or "predict"."""
        return any(map(self._listens_to, _BATCH_HOOKS[mode]))

    on_train_begin = _to_all("on_train_begin", numbered=False)
    on_train_end = _to_all("on_train_end", numbered=False)
    on_epoch_begin = _to_all("on_epoch_begin", numbered=True)
    on_epoch_end = _to_all("on_epoch_end", numbered=True)
    on_train_batch_begin = on_batch_begin = _to_all("on_train_batch_begin", numbered=True)
    on_train_batch_end = on_batch_end = _to_all("on_train_batch_end", numbered=True)
    on_test_begin = _to_all("on_test_begin", numbered=False)
    on_test_end = _to_all("on_test_end", numbered=False)
    on_test_batch_begin = _to_all("on_test_batch_begin", numbered=True)
    on_test_batch_end = _to_all("on_test_batch_end", numbered=True)
    on_predict_begin = _to_all("on_predict_begin", numbered=False)
    on_predict_end = _to_all("on_predict_end", numbered=False)
    on_predict_batch_begin = _to_all("on_predict_batch_begin", numbered=True)
    on_predict_batch_end = _to_all("on_predict_batch_end", numbered=True)


class LambdaCallback(Callback):
    """Takes functions in place of methods, such as `on_epoch_end=lambda epoch, logs: ...`."""

    def __init__(
        self,
        on_epoch_begin: Callable[..., object] | None = None,
        on_epoch_end: Callable[..., object] | None = None,
        on_train_begin: Callable[..., object] | None = None,
        on_train_end: Callable[..., object] | None = None,
        on_train_batch_begin: Callable[..., object] | None = None,
        on_train_batch_end: Callable[..., object] | None = None,
        **other_hooks: Callable[..., object] | None,
    ) -> None:
        hooks = dict(
            other_hooks,
            on_epoch_begin=on_epoch_begin,
            on_epoch_end=on_epoch_end,
            on_train_begin=on_train_begin,
            on_train_end=on_train_end,
            on_train_batch_begin=on_train_batch_begin,
            on_train_batch_end=on_train_batch_end,
        )
        for name, function in hooks.items():
            if not (name.startswith("on_") and hasattr(Callback, name)):
                raise UnsupportedError(
                    f"LambdaCallback does not support the argument `{name}`",
                    "Name one of Callback's hooks.",
                )
            if function is not None:
                setattr(self, name, function_given(name, function))
