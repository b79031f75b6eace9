"""The class that every layer derives from, recurd's own and its users'."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Callable, ClassVar

from recurd import _tree, activations, constraints, initializers, ops, regularizers
from recurd._arguments import refuse_unsupported, unique_name
from recurd._reporting import check_constructor, checked, warn
from recurd._serialization import Config, serialize
from recurd._text import plain
from recurd._tracer import lost_masks
from recurd._tracer.context import changed, context, outside_trace
from recurd._tracer.symbolic import Call, has_keras_tensor, infer
from recurd._tracer.tensor import Tensor, TensorSpec
from recurd._tracer.trace import Trace, evaluate
from recurd._tracer.variable import Variable
from recurd._types import Shape
from recurd.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    MissingNameError,
    must_define,
)
from recurd.layers import _options
from recurd.layers._calling import Arguments, has_tensor, shapes_of, signature
from recurd.layers._state import LayerState, derived
from recurd.ops._core import may_equal


def _as_build(method: Callable[..., None]) -> Callable[..., None]:
    """Has a subclass's `build` run once, on real values, and records what it was given."""

    @functools.wraps(method)
    def build(self: Layer, *args: Any, **kwargs: Any) -> None:
        if self._is_building:
            return method(self, *args, **kwargs)
        if self.built:
            return None
        self._is_building = True
        try:
            with outside_trace(), self._name_scope():
                method(self, *args, **kwargs)
        finally:
            self._is_building = False
        given = inspect.signature(method).bind(self, *args, **kwargs).arguments
        self._finish_build(dict(list(given.items())[1:]))
        return None

    return build


class Layer(LayerState):
    """Makes its weights in `build`, and computes with `recurd.ops` in `call`."""

    supports_masking = False
    dtype = compute_dtype = variable_dtype = "float32"

    # The attributes that a built-in layer's configuration holds. None takes those of __init__.
    _config_names: ClassVar[tuple[str, ...] | None] = None
    # Keras's arguments that are accepted only at their defaults.
    _fixed_arguments: ClassVar[Mapping[str, object]] = {}
    # Whether one sample's output depends on the others, or on the batch before.
    _mixes_samples = False

    _init_arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _is_building = False
    _build_shapes: dict[str, Any] | None = None
    _first_call: Call | None = None
    _first_output_shape: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_constructor(cls)
        if "build" in vars(cls):
            cls.build = _as_build(vars(cls)["build"])  # type: ignore[method-assign]
        if "compute_mask" in vars(cls) and "supports_masking" not in vars(cls):
            cls.supports_masking = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__new__(cls)
        if cls._config_names is None:
            vars(made)["_init_arguments"] = (args, kwargs)
        return made

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = None,
        activity_regularizer: Any = None,
        weights: Sequence[Any] | None = None,
        input_shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        batch_input_shape: Sequence[int | None] | None = None,
        **unsupported: object,
    ) -> None:
        kind = type(self).__name__
        refuse_unsupported(kind, unsupported, autocast=True, **self._fixed_arguments)
        _options.check_dtype(kind, dtype)
        self.name = unique_name(kind) if name is None else _options.checked_name(name)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self._trainable = bool(trainable)
        self._first_weights = weights
        self._declared_shape = _options.declared_batch_shape(
            input_shape, batch_size, batch_input_shape
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={plain(self.name)}, built={self.built}>"

    @checked
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """In a trace it adds to the step; on KerasTensors it is recorded; on values it runs now."""
        if "_declared_shape" not in vars(self):
            raise FailedPreconditionError(
                f"{type(self).__name__}.__init__ did not call the base class's",
                "Begin it with super().__init__(**kwargs).",
            )
        if context.trace:
            return self._traced_call(Arguments(self.name, self.call, args, kwargs))
        if has_keras_tensor((args, kwargs)):
            return self._recorded_call(Arguments(self.name, self.call, args, kwargs))
        with self._unbuilt_on_failure(), Trace(eager=True) as trace:
            outputs = self._traced_call(Arguments(self.name, self.call, args, kwargs))
        results = [each for each in _tree.flatten(outputs) if isinstance(each, Tensor)]
        masks = [each.mask for each in results if each.mask is not None]
        losses = [loss for added in trace.losses.values() for loss in added]
        evaluate([*results, *masks, *losses], trace.updates())
        for layer in self._flatten_layers():
            layer._eager_losses = trace.losses.get(layer, ())
        return outputs

    def build(self, input_shape: Any) -> None:
        """Makes the weights. By default, builds the layers inside by calling them."""
        if not self._is_building and not self.built:
            self._finish_build({"input_shape": input_shape})
            self._build_by_calling(input_shape)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise must_define(self, "call(inputs)")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask

    def compute_output_shape(self, input_shape: Any) -> Any:
        return shapes_of(self.compute_output_spec(_tree.map_shapes(TensorSpec, input_shape)))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """The shapes and types of the outputs, for inputs given as specs or KerasTensors."""
        return infer(lambda given: self(*given[0], **given[1]), (args, kwargs))

    @property
    def input(self) -> Any:
        inputs = self._called().inputs
        return inputs[0] if len(inputs) == 1 else inputs

    @property
    def output(self) -> Any:
        outputs = _tree.flatten(self._called().outputs(self))
        return outputs[0] if len(outputs) == 1 else outputs

    @derived
    def input_shape(self) -> Any:
        return shapes_of(self._called().args[0])

    @derived
    def output_shape(self) -> Any:
        return shapes_of(self.output)

    def get_config(self) -> Config:
        config = {"name": self.name, "trainable": self.trainable}
        config["dtype"] = serialize(_options.FLOAT32_POLICY)
        if self.activity_regularizer is not None:
            config["activity_regularizer"] = serialize(self.activity_regularizer)
        if self._config_names is not None:
            return config | self._described(self, self._config_names)
        is_users = not type(self).get_config.__module__.startswith("recurd.")
        return config if is_users else self._automatic_config(config)

    @classmethod
    def from_config(cls, config: Config) -> Any:
        return cls(**config)

    def get_build_config(self) -> Config | None:
        shapes = self._build_shapes
        if not shapes:
            return None
        return (
            {"shapes_dict": shapes}
            if len(shapes) > 1
            else {"input_shape": next(iter(shapes.values()))}
        )

    def build_from_config(self, config: Config | None) -> None:
        if not config or self.built:
            return
        shapes = config.get("shapes_dict") or {"input_shape": config["input_shape"]}
        self._build_with({key: _tree.map_shapes(tuple, each) for key, each in shapes.items()})
        self._build_by_calling(*shapes.values())

    def _called(self) -> Call:
        if not self._first_call:
            raise MissingNameError(
                f"{self.name} has not been called on an Input or a layer's output", "Call it first."
            )
        return self._first_call

    def _traced_call(self, arguments: Arguments) -> Any:
        assert context.trace
        if context.trace.losses and not context.in_layer:
            for layer in self._flatten_layers():
                context.trace.losses.pop(layer, None)
        if not self.built:
            self._build_with(arguments.shapes)
        if (lost := arguments.lost_mask) and self._uses_masks():
            raise lost.refusal(self.name)
        training = arguments.training_within(context.training)
        with self._name_scope(), changed(training=training, in_layer=True):
            outputs = arguments.call(training)
            if self.activity_regularizer is not None:
                self._add_activity_loss(outputs)
            outputs = _tree.pack(outputs, self._masked(_tree.flatten(outputs), arguments))
        if self._first_output_shape is None:
            self._first_output_shape = shapes_of(outputs)
        return outputs

    def _recorded_call(self, arguments: Arguments) -> Any:
        with self._unbuilt_on_failure():
            if not self.built:
                self._build_with(arguments.shapes)
            results = self.compute_output_spec(*arguments.args, **arguments.kwargs)
        call = Call(arguments.args, arguments.kwargs, results)
        if self.supports_masking:
            masks = _tree.flatten(self.compute_mask(arguments.first, arguments.mask))
            call.masks = [*masks, *call.masks][: len(call.masks)]
        self._first_call = self._first_call or call
        return call.outputs(self)

    def _masked(self, outputs: list[Any], arguments: Arguments) -> list[Any]:
        unmasked = [isinstance(each, Tensor) and each.mask is None for each in outputs]
        if not any(unmasked):
            return outputs
        if not self.supports_masking and "compute_mask" not in vars(self):
            pairs = zip(outputs, unmasked)
            return [self._guess_mask(each, arguments) if lacks else each for each, lacks in pairs]
        masks = _tree.flatten(self.compute_mask(arguments.first, arguments.mask))
        for index, mask in enumerate(masks[: len(outputs)]):
            if unmasked[index] and mask is not None:
                outputs[index] = outputs[index].with_mask(ops.convert_to_tensor(mask, "bool"))
            elif unmasked[index] and not self._ends_masks():
                outputs[index] = lost_masks.inherited(outputs[index], arguments.first)
        return outputs

    def _guess_mask(self, output: Tensor, arguments: Arguments) -> Tensor:
        """For a layer that does not say what becomes of a mask."""
        if self._runs_user_code():
            return lost_masks.guessed(self.name, output, arguments.first, self._uses_masks())
        # A built-in layer drops it as Keras's does, since stored models were trained that way.
        if has_tensor(arguments.mask):
            warn(f"{self.name} does not support masks, so the layers after it will get none.")
        return lost_masks.inherited(output, arguments.first)

    def _runs_user_code(self) -> bool:
        return not type(self).call.__module__.startswith("recurd.")

    def _ends_masks(self) -> bool:
        """Whether the user has said what its mask is, so that None is what they mean."""
        module = getattr(self.compute_mask, "__module__", None) or ""
        return not module.startswith("recurd.")

    def _uses_masks(self) -> bool:
        return any(name.rpartition("_")[2] == "mask" for name in signature(self.call).parameters)

    def _add_activity_loss(self, outputs: Any) -> None:
        for output in _tree.flatten(outputs):
            if isinstance(output, Tensor):
                penalty = self.activity_regularizer(output)
                self.add_loss(penalty / ops.shape(output)[0] if output.ndim else penalty)

    def _build_with(self, shapes: dict[str, Any]) -> None:
        """`shapes` is keyed by the names of `call`'s arguments, each with `_shape` added."""
        if type(self).build is Layer.build:
            self._finish_build(shapes)
            return
        names = list(signature(self.build).parameters)
        if len(names) == 1 or not set(shapes) & set(names):
            self.build(next(iter(shapes.values())))
        else:
            self.build(**{name: shapes[name] for name in names if name in shapes})

    def _finish_build(self, shapes: dict[str, Any]) -> None:
        self._build_shapes, self.built = shapes, True
        weights, self._first_weights = self._first_weights, None
        if weights is not None:
            with outside_trace():
                self.set_weights(weights)

    def _build_by_calling(self, *shapes: Any) -> None:
        if not all(each.built for each in self._flatten_layers()):
            self.compute_output_spec(*(_tree.map_shapes(TensorSpec, each) for each in shapes))

    def _automatic_config(self, base: Config) -> Config:
        """The arguments that it was made with, and what of `base` its __init__ takes."""
        parameters = inspect.signature(self.__init__)  # type: ignore[misc]
        bound = parameters.bind(*self._init_arguments[0], **self._init_arguments[1])
        bound.apply_defaults()
        config: Config = {}
        for name, value in bound.arguments.items():
            kind = parameters.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                config |= value | base
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                config[name] = base.get(name, value)
            elif value:
                raise must_define(self, "get_config()")
        described: Config = serialize(config)
        return described

    @staticmethod
    def _described(source: object, names: Sequence[str]) -> Config:
        def describe(name: str) -> Any:
            value = getattr(source, name)
            return activations.serialize(value) if name.endswith("activation") else serialize(value)

        return {name: describe(name) for name in names}

    def _plan_weight(self, role: str, initializer: Any, regularizer: Any, constraint: Any) -> None:
        """Sets `ROLE_initializer` and its like, for `_make_weight`."""
        setattr(self, f"{role}_initializer", initializers.get(initializer))
        setattr(self, f"{role}_regularizer", regularizers.get(regularizer))
        setattr(self, f"{role}_constraint", constraints.get(constraint))

    def _make_weight(self, role: str, shape: Sequence[int], **options: Any) -> Variable:
        planned = {kind: getattr(self, f"{role}_{kind}") for kind in _WEIGHT_SETTINGS}
        return self.add_weight(shape, **{"name": role, **planned, **options})

    def _fixed_length(self, input_shape: Shape, axis: int = -1) -> int:
        """The length of an axis other than the batch, which a weight's shape depends on."""
        is_shape = all(each is None or isinstance(each, int) for each in input_shape)
        if not is_shape:
            raise InvalidArgumentError(
                f"{self.name} takes one tensor, but was given several, of shapes {input_shape}",
                "Choose one, or join them with Concatenate.",
            )
        length = input_shape[axis] if 0 < abs(axis) < len(input_shape) else None
        if length is None:
            raise InvalidArgumentError(
                f"{self.name} needs an axis of features, but its input has shape {input_shape}",
                "Give the number of features; for one, add an axis of length 1.",
            )
        return length

    def _expect(self, x: Any, *shape: int | None) -> None:
        if not isinstance(x, Tensor) or not may_equal(x.shape, shape):
            raise InvalidArgumentError(
                f"{self.name} takes inputs of shape {shape}, but was given {shapes_of(x)}",
                "Reshape the data, or change the layer before it.",
            )


_WEIGHT_SETTINGS = ("initializer", "regularizer", "constraint")


def weight_settings(*roles: str) -> tuple[str, ...]:
    """The names in a configuration of what `_plan_weight` sets."""
    return tuple(f"{role}_{kind}" for kind in _WEIGHT_SETTINGS for role in roles)
