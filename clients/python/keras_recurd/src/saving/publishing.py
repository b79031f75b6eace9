"""`model.publish(name)`."""

from __future__ import annotations

from typing import Any

from keras.src import models, tree
from keras.src.random.seed_generator import global_seed_generator

from keras_recurd.src.saving.inference import trace_inference
from keras_recurd.src.text_inputs import encoder_of, is_text_input
from keras_recurd.src.trainer.job_models import seeds_of
from keras_recurd.src.trainer.network import Network
from recurd._data.vectorizer import Vectorizer
from recurd._published import publishing
from recurd._published.model import PublishedModel, checked_model_name
from recurd._published.text import TextEncoder
from recurd._reporting import briefly, warn


@briefly
def publish(self: Any, name: str, *, input_signature: Any = None) -> PublishedModel:
    """Keeps what `predict` computes now on the daemon, as the next version of the model `name`.

    Any program can then predict with `recurd.model(name)`. It is private until it is shared.
    `input_signature` is as for `export`.
    """
    checked_model_name(name)
    inputs, traced = trace_inference(self, input_signature)
    starts = tree.flatten(inputs.nest)
    encoders = {i: _text_encoder(self, x) for i, x in enumerate(starts) if is_text_input(x)}
    prediction = publishing.Prediction(
        traced.graph,
        inputs=tree.pack_sequence_as(inputs.nest, list(range(len(starts)))),
        outputs=traced.output_places,
        output_names=traced.output_names,
        recurrent_states={each.storage for each in Network(self).states()},
        seeds={*seeds_of(self).values(), global_seed_generator().state.storage},
        id_counts=traced.id_counts,
        texts={place: each for place, each in encoders.items() if each},
    )
    return publishing.publish(name, prediction)


def _text_encoder(model: Any, start: Any) -> TextEncoder | None:
    layer = encoder_of(model, start)
    how = getattr(layer, "_vectorizer", None)
    if how and not callable(how.standardize) and not callable(how.split):
        return TextEncoder(how, layer._keeps_shape())
    if not how and layer.output_mode == "int":
        return TextEncoder(
            Vectorizer(layer._vocabulary, None, None, None, None, layer.encoding), True
        )
    why = "calls a function of yours" if how else f"has the output_mode {layer.output_mode!r}"
    warn(f"{layer.name} {why}, so it is not published. Callers must give the model its result.")
    return None


models.Model.publish = publish
