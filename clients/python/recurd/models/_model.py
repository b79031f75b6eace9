"""Models: layers that can be trained. `Model(inputs, outputs)` is functional."""

from __future__ import annotations

from typing import Any

from recurd import _tree
from recurd._reporting import checked
from recurd._serialization import Config, CustomObjects
from recurd._tracer.context import changed, context
from recurd._tracer.symbolic import KerasTensor, has_keras_tensor
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError, MissingNameError
from recurd.layers import Layer
from recurd.layers._calling import has_tensor, shapes_of
from recurd.layers._state import derived
from recurd.models import _wiring_config
from recurd.models._network import LayerNetwork
from recurd.models._saveable import Saveable
from recurd.models._wiring import Wiring, conformed
from recurd.ops._core import convert_to_tensor, is_beyond_int32


def _is_wide_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and is_beyond_int32(leaf)


class Model(Saveable, LayerNetwork):
    """Give it `inputs` and `outputs`, or write a subclass with a `call`."""

    _is_functional = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(Functional if cls is Model else cls, *args, **kwargs)

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        # Keras 1 named them in the singular.
        inputs, outputs = options.pop("input", inputs), options.pop("output", outputs)
        super().__init__(**options)
        if inputs is not None or outputs is not None or type(self) is Functional:
            self._wiring, self._is_functional = Wiring(inputs, outputs), True
            self._adopt(self._wiring.layers)
            self._finish_build({"input_shape": None})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        encoders = self._encoders()
        if any(encoders) and args and not context.trace and not has_keras_tensor(args):
            assert self._wiring
            given = self._wiring.arranged(self.name, args[0]) if len(encoders) > 1 else args[:1]
            data = [encoder.encode(x) if encoder else x for encoder, x in zip(encoders, given)]
            args = (_tree.pack(self._wiring.inputs, data), *args[1:])
        if self._wiring and args and any(map(_is_wide_array, _tree.flatten(args[0]))):
            # They can be tensors only as floats, which the inputs have to have asked for.
            given, starts = (
                self._wiring.arranged(self.name, args[0]),
                _tree.flatten(self._wiring.inputs),
            )
            data = [convert_to_tensor(x, start.dtype) for x, start in zip(given, starts)]
            args = (_tree.pack(self._wiring.inputs, data), *args[1:])
        return super().__call__(*args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not self._wiring:
            return super().call(inputs)
        with changed(training=context.training if training is None else training):
            outputs = self._wiring.run(
                self._conformed(inputs, mask), lambda source, args, kwargs: source(*args, **kwargs)
            )
        return outputs[0] if isinstance(outputs, (list, tuple)) and len(outputs) == 1 else outputs

    @property
    def layers(self) -> list[Layer]:
        return self._sublayers()

    @derived
    def inputs(self) -> list[KerasTensor]:
        return _tree.flatten(self._wired().inputs)

    @derived
    def outputs(self) -> list[KerasTensor]:
        return _tree.flatten(self._wired().outputs)

    @property
    def input(self) -> Any:
        return self._wired().inputs

    @property
    def output(self) -> Any:
        return self._wired().outputs

    @derived
    def input_shape(self) -> Any:
        return shapes_of(self.inputs[0] if len(self.inputs) == 1 else self.inputs)

    @derived
    def output_shape(self) -> Any:
        return shapes_of(self.outputs[0] if len(self.outputs) == 1 else self.outputs)

    @derived
    def input_names(self) -> list[str]:
        return [each.name for each in self._input_specs()]

    @derived
    def output_names(self) -> list[str]:
        return self._output_names()

    @checked
    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        layers = self.layers
        by_name = {each.name: each for each in layers}
        if name in by_name and index is None:
            return by_name[name]
        if name is None and index is not None and -len(layers) <= index < len(layers):
            return layers[index]
        raise InvalidArgumentError(
            f"{self.name} has no layer {index if name is None else name}",
            f"Give an index below {len(layers)}, or one of the names: {', '.join(by_name)}.",
        )

    def get_config(self) -> Config:
        if type(self) is not Functional:
            return super().get_config()
        wiring = _wiring_config.describe(self._wired())
        return {"name": self.name, "trainable": self.trainable} | wiring

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        if "input_layers" not in config:
            return cls(**config)
        model = cls(*_wiring_config.restore(config, custom_objects), name=config.get("name"))
        # Its layers may have been thawed one by one since it was frozen.
        model._trainable = config.get("trainable", True)
        return model

    def _wired(self) -> Wiring:
        if not self._wiring:
            raise MissingNameError(
                f"{self.name} does not begin with an Input, so it has no such tensor",
                "Make it with Model(inputs, outputs), or start it with an Input.",
            )
        return self._wiring

    def _sublayers(self) -> list[Layer]:
        wired = self._wiring.layers if self._wiring else []
        return list(dict.fromkeys([*wired, *super()._sublayers()]))

    def _conformed(self, inputs: Any, mask: Any) -> list[Tensor]:
        given = self._wired().arranged(self.name, inputs)
        if has_tensor(mask):
            masks = self._wired().arranged(self.name, mask)
            given = [x if each is None else x.with_mask(each) for x, each in zip(given, masks)]
        starts = zip(given, _tree.flatten(self.input), self._encoders())
        return [x if encoder else conformed(self.name, x, start) for x, start, encoder in starts]


class Functional(Model):
    """What `Model(inputs, outputs)` makes."""

    _config_names = ()
