"""Keras's data sets, from its cache. What is not there is downloaded to it."""

from typing import TYPE_CHECKING

from recurd._arguments import missing_name
from recurd.datasets import fashion_mnist, mnist

__all__ = ["fashion_mnist", "mnist"]

if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__, "Load it with Keras or NumPy, and pass the arrays.")
