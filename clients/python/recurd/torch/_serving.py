"""`export` and `publish`: what a module computes in eval mode, for other programs."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from recurd._arguments import local_path, optional_package
from recurd._display import console
from recurd._files.paths import FilePath, replacing
from recurd._published import publishing
from recurd._published.model import PublishedModel, checked_model_name
from recurd._reporting import briefly
from recurd._text import plain
from recurd._training.ids import id_counts
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.torch._free_axes import with_free_axes
from recurd.torch._preparing import prepared
from recurd.torch._recording import host_value
from recurd.torch._tensor import plain as plain_tensor
from recurd.torch._tracing import Traced, trace
from recurd.torch._training import in_mode
from recurd.torch._values import kind_of

# For each input, a name for each free axis. Axes with one name are equally long.
FreeAxes = Sequence[Mapping[int, Hashable]]

# How much shorter each named axis is in each trace. No row follows from another by a formula.
_SHORTENINGS = ((0, 1, 3, 6), (2, 7, 0, 3), (5, 0, 4, 1), (7, 3, 6, 0))
_LEAST_LENGTH = 18


class _Inference:
    def __init__(self, net: Any, example: Any, free_axes: FreeAxes | None) -> None:
        self._net = net
        self._examples, self._arguments = tree_flatten(
            example if type(example) is tuple else (example,)
        )
        if not all(isinstance(each, torch.Tensor) for each in self._examples):
            raise InvalidArgumentError(
                "The example holds other things than tensors", "Give the module's inputs."
            )
        self._results: Any = None
        exact = self.traced = self._trace([each.shape for each in self._examples])
        for choice in self._choices() if free_axes is None else [free_axes]:
            # Code that needs a fixed length can trip over another in any way.
            with contextlib.suppress(*[Exception] * (free_axes is None)):
                self.traced = self._freed(choice, exact)
                break
        places = tree_unflatten(range(len(self._examples)), self._arguments)
        self.inputs = places[0] if len(places) == 1 else places
        self.outputs = tree_unflatten(range(len(exact.outputs)), self._results)
        self.graph = self.traced.graph(_names("input", len(self._examples)))
        self.output_names = _names("output", len(exact.outputs))

    def _trace(self, shapes: Sequence[Sequence[int]]) -> Traced:
        def code(*inputs: Any) -> Any:
            outputs, self._results = tree_flatten(
                self._net(*tree_unflatten(inputs, self._arguments))
            )
            if not all(isinstance(each, torch.Tensor) for each in outputs):
                raise UnsupportedError(
                    "The module returns other things than tensors", "Wrap it in one that does not."
                )
            return outputs

        kinds = [kind_of(torch.Size(shape), x.dtype) for shape, x in zip(shapes, self._examples)]
        with in_mode(self._net, False):
            return trace(self._net, code, kinds)

    def _choices(self) -> list[FreeAxes]:
        """The first axes and those of time, and then only the first."""
        firsts = [{0: ("first", len(x))} if x.dim() else {} for x in self._examples]
        times = [
            {1: ("second", x.size(1))} if x.dim() > 1 + x.is_floating_point() else {}
            for x in self._examples
        ]
        return [[a | b for a, b in zip(firsts, times)], firsts] if any(times) else [firsts]

    def _freed(self, axes: FreeAxes, exact: Traced) -> Traced:
        names = list(dict.fromkeys(name for each in axes for name in each.values()))
        if len(axes) != len(self._examples) or len(names) > len(_SHORTENINGS):
            raise InvalidArgumentError(
                "`free_axes` does not suit the inputs",
                'Give one dict for each, such as {0: "batch"}, with at most four names in all.',
            )

        def length(name: Hashable, given: int, probe: int) -> int:
            return max(given, _LEAST_LENGTH) - _SHORTENINGS[names.index(name)][probe]

        freed = with_free_axes(
            [
                self._trace(
                    [
                        [length(own[i], n, probe) if i in own else n for i, n in enumerate(x.shape)]
                        for x, own in zip(self._examples, axes)
                    ]
                )
                for probe in range(len(_SHORTENINGS[0]))
            ]
        )
        arrays: Any = [host_value(plain_tensor(each)).known for each in self._examples]
        found, expected = (each._replace(updates=[]).graph().run(arrays) for each in (freed, exact))
        for a, b in zip(found, expected, strict=True):
            if a.size != b.size or not np.allclose(
                a.ravel(), b.ravel(), 1e-4, 1e-5, equal_nan=True
            ):
                raise UnsupportedError(
                    "The module treats the example's lengths otherwise than others",
                    "Keep them fixed.",
                )
        return freed


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{each}" for each in range(count)]


@briefly
def export(net: Any, path: FilePath, example: Any, *, free_axes: FreeAxes | None = None) -> None:
    """Writes an ONNX file. `example` is an input of the module, or a tuple of them."""
    target = local_path(path)
    optional_package("onnx", "Exporting to ONNX")
    with prepared(net):
        found = _Inference(net, example, free_axes)
        exported = importlib.import_module("recurd._onnx").exported
        packed, taken = exported(type(net).__name__, found.graph, found.output_names)
    with replacing(target, overwrite=True) as file:
        file.write(packed)
    console.write(plain(f"Saved {target}. It takes {taken}."))


@briefly
def publish(
    net: Any, name: str, example: Any, *, free_axes: FreeAxes | None = None
) -> PublishedModel:
    """Makes the next version of the daemon's model `name`. The arguments are as for `export`."""
    checked_model_name(name)
    with prepared(net):
        found = _Inference(net, example, free_axes)
        ids = id_counts(found.traced.inputs, [each.node for each in found.traced.outputs])
        prediction = publishing.Prediction(
            found.graph, found.inputs, found.outputs, found.output_names, id_counts=ids
        )
        return publishing.publish(name, prediction)
