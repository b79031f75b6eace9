"""Leads layers and optimizers to the daemon's fused operations. Importing it applies that."""

from keras_recurd.src.fusing import (
    attention,
    conv_lstm,
    optimizers,
    products,
    recurrent,
    thresholds,
)

__all__ = ["attention", "conv_lstm", "optimizers", "products", "recurrent", "thresholds"]
