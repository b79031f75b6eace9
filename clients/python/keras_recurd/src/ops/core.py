"""Keras's `core` operations."""

# ruff: noqa: F401 - Keras looks the imported names up here.

from __future__ import annotations

from keras_recurd.src.ops.control_flow import (
    associative_scan,
    cond,
    fori_loop,
    map,
    remat,
    scan,
    switch,
    vectorized_map,
    while_loop,
)
from keras_recurd.src.ops.conversions import cast, convert_to_numpy, convert_to_tensor, shape
from keras_recurd.src.ops.gradients import custom_gradient, grad
from keras_recurd.src.ops.scattering import scatter, scatter_update, slice, slice_update
from recurd._ops import is_tensor, stop_gradient, unstack
