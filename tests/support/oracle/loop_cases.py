"""Cells, loops and second derivatives. Each runs unchanged on TensorFlow and on recurd."""

from functools import partial

import numpy as np

from keras_programs import is_keras, numbered, set_weights, train_and_report
from layer_cases import FEATURES, STEPS, on_masked, on_steps, reals
from tape_cases import adam, tensorflow


def normalized_cell(keras, units=3):
    class Normalized(keras.layers.Layer):
        state_size, output_size = (units, units), 2

        def build(self, shape):
            self.gates = keras.layers.Dense(3 * units)
            self.gates.build((None, shape[-1] + units))
            self.norm, self.head = keras.layers.LayerNormalization(), keras.layers.Dense(2)
            self.norm.build((None, 3 * units))
            self.head.build((None, units))

        def call(self, x, states):
            ops, (h, c) = keras.ops, states
            keep, new, show = ops.split(self.norm(self.gates(ops.concatenate([x, h], -1))), 3, -1)
            c = ops.sigmoid(keep) * c + ops.tanh(new)
            h = ops.sigmoid(show) * ops.tanh(c)
            return self.head(h), [h, c]

    return Normalized()


def cell(stack, keras, free_time=False, **options):
    return stack(lambda k: [k.RNN(normalized_cell(keras), **options)], free_time=free_time)(keras)


def looping(function, keras):
    """A layer of `function(ops, x, step)`, where `step(h, x_t)` gives the next h."""

    class Looping(keras.layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(shape=(FEATURES, FEATURES))

        def call(self, x):
            return function(keras.ops, x, lambda h, now: keras.ops.tanh(h @ self.kernel + now))

        def compute_output_shape(self, shape):
            return shape[0], FEATURES

    k = keras.layers
    model = keras.Sequential([keras.Input((STEPS, FEATURES)), k.Dense(FEATURES), Looping()])
    return train_and_report(keras, model, reals(STEPS, FEATURES))


def scanned(ops, x, step):
    def twice(h, now):
        h = step(h, now)
        return h, h

    last, steps = ops.scan(twice, x[:, 0], ops.transpose(x, (1, 0, 2)), reverse=True)
    return last + steps[1] - steps[-2]


def counted(ops, x, step):
    return ops.fori_loop(1, STEPS, lambda i, h: step(h, ops.take(x, i, 1)), x[:, 0])


def until_large(ops, x, step):
    def body(total, h):
        return total + ops.mean(ops.abs(h)), step(h, x[:, 1])

    return ops.while_loop(lambda total, h: total < 1.5, body, (0.0, x[:, 0]), 20)[1]


def mapped(ops, x, step):
    return ops.vectorized_map(lambda rows: ops.sum(step(rows, rows), 0), x)


def associative(ops, x, step):
    def combine(first, second):
        return [first[0] * second[0], second[0] * first[1] + second[1]]

    return ops.mean(ops.associative_scan(combine, [ops.sigmoid(x), step(x, x)], axis=1)[1], 1)


def _critic(keras, middle):
    k = keras.layers
    layers = {
        "dense": lambda: [k.Flatten(), k.Dense(4, "tanh"), k.Dense(4), k.LeakyReLU()],
        "lstm": lambda: [k.LSTM(3)],
        "gru": lambda: [k.GRU(3, go_backwards=True)],
        "cell": lambda: [k.RNN(normalized_cell(keras))],
    }[middle]()
    return set_weights(keras.Sequential([keras.Input((STEPS, FEATURES)), *layers, k.Dense(1)]))


def _penalized_step(tf, critic, optimizer, real, fake):
    with tf.GradientTape() as outer:
        loss = tf.reduce_mean(critic(fake)) - tf.reduce_mean(critic(real))
        between = 0.3 * real + 0.7 * fake
        with tf.GradientTape() as inner:
            inner.watch(between)
            score = critic(between)
        slope = tf.sqrt(tf.reduce_sum(tf.square(inner.gradient(score, between)), [1, 2]))
        loss += 10 * tf.reduce_mean((slope - 1) ** 2)
    weights = critic.trainable_variables
    optimizer.apply_gradients(zip(outer.gradient(loss, weights), weights, strict=True))
    return loss


def gradient_penalty(middle, is_traced, keras):
    tf, critic = tensorflow(keras), _critic(keras, middle)
    step = partial(_penalized_step, tf, critic, adam(tf))

    class Penalized(keras.Model):
        def train_step(self, data):
            return {"loss": step(*data[:2])}

    model = Penalized()
    model.critic, model.built = critic, True
    model.compile()
    batches = [[reals(STEPS, FEATURES, seed=2 * n + i) for i in (0, 1)] for n in range(3)]
    losses = [
        model.train_on_batch(*each)
        if is_traced and not is_keras(keras)
        else step(*map(tf.constant, each))
        for each in batches
    ]
    scores = np.array([float(each) for each in losses])
    return {"score/steps": scores, **numbered("weight", critic.get_weights())}


def nested_tapes(keras):
    """The inner tape does not see how `square` came about, and the outer one does."""
    tf = tensorflow(keras)
    x, weight = tf.constant(reals(2)), tf.Variable(reals(2, seed=1))
    with tf.GradientTape() as outer:
        outer.watch(x)
        square = x * x * weight
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.sin(x * square) * weight
        first = inner.gradient(y, [x, weight])
        total = first[0] * first[1]
    return numbered("gradient", [*first, *outer.gradient(total, [x, weight])])


PROGRAMS = {
    "cell": partial(cell, on_steps, free_time=True),
    "cell_backwards": partial(cell, on_steps, go_backwards=True, return_sequences=True),
    "cell_masked": partial(cell, on_masked),
    "cell_masked_backwards": partial(cell, on_masked, go_backwards=True, free_time=True),
    "normalized_at_each_step": on_steps(lambda k: [k.TimeDistributed(k.BatchNormalization())]),
    "nested_tapes": nested_tapes,
    **{
        f.__name__: partial(looping, f)
        for f in (scanned, counted, until_large, mapped, associative)
    },
    **{
        f"penalty_{middle}_{'traced' if is_traced else 'eager'}": partial(
            gradient_penalty, middle, is_traced
        )
        for middle in ("dense", "lstm", "gru", "cell")
        for is_traced in (False, True)
    },
}
