"""Keras 3's weights file, which stands alone as .weights.h5 and is a member of .keras."""

from __future__ import annotations

import re

from recurd._files.archive import Archive
from recurd._files.groups import Groups
from recurd._files.hdf5 import Reader, Writer, join
from recurd._files.old_training import Order
from recurd._files.old_weights import modernise
from recurd._files.transfer import Loading, values_of
from recurd._tracer.variable import Variable
from recurd.layers import Layer, TextVectorization
from recurd.models._model import Model
from recurd.optimizers import Optimizer
from recurd.saving._layout import parts_of
from recurd.saving._legacy import owner_of
from recurd.saving._optimizer_state import restore_state, state_of

_IDF_WEIGHTS = "idf_weights"


def _weights_of(model: Model, optimizer: Optimizer) -> list[Variable] | None:
    """What an optimizer trains, if that is known."""
    return model.trainable_weights if optimizer is model.optimizer else None


def write_weights(writer: Writer, model: Model, include_optimizer: bool = True) -> None:
    variables: dict[str, Variable] = {}
    for path, owner in parts_of(model):
        if isinstance(owner, Layer):
            own = owner._own_weights()
        elif include_optimizer:
            own = state_of(owner, _weights_of(model, owner))
        else:
            continue
        writer.put_attribute(join(path, "vars"), "name", owner.name)
        variables |= {join(path, "vars", str(index)): each for index, each in enumerate(own)}
        if isinstance(owner, TextVectorization) and owner.idf_weights is not None:
            # Keras's layer holds another, and reads them for each.
            for holder in (path, join(path, "_lookup_layer")):
                writer.put_array(join(holder, "vars", _IDF_WEIGHTS), owner.idf_weights)
    for path, value in zip(variables, values_of(list(variables.values()))):
        writer.put_array(path, value)


def read_weights(loading: Loading, reader: Reader, model: Model) -> None:
    groups = Groups(reader)
    for path, layer in parts_of(model):
        if isinstance(layer, Layer):
            weights, stored = layer._own_weights(), groups.take(path)
            owner = _title(model, layer)
            if loading.counts_agree(owner, weights, stored):
                values = dict(zip(weights, stored))
                modernise(owner_of(layer, weights), values, loading.source)
                loading.add(owner, values)
    groups.warn_of_unused()


def read_optimizers(
    loading: Loading, reader: Reader, model: Model, order: Order, is_new: bool
) -> None:
    groups = Groups(reader)
    for path, owner in parts_of(model):
        if isinstance(owner, Optimizer) and (stored := groups.take(path)):
            restore_state(loading, owner, _weights_of(model, owner), stored, order, is_new)


def read_vocabularies(reader: Reader, archive: Archive, model: Model) -> None:
    """Keras keeps a vocabulary that was learnt outside the configuration."""
    for path, layer in parts_of(model):
        if not isinstance(layer, TextVectorization):
            continue
        text = archive.text(join("assets", path, "vocabulary.txt"))
        if text is not None:
            weights = None
            if layer.output_mode == "tf_idf":
                weights = reader.array(join(path, "vars", _IDF_WEIGHTS)).read()
            layer.set_vocabulary(re.split(r"\r?\n", text.rstrip("\r\n")), weights)


def _title(model: Model, layer: Layer) -> str:
    """Its name, after that of the model's own layer that holds it."""
    if layer is model or not layer._own_weights():
        return layer.name
    holder = next((each for each in model.layers if layer in each._flatten_layers()), layer)
    return layer.name if holder is layer else f"{holder.name}/{layer.name}"
