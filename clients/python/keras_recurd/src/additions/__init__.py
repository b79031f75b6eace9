"""What recurd adds to Keras's models and callbacks. Importing it applies them."""

import importlib

for _name in (
    *("building", "callbacks", "history", "named_outputs", "sample_weights", "scores"),
    *("states", "summary", "tensorboard", "tracebacks"),
):
    importlib.import_module(f"{__name__}.{_name}")
