"""Classifies Fashion-MNIST's pictures of clothes with one hidden layer."""

import argparse

import numpy as np
from debian_data import fashion_mnist

import recurd as keras

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

(x_train, y_train), (x_test, y_test) = fashion_mnist("train"), fashion_mnist("t10k")
x_train, x_test = x_train / 255.0, x_test / 255.0

model = keras.models.Sequential(
    [
        keras.layers.Flatten(input_shape=(28, 28)),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10),
    ]
)
model.compile(
    # "adam", optimizers.legacy.Adam() and optimizers.experimental.Adam() are the same.
    optimizer=keras.optimizers.Adam(),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
model.fit(x_train, y_train, epochs=arguments.epochs)

loss, accuracy = model.evaluate(x_test, y_test, verbose=0)
print(f"Held-out accuracy: {accuracy:.3f}")
print(f"Naive accuracy:    {np.mean(y_test == np.bincount(y_train).argmax()):.3f} (one class)")
