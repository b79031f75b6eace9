"""Layers, with Keras 3's names, defaults, configurations and order of weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from recurd import _serialization
from recurd._arguments import missing_name
from recurd._serialization import Config, CustomObjects, serialize
from recurd.layers._activations import ELU, Activation, LeakyReLU, PReLU, ReLU, Softmax
from recurd.layers._attention import AdditiveAttention, Attention, MultiHeadAttention
from recurd.layers._base import Layer
from recurd.layers._cells import GRUCell, LSTMCell, SimpleRNNCell, StackedRNNCells
from recurd.layers._convolution import (
    AveragePooling1D,
    Conv1D,
    GlobalAveragePooling1D,
    GlobalMaxPooling1D,
    MaxPooling1D,
)
from recurd.layers._core import Dense, EinsumDense, Embedding, Identity, Lambda, Masking
from recurd.layers._input import Input, InputLayer
from recurd.layers._merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    dot,
    maximum,
    minimum,
    multiply,
    subtract,
)
from recurd.layers._normalization import BatchNormalization, LayerNormalization, UnitNormalization
from recurd.layers._recurrent import GRU, LSTM, RNN, SimpleRNN
from recurd.layers._regularization import (
    ActivityRegularization,
    AlphaDropout,
    Dropout,
    GaussianDropout,
    GaussianNoise,
    SpatialDropout1D,
)
from recurd.layers._reshaping import (
    Cropping1D,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
    UpSampling1D,
    ZeroPadding1D,
)
from recurd.layers._text import TextVectorization
from recurd.layers._wrappers import Bidirectional, TimeDistributed, Wrapper

CuDNNLSTM = LSTM
CuDNNGRU = GRU
Convolution1D = Conv1D
MaxPool1D = MaxPooling1D
AvgPool1D = AveragePooling1D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalAvgPool1D = GlobalAveragePooling1D

# fmt: off
__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "RNN",
    "Activation",
    "ActivityRegularization",
    "Add",
    "AdditiveAttention",
    "AlphaDropout",
    "Attention",
    "Average",
    "AveragePooling1D",
    "AvgPool1D",
    "BatchNormalization",
    "Bidirectional",
    "Concatenate",
    "Conv1D",
    "Convolution1D",
    "Cropping1D",
    "CuDNNGRU",
    "CuDNNLSTM",
    "Dense",
    "Dot",
    "Dropout",
    "EinsumDense",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GaussianDropout",
    "GaussianNoise",
    "GlobalAveragePooling1D",
    "GlobalAvgPool1D",
    "GlobalMaxPool1D",
    "GlobalMaxPooling1D",
    "Identity",
    "Input",
    "InputLayer",
    "LSTMCell",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Masking",
    "MaxPool1D",
    "MaxPooling1D",
    "Maximum",
    "Minimum",
    "MultiHeadAttention",
    "Multiply",
    "PReLU",
    "Permute",
    "ReLU",
    "RepeatVector",
    "Reshape",
    "SimpleRNN",
    "SimpleRNNCell",
    "Softmax",
    "SpatialDropout1D",
    "StackedRNNCells",
    "Subtract",
    "TextVectorization",
"TimeDistributed",
    "UnitNormalization",
    "UpSampling1D",
    "Wrapper",
    "ZeroPadding1D",
    "add",
    "average",
    "concatenate",
    "deserialize",
    "dot",
    "maximum",
    "minimum",
    "multiply",
    "serialize",
    "subtract",
]
# fmt: on

BUILT_IN: dict[str, Any] = {name: globals()[name] for name in __all__ if name[0].isupper()}


def deserialize(config: Config, custom_objects: CustomObjects | None = None) -> Any:
    """The layer or model that `serialize` described, built if that says how."""
    from recurd import models  # It imports this module.

    known = BUILT_IN | {
        name: getattr(models, name) for name in ("Functional", "Model", "Sequential")
    }
    with _serialization.custom_object_scope(custom_objects):
        layer = _serialization.deserialize(config, known, "layer")
        if isinstance(layer, models.Model):
            layer.build_from_config(config.get("build_config"))
    return layer


def copy_of(layer: Layer, **changes: Any) -> Any:
    """A layer of the same configuration, with weights of its own."""
    parts = [each for inner in layer._flatten_layers() for each in (inner, *vars(inner).values())]
    named: list[Any] = [
        each if hasattr(each, "__qualname__") else type(each) for each in parts if callable(each)
    ]
    own = {each.__name__: each for each in named if not each.__module__.startswith("recurd.")}
    with _serialization.custom_object_scope(own):
        return type(layer).from_config(layer.get_config() | changes)


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__, "docs/keras.md lists the layers, and what to use instead.")
