"""Rewrites dates such as "Friday, 3 May 1996" as "1996-05-03", with an encoder and a decoder.

Training shows the decoder the right answer so far. For inference the same layers are rebuilt as two
models, and the decoder reads its own output.
"""

import argparse
import datetime
import random

import numpy as np

import recurd as keras
from recurd import layers
from recurd.preprocessing.sequence import pad_sequences
from recurd.preprocessing.text import Tokenizer

FORMATS = ["%A, %-d %B %Y", "%B %-d, %Y", "%-d %b %Y", "%a %b %d %Y", "%d.%m.%Y", "%-m/%-d/%Y"]
START = "^"
UNITS = 96
HELD_OUT = 500

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=12)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

dates = [
    datetime.date(1950, 1, 1) + datetime.timedelta(n) for n in random.sample(range(27000), 6000)
]
questions = [date.strftime(random.choice(FORMATS)) for date in dates]
answers = [START + date.isoformat() for date in dates]
tokenizer = Tokenizer(char_level=True)
tokenizer.fit_on_texts(questions + answers)
symbols = len(tokenizer.word_index) + 1
x_test, x = np.split(pad_sequences(tokenizer.texts_to_sequences(questions)), [HELD_OUT])
y_test, y = np.split(np.array(tokenizer.texts_to_sequences(answers)), [HELD_OUT])

question = keras.Input((None,), name="question")
letters = layers.Embedding(symbols, 24, mask_zero=True)(question)
_, *summary = layers.LSTM(UNITS, return_state=True)(letters)

so_far = keras.Input((None,), name="so_far")
embedded = layers.Embedding(symbols, 24)(so_far)
decoder_lstm = layers.LSTM(UNITS, return_sequences=True, return_state=True)
head = layers.Dense(symbols, activation="softmax")
decoded, _, _ = decoder_lstm(embedded, initial_state=summary)

model = keras.Model([question, so_far], head(decoded))
optimizer = keras.optimizers.Adam(0.01, clipnorm=1.0)
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit([x, y[:, :-1]], y[:, 1:], epochs=arguments.epochs)

encoder = keras.Model(question, summary)
old_state = [keras.Input((UNITS,)), keras.Input((UNITS,))]
decoded, *new_state = decoder_lstm(embedded, initial_state=old_state)
decoder = keras.Model([so_far, *old_state], [head(decoded), *new_state])

state, written = encoder.predict(x_test, verbose=0), y_test[:, :1]
while written.shape != y_test.shape:
    chances, *state = decoder.predict([written[:, -1:], *state], verbose=0)
    written = np.hstack([written, chances.argmax(axis=-1)])

for asked, ids in zip(questions[:5], written[:5], strict=True):
    print(f"{asked:30}", "".join(tokenizer.index_word.get(index, "?") for index in ids[1:]))
commonest = [np.bincount(column).argmax() for column in y.T]
print(f"Whole dates right: {np.mean((written == y_test).all(axis=1)):.3f}")
print(f"Held-out accuracy: {np.mean((written == y_test)[:, 1:]):.3f} of the characters")
print(
    f"Naive accuracy:    {np.mean((y_test == commonest)[:, 1:]):.3f} (the commonest at each place)"
)
