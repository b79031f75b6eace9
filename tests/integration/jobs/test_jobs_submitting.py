"""A job is the `fit` with the same arguments, or else it is refused with the remedy."""

import re

import numpy as np
import pytest

import recurd
from job_cases import assert_job_equals_fit, assert_same_history, everything, new_name, submit
from recurd import callbacks, layers, metrics, ops
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, small_model

pytestmark = pytest.mark.usefixtures("connection")

X, Y = small_data(38)
HELD_OUT = X[:9] * 0.5, -Y[:9]
CLASSES = np.arange(38) % 3


def seeded(make, *compiled, **options):
    def make_model(seed=0):
        recurd.utils.set_random_seed(seed)
        model = make()
        model.compile(*compiled, **options)
        return model

    return make_model


def stack(*last):
    recurrent = layers.GRU(6, dropout=0.2, recurrent_dropout=0.2)
    return recurd.Sequential([recurd.Input((5, 3)), recurrent, layers.Dropout(0.3), *last])


dropping = seeded(lambda: stack(layers.BatchNormalization(), layers.Dense(1)), "adam", "mse")


def two_ways():
    sequence, extra = recurd.Input((5, 3)), recurd.Input((2,))
    joined = layers.Concatenate()([layers.LSTM(4)(sequence), extra])
    outputs = [layers.Dense(1)(joined), layers.Dense(3, activation="softmax")(joined)]
    return recurd.Model([sequence, extra], outputs)


TWO_WAYS = seeded(
    two_ways,
    "nadam",
    ["mse", "sparse_categorical_crossentropy"],
    loss_weights=[1, 0.3],
    metrics=[["mae"], ["accuracy"]],
)
TWO_WAYS_DATA = [X, X[:, 0, :2]], [Y, CLASSES]


def test_with_dropout_and_shuffling_it_ends_in_the_bits_of_a_fit(device):
    assert_job_equals_fit(dropping, X, Y, batch_size=8, epochs=3, validation_data=HELD_OUT)


@pytest.mark.parametrize(
    "arguments",
    [
        {"validation_split": 0.25, "validation_freq": 2, "validation_batch_size": 4},
        {"validation_data": HELD_OUT, "validation_freq": [1, 4], "validation_steps": 1},
        {"validation_data": HELD_OUT, "validation_freq": []},
        {"sample_weight": np.linspace(0, 2, 38), "shuffle": False, "initial_epoch": 2},
        {"steps_per_epoch": 2},
    ],
    ids=lambda arguments: "+".join(arguments),
)
@pytest.mark.filterwarnings("ignore:The data ran out")
def test_it_takes_the_arguments_of_fit(arguments):
    assert_job_equals_fit(dropping, X, Y, batch_size=8, epochs=5, **arguments)


def test_several_inputs_and_outputs():
    recurd.backend.clear_session()
    assert_job_equals_fit(TWO_WAYS, *TWO_WAYS_DATA, batch_size=8, epochs=2, validation_split=0.2)


def test_class_weights():
    make = seeded(
        lambda: stack(layers.Dense(3, "softmax")), "sgd", "sparse_categorical_crossentropy"
    )
    assert_job_equals_fit(make, X, CLASSES, epochs=2, class_weight={0: 3, 2: 0.5})


def test_lazy_windows_over_a_memory_map(tmp_path):
    np.save(tmp_path / "series.npy", X.reshape(-1, 3))
    series = np.load(tmp_path / "series.npy", mmap_mode="r")
    assert_job_equals_fit(dropping, recurd.data.windows(series[:-1], 5), series[5:, :1], epochs=2)


def test_a_shuffled_timeseries_dataset():
    def batches():
        series = X.reshape(-1, 3)
        return recurd.utils.timeseries_dataset_from_array(
            series, series[5:, :1], 5, batch_size=16, shuffle=True, seed=4
        )

    job, model = submit(dropping(), batches(), epochs=3), dropping()
    assert_same_history(job.wait(verbose=0), model.fit(batches(), epochs=3, verbose=0))
    assert_same_bits(job.model().get_weights(), model.get_weights())


def test_early_stopping_and_rate_reduction_act_as_in_a_fit():
    def job_callbacks():
        return [
            callbacks.ReduceLROnPlateau(factor=0.3, patience=1, cooldown=1, min_lr=1e-3),
            callbacks.EarlyStopping(patience=5, restore_best_weights=True, start_from_epoch=1),
        ]

    def make():
        model = dropping()
        model.optimizer.learning_rate = 0.05
        return model

    job, _ = assert_job_equals_fit(
        make, X, Y, batch_size=8, epochs=60, validation_data=HELD_OUT, callbacks=job_callbacks
    )
    assert job.epoch == len(job.history["loss"]) < 60
    assert len(set(job.history["learning_rate"])) > 2


def test_the_best_model_is_kept_and_written_by_wait(tmp_path):
    directories = iter(("job", "fit"))

    def keeping():
        path = tmp_path / next(directories) / "{epoch:02}-{val_mae:.2f}.keras"
        return [callbacks.ModelCheckpoint(path, "val_mae", save_best_only=True, mode="max")]

    make = seeded(lambda: stack(layers.Dense(1)), "rmsprop", "mse", metrics=["mae"])
    job, model = assert_job_equals_fit(
        make, X, Y, batch_size=2, epochs=12, validation_data=HELD_OUT, callbacks=keeping
    )
    [written], best = (tmp_path / "job").iterdir(), max((tmp_path / "fit").iterdir())
    assert written.name == best.name
    assert job.best_epoch == int(best.name[:2]) < 12
    expected = everything(recurd.models.load_model(best))
    assert_same_bits(everything(recurd.models.load_model(written)), expected)
    job.load_into(model, best=True)
    assert_same_bits(everything(model), expected)


@pytest.mark.parametrize("before_validation", [False, True])
def test_state_is_reset_as_in_a_fit(before_validation):
    assert_job_equals_fit(
        model_with_all_kinds_of_state,
        *small_data(),
        epochs=3,
        shuffle=False,
        validation_data=small_data(8),
        callbacks=lambda: [callbacks.ResetStates(before_validation)],
    )


def test_one_job_does_the_loop_of_the_stateful_example():
    def make():
        recurd.utils.set_random_seed(0)
        rate = recurd.optimizers.schedules.PiecewiseConstantDecay([2 * len(X) - 1], [1e-3, 1e-4])
        first = layers.LSTM(8, batch_input_shape=(1, 5, 3), stateful=True)
        model = recurd.Sequential([first, layers.Dense(8), layers.Dense(1)])
        model.compile(recurd.optimizers.Adam(rate), "mean_squared_error")
        return model

    looped = make()
    for _ in range(3):
        looped.reset_states()
        looped.fit(X, Y, epochs=1, batch_size=1, shuffle=False, verbose=0)
    job = submit(make(), X, Y, epochs=3, shuffle=False, callbacks=[callbacks.ResetStates()])
    job.wait(verbose=0)
    assert_same_bits([job.model().predict(X, verbose=0)], [looped.predict(X, verbose=0)])


class Spread(metrics.Metric):
    def __init__(self, **options):
        super().__init__(**options)
        self.squares, self.rows = (self.add_variable((), "zeros") for _ in range(2))
        self.inner = metrics.MeanAbsoluteError()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.squares.assign_add(ops.sum(ops.square(y_pred)))
        self.rows.assign_add(ops.shape(y_pred)[0])
        self.inner.update_state(y_true, y_pred)

    def result(self):
        root = ops.sqrt(self.squares / self.rows)
        return {"root": root, "ratio": ops.divide_no_nan(self.inner.result(), self.squares)}


class OnlyOnTheClient(Spread):
    def result(self):
        return max(float(self.squares), 1.0)


def worst(y_true, y_pred):
    return ops.max(ops.abs(y_true - y_pred), axis=-1)


def every_built_in_metric():
    """But for those that need arguments, or other targets."""
    left_out = ("Metric", "Mean", "Sum", "MeanMetricWrapper")
    names = [x for x in dir(metrics) if isinstance(getattr(metrics, x), type) and x not in left_out]
    return [getattr(metrics, x)() for x in names if not re.search("^Sparse|IoU|[a-z]At[A-Z]", x)]


@pytest.mark.parametrize(
    "chosen",
    [
        lambda: every_built_in_metric()[::2],
        lambda: every_built_in_metric()[1::2],
        lambda: [
            *(metrics.F1Score(each) for each in ("micro", "macro", "weighted")),
            *(metrics.AUC(20, "PR", each) for each in ("interpolation", "minoring", "majoring")),
            metrics.AUC(multi_label=True, label_weights=[1, 2, 3, 4, 5, 6]),
            metrics.Precision([0.1, 0.2]),
            metrics.R2Score("variance_weighted_average", num_regressors=2),
            metrics.R2Score(None),
            Spread(),
            worst,
        ],
    ],
    ids=["even", "odd", "options and own"],
)
def test_metrics_give_what_they_give_in_a_fit(chosen):
    def make():
        recurd.utils.set_random_seed(0)
        model = stack(layers.Dense(6, "softmax"))
        model.compile("adam", "categorical_crossentropy", weighted_metrics=chosen())
        return model

    y, weights = np.eye(6)[np.arange(38) % 6], np.linspace(0.5, 2, 38)
    assert_job_equals_fit(
        make, X, y, sample_weight=weights, batch_size=8, epochs=2, validation_split=0.4
    )


def test_a_metric_that_rises_can_be_monitored():
    make = seeded(lambda: stack(layers.Dense(1, "sigmoid")), "adam", "bce", metrics=["AUC"])
    job, _ = assert_job_equals_fit(
        make, X, Y > 0, epochs=50, callbacks=lambda: [callbacks.EarlyStopping("AUC", patience=2)]
    )
    assert np.argmax(job.history["AUC"]) == job.epoch - 3


def test_the_local_model_stays_as_it_was_until_wait():
    model = model_with_all_kinds_of_state()
    history = model.fit(*small_data(), verbose=0)
    model.reset_states()
    before = everything(model)
    model.predict(small_data()[0], verbose=0)
    # This waits for the next command, and the job's copy must have it all the same.
    model.reset_states()
    job = submit(model, *small_data(), shuffle=False)
    recurd.job(job.name).wait(verbose=0)
    assert_same_bits(everything(model), before)
    assert model.history is history
    model.fit(*small_data(), shuffle=False, verbose=0)
    assert_same_bits(everything(job.model()), everything(model))


def test_a_fetched_model_trains_on_as_if_never_stopped():
    def make():
        model = model_with_all_kinds_of_state()
        model.layers[0].weights[1].trainable = False
        return model

    job, model = assert_job_equals_fit(make, *small_data(), epochs=2)
    fetched = job.model()
    for each in (fetched, model):
        each.fit(*small_data(), shuffle=False, verbose=0)
    assert_same_bits(everything(fetched), everything(model))


def test_a_job_gives_its_state_to_a_model_that_holds_one_of_another_size():
    make = seeded(lambda: recurd.Sequential([layers.GRU(1, stateful=True)]), "sgd", "mse")
    job, model = assert_job_equals_fit(make, *small_data(), batch_size=4, shuffle=False)
    other = make()
    other.predict_on_batch(X[:1])
    job.load_into(other)
    assert_same_bits(everything(other), everything(model))


def test_the_same_program_attaches_whatever_its_names(capsys):
    name, jobs = new_name(), []
    for _ in range(6):
        model = TWO_WAYS()
        watched = callbacks.EarlyStopping(f"{model.output_names[1]}_accuracy")
        jobs.append(submit(model, *TWO_WAYS_DATA, name=name, callbacks=[watched]))
    assert len({job.submitted_at for job in jobs}) == 1
    assert capsys.readouterr().err.count(f"attached to job {name!r}") == 5


def changed(last=lambda: layers.Dense(1), optimizer="adam", loss="mse", **options):
    return seeded(lambda: stack(last()), optimizer, loss, **options)(seed=1)


def trained():
    model = changed()
    model.fit(X, Y, verbose=0)
    return model


def test_any_other_job_is_refused_under_that_name():
    name = new_name()
    first = submit(changed(), X, Y, name=name)
    others = [
        (changed(lambda: layers.Dense(1, "tanh")), {}),
        (changed(lambda: layers.Dense(1, kernel_initializer="he_normal")), {}),
        (changed(lambda: layers.Dense(1, kernel_regularizer="l2")), {}),
        (changed(optimizer=recurd.optimizers.Adam(0.002)), {}),
        (changed(optimizer=recurd.optimizers.Adam(beta_1=0.8)), {}),
        (changed(loss="mae"), {}),
        (changed(metrics=["mae"]), {}),
        (trained(), {}),
        (changed(), {"y": Y + (np.arange(38) == 20)[:, None]}),
        (changed(), {"epochs": 2}),
        (changed(), {"batch_size": 7}),
        (changed(), {"shuffle": False}),
        (changed(), {"validation_split": 0.1}),
        (changed(), {"callbacks": [callbacks.EarlyStopping("loss")]}),
    ]
    for model, arguments in others:
        with pytest.raises(recurd.InvalidArgumentError, match=r"another name.*\.delete\(\)"):
            submit(model, **{"x": X, "y": Y, "name": name} | arguments)
    assert submit(changed(), X, Y, name=name).submitted_at == first.submitted_at
    first.delete()
    assert len(submit(changed(), X, Y, name=name, epochs=2).wait(verbose=0)["loss"]) == 2


class Patient(callbacks.EarlyStopping):
    pass


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([Patient("loss")], "callback Patient is Python code"),
        ([callbacks.LambdaCallback(on_epoch_end=print)], "callback LambdaCallback"),
        ([callbacks.LearningRateScheduler(float)], "LearningRateScheduler.*schedules"),
        ([callbacks.CSVLogger("log.csv")], "CSVLogger.*history"),
        ([callbacks.ModelCheckpoint("a.keras")], "save_best_only=True"),
        ([callbacks.ModelCheckpoint("{x}.keras", "loss", save_best_only=True)], "asks for `x`"),
        ([callbacks.EarlyStopping("loss"), callbacks.EarlyStopping("loss")], "given two"),
        ([callbacks.EarlyStopping()], "`val_loss`, but the job's scores are: loss"),
    ],
)
def test_a_callback_that_cannot_run_there_is_refused_by_name(given, words):
    with pytest.raises(recurd.InvalidArgumentError, match=words):
        submit(small_model(), X, Y, callbacks=given, name="refused")
    assert "refused" not in [each.name for each in recurd.jobs()]


def test_a_generator_is_refused_unread():
    batches = iter([(X, Y)])
    for arguments in ({"x": batches}, {"x": X, "y": Y, "validation_data": batches}):
        with pytest.raises(recurd.UnsupportedError, match=r"list_iterator.*Give arrays"):
            submit(small_model(), **arguments)
    assert len(list(batches)) == 1


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (OnlyOnTheClient(), r"float\(self.squares.*cannot become a Python number"),
        (metrics.Recall(np.linspace(0, 1, 32).tolist()), "records 32 numbers.*recall has 32"),
    ],
)
def test_a_metric_that_cannot_run_there_is_refused_by_name(metric, words):
    model = changed(metrics=[metric])
    with pytest.raises(recurd.InvalidArgumentError, match=words):
        submit(model, X, Y)


@pytest.mark.parametrize(
    "arguments",
    [{"name": ""}, {"name": "é" * 65}, {"name": "a\0"}, {"name": 3}, {"epochs": 0}, {"epoch": 2}],
    ids=repr,
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(recurd.InvalidArgumentError, match=r"name|epoch"):
        submit(small_model(), X, Y, **arguments)


def test_code_that_needs_a_fixed_batch_needs_whole_batches():
    by_rows = layers.Lambda(lambda x: ops.stack([row * 2 for row in x]))
    model = recurd.Sequential([recurd.Input(batch_shape=(2, 3)), by_rows, layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(recurd.InvalidArgumentError, match="batch"):
        submit(model, X[:5, 0], Y[:5])


class Holder(recurd.Model):
    def __init__(self, unwritable):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, x):
        return self.dense(x[:, 0])


def test_a_model_with_no_configuration_is_fetched_into_one_that_is_given():
    make = seeded(lambda: Holder(object()), "adam", "mse")
    model = make()
    with pytest.warns(UserWarning, match="load_into"):
        job = submit(model, X, Y)
    job.wait(verbose=0)
    with pytest.raises(recurd.FailedPreconditionError, match="load_into"):
        job.model()
    other = small_model()
    before = other.get_weights()
    with pytest.raises(recurd.InvalidArgumentError, match="does not fit"):
        job.load_into(other)
    assert_same_bits(other.get_weights(), before)
    job.load_into(model)
    fitted = make()
    fitted.fit(X, Y, verbose=0)
    assert_same_bits(everything(model), everything(fitted))


def test_a_large_table_of_initial_values_is_no_part_of_the_description():
    table = np.random.default_rng(0).standard_normal((2000, 40), np.float32)

    def make():
        start = recurd.initializers.Constant(table)
        embedding = layers.Embedding(*table.shape, start, trainable=False)
        return recurd.Sequential([embedding, layers.GRU(3), layers.Dense(1)])

    assert_job_equals_fit(seeded(make, "adam", "mse"), np.arange(38 * 4).reshape(38, 4), Y)


class Forecaster(recurd.Model):
    def __init__(self, units, **options):
        super().__init__(**options)
        self.reader = layers.Bidirectional(layers.GRU(units, stateful=True, dropout=0.1))
        self.head = recurd.Sequential([layers.Dense(3, lambda x: x * x), layers.Dense(1)])

    def call(self, x, training=None):
        return self.head(self.reader(x, training=training))


def test_the_program_that_submitted_it_needs_no_custom_objects():
    make = seeded(lambda: Forecaster(3), "adamw", worst)
    job, model = submit(make(), *small_data(), batch_size=4, epochs=2), make()
    assert_same_history(job.wait(verbose=0), model.fit(*small_data(), 4, 2, verbose=0))
    fetched = job.model()
    assert isinstance(fetched, Forecaster)
    assert_same_bits(*([each.predict(X[:8], 4, verbose=0)] for each in (fetched, model)))


def test_a_model_that_reads_text_keeps_its_vocabulary():
    texts = np.array([f"word{n % 7} and word{n % 5}" for n in range(38)])

    def make():
        words = layers.TextVectorization(output_sequence_length=4)
        words.adapt(texts)
        return recurd.Sequential([words, layers.Embedding(12, 3), layers.GRU(2), layers.Dense(1)])

    job, model = assert_job_equals_fit(seeded(make, "adam", "mse"), texts, Y)
    assert_same_bits(*([each.predict(texts, verbose=0)] for each in (job.model(), model)))
