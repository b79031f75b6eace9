"""Keras's fit, evaluate and predict, run on the daemon."""

from keras_recurd.src.trainer.trainer import Trainer

__all__ = ["Trainer"]
