"""Loading: every value is read and checked before any is set."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving import saving_api, saving_lib

from keras_recurd.src.patching import replaces
from keras_recurd.src.saving import legacy
from keras_recurd.src.saving.old_weights import modernise
from keras_recurd.src.saving.optimizer_state import restore_state
from keras_recurd.src.saving.structure import compile_model, make_model
from keras_recurd.src.saving.writing import SEEDS, require_built
from keras_recurd.src.trainer.job_models import seeds_of
from keras_recurd.src.variable import holding
from recurd._files.groups import Groups
from recurd._files.hdf5 import Stored
from recurd._files.old_training import Order, order_of
from recurd._files.opening import Opened, configurations, opened, reading
from recurd._files.paths import ARCHIVE, WEIGHTS
from recurd._files.transfer import Loading, restart_seeds
from recurd._reporting import warn
from recurd._tracer.variable import Variable
from recurd._types import Array
from recurd.errors import InvalidArgumentError


class _Store(saving_lib.H5IOStore, Mapping[str, Array]):
    """Gives Keras's layers their values through a reader that stays inside the file.

    As with Keras's own, `get` makes it the mapping of one layer's values.
    """

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self.entry: dict[str, Stored] = {}
        self.last: tuple[Stored, Array] | None = None
        self.optimizers: dict[Any, list[Stored]] = {}
        # Keras would report damage as a layer's mismatch, which may be skipped.
        self.damage: Exception | None = None

    def __bool__(self) -> bool:
        return True

    def has_path(self, path: str) -> bool:
        return self._groups.has(path)

    def get(self, path: str) -> _Store:  # type: ignore[override]
        self._h5_entry_group = self.entry = self._groups.take(path)
        return self

    def __iter__(self) -> Iterator[str]:
        return iter(self.entry)

    def __getitem__(self, key: str) -> Array:
        try:
            self.last = self.entry[key], self.entry[key].read()
        except InvalidArgumentError as failure:
            self.damage = failure
            raise
        return self.last[1]


class _Assigned(dict[Variable, Any]):
    """What the layers assign. A value that is the file's own is not kept, but read again."""

    def __init__(self, store: _Store) -> None:
        self._store = store

    def __setitem__(self, variable: Variable, value: Array) -> None:
        last = self._store.last
        is_stored = last and np.array_equal(last[1], value)
        super().__setitem__(
            variable, last[0] if last and is_stored else Stored(value.shape, value.view)
        )

    def __getitem__(self, variable: Variable) -> Any:
        return super().__getitem__(variable).read()


@replaces("load_own_variables", BaseOptimizer)
def _load_optimizer(original: Any, optimizer: Any, store: Any) -> None:
    """Keras would set those variables that fit, and fail at the first that does not."""
    if not isinstance(store, _Store):
        original(optimizer, store)
    elif store.entry:
        store.optimizers[optimizer] = [store.entry[str(i)] for i in range(len(store.entry))]


def _read_state(
    loading: Loading, file: Opened, model: Any, skipped: list[Any], assets: Any = None
) -> dict[Any, list[Stored]]:
    """Each layer takes its own variables, but nothing reaches the daemon. Gives the optimizers'."""
    groups = Groups(file.reader)
    store = _Store(groups)
    failures: dict[int, tuple[Any, Exception]] = {}
    with holding(_Assigned(store)) as values:
        saving_lib._load_state(
            model,
            store,
            assets,
            "",
            visited_saveables=set(map(id, skipped)),
            failed_saveables=set(),
            error_msgs=failures,
        )
    if store.damage:
        raise store.damage
    for owner, failure in failures.values():
        reason = " ".join(str(failure).split()).rstrip(".")
        name = getattr(owner, "path", None) or getattr(owner, "name", owner)
        loading.mismatch(f"{name} cannot take its values. {reason}")
    if not skipped and (unused := groups.unused()):
        loading.mismatch(f"it has weights that the model lacks, in {', '.join(unused)}")
    stored: dict[Variable, Any] = dict(values.items())
    modernise(model, stored, file.source)
    loading.values.update(stored)
    return store.optimizers


def _apply(
    loading: Loading, file: Opened, model: Any, states: dict[Any, list[Stored]], order: Order
) -> None:
    """The states of random numbers come with an optimizer's, or with a whole model."""
    if states and file.source.has_converted_weights:
        warn(f"The weights in {file.source.name} were converted, so its optimizer starts anew.")
        states = {}
    restored = [restore_state(loading, model, x, stored, order) for x, stored in states.items()]
    seeds, saved = list(seeds_of(model).values()), file.reader.attribute("", SEEDS)
    resumes = any(restored) or not file.source.lacks_structure
    if not resumes or np.shape(saved) != (len(seeds), 2):
        seeds, saved = [], []
    loading.values.update((each, Stored((2,), value.view)) for each, value in zip(seeds, saved))
    loading.apply()
    restart_seeds(seeds)


@contextlib.contextmanager
def _assets(file: Opened) -> Iterator[Any]:
    with tempfile.TemporaryDirectory(prefix="recurd-") as directory:
        has_any = file.archive and file.archive.copy_assets(directory)
        yield saving_lib.DiskIOStore(directory, mode="r") if has_any else None


@contextlib.contextmanager
def _finalizing(model: Any) -> Iterator[None]:
    """Some layers keep what they derive from their weights, which must follow the outcome."""
    try:
        yield
    finally:
        for layer in model._flatten_layers():
            if hasattr(layer, "finalize_state") and layer.weights:
                layer.finalize_state()


@replaces("load_model", saving_api)
def _load_model(
    _: Any, filepath: Any, custom_objects: Any = None, compile: bool = True, safe_mode: bool = True
) -> Any:
    """Whatever `safe_mode` says, no code in the file is run."""
    stream: Any = filepath if isinstance(filepath, io.IOBase) else None
    with reading(stream, "The file") if stream else opened(filepath) as file:
        source = file.source
        entry, compiled = configurations(file.reader, file.archive)
        model = make_model(entry, source, custom_objects)
        if compile and compiled:
            compile_model(model, compiled, source, custom_objects)
        loading = Loading(source)
        with _finalizing(model):
            if file.legacy_root is None:
                with _assets(file) as assets:
                    states = _read_state(loading, file, model, [], assets)
            else:
                legacy.read_weights(loading, file.reader, file.legacy_root, model, False)
                optimizer = getattr(model, "optimizer", None)
                state = legacy.optimizer_state(file.reader)
                states = {optimizer: state} if optimizer and state else {}
            _apply(loading, file, model, states, order_of(source, compiled or {}))
    return model


@replaces("load_weights", saving_api)
def _load_weights(
    original: Any, model: Any, filepath: Any, skip_mismatch: bool = False, **options: Any
) -> None:
    skipped, by_name = options.get("objects_to_skip"), options.get("by_name")
    if options.keys() - {"objects_to_skip", "by_name"}:
        original(model, filepath, **options)  # Keras says what is wrong.
    require_built(model)
    with opened(filepath) as file, _finalizing(model):
        name, is_legacy = file.source.name, file.legacy_root is not None
        if (by_name and not is_legacy and name.endswith((ARCHIVE, WEIGHTS))) or (
            skipped is not None and not name.endswith(WEIGHTS)
        ):
            original(model, name, **options)  # Likewise.
        if skipped if is_legacy else by_name:
            argument = "objects_to_skip" if is_legacy else "by_name"
            raise InvalidArgumentError(
                f"`{argument}` is for another format than that of {name}", "Leave it out."
            )
        loading, states = Loading(file.source, skip_mismatch), {}
        if file.legacy_root is not None:
            legacy.read_weights(loading, file.reader, file.legacy_root, model, bool(by_name))
        else:
            states = _read_state(loading, file, model, list(skipped or ()))
        _apply(loading, file, model, states, "keras 3")
