"""Takes the place of the layers and data sets for which Keras needs TensorFlow."""

from keras_recurd.src.preprocessing import exports, models, normalization

__all__ = ["exports", "models", "normalization"]
