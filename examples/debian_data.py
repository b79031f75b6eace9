"""The examples' data from Debian's dataset-fashion-mnist, fortunes and openttd-openmsx.

`./dev example` unpacks those packages, and names the place in EXAMPLE_DATA. Without that variable
they are looked for where apt installs them.
"""

from __future__ import annotations

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def _directory(path: str, package: str) -> Path:
    directory = Path(os.environ.get("EXAMPLE_DATA", "/"), "usr/share", path)
    if not directory.is_dir():
        raise SystemExit(f"{directory} is missing. Use ./dev example, or install {package}.")
    return directory


def fashion_mnist(part: str) -> tuple[Array, Array]:
    """The 28x28 images and the labels of "train" or "t10k"."""
    directory = _directory("datasets/fashion-mnist", "dataset-fashion-mnist")
    images = gzip.decompress((directory / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((directory / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16)
    return pixels.reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def fortunes(topic: str) -> list[str]:
    """The sayings on a topic, each on one line."""
    text = (_directory("games/fortunes", "fortunes") / topic).read_text("ascii", errors="ignore")
    return [" ".join(saying.split()) for saying in text.split("\n%\n") if saying.strip()]


def midi_files() -> list[Path]:
    return sorted(_directory("games/openttd/baseset/openmsx", "openttd-openmsx").glob("*.mid"))
