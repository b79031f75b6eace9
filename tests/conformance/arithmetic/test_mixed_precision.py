"""Keras's mixed policies and `allow_tf32`: what is rounded, by how much, and what is not."""

import numpy as np
import pytest

import recurd as keras
from recurd import layers

# The most by which rounding to the nearest changes a factor, as a share of it.
ROUNDING = {"mixed_bfloat16": 2.0**-8, "mixed_float16": 2.0**-11}
# A library may cut a factor to TF32 without rounding it.
TF32 = 2.0**-10


@pytest.fixture(autouse=True)
def float32_afterwards():
    yield
    keras.mixed_precision.set_global_policy("float32")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def in_bfloat16(x):
    return (x.view("uint32") & 0xFFFF0000).view("float32")


def difference(found, expected):
    return max(abs(a - b).max() / abs(b).max() for a, b in zip(found, expected, strict=True))


def dense(dtype=None):
    return keras.Sequential([keras.Input((256,)), layers.Dense(192, use_bias=False, dtype=dtype)])


def product_error(model):
    """Each element's, as a share of the sum of its terms' magnitudes."""
    x, [kernel] = normal(256, 256), model.get_weights()
    exact = x.astype("float64") @ kernel
    return (abs(model.predict_on_batch(x) - exact) / (abs(x) @ abs(kernel))).max()


@pytest.mark.parametrize("policy", ROUNDING)
def test_a_product_is_rounded_or_the_user_is_told(device, connection, policy, capsys):
    model = dense(policy)
    error = product_error(model)
    is_told = "computes in float32" in capsys.readouterr().err
    assert error < 1e-6 if is_told else 1e-5 < error < 2 * max(ROUNDING[policy], TF32)
    assert not (is_told and device == "fake_cuda")
    assert model(normal(2, 256)).dtype == model.weights[0].dtype == "float32"


@pytest.mark.parametrize("call", ["fit", "evaluate", "predict", "predict_on_batch", "__call__"])
def test_any_first_call_says_that_the_cpu_lacks_float16(make_daemon, call, capsys):
    """Its weights are in the daemon already, so that a small batch needs no stream."""
    make_daemon().start().connect()
    model = dense("float32")
    model.predict_on_batch(normal(1, 256))
    model.layers[0].dtype_policy = "mixed_float16"
    model.compile("sgd", "mse")
    data = [normal(4, 256), normal(4, 192)][: 1 + (call in ("fit", "evaluate"))]
    for times in (1, 0):
        np.shape(getattr(model, call)(*data))
        assert capsys.readouterr().err.count("computes in float32") == times


@pytest.mark.fake_cuda
@pytest.mark.parametrize("flags", [(), ("--tf32",)])
def test_each_model_chooses_tf32(make_daemon, flags):
    make_daemon(*flags, device="fake_cuda").start().connect()
    model = dense()
    assert (product_error(model) > 1e-5) == bool(flags)
    model.allow_tf32 = True
    assert 1e-5 < product_error(model) < 2 * TF32
    model.layers[0].allow_tf32 = False
    assert product_error(model) < 1e-6


@pytest.mark.fake_cuda
def test_a_layer_in_float32_stays_exact_inside_a_mixed_model(make_daemon):
    make_daemon(device="fake_cuda").start().connect()
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    assert product_error(dense("float32")) < 1e-6 < 1e-5 < product_error(dense())


@pytest.mark.parametrize("policy", ROUNDING)
@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU, layers.SimpleRNN])
def test_factors_that_need_no_rounding_give_float32s_step(device, connection, kind, policy):
    """So the sums, the gates and the state are float32."""
    x = in_bfloat16(normal(19, 1, 3))
    states = [in_bfloat16(normal(19, 133, seed=1)), normal(19, 133, seed=2)]
    plain, mixed = (kind(133, dtype=each) for each in ("float32", policy))
    for each in (plain, mixed):
        each.build(x.shape)
    # Multiples of 1/256 below a half, which float16 has too.
    weights = [np.round(each * 256) / 256 for each in plain.get_weights()]
    results = []
    for each in (mixed, plain):
        each.set_weights(weights)
        results.append([np.array(each(x, initial_state=states[: 1 + (kind is layers.LSTM)]))])
    assert difference(*results) < 1e-5


def one_step_of_sgd(policy, make_layer, x, y, loss_weight=1.0):
    """The gradients, which a rate of 1 subtracts from the weights."""
    keras.mixed_precision.set_global_policy(policy)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(x.shape[1:]), layers.Masking(), make_layer()])
    model.compile(keras.optimizers.SGD(1 / loss_weight), "mse", loss_weights=loss_weight)
    before = model.get_weights()
    model.train_on_batch(x, y)
    return [old - new for old, new in zip(before, model.get_weights(), strict=True)]


@pytest.mark.parametrize("policy", ROUNDING)
@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: layers.LSTM(133, go_backwards=True),
        lambda: layers.GRU(133, recurrent_dropout=0.25, seed=1),
        lambda: keras.Sequential(
            [layers.Conv1D(32, 2), layers.GlobalAveragePooling1D(), layers.Dense(133)]
        ),
    ],
    ids=["lstm", "gru", "convolution"],
)
def test_gradients_differ_by_rounding_however_small(device, connection, make_layer, policy):
    """So no loss needs scaling: with this weight they are far below float16's least number."""
    x, y = normal(17, 4, 5), normal(17, 133, seed=1)
    x[3, 2:] = x[5, 1] = 0
    exact = one_step_of_sgd("float32", make_layer, x, y)
    found = one_step_of_sgd(policy, make_layer, x, y, loss_weight=2.0**-40)
    assert difference(found, exact) < 4 * max(ROUNDING[policy], TF32)


def small_model(optimizer):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4, 2)), layers.GRU(3), layers.Dense(1)])
    model.compile(optimizer, "mse")
    return model


X, Y = normal(32, 4, 2), normal(32, 1)


def test_a_loss_scale_optimizer_takes_its_inner_optimizers_steps(connection):
    plain = small_model(keras.optimizers.Adam(0.1))
    wrapped = small_model(keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(0.1)))
    for each in (plain, wrapped):
        each.fit(X, Y, batch_size=8, shuffle=False, verbose=0)
    assert difference(wrapped.get_weights(), plain.get_weights()) == 0
    assert int(wrapped.optimizer.iterations) == 4


def test_the_tape_of_tensorflows_guide_trains(connection):
    optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.1))
    taped, fitted = small_model("sgd"), small_model(keras.optimizers.SGD(0.1))
    with keras.GradientTape() as tape:
        loss = optimizer.get_scaled_loss(keras.ops.mean((taped(X) - Y) ** 2))
    gradients = optimizer.get_unscaled_gradients(tape.gradient(loss, taped.trainable_weights))
    optimizer.apply_gradients(zip(gradients, taped.trainable_weights, strict=True))
    fitted.train_on_batch(X, Y)
    assert difference(taped.get_weights(), fitted.get_weights()) < 1e-6


def test_a_saved_model_keeps_its_policy_and_its_optimizer(connection, tmp_path):
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = small_model("adam")
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "mixed.keras")
    keras.mixed_precision.set_global_policy("float32")
    loaded = keras.models.load_model(tmp_path / "mixed.keras")
    assert [each.dtype_policy.name for each in loaded.layers] == ["mixed_float16"] * 2
    for each in (model, loaded):
        each.fit(X, Y, shuffle=False, verbose=0)
    assert difference(loaded.get_weights(), model.get_weights()) == 0


@pytest.mark.parametrize("policies", [("float32", "mixed_float16"), ("mixed_float16", "float32")])
def test_training_goes_on_from_weights_of_another_policy(connection, tmp_path, policies):
    """Keras wraps the optimizer of one of them. The CPU computes both in float32."""
    models = []
    for epochs, policy in enumerate(policies, 1):
        keras.mixed_precision.set_global_policy(policy)
        models.append(small_model("adam"))
        models[-1].fit(X, Y, epochs=epochs, verbose=0)
    models[0].save_weights(tmp_path / "first.weights.h5")
    models[1].load_weights(tmp_path / "first.weights.h5")
    for each in models:
        each.fit(X, Y, shuffle=False, verbose=0)
    assert difference(*(each.get_weights() for each in models)) == 0


def test_a_job_lowers_the_rate_of_the_inner_optimizer(make_daemon):
    make_daemon().start().connect()
    keras.mixed_precision.set_global_policy("mixed_float16")
    fitted, submitted = small_model("adam"), small_model("adam")

    def options():
        lowering = keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=10, factor=0.5)
        return {"epochs": 4, "shuffle": False, "callbacks": [lowering]}

    fitted.fit(X, Y, verbose=0, **options())
    job = submitted.submit(X, Y, name="lowered", **options())
    job.wait(verbose=0)
    trained = job.model()
    assert difference(trained.get_weights(), fitted.get_weights()) == 0
    assert float(trained.optimizer.learning_rate) == float(fitted.optimizer.learning_rate) < 1e-3
