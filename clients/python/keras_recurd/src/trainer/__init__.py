"""Keras's fit, evaluate and predict, run on the daemon."""

from keras.src.trainers.trainer import Trainer

__all__ = ["Trainer"]
