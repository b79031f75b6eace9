"""What the layers that hold a vocabulary have in common, above all how they are saved."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from keras.src.backend.common import KerasTensor
from keras.src.layers.layer import Layer

from keras_recurd.src.preprocessing import tf_data
from recurd._data.vocabulary import Vocabulary, refuse_vocabulary_file
from recurd._tracer.tensor import Tensor, from_array
from recurd._types import Array
from recurd.errors import FailedPreconditionError, UnsupportedError


def features_of(batches: Any, steps: int | None) -> Iterator[Any]:
    """Without the labels that may come with them."""
    for batch in itertools.islice(batches, steps):
        yield batch[0] if isinstance(batch, tuple) else batch


class VocabularyLayer(Layer):
    """Its configuration holds even a learnt vocabulary, so every copy and every format has it."""

    takes_text = False
    _vocabulary: Vocabulary

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self._has_input_vocabulary = False  # FeatureSpace reads it
        # Changes with the vocabulary, so that a step which holds the old one is traced again.
        self._revision = 0

    def _start(self, vocabulary: Any, idf_weights: Any, is_fixed: Any, size: int | None) -> None:
        self._vocabulary.expect(size)
        self._has_input_vocabulary = vocabulary is not None if is_fixed is None else is_fixed
        if vocabulary is not None or idf_weights is not None:
            self.set_vocabulary(vocabulary, idf_weights)

    def _listed(self, vocabulary: Any) -> list[Any]:
        raise NotImplementedError

    def encode(self, data: Any) -> Array:
        """The layer's result, computed in the client."""
        raise NotImplementedError

    def _begin_adapting(self) -> None:
        if self._has_input_vocabulary:
            raise FailedPreconditionError(
                f"{self.name} was made with a vocabulary", "Leave that out, or do not adapt it."
            )
        self._revision += 1

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Takes tokens, with or without the reserved ones, or a file with one on each line."""
        weights = None if idf_weights is None else np.asarray(idf_weights)
        may_hold_oov = not getattr(self, "invert", False)
        self._vocabulary.assign(self._listed(vocabulary), weights, may_hold_oov)
        self._revision += 1

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        return self._vocabulary.tokens(include_special_tokens)

    def vocabulary_size(self) -> int:
        return self._vocabulary.size()

    @property
    def compute_dtype(self) -> str:
        """A Sequential gives its Input this type."""
        return "string" if self.takes_text else "int64"

    variable_dtype = compute_dtype

    def build(self, input_shape: Any = None) -> None:
        """It has no variables."""

    def _result_dtype(self) -> str:
        return "int64" if self._vocabulary.mode == "int" else "float32"

    def compute_output_spec(self, inputs: Any) -> Any:
        return KerasTensor(self.compute_output_shape(inputs.shape), self._result_dtype())

    def call(self, inputs: Any) -> Any:
        if tf_data.is_tensorflows(inputs):
            return tf_data.encoded(self, inputs, self._result_dtype())
        if getattr(inputs, "is_encoded_text", False):
            return inputs.relabelled(inputs.dtype)
        if isinstance(inputs, Tensor) and inputs.node.symbolic:
            raise UnsupportedError(
                f"{self.name} works on text, so it cannot run inside a step",
                "Apply it to the data, or directly to the Input of a functional or "
                "Sequential model.",
            )
        return from_array(self.encode(inputs))

    def get_config(self) -> dict[str, Any]:
        table = self._vocabulary
        return {
            "name": self.name,
            "trainable": self.trainable,
            "max_tokens": table.max_tokens,
            "output_mode": table.mode,
            "pad_to_max_tokens": table.pad_to_max_tokens,
            "vocabulary": None if table.ids is None else table.tokens(),
            "idf_weights": None if table.idf_weights is None else table.idf_weights.tolist(),
            "vocabulary_size": None if table.ids is None else table.size(),
            "has_input_vocabulary": self._has_input_vocabulary,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        refuse_vocabulary_file(config)
        return cls(**config)

    def save_own_variables(self, store: Any) -> None:
        weights = self._vocabulary.idf_weights
        if weights is not None:
            store["idf_weights"] = np.pad(weights, (0, self._vocabulary.columns() - len(weights)))

    def load_own_variables(self, store: Any) -> None:
        if "idf_weights" in store.keys():  # noqa: SIM118
            weights, table = np.array(store["idf_weights"], np.float32), self._vocabulary
            table.idf_weights = weights if table.ids is None else weights[: table.size()]
            self._revision += 1

    def load_assets(self, dir_path: str | None) -> None:
        """Keras on TensorFlow saves a learnt vocabulary in a file of its own."""
        path = Path(dir_path or "", "vocabulary.txt")
        if dir_path and path.is_file():
            tokens, weights = self._listed(path), self._vocabulary.idf_weights
            self.set_vocabulary(tokens, None if weights is None else weights[: len(tokens)])
