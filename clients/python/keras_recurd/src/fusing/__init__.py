"""Leads layers and optimizers to the daemon's fused operations. Importing it applies that."""

from keras_recurd.src.fusing import attention, optimizers, products, recurrent, thresholds

__all__ = ["attention", "optimizers", "products", "recurrent", "thresholds"]
