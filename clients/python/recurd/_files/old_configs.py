"""Rewrites the configuration of a Keras 2 model as Keras 3 would have written it."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

from recurd._files.configs import Config
from recurd._files.old_wiring import upgraded_wiring
from recurd.errors import UnsupportedError

# They made no difference to the numbers.
_DROPPED = {"implementation", "input_length", "softmax_robust_masking"}
_DROPPED |= {"query_shape", "key_shape", "value_shape"}
_RENAMED = {"LeakyReLU": {"alpha": "negative_slope"}}
_CUDNN = {
    "CuDNNLSTM": ("LSTM", {}),
    "CuDNNGRU": ("GRU", {"reset_after": True}),
}


def layer_name(old_name: str) -> str:
    return re.sub("[/:]", "_", old_name)


def upgraded(entry: Config, built_in: Container[str]) -> Config:
    """The settings of a layer whose class is not `built_in` are its own."""
    kind, config = entry["class_name"], entry["config"]
    if kind == "Sequential":
        config = _sequential({"layers": config} if isinstance(config, list) else config, built_in)
    elif "input_layers" in config:
        kind = "Functional" if kind == "Model" else kind
        config = upgraded_wiring(config, lambda each: upgraded(each, built_in), layer_name)
    else:
        kind, config = _layer(kind, config, built_in)
    if isinstance(config.get("name"), str):
        config["name"] = layer_name(config["name"])
    return entry | {"class_name": kind, "config": config}


def _sequential(config: Config, built_in: Container[str]) -> Config:
    entries = list(config["layers"])
    first: Config = entries[0] if entries else {"class_name": "InputLayer"}
    if first["class_name"] != "InputLayer" and (shape := _declared_shape(first["config"])):
        start = {"batch_input_shape": shape, "dtype": first["config"].get("dtype")}
        entries.insert(0, {"class_name": "InputLayer", "config": start})
    return config | {"layers": [upgraded(each, built_in) for each in entries]}


def _declared_shape(config: Any) -> Any:
    return config.get("batch_input_shape") if isinstance(config, dict) else None


def _layer(kind: str, old: Config, built_in: Container[str]) -> tuple[str, Config]:
    config = {key: _setting(key, value, built_in) for key, value in old.items()}
    shape = config.pop("batch_input_shape", None)
    if kind == "InputLayer":
        return kind, config | {"batch_shape": shape}
    if kind not in built_in and kind not in _CUDNN:
        return kind, config
    kind, implied = _CUDNN.get(kind, (kind, {}))
    renamed = _RENAMED.get(kind, {})
    config = implied | {renamed.get(k, k): v for k, v in config.items() if k not in _DROPPED}
    if kind.endswith("Attention") and not config.get("causal"):
        config.pop("causal", None)
    if kind in ("GRU", "GRUCell"):
        config.setdefault("reset_after", False)
    if kind == "BatchNormalization" and isinstance(config.get("axis"), list):
        config["axis"] = config["axis"][0] if len(config["axis"]) == 1 else config["axis"]
    if config.get("activation") == "hard_sigmoid":
        raise UnsupportedError(
            f"{config.get('name')} has Keras 2's hard_sigmoid as its `activation`, "
            "and Keras 3's has another slope",
            "Build the model with the function clip(0.2 * x + 0.5, 0, 1), and use load_weights.",
        )
    # An Embedding's or a TextVectorization's was the type of its input.
    if kind in ("Embedding", "TextVectorization"):
        config.pop("dtype", None)
    return kind, _lambda(config) if kind == "Lambda" else config


def _setting(key: str, value: Any, built_in: Container[str]) -> Any:
    if key == "cells" and isinstance(value, list):
        return [upgraded(each, built_in) for each in value]
    if not isinstance(value, dict) or not isinstance(value.get("config"), (dict, list)):
        return value
    if key in ("layer", "backward_layer", "cell"):
        return upgraded(value, built_in)
    if not key.endswith("initializer"):
        return value
    config = {name: each for name, each in value["config"].items() if name != "dtype"}
    if value["class_name"] == "VarianceScaling" and config.get("distribution") == "normal":
        config["distribution"] = "truncated_normal"
    return value | {"config": config}


def _lambda(old: Config) -> Config:
    config = {k: v for k, v in old.items() if k in ("name", "trainable", "dtype", "arguments")}
    for key in ("function", "mask"):
        value = old.get(key)
        if isinstance(value, str):
            config[key] = {"class_name": "function", "config": value}
        elif value is not None:
            config[key] = value if isinstance(value, dict) else {"class_name": "__lambda__"}
    return config
