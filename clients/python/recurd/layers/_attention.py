"""Attention."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from recurd import _tree, ops, random
from recurd._arguments import choose, fraction, refuse_unsupported, whole_number
from recurd._serialization import Config, Configurable
from recurd._tracer.tensor import Tensor
from recurd._types import Shape
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.layers._activations import MASKED_SCORE, Softmax
from recurd.layers._base import weight_settings
from recurd.layers._calling import shapes_of
from recurd.layers._core import EinsumDense
from recurd.layers._regularization import Dropout, RandomLayer


def _causal(scores: Tensor) -> Tensor:
    *_, queries, keys = ops.shape(scores)
    return ops.tri(queries, keys, dtype="bool")


def _all_of(masks: Sequence[Tensor | None]) -> Tensor | None:
    given = [ops.cast(each, "bool") for each in masks if each is not None]
    for other in given[1:]:
        given[0] &= other
    return given[0] if given else None


def _spread(mask: Tensor | None, axis: int) -> Tensor | None:
    return None if mask is None else ops.expand_dims(mask, axis)


class Attention(RandomLayer):
    """Takes [query, value] or [query, value, key], and scores them by their products."""

    _config_names: ClassVar[tuple[str, ...]] = ("use_scale", "score_mode", "dropout", "seed")

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(seed, **options)
        choose("`score_mode`", score_mode, dict.fromkeys(["dot", "concat"]))
        self.use_scale, self.score_mode = use_scale, score_mode
        self.dropout = fraction("dropout", dropout)

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight((), "ones", name="scale") if self.use_scale else None
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def call(
        self,
        inputs: Sequence[Tensor],
        mask: Sequence[Tensor | None] | None = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        if not isinstance(inputs, (list, tuple)) or len(inputs) not in (2, 3):
            raise InvalidArgumentError(
                f"{self.name} was given inputs of shape {shapes_of(inputs)}",
                "Give [query, value] or [query, value, key].",
            )
        query_mask, value_mask = mask[:2] if mask else (None, None)
        scores = self._scores(inputs[0], inputs[-1])
        allowed = _all_of([_spread(value_mask, -2), _causal(scores) if use_causal_mask else None])
        if allowed is not None:
            scores = ops.where(allowed, scores, scores + MASKED_SCORE)
        weights = ops.softmax(scores)
        if training and self.dropout:
            weights = random.dropout(weights, self.dropout, seed=self.seed_generator)
        outputs = ops.matmul(weights, inputs[1])
        if query_mask is not None:
            outputs = ops.where(ops.expand_dims(query_mask, -1), outputs, 0.0)
        return (outputs, weights) if return_attention_scores else outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return _tree.flatten(mask)[0]

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        if self.score_mode == "dot":
            scores = ops.matmul(query, ops.swapaxes(key, -1, -2))
            return scores if self.scale is None else scores * self.scale
        sums = ops.expand_dims(query, -2) + ops.expand_dims(key, -3)
        sums = sums if self.scale is None else sums * self.scale
        return self.concat_score_weight * ops.sum(ops.tanh(sums), -1)


class AdditiveAttention(Attention):
    """Scores a query and a key by the tanh of their sum."""

    _config_names = ("use_scale", "dropout", "seed")

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **options: Any) -> None:
        super().__init__(use_scale, dropout=dropout, **options)

    def build(self, input_shape: Any) -> None:
        query_shape: Any = (
            input_shape[0] if isinstance(input_shape[0], (list, tuple)) else input_shape
        )
        shape = (self._fixed_length(query_shape),)
        self.scale = self.add_weight(shape, name="scale") if self.use_scale else None

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        terms = ops.tanh(ops.expand_dims(query, -2) + ops.expand_dims(key, -3))
        return ops.sum(terms if self.scale is None else terms * self.scale, -1)


class MultiHeadAttention(RandomLayer):
    """Attends along the time axis of (batch, time, features)."""

    _config_names = (
        *("num_heads", "key_dim", "value_dim", "dropout", "use_bias", "seed"),
        *weight_settings("kernel", "bias"),
        "activity_regularizer",
    )
    _fixed_arguments: ClassVar[Mapping[str, object]] = {"use_gate": False, "sliding_window": None}

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        *,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        flash_attention: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        given: dict[str, object] = {"flash_attention": bool(flash_attention)}
        if _tree.flatten(attention_axes) not in ([1], [-2]):
            given["attention_axes"] = attention_axes
        refuse_unsupported("MultiHeadAttention", given, flash_attention=False, attention_axes=None)
        self.num_heads = whole_number("num_heads", num_heads)
        self.key_dim = whole_number("key_dim", key_dim)
        self.value_dim = whole_number("value_dim", key_dim if value_dim is None else value_dim)
        self.dropout, self.use_bias = fraction("dropout", dropout), use_bias
        self._output_lengths = tuple(_tree.flatten(output_shape)) if output_shape else None
        self._plan_weight("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._plan_weight("bias", bias_initializer, bias_regularizer, bias_constraint)

    def build(  # type: ignore[override]
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> None:
        if len(query_shape) != 3 or len(value_shape) != 3:
            raise UnsupportedError(
                f"{self.name} takes (batch, time, features), not {query_shape} and {value_shape}",
                "Reshape the inputs.",
            )
        keys, values = (self.num_heads, self.key_dim), (self.num_heads, self.value_dim)
        self._query_dense = self._projection("query", query_shape, keys)
        self._key_dense = self._projection("key", key_shape or value_shape, keys)
        self._value_dense = self._projection("value", value_shape, values)
        self._softmax = Softmax(name="softmax")
        self._dropout_layer = Dropout(self.dropout, seed=self.seed, name="dropout")
        self._softmax.built = self._dropout_layer.built = True
        outputs = self._output_lengths or (self._fixed_length(query_shape),)
        self._output_dense = self._projection("attention_output", (None, None, *values), outputs)

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        queries = self._query_dense(ops.copy(query)) / math.sqrt(self.key_dim)
        keys = self._key_dense(ops.copy(value if key is None else key))
        scores = ops.einsum("btnh,bsnh->bnts", queries, keys)
        steps = [_spread(query_mask, -1), _spread(value_mask, -2), _spread(key_mask, -2)]
        masks = [*steps, attention_mask, _causal(scores) if use_causal_mask else None]
        # Each gains an axis for the heads, unless it has one.
        allowed = _all_of([m if m is None or m.ndim == 4 else _spread(m, -3) for m in masks])
        if allowed is None or self.dropout or return_attention_scores:
            weights = self._softmax(scores, mask=allowed)
        else:
            # Here Keras lets a query that may see nothing see everything equally.
            weights = ops.softmax(ops.where(allowed, scores, MASKED_SCORE))
        values = self._value_dense(ops.copy(value))
        mixed = ops.einsum("bnts,bsnh->btnh", self._dropout_layer(ops.copy(weights)), values)
        outputs = self._output_dense(mixed)
        return (outputs, ops.copy(weights)) if return_attention_scores else outputs

    def get_config(self) -> Config:
        axes = (1,) if self.built else None
        shapes = {"output_shape": self._output_lengths, "attention_axes": axes}
        return super().get_config() | shapes | dict(self._fixed_arguments)

    def _add_activity_loss(self, outputs: Any) -> None:
        """As in Keras, the penalty is on the projections, which add it themselves."""

    def _projection(self, name: str, input_shape: Shape, lengths: Sequence[int]) -> EinsumDense:
        inner, outer = "cd"[: len(input_shape) - 2], "wxyz"[: len(lengths)]
        settings = {key: getattr(self, key) for key in weight_settings("kernel", "bias")}
        for key in ("kernel_initializer", "bias_initializer"):
            # An initializer gives the same values again; a copy without a seed gives others.
            if isinstance(settings[key], Configurable):
                settings[key] = settings[key].from_config(settings[key].get_config())
        layer = EinsumDense(
            f"ab{inner},{inner}{outer}->ab{outer}",
            (None, *lengths),
            bias_axes=outer if self.use_bias else None,
            activity_regularizer=self.activity_regularizer,
            name=name,
            **settings,
        )
        layer.build(input_shape)
        return layer
