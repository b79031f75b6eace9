"""What the programs in *_cases.py share. They run unchanged on Keras and on recurd."""

import json

import numpy as np

TOLERANCE = 1e-4


def is_keras(keras):
    return keras.__name__ == "keras"


def set_weights(model, seed=5):
    """Gives it the same weights on both sides. None is zero, and variances are positive."""
    rng = np.random.default_rng(seed)
    values = [rng.uniform(-0.6, 0.6, tuple(each.shape)) for each in model.weights]
    named = zip(model.weights, values, strict=True)
    model.set_weights([value + ("variance" in each.name) for each, value in named])
    return model


def dense_gradients(keras, optimizer):
    """TensorFlow would update only the rows of an embedding that a batch holds."""
    if is_keras(keras):
        import tensorflow as tf

        def dense(gradient):
            return None if gradient is None else tf.convert_to_tensor(gradient)

        apply = optimizer.apply
        optimizer.apply = lambda grads, variables=None: apply(list(map(dense, grads)), variables)
    return optimizer


def compiled(keras, model, optimizer=None, **options):
    # Adam's usual epsilon would magnify the rounding of a gradient that is truly zero.
    optimizer = optimizer or keras.optimizers.Adam(0.01, epsilon=1e-3)
    # Tracing so many models would take Keras minutes.
    eagerly = {"run_eagerly": True} if is_keras(keras) else {}
    model.compile(dense_gradients(keras, optimizer), **options, **eagerly)
    return model


def unmasked(layers):
    """Drops the mask on both sides, where Keras would misuse it and recurd would not."""
    return layers.Lambda(lambda x: x * 1.0, mask=lambda inputs, mask: None)


def leaves(nest):
    if isinstance(nest, dict):
        return leaves([nest[key] for key in sorted(nest)])
    return [x for each in nest for x in leaves(each)] if isinstance(nest, (list, tuple)) else [nest]


def map_leaves(function, nest):
    if isinstance(nest, dict):
        return {key: map_leaves(function, nest[key]) for key in sorted(nest)}
    if isinstance(nest, (list, tuple)):
        return [map_leaves(function, each) for each in nest]
    return function(nest)


def numbered(prefix, arrays):
    return {f"{prefix}/{index}": np.array(each) for index, each in enumerate(leaves(arrays))}


def train_and_report(keras, model, x, steps=3, loss="mse", y=None):
    """Its outputs before and after some steps, their losses, and its weights."""
    before = set_weights(model).get_weights()
    outputs = model(x)
    if y is None:
        rng = np.random.default_rng(11)
        y = map_leaves(lambda each: rng.standard_normal(each.shape, np.float32), outputs)
    compiled(keras, model, loss=map_leaves(lambda _: loss, y))
    losses = [leaves(model.train_on_batch(x, y))[0] for _ in range(steps)]
    after = model.get_weights()
    moved = max(np.abs(a - b).max() for a, b in zip(after, before, strict=True))
    assert moved > 50 * TOLERANCE
    return {
        **numbered("output/first", outputs),
        "score/steps": np.array(losses),
        **numbered("weight", after),
        **numbered("output/last", model.predict_on_batch(x)),
    }


def assert_matches(found, expected, tolerance=TOLERANCE):
    """Arrays to `tolerance`, relatively under "score/"; anything else exactly."""
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if not isinstance(value, np.ndarray):
            assert json.loads(json.dumps(found[key])) == value, key
            continue
        assert np.shape(found[key]) == value.shape, key
        # A small loss would pass an absolute test whatever its value.
        relative, absolute = (tolerance, 0) if key.startswith("score/") else (0, tolerance)
        np.testing.assert_allclose(
            found[key], value, relative, absolute, equal_nan=False, err_msg=key
        )
