"""Loading: every value is read and checked before any is set."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Iterator
from typing import Any

from keras.src import activations, layers
from keras.src.saving import saving_api, saving_lib

from keras_recurd.src.patching import replaces
from keras_recurd.src.saving.optimizer_state import restore_state
from keras_recurd.src.saving.structure import compile_model, make_model
from keras_recurd.src.saving.writing import require_built
from keras_recurd.src.variable import holding
from recurd._arguments import refuse_unsupported
from recurd._files import legacy
from recurd._files.groups import Groups
from recurd._files.hdf5 import Stored
from recurd._files.old_training import order_of
from recurd._files.old_weights import Cell, Owner, modernise
from recurd._files.opening import Opened, configurations, opened, reading
from recurd._files.transfer import Loading
from recurd._reporting import warn
from recurd._types import Array
from recurd.errors import InvalidArgumentError


class _Store(saving_lib.H5IOStore):
    """Gives Keras's layers their values through a reader that stays inside the file."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        # Keras would report damage as a layer's mismatch, which may be skipped.
        self.damage: Exception | None = None

    def __bool__(self) -> bool:
        return True

    def has_path(self, path: str) -> bool:
        return self._groups.has(path)

    def get(self, path: str) -> dict[str, Array]:
        try:
            return {name: each.read() for name, each in self._groups.take_named(path).items()}
        except InvalidArgumentError as failure:
            self.damage = self.damage or failure
            raise


def _owner(layer: Any, weights: list[Any]) -> Owner:
    cells = [
        Cell(
            [weight.storage for weight in each._trainable_variables],
            getattr(each, "reset_after", True),
            each.recurrent_activation is activations.hard_sigmoid,
        )
        for each in layer._flatten_layers()
        if isinstance(each, (layers.LSTMCell, layers.GRUCell))
    ]
    return Owner(layer.name, [each.storage for each in weights], cells)


def _read_legacy(loading: Loading, file: Opened, model: Any, by_name: bool = False) -> None:
    assert file.legacy_root is not None
    owners = [_owner(x, x.trainable_weights + x.non_trainable_weights) for x in model.layers]
    weights = set(map(id, model.weights))
    own = [
        x for x in model._trainable_variables + model._non_trainable_variables if id(x) in weights
    ]
    legacy.read_weights(loading, file.reader, file.legacy_root, _owner(model, own), owners, by_name)


def _read_state(
    loading: Loading, file: Opened, model: Any, skipped: list[Any], assets: Any = None
) -> None:
    """Each layer takes its own variables, as Keras has it do, but nothing reaches the daemon."""
    groups = Groups(file.reader)
    store = _Store(groups)
    failures: dict[int, tuple[Any, Exception]] = {}
    with holding({}) as values:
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
        loading.mismatch(f"{getattr(owner, 'name', owner)} cannot take its values. {reason}")
    stored = {variable: Stored(each.shape, each.view) for variable, each in values.items()}
    modernise(_owner(model, []), stored, file.source)
    loading.values.update(stored)
    if not any(isinstance(each, layers.Layer) for each in skipped):
        groups.warn_of_unused()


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
        optimizer = getattr(model, "optimizer", None)
        if optimizer is not None and model.built and not optimizer.built:
            optimizer.build(model.trainable_variables)
        loading = Loading(source)
        if file.archive:
            state = Groups(file.reader).take("optimizer")
            fits = optimizer is not None and len(state) == len(optimizer.variables)
            is_read = fits and not source.is_from_keras_2
            with _assets(file) as assets:
                _read_state(loading, file, model, [] if is_read else [optimizer], assets)
            state = [] if is_read else state
        else:
            _read_legacy(loading, file, model)
            state = legacy.optimizer_state(file.reader)
        if compiled and optimizer is not None and source.has_converted_weights:
            warn(f"The weights in {source.name} were converted, so its optimizer starts anew.")
        elif compiled and optimizer is not None and state:
            restore_state(loading, optimizer, state, order_of(source, compiled))
        with _finalizing(model):
            loading.apply_at_once()
    return model


@replaces("load_weights", saving_api)
def _load_weights(
    _: Any, model: Any, filepath: Any, skip_mismatch: bool = False, **options: Any
) -> None:
    skipped, by_name = options.pop("objects_to_skip", None), options.pop("by_name", False)
    refuse_unsupported("load_weights", options)
    require_built(model)
    with opened(filepath) as file, _finalizing(model):
        loading = Loading(file.source, skip_mismatch)
        if file.legacy_root is not None:
            refuse_unsupported("The older .h5", {"objects_to_skip": skipped}, objects_to_skip=None)
            _read_legacy(loading, file, model, by_name)
        elif by_name:
            raise InvalidArgumentError(
                f"`by_name` needs the older .h5 format, and {file.source.name} is in Keras 3's",
                "Leave it out, or save the weights under a name that ends in plain .h5.",
            )
        else:
            _read_state(loading, file, model, list(skipped or ()))
        loading.apply_at_once()
