"""One convolution serves a ConvLSTM's four gates, where Keras has one for each."""

from __future__ import annotations

from typing import Any

from keras.src import ops
from keras.src.layers.rnn.conv_lstm import ConvLSTMCell

from keras_recurd.src.ops.convolution import with_channels_last
from keras_recurd.src.patching import overrides, replaces
from recurd._ops._convolution import conv


@replaces("call", ConvLSTMCell)
def _step(original: Any, cell: Any, inputs: Any, states: Any, training: Any = False) -> Any:
    # Dropout gives each gate an input of its own.
    drops = training and (cell.dropout or cell.recurrent_dropout)
    if drops or overrides(cell, ConvLSTMCell, ["input_conv", "recurrent_conv"]):
        return original(cell, inputs, states, training)
    window = cell.strides, cell.dilation_rate, cell.padding
    z = with_channels_last(
        inputs, cell.data_format, lambda x: conv(x, cell.kernel, cell.bias, *window)
    ) + cell.recurrent_conv(states[0], cell.recurrent_kernel)
    i, f, g, o = ops.split(z, 4, axis=-1 if cell.data_format == "channels_last" else 1)
    c = cell.recurrent_activation(f) * states[1] + cell.recurrent_activation(i) * cell.activation(g)
    h = cell.recurrent_activation(o) * cell.activation(c)
    return h, [h, c]
