"""Users' own steps and loops, and Python values that change after a step has been traced."""

import keras
import numpy as np
import pytest
from keras import ops

import recurd
from linear_models import RATE, START, X, Y, by_hand, close, kernel_of, linear

PLAIN = {"batch_size": 8, "shuffle": False, "verbose": 0}


def dense(kernel):
    initializer = keras.initializers.Constant(np.array(kernel, "float32"))
    return keras.layers.Dense(len(kernel[0]), use_bias=False, kernel_initializer=initializer)


class Taped(keras.Model):
    def train_step(self, data):
        x, y = data
        with recurd.GradientTape() as tape:
            loss = ops.mean(ops.square(self(x) - y))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"last": loss}


class Functional(keras.Model):
    def train_step(self, data):
        x, y = data

        def loss_of(weights):
            return ops.mean(ops.square(self.stateless_call(weights, [], x)[0] - y))

        weights = [each.value for each in self.trainable_weights]
        self.optimizer.apply(ops.grad(loss_of)(weights), self.trainable_weights)
        return {"last": loss_of(weights)}


def run_as_job(model, *data, **options):
    job = model.submit(*data, name="own step", **options)
    try:
        return job.wait(verbose=0)
    finally:
        job.delete()


both_ways = pytest.mark.parametrize("run", [keras.Model.fit, run_as_job], ids=["fit", "submit"])


@both_ways
@pytest.mark.parametrize("kind", [Taped, Functional])
def test_logs_that_are_no_metrics_are_the_last_steps(kind, run):
    model = linear(kind)
    history = run(model, X, Y, epochs=2, **PLAIN)
    kernel, errors = by_hand(epochs=2)
    close(kernel_of(model), kernel)
    close(history.history["last"], np.mean(errors[:, 16:] ** 2, 1))


class Autoencoder(keras.Model):
    """Variational. Its noise is kept, so that NumPy can follow the step."""

    def __init__(self):
        super().__init__()
        self.mean, self.log_variance, self.decode = dense(START), dense(-START), dense(START.T)
        self.seeds, self.tracker = keras.random.SeedGenerator(1), keras.metrics.Mean("total")
        self.noise = self.add_weight((8, 1), "zeros", trainable=False)

    @property
    def metrics(self):
        return [self.tracker]

    def train_step(self, x):
        with recurd.GradientTape() as tape:
            mean, log_variance = self.mean(x), self.log_variance(x)
            noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
            error = self.decode(mean + ops.exp(log_variance / 2) * noise) - x
            divergence = (mean**2 + ops.exp(log_variance) - log_variance - 1) / 2
            loss = ops.sum(error**2) + ops.sum(divergence)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.noise.assign(noise)
        self.tracker.update_state(loss)
        return {"total": self.tracker.result()}


def test_a_variational_autoencoder():
    model, noises = Autoencoder(), []
    model.compile(keras.optimizers.SGD(0.01))
    keep = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: noises.append(model.noise.numpy())
    )
    history = model.fit(X[:16], callbacks=[keep], **PLAIN)
    assert not np.allclose(*noises)
    a, b, c, losses = START, -START, START.T, []
    for x, noise in zip((X[:8], X[8:16]), noises, strict=True):
        mean, deviation = x @ a, np.exp(x @ b / 2)
        z = mean + deviation * noise
        error = z @ c - x
        losses.append(np.sum(error**2) + np.sum(mean**2 + deviation**2 - x @ b - 1) / 2)
        by_z = 2 * error @ c.T
        a = a - 0.01 * x.T @ (by_z + mean)
        b = b - 0.01 * x.T @ (by_z * noise * deviation + deviation**2 - 1) / 2
        c = c - 0.01 * 2 * z.T @ error
    for layer, kernel in zip(
        (model.mean, model.log_variance, model.decode), (a, b, c), strict=True
    ):
        close(kernel_of(layer), kernel)
    close(history.history["total"], [np.mean(losses)])


class Adversaries(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = dense(START.T), dense(START)
        self.trackers = [keras.metrics.Mean("d"), keras.metrics.Mean("g")]

    def compile(self):
        super().compile()
        self.d_optimizer, self.g_optimizer = keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.2)

    @property
    def metrics(self):
        return self.trackers

    def train_step(self, data):
        real, z = data
        fake = self.generator(z)
        with recurd.GradientTape() as tape:
            d = ops.mean((self.critic(real) - 1) ** 2 + self.critic(fake) ** 2)
        self.d_optimizer.apply(tape.gradient(d, self.critic.weights), self.critic.weights)
        with recurd.GradientTape() as tape:
            g = ops.mean((self.critic(self.generator(z)) - 1) ** 2)
        self.g_optimizer.apply(tape.gradient(g, self.generator.weights), self.generator.weights)
        for tracker, loss in zip(self.trackers, (d, g), strict=True):
            tracker.update_state(loss)
        return {"d": d, "g": g}


@both_ways
@pytest.mark.filterwarnings("ignore:A job cannot store")
def test_a_generator_learns_from_the_critic_that_the_same_step_has_updated(run):
    model = Adversaries()
    model.compile()
    history = run(model, X, Y, epochs=2, **PLAIN)
    generator, critic, losses = START.T, START, []
    for real, z in [(X[at : at + 8], Y[at : at + 8]) for at in (0, 8, 16)] * 2:
        fake = z @ generator
        d = np.mean((real @ critic - 1) ** 2 + (fake @ critic) ** 2)
        critic = critic - 0.2 * (real.T @ (real @ critic - 1) + fake.T @ fake @ critic) / len(z)
        losses.append((d, np.mean((fake @ critic - 1) ** 2)))
        generator = generator - 0.4 * z.T @ (fake @ critic - 1) @ critic.T / len(z)
    close(kernel_of(model.critic), critic)
    close(kernel_of(model.generator), generator)
    close(np.c_[history.history["d"], history.history["g"]], np.reshape(losses, (2, 3, 2)).mean(1))


def test_what_was_computed_before_the_tape_is_a_constant():
    class Bootstrapped(Taped):
        def train_step(self, data):
            return super().train_step((data, self(data * 3)))

    model = linear(Bootstrapped)
    model.fit(X[:8], **PLAIN)
    close(kernel_of(model), by_hand(X[:8], 3 * X[:8] @ START)[0])


def test_a_plain_loop_takes_one_step_on_the_daemon_for_each_batch():
    model, losses, mean = linear(), [], keras.metrics.Mean()
    for at in (0, 8, 16):
        with recurd.GradientTape() as tape:
            loss = keras.losses.MeanSquaredError()(Y[at : at + 8], model(X[at : at + 8]))
        gradients = tape.gradient(loss, model.trainable_weights)
        model.optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        losses.append(float(loss))
        mean.update_state(loss)
    kernel, errors = by_hand()
    close(kernel_of(model), kernel)
    close(losses, [np.mean(errors[0, at : at + 8] ** 2) for at in (0, 8, 16)])
    close(float(mean.result()), np.mean(losses))


def test_a_plain_loop_keeps_the_last_good_weights():
    model = linear()
    with recurd.GradientTape() as tape:
        loss = ops.sum(model(X)) * 1e38
    with pytest.raises(recurd.NonFiniteError):
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
    close(kernel_of(model), START)
    assert int(model.optimizer.iterations) == 0


SETTINGS = {"scale": 1.0}


def test_changes_to_python_values_take_effect(monkeypatch):
    class Scaled(keras.Model):
        factors = (1.0,)

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred) * self.factors[0] * SETTINGS["scale"]

    class Shifted(keras.losses.Loss):
        shift = 0.0

        def call(self, y_true, y_pred):
            return ops.square(y_pred - y_true) + self.shift

    loss = Shifted()
    model, plain = linear(Scaled, loss), np.mean((X @ START - Y) ** 2)
    close(model.test_on_batch(X, Y), plain)
    monkeypatch.setitem(SETTINGS, "scale", 2.0)
    close(model.test_on_batch(X, Y), 2 * plain)
    model.factors = [3.0]
    close(model.test_on_batch(X, Y), 6 * plain)
    model.factors[0] = 4.0
    close(model.test_on_batch(X, Y), 8 * plain)
    loss.shift = 1.0
    close(model.test_on_batch(X, Y), 8 * (plain + 1))


def test_changes_to_the_objects_of_keras_take_effect():
    model = linear()
    close(model.predict_on_batch(X), X @ START)
    model.layers[1].activation = keras.activations.relu
    close(model.predict_on_batch(X), np.maximum(X @ START, 0))
    model = linear()
    model.train_on_batch(X, Y)
    model.optimizer.clipvalue = 1e-3
    before = kernel_of(model)
    model.train_on_batch(X, Y)
    close(abs(kernel_of(model) - before), np.full((3, 1), RATE * 1e-3))
    model.compile("sgd", "mae")
    close(model.test_on_batch(X, Y), np.mean(abs(X @ kernel_of(model) - Y)))
    model.trainable, before = False, kernel_of(model)
    with pytest.raises(recurd.InvalidArgumentError, match="frozen"):
        model.train_on_batch(X, Y)
    np.testing.assert_array_equal(kernel_of(model), before)


def test_a_step_is_traced_once_though_the_model_is_used_in_between(tmp_path):
    traces = []

    class Counted(keras.Model):
        def train_step(self, data):
            traces.append(1)
            return super().train_step(data)

    model = linear(Counted, metrics=["mae"])
    for _ in range(2):
        model.fit(X, Y, epochs=2, validation_split=0.25, **PLAIN)
        model.predict(X, verbose=0)
        model(X)
        model.save_weights(tmp_path / "model.weights.h5")
    assert len(traces) == 1


def test_numpy_s_random_numbers_are_refused():
    model = linear(loss=lambda y_true, y_pred: ops.square(y_pred - y_true) * np.random.rand())
    with pytest.raises(recurd.InvalidArgumentError, match="traced once"):
        model.fit(X, Y, **PLAIN)


def test_an_error_quotes_the_line_of_the_step():
    class Branching(keras.Model):
        def train_step(self, data):
            return {"loss": keras.ops.convert_to_numpy(data[0]).sum()}

    with pytest.raises(recurd.InvalidArgumentError, match=r"own_steps.py, line \d+, `return \{"):
        linear(Branching).fit(X, Y, **PLAIN)


def test_validation_calls_an_evaluate_of_the_model_s_own():
    class Counting(keras.Model):
        def evaluate(self, x, y, **options):
            return super().evaluate(x, y, **options) | {"rows": len(x)}

    history = linear(Counting).fit(X, Y, validation_split=0.25, epochs=2, **PLAIN).history
    assert history["val_rows"] == [6, 6]
    close(history["loss"], np.mean(by_hand(X[:16], Y[:16], epochs=2)[1] ** 2, 1))
    close(history["val_loss"][0], np.mean((X @ by_hand(X[:16], Y[:16])[0] - Y)[16:] ** 2))


def test_a_train_function_of_the_model_s_own_is_refused():
    class Wrapping(keras.Model):
        def make_train_function(self, force=False):
            self.train_function = print

    with pytest.raises(recurd.UnsupportedError, match="overrides `make_train_function`"):
        linear(Wrapping).fit(X, Y, **PLAIN)
