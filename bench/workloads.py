"""What is timed: each workload's model, data and first weights, in no framework's terms."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Dense:
    units: int
    activation: Literal["relu"] | None = None


@dataclass(frozen=True)
class Recurrent:
    cell: Literal["LSTM", "GRU"]
    units: int
    stateful: bool = False
    return_sequences: bool = False
    bidirectional: bool = False
    recurrent_dropout: float = 0


@dataclass(frozen=True)
class Embedding:
    rows: int
    units: int
    mask_zero: bool = False


@dataclass(frozen=True)
class Dropout:
    rate: float


@dataclass(frozen=True)
class Flatten:
    pass


@dataclass(frozen=True)
class Repeat:
    times: int


@dataclass(frozen=True)
class Average:
    """Over time."""


@dataclass(frozen=True)
class ConvLSTM:
    """In two dimensions, padded to the same size."""

    filters: int
    kernel_size: int


@dataclass(frozen=True)
class Cell:
    """A recurrent layer whose cell the user has written."""

    kind: Literal["LSTM", "LayerNormLSTM", "minGRU"]
    units: int


@dataclass(frozen=True)
class Decoder:
    """A GRU cell that starts from its input, and is fed its own forecasts."""

    horizon: int
    features: int


@dataclass(frozen=True)
class Positions:
    """Adds a learned vector to each time step."""


@dataclass(frozen=True)
class TemporalBlock:
    """Two causal convolutions with ReLU, added to their input."""

    kernel_size: int
    dilation: int


@dataclass(frozen=True)
class TransformerBlock:
    """Attention, then two dense layers with GELU. Each has dropout, a residual and a norm."""

    heads: int
    hidden: int
    rate: float


CustomLayer = Cell | Decoder | Positions | TemporalBlock | TransformerBlock
Layer = (
    Dense | Recurrent | Embedding | Dropout | Flatten | Repeat | Average | ConvLSTM | CustomLayer
)


def _custom_weight_shapes(layer: CustomLayer, sample: Shape) -> list[Shape]:
    width = sample[-1]
    match layer:
        case Cell("minGRU", units):
            return weight_shapes(Dense(units), sample) * 2
        case Cell(kind, units):
            norms: list[Shape] = [(gates * units,) for gates in (4, 4, 4, 4, 1, 1)]
            return weight_shapes(Recurrent("LSTM", units), sample) + norms * (kind != "LSTM")
        case Decoder(_, features):
            cell = weight_shapes(Recurrent("GRU", width), (features,))
            return cell + weight_shapes(Dense(features), sample)
        case TemporalBlock(size):
            return [(size, width, width), (width,)] * 2
        case TransformerBlock(heads, hidden):
            head, vector = (heads, width // heads), (width,)
            attention = [*[(width, *head), head] * 3, (*head, width), vector]
            dense = [(width, hidden), (hidden,), (hidden, width), vector]
            return [*attention, vector, vector, *dense, vector, vector]
    return [sample]


def weight_shapes(layer: Layer, sample: Shape) -> list[Shape]:
    """In Keras's order and layout."""
    match layer:
        case Dense(units):
            return [(sample[-1], units), (units,)]
        case Embedding(rows, units):
            return [(rows, units)]
        case Recurrent(cell, units):
            width = units * (4 if cell == "LSTM" else 3)
            bias = (width,) if cell == "LSTM" else (2, width)
            return [(sample[-1], width), (units, width), bias] * (1 + layer.bidirectional)
        case ConvLSTM(filters, size):
            kernels = [(size, size, channels, 4 * filters) for channels in (sample[-1], filters)]
            return [*kernels, (4 * filters,)]
    return _custom_weight_shapes(layer, sample) if isinstance(layer, CustomLayer) else []


def output_shape(layer: Layer, sample: Shape) -> Shape:
    match layer:
        case Dense(units):
            return (*sample[:-1], units)
        case Embedding(_, units):
            return (*sample, units)
        case Recurrent(_, units):
            return (*sample[: layer.return_sequences], units * (1 + layer.bidirectional))
        case Flatten():
            return (math.prod(sample),)
        case Repeat(times):
            return (times, *sample)
        case Average():
            return sample[1:]
        case ConvLSTM(filters):
            return (*sample[1:-1], filters)
        case Cell(_, units):
            return (units,)
        case Decoder(horizon, features):
            return (horizon, features)
    return sample


@dataclass(frozen=True)
class Workload:
    """A stack of layers. The sparse loss is crossentropy from logits."""

    batch_size: int
    sample_shape: Shape
    layers: tuple[Layer, ...]
    steps: int  # in one epoch
    epochs: int = 1  # in one timed fit
    loss: Literal["mse", "sparse"] = "mse"
    optimizer: str = "Adam"  # the name of Keras's class; PyTorch has only this one
    checked_steps: int = 32  # at most, before the frameworks' numbers are compared
    precision: str = "float32"  # the name of Keras's policy

    @property
    def takes_ids(self) -> bool:
        return isinstance(self.layers[0], Embedding)

    def shapes(self) -> list[Shape]:
        """Of one sample before each layer, and after the last."""
        shapes = [self.sample_shape]
        for layer in self.layers:
            shapes.append(output_shape(layer, shapes[-1]))
        return shapes

    def data(self, seed: int = 0, *, distinct_ids: bool = False) -> tuple[Array, Array]:
        """With `distinct_ids` no batch has an id twice, and so no padding."""
        random = np.random.default_rng(seed)
        rows, first = self.steps * self.batch_size, self.layers[0]
        x: Array
        if isinstance(first, Embedding) and distinct_ids:
            size = (self.batch_size, *self.sample_shape)
            ids = np.arange(1, first.rows, dtype=np.int32)
            x = np.concatenate([random.choice(ids, size, False) for _ in range(self.steps)])
        elif isinstance(first, Embedding):
            x = random.integers(1, first.rows, (rows, *self.sample_shape), dtype=np.int32)
            lengths = random.integers(1, x.shape[1] + 1, (rows, 1))
            x[np.arange(x.shape[1]) >= lengths] = 0
        else:
            x = random.standard_normal((rows, *self.sample_shape), dtype=np.float32)
        outputs = self.shapes()[-1]
        if self.loss == "sparse":
            return x, random.integers(0, outputs[-1], (rows, *outputs[:-1]), dtype=np.int32)
        return x, random.standard_normal((rows, *outputs), dtype=np.float32)

    def first_weights(self) -> list[list[Array]]:
        """Each layer's. No bias is zero, so that a misplaced one shows."""
        random = np.random.default_rng(1)
        weights = []
        for layer, before, after in zip(
            self.layers, self.shapes(), self.shapes()[1:], strict=False
        ):
            limit = np.sqrt(3 / (before[-1] + after[-1]))
            shapes = weight_shapes(layer, before)
            weights.append([random.uniform(-limit, limit, s).astype(np.float32) for s in shapes])
            if isinstance(layer, TransformerBlock):
                # With its norms' scales near zero, every sample would give the same output.
                weights[-1][8] += 1
                weights[-1][14] += 1
        return weights

    def operations_per_step(self) -> int:
        """Multiplications and additions that a step needs in its dense and recurrent layers."""
        total, has_weights_below = 0, False
        for layer, sample in zip(self.layers, self.shapes(), strict=False):
            shapes = weight_shapes(layer, sample)
            if isinstance(layer, Dense | Recurrent):
                rows = self.batch_size * math.prod(sample[:-1])
                group = 2 if isinstance(layer, Dense) else 3
                # Forward, the weights' gradient, and the input's if anything needs it.
                total += sum(map(math.prod, shapes[::group])) * rows * (2 + has_weights_below)
                if isinstance(layer, Recurrent):
                    total += sum(map(math.prod, shapes[1::group])) * rows * 3
            has_weights_below |= bool(shapes)
        return 2 * total

    def without_dropout(self) -> "Workload":
        """Frameworks draw other masks, so their numbers are compared on this."""
        layers = [
            replace(layer, rate=0) if isinstance(layer, Dropout | TransformerBlock) else layer
            for layer in self.layers
        ]
        return replace(self, layers=tuple(layers))


_MLP = (Flatten(), Dense(128, "relu"), Dropout(0.2), Dense(10))
_NOTES = Recurrent("LSTM", 512, return_sequences=True)

WORKLOADS = {
    "stateful": Workload(
        batch_size=1,
        sample_shape=(50, 1),
        layers=(Recurrent("LSTM", 80, stateful=True), Dense(80), Dense(80), Dense(1)),
        steps=2048,
    ),
    "mlp": Workload(32, (28, 28), _MLP, steps=1024, epochs=5, loss="sparse"),
    "mlp-once": Workload(32, (28, 28), _MLP, steps=2048, loss="sparse"),
    "gru": Workload(64, (100, 32), (Recurrent("GRU", 128), Dense(1)), steps=32),
    "bilstm": Workload(
        batch_size=64,
        sample_shape=(22,),
        layers=(Embedding(20000, 100), Recurrent("LSTM", 128, bidirectional=True), Dense(22)),
        steps=64,
    ),
    "music": Workload(
        batch_size=64,
        sample_shape=(100, 1),
        layers=(
            *(_NOTES, Dropout(0.3), _NOTES, Dropout(0.3), Recurrent("LSTM", 512)),
            *(Dense(256), Dropout(0.3), Dense(359)),
        ),
        steps=2,
        loss="sparse",
    ),
}


def _sweep_point(cell: Literal["LSTM", "GRU"], units: int, batch: int, length: int) -> Workload:
    """Long enough that a framework's fixed cost for each fit hardly counts."""
    workload = Workload(batch, (length, 16), (Recurrent(cell, units), Dense(1)), steps=1)
    steps = min(4e10 / workload.operations_per_step(), 1e5 / length, 2048)
    return replace(workload, steps=max(2, 1 << int(math.log2(max(steps, 1)))))


_POINTS: list[tuple[Literal["LSTM", "GRU"], int, int, int]] = [
    ("LSTM", 16, 1, 1000),
    ("GRU", 16, 32, 10),
    ("LSTM", 16, 256, 100),
    ("GRU", 33, 7, 300),
    ("LSTM", 50, 32, 1),
    ("LSTM", 64, 32, 50),
    ("GRU", 100, 1, 100),
    ("LSTM", 127, 17, 33),
    ("GRU", 128, 256, 20),
    ("LSTM", 200, 3, 1000),
    ("GRU", 256, 64, 50),
    ("LSTM", 512, 1, 20),
    ("GRU", 512, 256, 1),
    ("LSTM", 512, 100, 25),
]
SWEEP = {
    f"{cell} {units}, batch {batch}, length {length}": _sweep_point(cell, units, batch, length)
    for cell, units, batch, length in _POINTS
}

# 64 MiB of input and next to no arithmetic, so that the stream sets the pace.
STREAMING = Workload(batch_size=256, sample_shape=(256,), layers=(Dense(1),), steps=256)
