"""Layers, with Keras 3's names, defaults and order of weights."""

from recurd.layers._base import Layer
from recurd.layers._core import Activation, Dense, Dropout, Input, InputLayer
from recurd.layers._recurrent import GRU, LSTM

__all__ = ["GRU", "LSTM", "Activation", "Dense", "Dropout", "Input", "InputLayer", "Layer"]
