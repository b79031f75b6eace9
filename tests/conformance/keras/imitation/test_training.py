"""What has no counterpart in Keras 3: old spellings, refusals, and the size of a plain step."""

import importlib
import json
import tracemalloc

import numpy as np
import pytest

import recurd
from recurd import initializers, layers, losses, metrics, ops, optimizers, regularizers, utils
from recurd.models import _steps
from recurd.optimizers import SGD, Adam, schedules
from recurd.preprocessing.text import Tokenizer
from training_cases import FEATURES, ROWS, STEPS, WIDTH, draw, features, small_model

X, Y = features(), draw("real", (ROWS, WIDTH))


def fitted(x=X, y=Y, model=None, weights=None, **options):
    model = model or small_model(recurd)
    model.compile(**{"optimizer": "sgd", "loss": "mse"} | options)
    model.fit(x, y, sample_weight=weights, shuffle=False, verbose=0)
    return model


def two_outputs():
    x = recurd.Input((FEATURES,))
    return recurd.Model(x, [layers.Dense(WIDTH, name=name)(x) for name in "ab"])


@pytest.mark.parametrize(
    ("activation", "loss", "targets", "operations"),
    [
        (None, "mse", Y, ["mse"]),
        ("softmax", "categorical_crossentropy", Y, ["softmax_crossentropy"]),
        ("softmax", "sparse_categorical_crossentropy", Y[:, 0], ["sparse_softmax_crossentropy"]),
        ("sigmoid", "binary_crossentropy", Y, ["sigmoid_crossentropy"]),
    ],
)
def test_a_plain_step_has_no_spare_operation(activation, loss, targets, operations):
    model = recurd.Sequential([recurd.Input((FEATURES,)), layers.Dense(WIDTH, activation)])
    model.compile("adam", loss)
    graph = _steps.train_step(model, model._objective, [0]).graph([X.shape, targets.shape])
    nodes = graph.estimate_request([X.shape, targets.shape]).graph.nodes
    found = [node.operation for node in nodes if node.operation != "variable"]
    assert found == ["dense", *operations, "mean", "gradient", "adam", "adam", "increment"]


@pytest.mark.parametrize("module", ["", ".legacy", ".experimental"])
def test_each_spelling_of_adam_trains_alike(module, connection):
    optimizer = importlib.import_module(f"recurd.optimizers{module}").Adam(lr=0.001, epsilon=None)
    expected = fitted(optimizer="Adam").get_weights()[0]
    np.testing.assert_array_equal(fitted(optimizer=optimizer).get_weights()[0], expected)


def test_decay_divides_the_rate_as_in_keras_2(connection):
    old, new = SGD(lr=0.1, decay=0.5), SGD(schedules.InverseTimeDecay(0.1, 1, 0.5))
    models = [fitted(np.tile(X, (6, 1)), np.tile(Y, (6, 1)), optimizer=each) for each in (old, new)]
    np.testing.assert_allclose(models[0].get_weights()[0], models[1].get_weights()[0], atol=1e-6)
    assert optimizers.deserialize(optimizers.serialize(old)).decay == 0.5


def test_a_setting_changed_after_a_fit_takes_effect(connection):
    model = fitted()
    for name, value in [("clipvalue", 1e-9), ("learning_rate", schedules.CosineDecay(0.0, 1))]:
        model.optimizer.clipvalue = None
        setattr(model.optimizer, name, value)
        before = model.get_weights()[0]
        model.fit(X, Y, verbose=0)
        np.testing.assert_allclose(model.get_weights()[0], before, atol=1e-8)


def test_a_callback_may_change_a_setting_between_epochs(connection):
    model, losses = fitted(), []

    def freeze(epoch, logs):
        model.optimizer.clipvalue = 1e-12
        losses.append(logs["loss"])

    callbacks = [recurd.callbacks.LambdaCallback(on_epoch_end=freeze)]
    model.fit(X, Y, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
    assert losses[0] > losses[1] == pytest.approx(losses[2], rel=1e-6)


def test_a_mean_of_plain_numbers_needs_no_daemon(monkeypatch, tmp_path):
    monkeypatch.setenv("RECURD_BINARY", str(tmp_path / "absent"))
    mean = metrics.Mean()
    for values in (1.0, [2, 3], np.array([[4.0, 8.0]])):
        mean.update_state(values)
    assert f"{mean.result():.1f}" == "3.0"


def test_a_users_schedule_sees_each_step(connection):
    class EveryOtherStep(schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * ops.cast(step % 2, "float32")

    model = small_model(recurd)
    model.compile(SGD(EveryOtherStep()), "mse")
    found = [model.train_on_batch(X, Y) for _ in range(4)]
    assert found[0] == found[1] > found[2] == found[3]


def test_an_optimizers_state_moves_to_another(connection):
    first = fitted(optimizer="nadam")
    second = small_model(recurd)
    second.compile_from_config(json.loads(json.dumps(first.get_compile_config())))
    second.set_weights(first.get_weights())
    second.optimizer.build(second.trainable_weights)
    second.optimizer.set_weights(first.optimizer.get_weights())
    for model in (first, second):
        model.train_on_batch(X, Y)
    np.testing.assert_array_equal(first.get_weights()[0], second.get_weights()[0])


@pytest.mark.parametrize("clipping", ["clipnorm", "global_clipnorm"])
@pytest.mark.parametrize("kind", ["SGD", "RMSprop", "Nadam", "Adagrad"])
def test_a_clipped_step_is_the_same_for_a_huge_gradient(kind, clipping, connection):
    results = []
    for weight in (1e6, 1e25):
        recurd.utils.set_random_seed(0)
        model = fitted(optimizer=getattr(optimizers, kind)(**{clipping: 1.0}))
        model.train_on_batch(X, Y, sample_weight=np.full(ROWS, weight))
        results.append(model.get_weights())
    for large, huge in zip(*results, strict=True):
        np.testing.assert_allclose(huge, large, atol=1e-6)


@pytest.mark.parametrize("kind", ["SGD", "RMSprop", "Nadam", "Adagrad"])
def test_an_overflow_stops_the_step_and_changes_nothing(kind, connection):
    model = fitted(optimizer=getattr(optimizers, kind)())
    before = model.get_weights() + model.optimizer.get_weights()
    with pytest.raises(recurd.NonFiniteError):
        model.train_on_batch(X, Y, sample_weight=np.full(ROWS, 1e25))
    for old, new in zip(before, model.get_weights() + model.optimizer.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_a_samples_weight_covers_all_its_steps(connection):
    x, y, weights = features(STEPS), draw("real", (ROWS, STEPS, 1)), draw("positive", (ROWS, 1))
    model = recurd.Sequential([recurd.Input((None, FEATURES)), layers.Dense(1)])
    model.compile("sgd", "mse", weighted_metrics=["mse"])
    total = ((model.predict(x, verbose=0) - y) ** 2).mean(axis=(1, 2)) @ weights[:, 0]
    for given in (weights[:, 0], weights, np.tile(weights, STEPS)):
        found = model.evaluate(x, y, batch_size=8, sample_weight=given, verbose=0)
        assert found == pytest.approx([total / ROWS, total / weights.sum()], rel=1e-5)


def test_a_loss_broadcasts_a_scalar_or_a_column(connection):
    for other in (0.5, Y[:, :1]):
        expected = ((Y - other) ** 2).mean(axis=-1)
        for pair in [(Y, other), (other, Y)]:
            np.testing.assert_allclose(losses.mse(*pair), expected, rtol=1e-5)


def test_a_flat_list_of_metrics_serves_every_output_and_the_losses_add_up(connection):
    model = fitted(y=[Y, -Y], model=two_outputs(), metrics=[metrics.RootMeanSquaredError("rmse")])
    logs = model.evaluate(X, [Y, -Y], batch_size=8, verbose=0, return_dict=True)
    assert list(logs) == model.metrics_names == ["loss", "a_loss", "b_loss", "a_rmse", "b_rmse"]
    assert logs["loss"] == pytest.approx(logs["a_rmse"] ** 2 + logs["b_loss"], rel=1e-5)


def test_an_output_without_a_loss_needs_no_targets_and_stays_put(connection):
    model = two_outputs()
    before = model.get_layer("a").get_weights()[0]
    with pytest.warns(UserWarning, match="does not depend on .*a/kernel"):
        fitted(y={"b": Y}, model=model, loss={"b": "mse"})
    np.testing.assert_array_equal(model.get_layer("a").get_weights()[0], before)


def test_a_metric_may_give_several_logs_in_keras_2s_style(connection):
    class Signs(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.above = self.add_weight("above", initializer="zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.above += ops.sum(ops.cast(y_true > 0, "float32"))
            self.above -= 1
            self.above.assign(self.above + 3 - 2)

        def result(self):
            return {"above": self.above, "twice": 2 * self.above}

    history = fitted(metrics=[Signs()]).history.history
    assert (history["above"], history["twice"]) == ([(Y > 0).sum()], [2 * (Y > 0).sum()])


class Highest(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.highest = self.add_variable(name="highest")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.highest.assign(ops.maximum(self.highest, ops.max(y_pred)))


class Idle(metrics.Metric):
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.last = y_pred


class OwnOptimizer(optimizers.Optimizer):
    def update_step(self, gradient, variable, learning_rate):
        pass


def vectorized(texts, **options):
    return layers.TextVectorization(vocabulary=["a"], **options)(texts)


def foreign(y_true, y_pred):
    pass


foreign.__module__ = "keras.src.losses"

REFUSED = {
    "The loss foreign is Keras's own": lambda: fitted(loss=foreign),
    "`clipnorm` and `clipvalue` are both set": lambda: Adam(clipnorm=1, clipvalue=1),
    "`clipnorm` is -1": lambda: Adam(clipnorm=-1),
    "`use_ema=False`": lambda: Adam(use_ema=True),
    "argument `momentum`": lambda: Adam(momentum=0.9),
    "user-written optimizer OwnOptimizer": lambda: OwnOptimizer(0.1),
    "follows a schedule": lambda: setattr(Adam(schedules.CosineDecay(1, 9)), "lr", 0.1),
    "do not divide 2 values": lambda: schedules.PiecewiseConstantDecay([1, 2], [0.1, 0.2]),
    "has shape (2,), but its gradient has shape (3,)": lambda: SGD().apply(
        [np.ones(3)], [recurd.Variable(np.ones(2))]
    ),
    "optimizer 'ftrl'": lambda: fitted(optimizer="ftrl"),
    "loss 'ctc'": lambda: fitted(loss="ctc"),
    "has no `MeanIoU`": lambda: metrics.MeanIoU(2),
    "`reduction` is 'max'": lambda: losses.Huber(reduction="max"),
    "needs one number from a loss": lambda: fitted(loss=losses.Huber(reduction=None)),
    "`label_smoothing` is 2": lambda: losses.BinaryCrossentropy(label_smoothing=2),
    "`l2` is nan": lambda: regularizers.l2(float("nan")),
    "`thresholds` is 50": lambda: metrics.Precision(50),
    "`class_id` is 3": lambda: fitted(metrics=[metrics.Recall(class_id=3)]),
    "`loss` names 'c', but the outputs are a, b": lambda: two_outputs().compile(loss={"c": "mse"}),
    "`loss_weights` is a list of 1": lambda: two_outputs().compile("sgd", "mse", [1.0]),
    "need class numbers of shape (22,)": lambda: fitted(metrics=["sparse_categorical_accuracy"]),
    "cannot be compared with predictions": lambda: losses.mse(np.ones(4), np.ones((4, 4))),
    "cannot weigh terms of shape (4,)": lambda: losses.Hinge()(Y[:4], Y[:4], np.ones((4, 4))),
    "No weight has a gradient": lambda: fitted(loss=lambda y, p: ops.argmax(p, axis=-1)),
    "reads its variable 'highest'": lambda: fitted(metrics=[Highest()]),
    "adds to none of its variables": lambda: fitted(metrics=[Idle()]),
    "stored as code": lambda: losses.get({"class_name": "__lambda__", "config": {"value": ""}}),
    "loss 'system'": lambda: losses.get(
        {"module": "os", "class_name": "function", "config": "system"}
    ),
    "cannot be written": lambda: losses.serialize(lambda y, p: p),
    "(2, 3) do not suit a weight": lambda: initializers.Constant(np.ones((2, 3)))((4, 3)),
    "[1] is -1": lambda: utils.to_categorical([0, -1]),
    "[0, 1] is 3": lambda: utils.to_categorical([[0, 3]], 3),
    "[0] is 0.5": lambda: utils.to_categorical([0.5]),
    "sequences[0] is 1": lambda: utils.pad_sequences([1, 2]),
    "sequences[1] has steps of shape (1,)": lambda: utils.pad_sequences([[[1, 2]], [[3]]]),
    "texts[1] is nan": lambda: Tokenizer().fit_on_texts(["a", float("nan")]),
    "has no vocabulary": lambda: layers.TextVectorization()(["a"]),
    "'a' twice": lambda: layers.TextVectorization(vocabulary=["a", "a"]),
    "item 1 is None": lambda: vectorized(["a", None]),
    "one string a sample": lambda: vectorized([["a", "b"]]),
    "gave a bytes": lambda: vectorized(["a"], standardize=str.encode),
    "never opens files": lambda: layers.TextVectorization.from_config({"vocabulary": "words.txt"}),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_a_refusal_says_what_is_wrong(phrase, connection):
    with pytest.raises(recurd.Error) as caught:
        REFUSED[phrase]()
    assert phrase in str(caught.value)
    assert caught.value.remedy


def test_users_objects_come_back_only_by_name(monkeypatch):
    class Doubled(losses.Loss):
        pass

    config = json.loads(json.dumps(losses.serialize(Doubled(reduction="sum"))))
    with pytest.raises(recurd.UnsupportedError, match="custom_objects"):
        losses.deserialize(config)
    assert losses.deserialize(config, {"Doubled": Doubled}).reduction == "sum"
    with utils.custom_object_scope({"Doubled": Doubled}):
        assert isinstance(losses.get(config), Doubled)
    monkeypatch.setattr("recurd._serialization._registered", {})
    utils.register_keras_serializable("mine")(Doubled)
    config = losses.serialize(Doubled())
    assert config["registered_name"] == "mine>Doubled"
    assert isinstance(losses.get(config), Doubled)


def test_a_vectorizer_takes_python_functions_batches_and_files(tmp_path):
    layer = layers.TextVectorization(standardize=str.upper, split=lambda text: text.split(","))
    layer.adapt(iter([np.array([b"a,b"]), ["b,c"], ["never"]]), steps=2)
    assert layer.get_vocabulary() == ["", "[UNK]", "B", "C", "A"]
    (tmp_path / "words").write_text("C\nZ\n")
    layer.set_vocabulary(tmp_path / "words")
    assert layer(["z,a,c"]).tolist() == [[3, 1, 2]]


@pytest.mark.parametrize("name", ["uniform", "he_normal", "random_normal", "table"])
def test_a_large_table_is_not_held_twice(name):
    table = np.ones((8000, 1000), np.float32)
    tracemalloc.start()
    values = initializers.get(table if name == "table" else name)(table.shape)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert values.shape == table.shape
    assert peak < table.nbytes * (0.01 if name == "table" else 1.25)


def test_one_hot_rows_too_large_to_hold_are_made_when_they_are_read():
    rows = utils.to_categorical(np.arange(1_000_000) % 1000, 100_000)
    assert rows.shape == (1_000_000, 100_000)
    assert np.asarray(rows[-2:]).argmax(axis=1).tolist() == [998, 999]


def test_a_seed_fixes_the_weights_and_the_global_generators():
    def drawn(seed):
        utils.set_random_seed(seed)
        return [*initializers.HeNormal()((2,)), *initializers.HeNormal()((2,)), np.random.rand()]

    assert drawn(1) == drawn(1)
    assert len({*drawn(1), *drawn(2)}) == 10
