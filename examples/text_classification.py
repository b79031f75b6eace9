"""Tells the topic of a saying from its words. The model takes plain strings."""

import argparse

import numpy as np
from debian_data import fortunes

import recurd as keras
from recurd import layers

TOPICS = ["computers", "definitions", "men-women", "politics", "science", "songs-poems"]
WORDS = 8000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

labelled = [(text, label) for label, topic in enumerate(TOPICS) for text in fortunes(topic)]
order = np.random.permutation(len(labelled))
texts = np.array([text for text, _ in labelled], dtype=object)[order]
labels = np.array([label for _, label in labelled])[order]
cut = len(texts) * 4 // 5

vectorize = layers.TextVectorization(WORDS, output_sequence_length=48)
vectorize.adapt(texts[:cut])
model = keras.Sequential(
    [
        keras.Input((1,), dtype="string"),
        vectorize,
        layers.Embedding(WORDS, 48, mask_zero=True),
        layers.SpatialDropout1D(0.4),
        layers.Bidirectional(layers.LSTM(32, return_sequences=True)),
        layers.GlobalAveragePooling1D(),
        layers.Dropout(0.4),
        layers.Dense(len(TOPICS), activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
stop = keras.callbacks.EarlyStopping("val_accuracy", patience=3, restore_best_weights=True)
model.fit(
    texts[:cut], labels[:cut], epochs=arguments.epochs, validation_split=0.1, callbacks=[stop]
)

loss, accuracy = model.evaluate(texts[cut:], labels[cut:], verbose=0)
commonest = np.bincount(labels[:cut]).argmax()
print(f"Held-out accuracy: {accuracy:.3f}")
print(f"Naive accuracy:    {np.mean(labels[cut:] == commonest):.3f} (always {TOPICS[commonest]})")
