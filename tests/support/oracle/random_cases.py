"""Architectures, shapes and masks drawn from a seed."""

import random
from functools import partial

import numpy as np

from keras_programs import train_and_report, unmasked
from layer_cases import multi_head

MODELS = 24
WORDS = 9


class Architect:
    def __init__(self, keras, seed):
        self.keras, self.k = keras, keras.layers
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.batch, self.steps = self.rng.randint(2, 6), self.rng.randint(1, 6)
        self.declared_steps = self.rng.choice([None, self.steps])

    def coin(self, chance=0.5):
        return self.rng.random() < chance

    def width(self):
        return self.rng.choice([1, 2, 3, 5, 9, 17])

    def source(self):
        """An input, its data, and a sequence made of it, with a mask of any pattern or none."""
        valid = self.numbers.random((self.batch, self.steps)) < self.rng.choice([0.5, 0.8, 1])
        valid[0] = True
        is_masked = self.coin(0.7)
        if self.coin():
            start = self.keras.Input((self.declared_steps,), dtype="int32")
            data = (self.numbers.integers(1, WORDS, valid.shape) * valid).astype("int32")
            return start, data, self.k.Embedding(WORDS, self.width(), mask_zero=is_masked)(start)
        width = self.width()
        start = self.keras.Input((self.declared_steps, width))
        data = self.numbers.standard_normal((*valid.shape, width), np.float32) * valid[..., None]
        return start, data, self.k.Masking()(start) if is_masked else start

    def recurrent(self, sequences):
        kind = self.rng.choice(["LSTM", "GRU", "SimpleRNN"])
        options = {"reset_after": self.coin()} if kind == "GRU" else {}
        is_two_way = self.coin(0.4)
        layer = getattr(self.k, kind)(
            self.width(),
            self.rng.choice(["tanh", "tanh", "softsign", "elu"]),
            use_bias=self.coin(0.8),
            go_backwards=not is_two_way and self.coin(0.3) and not sequences,
            return_sequences=sequences,
            **options,
        )
        merge_mode = self.rng.choice(["concat", "sum", "mul", "ave"])
        return self.k.Bidirectional(layer, merge_mode) if is_two_way else layer

    def convolution(self):
        padding, size = self.rng.choice(["same", "causal"]), self.rng.randint(1, 4)
        dilation = self.rng.randint(1, 3)
        return self.k.Conv1D(self.width(), size, padding=padding, dilation_rate=dilation)

    def block(self, x):
        """Keeps the number of steps."""
        k = self.k
        merge = self.rng.choice([k.Add, k.Multiply, k.Average, k.Concatenate])
        choices = [
            *[lambda: self.recurrent(sequences=True)(x)] * 3,
            lambda: self.convolution()(unmasked(k)(x)),
            lambda: k.Dense(self.width(), self.rng.choice(["tanh", "gelu", None]))(x),
            lambda: k.BatchNormalization(momentum=0.7, epsilon=0.1)(x),
            lambda: k.LayerNormalization(epsilon=0.1)(x),
            lambda: k.AveragePooling1D(self.rng.randint(1, 3), 1, "same")(unmasked(k)(x)),
            lambda: merge()([x, k.Dense(x.shape[-1], "tanh")(x)]),
            lambda: multi_head(k, self.width())(x, x, use_causal_mask=self.coin()),
            lambda: k.AdditiveAttention()([x, x]),
        ]
        return self.rng.choice(choices)()

    def joined(self, parts):
        if any(getattr(each, "_keras_mask", None) is None for each in parts):
            parts = [unmasked(self.k)(each) for each in parts]
        return self.k.Concatenate()(parts)

    def model(self):
        starts, data, ends = zip(*(self.source() for _ in range(1 + self.coin(0.4))), strict=True)
        x = self.joined([self.block(each) for each in ends]) if ends[1:] else ends[0]
        for _ in range(self.rng.randint(1, 3)):
            x = self.block(x)
        outputs = [self.k.Dense(2)(self.recurrent(sequences=False)(x))]
        if self.coin():
            outputs.append(self.k.Dense(self.width())(x))
        return self.keras.Model(list(starts), outputs), list(data)


def drawn(seed, keras):
    model, x = Architect(keras, seed).model()
    return train_and_report(keras, model, x)


PROGRAMS = {f"seed_{seed}": partial(drawn, seed) for seed in range(MODELS)}
