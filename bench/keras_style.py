"""recurd and Keras, which take the same program."""

import os
from typing import Any

import numpy as np

from bench.framework import Target
from bench.workloads import Array, Dense, Recurrent, Workload

# Keras pays for Python once for this many steps.
STEPS_PER_EXECUTION = 32


def _layer(keras: Any, layer: Dense | Recurrent) -> Any:
    if isinstance(layer, Dense):
        return keras.layers.Dense(layer.units)
    cell = getattr(keras.layers, layer.cell)
    return cell(layer.units, stateful=layer.stateful, return_sequences=layer.return_sequences)


class _Trainer:
    def __init__(self, keras: Any, workload: Workload, **compile_options: object) -> None:
        self._batch_size = workload.batch_size
        first = keras.Input(batch_shape=(workload.batch_size, *workload.sample_shape))
        self._model = keras.Sequential([first, *(_layer(keras, each) for each in workload.layers)])
        self._model.compile(optimizer="adam", loss="mse", **compile_options)
        self._model.set_weights(workload.first_weights())

    def fit(self, x: Array, y: Array) -> float:
        history = self._model.fit(x, y, batch_size=self._batch_size, shuffle=False, verbose=0)
        return float(history.history["loss"][0])

    def predict(self, x: Array) -> Array:
        # Keras 3 resets layers, not models.
        resettable = [self._model] if hasattr(self._model, "reset_states") else self._model.layers
        for each in resettable:
            if hasattr(each, "reset_states"):
                each.reset_states()
        return np.asarray(self._model.predict(x, batch_size=self._batch_size, verbose=0))


class Recurd:
    def __init__(self, target: Target) -> None:
        import recurd

        recurd.connect(target.address)
        self._recurd = recurd
        self.version = f"recurd {recurd.__version__}"

    def trainer(self, workload: Workload) -> _Trainer:
        return _Trainer(self._recurd, workload)


class _Keras:
    def __init__(self, backend: str, backend_version: str, *, use_xla: bool) -> None:
        os.environ["KERAS_BACKEND"] = backend
        import keras

        self._keras = keras
        self._options = {"steps_per_execution": STEPS_PER_EXECUTION, "jit_compile": use_xla}
        self.version = f"Keras {keras.__version__} on {backend_version}"

    def trainer(self, workload: Workload) -> _Trainer:
        return _Trainer(self._keras, workload, **self._options)


class KerasOnJax(_Keras):
    def __init__(self, target: Target) -> None:
        # Named outright, a missing device is an error and not a quiet move to the CPU.
        os.environ["JAX_PLATFORMS"] = target.device
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        jax.config.update("jax_default_matmul_precision", "float32")
        jax.devices()
        super().__init__("jax", f"JAX {jax.__version__}", use_xla=True)


class KerasOnTensorFlow(_Keras):
    def __init__(self, target: Target) -> None:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)
        if target.device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        elif not tf.config.list_physical_devices("GPU"):
            raise RuntimeError("this TensorFlow sees no GPU")
        # XLA makes small steps several times faster on a CPU; on a GPU it would exclude cuDNN.
        use_xla = target.device == "cpu"
        super().__init__("tensorflow", f"TensorFlow {tf.__version__}", use_xla=use_xla)
