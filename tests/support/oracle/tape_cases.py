"""Training loops and TensorFlow's names. Each runs unchanged on TensorFlow and on recurd."""

import numpy as np

from keras_programs import is_keras, numbered, set_weights

STEPS = 10


def tensorflow(keras):
    if is_keras(keras):
        import tensorflow as tf
    else:
        from recurd.compat import tf
    return tf


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def adam(tf):
    return tf.keras.optimizers.Adam(0.01, epsilon=1e-3)


def report(model, losses, **more):
    weights = numbered("weight", model.get_weights())
    return {"score/steps": np.array([float(each) for each in losses]), **weights, **more}


def clipped_gradients(keras):
    tf = tensorflow(keras)

    class Reader(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding = keras.layers.Embedding(9, 4, mask_zero=True)
            self.reader = keras.layers.Bidirectional(keras.layers.LSTM(3))
            self.head = keras.layers.Dense(2, kernel_regularizer="l2")

        def call(self, ids):
            return self.head(self.reader(self.embedding(ids)))

    model, optimizer, losses, norms = Reader(), adam(tf), [], []
    model(np.ones((1, 2), np.int32))
    set_weights(model)
    for step in range(STEPS):
        ids = np.random.default_rng(step).integers(0, 9, (4, 3 + step % 3))
        with tf.GradientTape() as tape:
            errors = model(tf.identity(ids), training=True) - normal(4, 2, seed=step)
            loss = tf.reduce_mean(tf.square(errors)) * (1 + step / 10) + sum(model.losses)
        gradients = tape.gradient(loss, model.trainable_variables)
        gradients = [tf.convert_to_tensor(each) for each in gradients]
        clipped, norm = tf.clip_by_global_norm(gradients, 0.5)
        clipped = [tf.clip_by_value(each, -0.1, 0.1) for each in clipped]
        optimizer.apply_gradients(zip(clipped, model.trainable_variables, strict=True))
        losses.append(loss)
        norms.append(norm)
    assert max(norms) > 0.5
    return report(model, losses, norms=np.array(norms), **numbered("gradient", gradients))


def state_and_statistics(keras):
    """The loss and a gradient are read early, which must advance nothing."""
    tf, layers = tensorflow(keras), keras.layers
    stack = [layers.GRU(3, stateful=True), layers.BatchNormalization(momentum=0.5), layers.Dense(1)]
    model = set_weights(keras.Sequential([keras.Input(batch_shape=(4, 3, 2)), *stack]))
    optimizer, losses, early = keras.optimizers.SGD(0.05, momentum=0.9), [], []
    for step in range(STEPS):
        with tf.GradientTape() as tape:
            outputs = model(normal(4, 3, 2, seed=step), training=True)
            loss = keras.losses.Huber()(normal(4, 1, seed=step), outputs)
            losses.append(loss.numpy())
        if step == 4:
            continue
        gradients = tape.gradient(loss, model.trainable_variables)
        early.append(gradients[-1].numpy())
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        if step == 6:
            stack[0].reset_states()
    return report(model, losses, early=np.array(early), outputs=np.array(outputs))


def two_players(keras):
    tf = tensorflow(keras)
    maker, judge = (
        set_weights(keras.Sequential([keras.Input((3,)), keras.layers.Dense(units, "tanh")]), units)
        for units in (3, 1)
    )
    optimizers, losses = (adam(tf), keras.optimizers.RMSprop(0.01)), []
    for step in range(STEPS):
        with tf.GradientTape() as first, tf.GradientTape() as second:
            fake = tf.reduce_mean(judge(maker(normal(5, 3, seed=step))))
            losses += [-fake + 2, fake - tf.reduce_mean(judge(normal(5, 3) + 1)) + 3]
        pairs = [(first, maker, losses[-2]), (second, judge, losses[-1])]
        found = [tape.gradient(loss, model.trainable_weights) for tape, model, loss in pairs]
        for optimizer, gradients, model in zip(optimizers, found, (maker, judge), strict=True):
            optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    return report(maker, losses, **numbered("judge", judge.get_weights()))


def accumulated_gradients(keras):
    """The kernel's gradient is large enough to stay on the device between tapes."""
    tf = tensorflow(keras)
    model = set_weights(keras.Sequential([keras.Input((150,)), keras.layers.Dense(120)]))
    optimizer, losses, total = keras.optimizers.SGD(0.1), [], None
    for step in range(STEPS - 1):
        with tf.GradientTape() as tape:
            losses.append(tf.reduce_mean(tf.square(model(normal(2, 150, seed=step)))))
        found = tape.gradient(losses[-1], model.trainable_weights)
        total = [a + b for a, b in zip(total, found, strict=True)] if total else found
        if step % 3 == 2:
            optimizer.apply_gradients(zip(total, model.trainable_weights, strict=True))
            total = None
    return report(model, losses)


def sources_of_every_kind(keras):
    tf = tensorflow(keras)
    weight, unused = tf.Variable([1.0, -2.0]), tf.Variable(1.0)
    frozen, watched = tf.Variable(2.0, trainable=False), tf.Variable(0.5, trainable=False)
    x = tf.constant(3.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, watched])
        middle = weight * x + 3.0
        y = middle * middle * frozen * watched
    sources = {"w": weight, "x": x, "middle": middle, "watched": watched}
    printed = f"{tf.reduce_sum(y):.2f}"
    found = tape.gradient(y, sources)
    weighted = tape.gradient(y, weight, output_gradients=tf.constant([1.0, 10.0]))
    absent = tape.gradient(y, [unused, frozen])
    zero = tape.gradient(y, unused, unconnected_gradients="zero")
    weight.assign_sub(0.1 * found["w"])
    return {
        **numbered("found", [found, weighted, zero, y, weight.numpy()]),
        "absent": absent,
        "printed": printed,
    }


def tapes_in_a_row(keras):
    """To the second tape, what the first one recorded is a constant."""
    tf = tensorflow(keras)
    weight = tf.Variable(initial_value=lambda: [1.0, -2.0], name="w")
    with tf.GradientTape() as first:
        early = tf.square(weight)
    with tf.GradientTape() as second:
        second.watch(early)
        twin = tf.identity(weight * 2)
        late = tf.reduce_sum(tf.tanh(early * weight / 9) + twin * tf.identity(twin))
    found = [second.gradient(late, [weight, early, twin]), first.gradient(early, weight)]
    with tf.GradientTape() as tape:
        original = weight * 3
        twin = tf.identity(original)
        total = twin + original * original
    frozen = tf.Variable(1.0, False)
    return {
        **numbered("found", [found, tape.gradient(total, [twin, original])]),
        "kinds": [frozen.trainable, isinstance(frozen, tf.Variable), int(tf.identity(3))],
    }


def writes_inside_the_block(keras):
    """A weight is clipped before it is used, and the state is reset before the gradient."""
    tf, layers = tensorflow(keras), keras.layers
    stack = [layers.LSTM(3, stateful=True), layers.Dense(1)]
    model = set_weights(keras.Sequential([keras.Input(batch_shape=(4, 3, 2)), *stack]))
    optimizer, losses, kernel = adam(tf), [], stack[1].kernel
    for step in range(STEPS):
        with tf.GradientTape() as tape:
            if step % 2:
                kernel.assign(tf.clip_by_value(kernel, -0.1, 0.1))
            outputs = model(normal(4, 3, 2, seed=step))
            if step % 3 == 0:
                stack[0].reset_states()
                outputs += model(normal(4, 3, 2))
            losses.append(tf.reduce_mean(tf.square(outputs - 1)))
        if step % 4 == 1:
            stack[0].reset_states()
        gradients = tape.gradient(losses[-1], model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return report(model, losses)


def _listed(dataset):
    return [[np.asarray(part).tolist() for part in element] for element in dataset]


def data_sets(keras):
    tf = tensorflow(keras)

    def rows():
        for length in (2, 4, 1, 3, 5):
            yield tf.identity(np.arange(1, length + 1)), [length / 2]

    def refilled():
        buffer = np.zeros(1, np.float32)
        for value in range(4):
            buffer[0] = value
            yield buffer

    ragged = tf.data.Dataset.from_generator(rows, (tf.int64, tf.float32))
    signature = (tf.TensorSpec([None], tf.int32), tf.TensorSpec([1], tf.float32))
    signed = tf.data.Dataset.from_generator(rows, output_signature=signature)
    table = tf.data.Dataset.from_tensor_slices((np.arange(14).reshape(7, 2), [0.5] * 7))
    named = tf.data.Dataset.from_tensor_slices({"a": [1, 2, 3], "b": [[1.0], [2.0], [3.0]]})
    mixed = _listed(table.shuffle(3, seed=1))
    fills = (tf.constant(-1, tf.int64), 9.0)
    return {
        "padded": _listed(ragged.padded_batch(2, padded_shapes=([None], [None]))),
        "fixed": _listed(ragged.padded_batch(2, ([6], [2]), fills, drop_remainder=True)),
        "signed": _listed(signed.padded_batch(3)),
        "batches": [_listed(table.batch(3, drop_remainder=drops)) for drops in (True, False)],
        "lengths": [len(table.batch(3, True)), len(table.repeat(2).skip(3).take(20).batch(4))],
        "named": [each["b"].numpy().tolist() for each in named.batch(2)],
        "mapped": _listed(table.batch(4).map(lambda x, y: (y * 2, x + 1)).cache().repeat(2)),
        "filtered": _listed(table.filter(lambda x, y: x[0] > 7).prefetch(tf.data.AUTOTUNE)),
        "refilled": _listed(tf.data.Dataset.from_generator(refilled, tf.float32).batch(2)),
        "zipped": _listed(
            tf.data.Dataset.zip((tf.data.Dataset.range(2, 9, 2), table.map(lambda x, y: x))).batch(
                3
            )
        ),
        "shuffled": [sorted(mixed), mixed == sorted(mixed)],
    }


UNARY = "abs cos exp floor identity negative ones_like round sigmoid sign sin square tanh "
UNARY += "zeros_like stop_gradient transpose argmax argmin convert_to_tensor squeeze unstack stack"
BINARY = "add divide equal greater greater_equal less less_equal maximum minimum multiply "
BINARY += "not_equal subtract"
REDUCTIONS = "reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum"
IN_MATH = "ceil erf is_finite is_nan l2_normalize reduce_std reduce_variance softplus"
IN_NN = "elu l2_normalize log_softmax relu selu sigmoid silu softmax softplus tanh"


def functions(keras):
    tf = tensorflow(keras)
    x, y = tf.constant(normal(3, 4)), tf.constant(normal(3, 4, seed=1))
    up, both = tf.abs(x), (x > 0, y > 0)
    results = {name: getattr(tf, name)(x) for name in UNARY.split()}
    results |= {name: getattr(tf, name)(x, y) for name in BINARY.split()}
    results |= {name: getattr(tf, name)(x, axis=1, keepdims=True) for name in REDUCTIONS.split()}
    results |= {f"math.{name}": getattr(tf.math, name)(x) for name in IN_MATH.split()}
    results |= {f"nn.{name}": getattr(tf.nn, name)(x) for name in IN_NN.split()}
    results |= {f"math.{name}": getattr(tf.math, name)(up) for name in ("log", "log1p", "rsqrt")}
    results |= {
        "broadcast_to": tf.broadcast_to(x, (2, 3, 4)),
        "cast": tf.cast(x * 3, tf.int32),
        "clip_by_norm": tf.clip_by_norm(x, 1.0),
        "concat": tf.concat([x, y], axis=1),
        "cumsum": [tf.cumsum(x), tf.cumsum(x, axis=1)],
        "einsum": tf.einsum("ij,kj->ik", x, y),
        "expand_dims": [tf.expand_dims(x, 1), x[:, tf.newaxis]],
        "fill": [tf.fill((2, 2), 3.0), tf.ones((2,)), tf.zeros((2,)), tf.range(1, 7, 2)],
        "gather": tf.gather(x, [2, 0]),
        "logical": [tf.logical_and(*both), tf.logical_or(*both), tf.logical_not(both[0])],
        "reduce_all": [tf.reduce_all(both[0], axis=0), tf.reduce_any(both[0], axis=0)],
        "matmul": [tf.matmul(x, y, transpose_b=True), tf.linalg.matmul(x, y, transpose_a=True)],
        "math": [tf.math.divide_no_nan(x, tf.floor(up)), tf.math.squared_difference(x, y)],
        "norm": tf.linalg.global_norm([x, y]),
        "one_hot": tf.one_hot([0, 2], 3),
        "pow": [tf.pow(up, y), tf.sqrt(up)],
        "reshape": tf.reshape(x, (tf.shape(x)[1], -1)),
        "reverse": tf.reverse(x, [1]),
        "sequence_mask": tf.sequence_mask([1, 3], 4),
        "sizes": [tf.rank(x), tf.size(x)],
        "split": [tf.split(x, 2, axis=1), tf.split(x, [1, -1, 1], axis=1)],
        "tensordot": tf.tensordot(x, tf.transpose(y), 1),
        "tile": tf.tile(x, (2, 1)),
        "keywords": [
            tf.reduce_mean(input_tensor=x, axis=0, name="mean"),
            tf.reshape(tensor=x, shape=(2, 6)),
            tf.subtract(y=x, x=y),
            tf.where(condition=both[0], x=x, y=y),
            tf.tile(input=x, multiples=(1, 2)),
            tf.nn.softmax(logits=x, axis=0),
            tf.nn.relu(features=x),
            tf.math.divide_no_nan(x=x, y=y),
            tf.stack(values=[x, y], axis=1),
            tf.unstack(value=x, axis=1),
            tf.expand_dims(input=x, axis=0),
            tf.stop_gradient(input=x),
            tf.tensordot(a=x, b=y, axes=2),
            tf.convert_to_tensor(value=[1.0], name="one"),
            tf.matmul(a=x, b=y, transpose_b=True, name="product"),
        ],
        "where": tf.where(both[0], x, y),
        "function": tf.function(jit_compile=False)(tf.function(lambda each: each * 2))(x),
    }
    return {
        key: np.asarray(value, np.float32)
        for name, each in results.items()
        for key, value in numbered(name, each).items()
    }


PROGRAMS = {
    each.__name__: each
    for each in (
        clipped_gradients,
        state_and_statistics,
        two_players,
        accumulated_gradients,
        sources_of_every_kind,
        tapes_in_a_row,
        writes_inside_the_block,
        data_sets,
        functions,
    )
}
