"""Predicts text a character at a time, and then writes some with a stateful copy of the model."""

from __future__ import annotations

import argparse

import numpy as np
from debian_data import fortunes

import recurd as keras
from recurd import layers
from recurd.preprocessing.text import Tokenizer

TOPICS = ["people", "politics", "science", "wisdom", "work"]
LENGTH = 64
BATCH = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--units", type=int, default=128)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

text = "\n".join(np.random.permutation([each for topic in TOPICS for each in fortunes(topic)]))
tokenizer = Tokenizer(char_level=True, lower=False)
tokenizer.fit_on_texts([text])
symbols = len(tokenizer.word_index) + 1
ids = np.array(tokenizer.texts_to_sequences([text])[0])
rows = np.lib.stride_tricks.sliding_window_view(ids, LENGTH + 1)[::LENGTH]
train, test = np.split(rows, [len(rows) * 9 // 10])


def build(batch_size: int | None = None) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((None,), batch_size=batch_size),
            layers.Embedding(symbols, 32),
            layers.GRU(arguments.units, return_sequences=True, stateful=batch_size is not None),
            layers.Dense(symbols),
        ]
    )


model = build()
rate = keras.optimizers.schedules.CosineDecay(0.01, arguments.epochs * len(train) // BATCH)
model.compile(
    keras.optimizers.AdamW(rate, weight_decay=0.1, global_clipnorm=1.0),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
)
model.fit(train[:, :-1], train[:, 1:], batch_size=BATCH, epochs=arguments.epochs)

pairs = np.full((symbols, symbols), 0.1)
np.add.at(pairs, (train[:, :-1], train[:, 1:]), 1)
naive = -np.log2(pairs / pairs.sum(axis=1, keepdims=True))[test[:, :-1], test[:, 1:]].mean()
bits = model.evaluate(test[:, :-1], test[:, 1:], verbose=0) / np.log(2)
print(f"Held-out bits a character: {bits:.2f}")
print(f"Naive bits a character:    {naive:.2f} (from the one before)")

writer = build(batch_size=1)
writer.set_weights(model.get_weights())
written = [tokenizer.word_index["\n"]]
for _ in range(400):
    logits = writer.predict(np.array([written[-1:]]), verbose=0)[0, -1, 1:]
    written.append(1 + int(np.argmax(logits / 0.6 + np.random.gumbel(size=len(logits)))))
print("".join(tokenizer.index_word[index] for index in written))
