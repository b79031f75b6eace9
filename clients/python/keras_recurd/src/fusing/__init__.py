"""Leads layers and optimizers to the daemon's fused operations. Importing it applies that."""

from keras_recurd.src.fusing import optimizers, products, recurrent, thresholds

__all__ = ["optimizers", "products", "recurrent", "thresholds"]
