"""recurd and Keras, which take the same program."""

import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.call_kinds import Work
from bench.framework import Target
from bench.keras_calls import KerasCalls
from bench.workloads import (
    Array,
    Average,
    ConvLSTM,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Layer,
    Recurrent,
    Repeat,
    Shape,
    Workload,
)

# Keras pays for Python once for this many steps.
STEPS_PER_EXECUTION = 32


def _layer(layers: Any, layer: Layer, sample: Shape) -> Any:
    match layer:
        case Dense(units, activation):
            return layers.Dense(units, activation=activation)
        case Embedding(rows, units, mask_zero):
            return layers.Embedding(rows, units, mask_zero=mask_zero)
        case Dropout(rate):
            return layers.Dropout(rate)
        case Recurrent(cell, units, stateful, return_sequences, bidirectional, dropout):
            options = {"stateful": stateful, "return_sequences": return_sequences}
            made = getattr(layers, cell)(units, recurrent_dropout=dropout, **options)
            return layers.Bidirectional(made) if bidirectional else made
        case Flatten():
            return layers.Flatten()
        case Repeat(times):
            return layers.RepeatVector(times)
        case Average():
            return layers.GlobalAveragePooling1D()
        case ConvLSTM(filters, kernel_size):
            return layers.ConvLSTM2D(filters, kernel_size, padding="same")
    return importlib.import_module("bench.keras_layers").custom_layer(layer, sample)


class KerasTrainer:
    def __init__(self, keras: Any, workload: Workload, **compile_options: object) -> None:
        self._batch_size = workload.batch_size
        keras.config.set_dtype_policy(workload.precision)
        first = keras.Input(
            batch_shape=(workload.batch_size, *workload.sample_shape),
            dtype="int32" if workload.takes_ids else "float32",
        )
        layers = [
            _layer(keras.layers, each, sample)
            for each, sample in zip(workload.layers, workload.shapes(), strict=False)
        ]
        self.model = keras.Sequential([first, *layers])
        keras.config.set_dtype_policy("float32")
        sparse = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        loss = sparse if workload.loss == "sparse" else "mse"
        optimizer = getattr(keras.optimizers, workload.optimizer)()
        self.model.compile(optimizer=optimizer, loss=loss, **compile_options)

    def set_weights(self, weights: list[list[Array]]) -> None:
        self.model.set_weights([array for layer in weights for array in layer])

    def fit(self, x: Array, y: Array, epochs: int = 1) -> float:
        history = self.model.fit(
            x, y, batch_size=self._batch_size, epochs=epochs, shuffle=False, verbose=0
        )
        return float(history.history["loss"][-1])

    def reset(self) -> None:
        for layer in self.model.layers:
            if getattr(layer, "stateful", False):
                layer.reset_states()

    def predict(self, x: Array) -> Array:
        return np.asarray(self.model.predict(x, batch_size=self._batch_size, verbose=0), np.float32)


class Recurd:
    def __init__(self, target: Target) -> None:
        if target.address is None:
            # The client is to find no daemon, and its own is to find no other device.
            os.environ.pop("RECURD_ADDRESS", None)
            os.environ["XDG_RUNTIME_DIR"] = os.devnull
            if target.device == "cpu":
                os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["RECURD_OPENCL_LIBRARY"] = ""
        import recurd

        connection = recurd.connect(target.address)
        connection.doctor()
        if not (found := connection.status().devices[0].name).startswith(target.device):
            raise RuntimeError(f"the daemon runs on {found}")
        self._recurd = recurd
        self.version = f"recurd {recurd.__version__}"

    def trainer(self, workload: Workload) -> KerasTrainer:
        return KerasTrainer(self._recurd, workload)

    def first_trainer(self, work: Work) -> KerasTrainer:
        trainer = self.trainer(work.workload)
        trainer.set_weights(work.workload.first_weights())
        return trainer

    def calls(self, work: Work) -> object:
        return KerasCalls(self._recurd, self.first_trainer(work).model, work.workload.batch_size)


class OtherRecurd(Recurd):
    """Another version, from the built checkout that RECURD_BENCH_OTHER names, on its own daemon."""

    def __init__(self, target: Target) -> None:
        checkout = Path(os.environ["RECURD_BENCH_OTHER"]).resolve()
        sys.path.insert(0, str(checkout / "clients/python"))
        os.environ["RECURD_BINARY"] = str(checkout / "build/recurd")
        super().__init__(Target(target.device, None))
        self.version += f" in {checkout.name}"


class _LoopTrainer(KerasTrainer):
    """A loop of the user's own, which holds its gradients and reads its loss at every step."""

    def fit(self, x: Array, y: Array, epochs: int = 1) -> float:
        from recurd import GradientTape, ops

        model, size = self.model, self._batch_size
        for _ in range(epochs):
            losses = []
            for at in range(0, len(x), size):
                with GradientTape() as tape:
                    outputs = model(x[at : at + size], training=True)
                    loss = ops.mean(ops.square(outputs - y[at : at + size]))
                weights = model.trainable_variables
                gradients = tape.gradient(loss, weights)
                model.optimizer.apply_gradients(zip(gradients, weights, strict=True))
                losses.append(loss.numpy())
        return float(np.mean(losses))


class RecurdLoop(Recurd):
    def trainer(self, workload: Workload) -> KerasTrainer:
        return _LoopTrainer(self._recurd, workload)


class _Keras:
    def __init__(self, backend: str, backend_version: str) -> None:
        os.environ["KERAS_BACKEND"] = backend
        import keras

        self._keras = keras
        self.version = f"Keras {keras.__version__} on {backend_version}"

    def calls(self, work: Work) -> object:
        one_by_one = work.by_batch or work.call == "fit_with_callback"
        trainer = self.trainer(replace(work.workload, steps=1) if one_by_one else work.workload)
        trainer.set_weights(work.workload.first_weights())
        return KerasCalls(self._keras, trainer.model, work.workload.batch_size)

    def trainer(self, workload: Workload) -> KerasTrainer:
        together = STEPS_PER_EXECUTION if workload.steps >= STEPS_PER_EXECUTION else 1
        return KerasTrainer(
            self._keras,
            workload,
            steps_per_execution=together,
            jit_compile=self._uses_xla(workload),
        )

    def _uses_xla(self, workload: Workload) -> bool:
        return True


class KerasOnJax(_Keras):
    def __init__(self, target: Target) -> None:
        # Named outright, a missing device is an error and not a quiet move to the CPU.
        os.environ["JAX_PLATFORMS"] = target.device
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        jax.config.update("jax_default_matmul_precision", "float32")
        jax.devices()
        super().__init__("jax", f"JAX {jax.__version__}")


class KerasOnTensorFlow(_Keras):
    def __init__(self, target: Target) -> None:
        os.environ["KERAS_BACKEND"] = "tensorflow"  # TensorFlow imports Keras.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)
        if target.device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        elif not tf.config.list_physical_devices("GPU"):
            raise RuntimeError("this TensorFlow sees no GPU")
        self._device = target.device
        super().__init__("tensorflow", f"TensorFlow {tf.__version__}")

    def _uses_xla(self, workload: Workload) -> bool:
        # XLA makes small steps several times faster on a CPU, but a convolution in a loop several
        # times slower. On a GPU it would exclude cuDNN.
        return self._device == "cpu" and not any(isinstance(x, ConvLSTM) for x in workload.layers)
