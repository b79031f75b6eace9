"""A data set of the text files in a directory, with a subdirectory for each class."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from recurd._arguments import choose, fraction, local_path, refuse_unsupported, whole_number
from recurd._data.elements import TensorSpec
from recurd._data.pipeline import Dataset
from recurd._display.console import write
from recurd._random import draw_seed
from recurd._types import Array
from recurd.errors import InvalidArgumentError, using_file


def text_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: str | Sequence[int] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: str = "tf",
    verbose: bool = True,
) -> Any:
    """Each .txt file is a sample, read when it is needed. A seed splits them as Keras does."""
    refuse_unsupported("text_dataset_from_directory", {"format": format}, format="tf")
    subsets = _subsets(validation_split, subset, is_random=shuffle and seed is None)
    limit = None if max_length is None else whole_number("max_length", max_length)
    root = local_path(directory, "directory")
    paths, ids, names = _index(root, labels if label_mode else None, class_names, follow_links)
    targets = None if names is None else _targets(ids, label_mode, len(names))
    if verbose:
        write(f"Found {len(paths)} files{f' belonging to {len(names)} classes' if names else ''}.")
    order = np.arange(len(paths))
    seed = draw_seed() % 2**32 if seed is None else whole_number("seed", seed, 0)
    if shuffle:
        np.random.RandomState(seed).shuffle(order)
    cut = len(paths) - int((validation_split or 0) * len(paths))
    made = []
    for name in subsets:
        rows = order[:cut] if name == "training" else order[cut:]
        if not len(rows):
            raise InvalidArgumentError(
                f"{root} has {len(paths)} .txt files, which leaves none for {name}",
                "Put them in a subdirectory for each class, or change `validation_split`.",
            )
        samples = Dataset.from_tensor_slices(rows)
        if shuffle and (name == "training" or subset != "both"):
            samples = samples.shuffle(len(rows), seed)
        samples = _read(samples, paths, targets, limit)
        made.append(samples if batch_size is None else samples.batch(batch_size))
        vars(made[-1])["class_names"] = names
    return made if subset == "both" else made[0]


def _subsets(validation_split: float | None, subset: str | None, is_random: bool) -> list[str]:
    if not validation_split and subset is None:
        return ["training"]
    if not validation_split or subset is None or is_random:
        raise InvalidArgumentError(
            "A split needs `validation_split`, `subset` and, if it is shuffled, `seed`",
            "Give them all, so that the two subsets do not overlap.",
        )
    fraction("validation_split", validation_split)
    both = ["training", "validation"]
    return choose("subset", subset, {"training": both[:1], "validation": both[1:], "both": both})


def _text_files(folder: str, follow_links: bool) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    with using_file("read", folder):
        walk = sorted(os.walk(folder, onerror=fail, followlinks=follow_links))
    found = (os.path.join(parent, name) for parent, _, names in walk for name in sorted(names))
    return [each for each in found if each.lower().endswith(".txt")]


def _index(
    root: str, labels: Any, class_names: Sequence[str] | None, follow_links: bool
) -> tuple[list[str], list[int], list[str] | None]:
    """The files, their classes' numbers, and the classes' names."""
    if isinstance(labels, str):
        choose("labels", labels, {"inferred": None})
        with using_file("read", root), os.scandir(root) as entries:
            found = sorted(each.name for each in entries if each.is_dir() and each.name[0] != ".")
        names = found if class_names is None else list(class_names)
        if not set(names) <= set(found):
            raise InvalidArgumentError(
                f"`class_names` is {names}, but the subdirectories are {found}", "Name only those."
            )
        groups = [_text_files(os.path.join(root, name), follow_links) for name in names]
        ids = [number for number, group in enumerate(groups) for _ in group]
        return [path for group in groups for path in group], ids, names
    if class_names is not None:
        raise InvalidArgumentError('`class_names` needs `labels="inferred"`', "Leave one out.")
    paths = _text_files(root, follow_links)
    if labels is None:
        return paths, [], None
    if len(labels) != len(paths):
        raise InvalidArgumentError(
            f"There are {len(labels)} labels for {len(paths)} files", "Give one for each file."
        )
    ids = [whole_number("labels", each, 0) for each in labels]
    return paths, ids, [str(each) for each in sorted(set(ids))]


def _targets(ids: list[int], label_mode: str | None, classes: int) -> Array:
    mode = choose("label_mode", label_mode, {n: n for n in ("int", "binary", "categorical")})
    numbers = np.array(ids, np.int32)
    if mode == "int":
        return numbers
    if (mode == "binary" and classes != 2) or numbers.max(initial=-1) >= classes:
        raise InvalidArgumentError(
            f"`label_mode={mode!r}` does not suit {classes} classes "
            f"numbered up to {numbers.max(initial=0)}",
            'Number them from 0, and use "binary" only for two.',
        )
    columns = numbers[:, None] if mode == "binary" else numbers[:, None] == np.arange(classes)
    return columns.astype(np.float32)


def _read(rows: Dataset, paths: list[str], targets: Array | None, limit: int | None) -> Dataset:
    def sample(row: Array) -> Any:
        with using_file("read", paths[row]), open(paths[row], "rb") as file:
            text = np.array(file.read(limit), object)
        return text if targets is None else (text, np.asarray(targets[row]))

    spec: Any = TensorSpec((), "string")
    if targets is not None:
        spec = (spec, TensorSpec(targets.shape[1:], targets.dtype))
    return Dataset(lambda: map(sample, rows.as_numpy_iterator()), len(rows), lambda: spec)
