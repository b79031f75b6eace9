"""Where Keras 2 kept what Keras 3 has moved or renamed."""

from __future__ import annotations

import inspect
from types import ModuleType, SimpleNamespace
from typing import Any

import keras
from keras.src import losses, metrics

from recurd.compat._modules import namespace

_SUBMODULES = {
    keras.layers: "advanced_activations convolutional convolutional_recurrent core embeddings "
    "experimental merge noise normalization pooling preprocessing recurrent wrappers",
    keras.optimizers: "experimental legacy",
    keras.utils: "data_utils generic_utils np_utils vis_utils",
}
_SHORT_NAMES = {
    "huber": "huber_loss",
    "kl_divergence": "KLD kld kullback_leibler_divergence",
    "log_cosh": "logcosh",
    "mean_absolute_error": "MAE mae",
    "mean_absolute_percentage_error": "MAPE mape",
    "mean_squared_error": "MSE mse",
    "mean_squared_logarithmic_error": "MSLE msle",
}


def _copy(module: ModuleType, name: str, **more: Any) -> Any:
    members = {key: each for key, each in vars(module).items() if not key.startswith("_")}
    return namespace(name, f"Look in {module.__name__}.", **members | more)


def _has_arg(fn: Any, name: str, accept_all: bool = False) -> bool:
    spec = inspect.getfullargspec(fn)
    return name in (*spec.args, *spec.kwonlyargs) or (accept_all and spec.varkw is not None)


for _name, _short_names in _SHORT_NAMES.items():
    _aliases = dict.fromkeys(_short_names.split(), getattr(keras.losses, _name))
    for _table in (vars(keras.losses), vars(keras.metrics), losses.ALL_OBJECTS_DICT):
        _table.update(_aliases)
# In Keras 2 the name of any loss was also that of a metric.
for _name, _loss in losses.ALL_OBJECTS_DICT.items():
    if inspect.isfunction(_loss):
        metrics.ALL_OBJECTS_DICT.setdefault(_name, _loss)
keras.losses.Reduction = SimpleNamespace(
    AUTO="sum_over_batch_size", SUM_OVER_BATCH_SIZE="sum_over_batch_size", SUM="sum", NONE="none"
)

for _name in ("Adadelta", "Adagrad", "Adam", "Adamax", "Nadam", "RMSprop", "SGD"):
    setattr(keras.optimizers, _name.lower(), getattr(keras.optimizers, _name))

for _module, _names in _SUBMODULES.items():
    vars(_module).update({x: _copy(_module, f"{_module.__name__}.{x}") for x in _names.split()})
keras.utils.generic_utils.has_arg = _has_arg
keras.layers.experimental.preprocessing = keras.layers.preprocessing

_ENGINE = {name: getattr(keras, name) for name in ("Input", "InputSpec", "Layer", "Model")}
keras.engine = namespace(
    "keras.engine",
    "Look in keras.",
    **_ENGINE,
    **{
        name: namespace(f"keras.engine.{name}", "Look in keras.", **_ENGINE)
        for name in ("base_layer", "topology", "training")
    },
)
keras.models.Input = keras.Input
