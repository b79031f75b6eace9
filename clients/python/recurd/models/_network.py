"""A model as its trainer sees it: flat lists of inputs and outputs, and the state it carries."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Callable, TypeVar

from recurd import _tree
from recurd._reporting import checked
from recurd._tracer.graph_cache import GraphCache, revision
from recurd._tracer.placement import gather
from recurd._tracer.tensor import Node, Tensor, TensorSpec, in_order, standard_dtype
from recurd._tracer.trace import Trace
from recurd._types import Array, Shape
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from recurd.layers import RNN, Layer
from recurd.layers._calling import Arguments, shapes_of
from recurd.layers._input import Encoder
from recurd.layers._state import derived
from recurd.models._interface import Spec, SummaryRow
from recurd.models._trainer import Trainer
from recurd.models._wiring import Wiring

_Fact = TypeVar("_Fact")

_MAX_FACTS = 256
_STEP_METHODS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


class LayerNetwork(Trainer, Layer):
    """Its inputs are those of its wiring, or else like the first data that it met."""

    _wiring: Wiring | None = None
    # A nest of specs, if data gave it its inputs. Later data may then have other lengths.
    _first_data: Any = None

    def __init__(self, **options: Any) -> None:
        Layer.__init__(self, **options)
        Trainer.__init__(self)
        self.graphs = GraphCache()
        vars(self)["_facts"] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its weights, optimizer and carried state, but no graphs and no history."""
        graphs = GraphCache()
        graphs.learns_shapes = self.graphs.learns_shapes
        return vars(self) | {"graphs": graphs, "_facts": {}, "history": None}

    @derived
    def stateful(self) -> bool:
        return bool(self._stateful_layers())

    def reset_states(self) -> None:
        """Zeroes the state of every stateful layer. Nothing else ever does, as in Keras."""
        for layer in self._stateful_layers():
            layer.reset_states()

    reset_state = reset_states

    def get_weights(self) -> list[Array]:
        self._go_to_daemon()
        return super().get_weights()

    @checked
    def set_weights(self, weights: Sequence[Any]) -> None:
        self._go_to_daemon()
        super().set_weights(weights)

    def _go_to_daemon(self) -> None:
        """So that the client keeps no copy of the weights, and too large a model is refused now."""
        if self.weights:
            gather(self.weights)

    @property
    def _knows_inputs(self) -> bool:
        return bool(self._wiring) or self._first_data is not None

    def _build_for(self, input_shapes: Any, dtypes: Any = None) -> None:
        is_stateful = bool(self._stateful_layers())
        specs = _tree.map_shapes(
            lambda shape: TensorSpec((shape[0] if is_stateful else None, *shape[1:])), input_shapes
        )
        if dtypes is not None:
            specs = _tree.map_leaves(
                lambda s, t: replace(s, dtype=standard_dtype(t)), specs, dtypes
            )
        with self._unbuilt_on_failure():
            self.compute_output_spec(specs)
        self._take_inputs_from(specs)

    def _take_inputs_from(self, specs: Any) -> None:
        self._first_data, self.graphs.learns_shapes = specs, True
        vars(self)["_facts"] = {}

    def _input_specs(self) -> list[Spec]:
        return self._fact("inputs", self._find_input_specs)

    def _output_names(self) -> list[str]:
        return self._fact("outputs", self._find_output_names)

    def _output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        shapes = tuple(map(tuple, input_shapes))
        return self._fact(shapes, lambda: self._find_output_shapes(shapes))

    def _pack_outputs(self, outputs: Sequence[Any]) -> Any:
        return _tree.pack(self._output_nest(), outputs)

    def _forward(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        for method in _STEP_METHODS:
            if hasattr(self, method):
                raise UnsupportedError(
                    f"A model's own `{method}` is not supported",
                    "Use add_loss in its call, or write the loop with GradientTape.",
                )
        outputs = _tree.flatten(self(_tree.pack(self._input_nest(), inputs), training=training))
        if not all(isinstance(each, Tensor) for each in outputs):
            raise InvalidArgumentError(
                f"The call of {self.name} returned {outputs}", "Return tensors, and nothing else."
            )
        return outputs

    def _guess_mask(self, output: Tensor, arguments: Arguments) -> Tensor:
        """The layers inside have seen to that."""
        return output

    def _uses_masks(self) -> bool:
        return False

    def _traced_objects(self) -> list[object]:
        found: list[object] = []
        for layer in self._flatten_layers():
            found += [layer, *filter(callable, vars(layer).values()), vars(layer).get("arguments")]
        for weight in self.weights:
            found += [weight.regularizer, weight.constraint]
        return found + (self._objective.traced_objects() if self._objective else [])

    def _stepped_layers(self) -> dict[str, str]:
        recurrent = (each for each in self._flatten_layers() if isinstance(each, RNN))
        return {reason: each.name for each in recurrent if (reason := each._why_stepped())}

    def _state_rows(self) -> int | None:
        # Every prediction asks. Until the inputs are known, `build` may still add layers.
        find = self._stateful_layers
        layers = self._fact("stateful", find) if self._knows_inputs else find()
        return next((layer.state_rows for layer in layers), None)

    def _resize_states(self, rows: int) -> None:
        for layer in self._stateful_layers():
            layer.resize_states(rows)

    def _summary_rows(self) -> list[SummaryRow]:
        rows = []
        for layer in self._summarised_layers():
            shape, sources = layer._first_output_shape or "?", []
            calls = self._wiring.calls if self._wiring else {}
            for call in reversed([call for call, source in calls.items() if source is layer]):
                assert self._wiring
                shape = shapes_of(call.results)
                sources += [each.name for each in self._wiring.parents(call)]
            title = f"{layer.name} ({type(layer).__name__})"
            parameters = sum(weight.size for weight in layer.weights)
            rows.append(SummaryRow(title, shape, parameters, list(dict.fromkeys(sources))))
        return rows

    def _summarised_layers(self) -> list[Layer]:
        self._require_built()
        return self._sublayers()

    def _stateful_layers(self) -> list[RNN]:
        return [each for each in self._flatten_layers() if isinstance(each, RNN) and each.stateful]

    def _encoders(self) -> list[Encoder | None]:
        """For each input of the wiring, the layer that turns its data into numbers, if any."""
        wiring = self._wiring
        if not wiring:
            return []
        readers = {
            parent.key: source
            for call, source in wiring.calls.items()
            if isinstance(source, Encoder)
            for parent in wiring.parents(call)
        }
        return [readers.get(each.key) for each in _tree.flatten(wiring.inputs)]

    def _fact(self, key: object, find: Callable[[], _Fact]) -> _Fact:
        """What takes a trace to find is kept until some model changes."""
        facts: dict[object, Any] = vars(self)["_facts"]
        if facts.get(revision) != revision() or len(facts) > _MAX_FACTS:
            facts.clear()
        if key not in facts:
            facts.update({key: find(), revision: revision()})
        found: _Fact = facts[key]
        return found

    def _input_nest(self) -> Any:
        """The specs of the inputs as they were declared or first seen."""
        if not self._wiring:
            if self._first_data is None:
                raise FailedPreconditionError(
                    f"{self.name} has met no data yet, so its inputs and outputs are unknown",
                    "Start the model with Input(shape), or call fit or predict first.",
                )
            return self._first_data
        starts = zip(_tree.flatten(self._wiring.inputs), self._encoders())
        specs = [
            replace(encoder.compute_output_spec(x) if encoder else x.spec, name=x.name)
            for x, encoder in starts
        ]
        return _tree.pack(self._wiring.inputs, specs)

    def _output_nest(self) -> Any:
        return self._fact("nest", lambda: self.compute_output_spec(self._input_nest()))

    def _find_input_specs(self) -> list[Spec]:
        nest = self._input_nest()
        specs = _tree.flatten(nest)
        names = [spec.name if self._wiring else f"x{i or ''}" for i, spec in enumerate(specs)]
        if isinstance(nest, dict) and len(nest) == len(specs):
            names = sorted(nest)
        encoders = self._encoders() or [None] * len(specs)
        found = []
        for name, spec, ids, encoder in zip(names, specs, self._id_limits(specs), encoders):
            shape = spec.shape
            if self.graphs.learns_shapes:
                shape = (shape[0] if self._stateful_layers() else None, *[None] * (len(shape) - 1))
            found.append(Spec(name, spec.storage, shape, ids, encode=encoder and encoder.encode))
        return found

    def _id_limits(self, specs: Sequence[TensorSpec]) -> list[int | None]:
        """For each input that goes straight to an Embedding, how many rows that has."""
        limits: dict[Node, int] = {}
        with Trace(shapes_only=True) as trace:
            inputs = [trace.input(spec) for spec in specs]
            outputs: list[Tensor] = []
            # Code that needs fixed lengths fails here. The daemon checks its ids all the same.
            with contextlib.suppress(Exception):
                outputs = self._forward(inputs, False)
        for node in in_order(each.node for each in outputs):
            if node.operation == "embedding":
                table, ids = node.inputs
                assert table is not None and ids is not None
                limits[ids.node] = min(len(table), limits.get(ids.node, len(table)))
        return [limits.get(each.node) for each in inputs]

    def _find_output_names(self) -> list[str]:
        nest = self._wiring.outputs if self._wiring else self._output_nest()
        outputs = _tree.flatten(nest)
        if isinstance(nest, dict) and len(nest) == len(outputs):
            return sorted(nest)
        if not self._wiring:
            return [f"output_{number}" for number in range(1, len(outputs) + 1)]
        names = [each.name for each in outputs]
        repeats = [names[:index].count(name) for index, name in enumerate(names)]
        return [f"{name}_{repeat}" if repeat else name for name, repeat in zip(names, repeats)]

    def _find_output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        nest = self._input_nest()

        def find(shapes: Sequence[Shape]) -> list[Shape]:
            specs = [replace(each, shape=s) for each, s in zip(_tree.flatten(nest), shapes)]
            outputs = self.compute_output_spec(_tree.pack(nest, specs))
            return [each.shape for each in _tree.flatten(outputs)]

        try:
            return find(input_shapes)
        except Exception:
            if all(None not in shape[1:] for shape in input_shapes):
                raise
            # It needs some of the lengths that its first data had.
            return find([(None, *each.shape[1:]) for each in _tree.flatten(nest)])
