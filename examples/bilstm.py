"""Marks the words of a saying that are followed by punctuation, with a loop of its own.

It is a TensorFlow program but for its import: `import tensorflow as tf` runs it there.
"""

import argparse
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from debian_data import fortunes

from recurd.compat import tf

WORDS, LENGTH, WIDTH = 20000, 22, 100
TOPICS = ["computers", "cookie", "definitions", "people", "politics", "science", "work"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--sayings", type=int, default=6000)
parser.add_argument("--out", help="where logs and checkpoints go; default: a temporary directory")
arguments = parser.parse_args()
out = arguments.out or tempfile.mkdtemp(prefix="bilstm-")
tf.keras.utils.set_random_seed(0)
for device in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(device, True)

texts = [text.lower() for topic in TOPICS for text in fortunes(topic)]
sayings = [re.findall(r"([a-z']+)([.,;:!?]?)", text)[:LENGTH] for text in texts]
sayings = [sayings[i] for i in np.random.permutation(len(sayings)) if sayings[i]]
sayings = sayings[: arguments.sayings]
cut = len(sayings) * 9 // 10
counts = Counter(word for saying in sayings[:cut] for word, _ in saying)
numbers = {word: n for n, (word, _) in enumerate(counts.most_common(WORDS - 2), 2)}

pad = tf.keras.preprocessing.sequence.pad_sequences
ids = pad([[numbers.get(word, 1) for word, _ in each] for each in sayings], LENGTH, padding="post")
marks = [[float(bool(mark)) for _, mark in each] for each in sayings]
targets = pad(marks, LENGTH, padding="post", value=0.0, dtype="float32")
vectors = np.random.normal(0, 0.3, (WORDS, WIDTH))


def rows() -> Iterator[tuple[Any, Any]]:
    for index in range(cut):
        yield tf.identity(ids[index]), tf.identity(targets[index])


class Tagger(tf.keras.Model):
    def __init__(self) -> None:
        super().__init__()
        start = tf.keras.initializers.Constant(vectors)
        self.embedding = tf.keras.layers.Embedding(WORDS, WIDTH, embeddings_initializer=start)
        self.reader = tf.keras.layers.Bidirectional(tf.keras.layers.LSTM(128))
        self.marker = tf.keras.layers.Dense(LENGTH)

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        return self.marker(self.reader(self.embedding(inputs)))


training = tf.data.Dataset.from_generator(rows, (tf.int64, tf.float32))
training = training.padded_batch(64, padded_shapes=([None], [None]))
held_out = tf.data.Dataset.from_tensor_slices((ids[cut:], targets[cut:]))
held_out = held_out.batch(50, drop_remainder=True)

model, optimizer = Tagger(), tf.keras.optimizers.Adam(0.005)
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
manager = tf.train.CheckpointManager(checkpoint, f"{out}/checkpoints", max_to_keep=2)
writer = tf.summary.create_file_writer(f"{out}/logs")
best, step = float("inf"), 0

for epoch in range(arguments.epochs):
    for x, y in training:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(tf.identity(x)) - y))
        gradients = tape.gradient(loss, model.variables)
        optimizer.apply_gradients(zip(gradients, model.variables, strict=True))
        step += 1
        with writer.as_default():
            tf.summary.scalar("loss", loss, step=step)
    error = tf.reduce_mean([tf.reduce_mean(tf.square(model(x) - y)) for x, y in held_out])
    print(f"Epoch {epoch + 1}: last loss {loss.numpy():.4f}, held-out error {error:.4f}")
    if best > error:
        best = error
        manager.save()

naive = np.mean((targets[cut:] - targets[:cut].mean(axis=0)) ** 2)
print(f"Held-out error: {best:.4f}")
print(f"Naive error:    {naive:.4f} (each position's mean)")
print(f"The best checkpoint is {manager.latest_checkpoint}")
