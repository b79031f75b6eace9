"""Losses, metrics and optimizers in programs that run unchanged on Keras and on recurd.

Each program takes the `keras` module, and returns what it found by name.
"""

from functools import partial

import numpy as np

from keras_programs import compiled, set_weights

ROWS, FEATURES, STEPS, WIDTH = 22, 5, 4, 3
BATCH = 8


def draw(kind, shape, seed=0):
    """Targets of some kind, for predictions of that shape."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(shape[-1], size=shape[:-1])
    return {
        "real": 2 * rng.standard_normal(shape),
        "positive": rng.uniform(0.1, 2, shape),
        "shares": rng.dirichlet(np.ones(shape[-1]), shape[:-1]),
        "binary": rng.integers(2, size=shape),
        "signs": rng.choice([-1, 1], shape),
        "one_hot": np.eye(shape[-1])[ids],
        "ids": ids,
        "ids_with_holes": np.where(rng.random(ids.shape) < 0.3, -1, ids),
    }[kind].astype("int32" if kind.startswith("ids") else "float32")


def weights_for(*shape):
    return np.random.default_rng(3).uniform(0, 2, shape).astype("float32")


def small_model(keras, activation=None, width=WIDTH, **options):
    hidden = keras.layers.Dense(4, "tanh", name="hidden", **options)
    head = keras.layers.Dense(width, activation, name="head")
    return set_weights(keras.Sequential([keras.Input((FEATURES,)), hidden, head], name="small"))


def moved_weights(model, before):
    weights = model.get_weights()
    assert np.abs(weights[0] - before[0]).max() > 1e-3
    return {f"weight/{index}": each for index, each in enumerate(weights)}


def take_steps(keras, model, x, y, weights=None, **options):
    """Five steps on batches of two sizes, which costs Keras far less than a fit."""
    options.setdefault("optimizer", keras.optimizers.SGD(0.1))
    before, losses = compiled(keras, model, **options).get_weights(), []
    for start in [0, BATCH, 2 * BATCH, 0, BATCH]:
        batch = [each[start : start + BATCH] for each in (x, y, weights) if each is not None]
        losses.append(float(model.train_on_batch(*batch)))
    return {"losses": np.array(losses)} | moved_weights(model, before)


def train(keras, model, x, y, fit, **options):
    """An epoch of three steps, the last of them short, and an evaluation."""
    before = compiled(
        keras, model, keras.optimizers.SGD(0.1, name="plain"), **options
    ).get_weights()
    history = model.fit(x, y, BATCH, shuffle=False, verbose=0, **fit).history
    scores = model.evaluate(x, y, BATCH, verbose=0, sample_weight=fit.get("sample_weight"))
    found = {f"history/{name}": np.array(values) for name, values in history.items()}
    return found | moved_weights(model, before) | {"evaluate": np.hstack(scores)}


def features(*steps):
    return draw("real", (ROWS, *steps, FEATURES), seed=1) / 2


# The class, its arguments, the kind of targets, and the activation that comes before it.
LOSSES = {
    "mse": ("MeanSquaredError", {}, "real", None),
    "mse_sum": ("MeanSquaredError", {"reduction": "sum"}, "shares", "sigmoid"),
    "mae": ("MeanAbsoluteError", {"reduction": "mean_with_sample_weight"}, "real", None),
    "mape": ("MeanAbsolutePercentageError", {}, "positive", "sigmoid"),
    "msle": ("MeanSquaredLogarithmicError", {}, "positive", None),
    "huber": ("Huber", {"delta": 1.5}, "real", None),
    "log_cosh": ("LogCosh", {}, "real", None),
    "cosine": ("CosineSimilarity", {}, "real", None),
    "hinge": ("Hinge", {}, "binary", None),
    "squared_hinge": ("SquaredHinge", {}, "signs", None),
    "categorical_hinge": ("CategoricalHinge", {}, "one_hot", None),
    "kl": ("KLDivergence", {}, "shares", "softmax"),
    "poisson": ("Poisson", {}, "positive", "softplus"),
    "binary": ("BinaryCrossentropy", {"label_smoothing": 0.2}, "binary", "sigmoid"),
    "binary_logits": ("BinaryCrossentropy", {"from_logits": True}, "binary", None),
    "binary_clipped": ("BinaryCrossentropy", {}, "binary", "hard_sigmoid"),
    "balanced": ("BinaryFocalCrossentropy", {"apply_class_balancing": True}, "binary", "sigmoid"),
    "binary_focal_logits": ("BinaryFocalCrossentropy", {"from_logits": True}, "binary", None),
    "categorical": ("CategoricalCrossentropy", {"label_smoothing": 0.1}, "one_hot", "softmax"),
    "categorical_logits": ("CategoricalCrossentropy", {"from_logits": True}, "shares", None),
    "categorical_clipped": ("CategoricalCrossentropy", {}, "one_hot", "softplus"),
    "categorical_focal": ("CategoricalFocalCrossentropy", {"gamma": 1.5}, "one_hot", "softmax"),
    "sparse": ("SparseCategoricalCrossentropy", {}, "ids", "softmax"),
    "sparse_ignoring": (
        "SparseCategoricalCrossentropy",
        {"from_logits": True, "ignore_class": -1},
        "ids_with_holes",
        None,
    ),
}  # fmt: skip


def loss_program(keras, kind, options, targets, activation):
    make = partial(getattr(keras.losses, kind), **options)
    model, x, y = small_model(keras, activation), features(), draw(targets, (ROWS, WIDTH))
    predictions, weights = np.asarray(model(x)), weights_for(ROWS)
    return {
        "terms": make(reduction="none")(y, predictions),
        "value": make()(y, predictions),
    } | take_steps(keras, model, x, y, weights, loss=make())


_SCORES = ("binary", "sigmoid")
_CLASSES = ("one_hot", "softmax")
_IDS = ("ids", "softmax")
_AMOUNTS = ("positive", "softplus")

METRICS = {
    _SCORES: [
        ("BinaryAccuracy", {"threshold": 0.4}),
        ("BinaryCrossentropy", {"label_smoothing": 0.1}),
        ("Precision", {}),
        ("Precision", {"thresholds": [0.3, 0.6], "class_id": 1}),
        ("Recall", {"thresholds": 0.45}),
        ("TruePositives", {}),
        ("TrueNegatives", {"thresholds": [0.4, 0.7]}),
        ("FalsePositives", {}),
        ("FalseNegatives", {}),
        ("AUC", {}),
        ("AUC", {"curve": "PR", "num_thresholds": 30}),
        ("AUC", {"curve": "PR", "summation_method": "minoring", "thresholds": [0.6, 0.35, 0.5]}),
        ("AUC", {"summation_method": "majoring", "from_logits": True}),
        ("AUC", {"multi_label": True, "num_labels": WIDTH}),
        ("AUC", {"label_weights": [1.0, 0.5, 2.0]}),
        ("F1Score", {"threshold": 0.5, "average": "micro"}),
        ("Hinge", {}),
        ("SquaredHinge", {}),
    ],
    _CLASSES: [
        ("CategoricalAccuracy", {}),
        ("TopKCategoricalAccuracy", {"k": 2}),
        ("CategoricalCrossentropy", {}),
        ("CategoricalHinge", {}),
        ("KLDivergence", {}),
        ("Precision", {"top_k": 2}),
        ("Recall", {"top_k": 1, "class_id": 2}),
        ("F1Score", {}),
        ("F1Score", {"average": "macro"}),
        ("FBetaScore", {"average": "weighted", "beta": 2.0}),
    ],
    _IDS: [
        ("SparseCategoricalAccuracy", {}),
        ("SparseTopKCategoricalAccuracy", {"k": 2}),
        ("SparseCategoricalCrossentropy", {}),
    ],
    _AMOUNTS: [
        ("MeanSquaredError", {}),
        ("RootMeanSquaredError", {}),
        ("MeanAbsoluteError", {}),
        ("MeanAbsolutePercentageError", {}),
        ("MeanSquaredLogarithmicError", {}),
        ("LogCoshError", {}),
        ("CosineSimilarity", {}),
        ("Poisson", {}),
        ("R2Score", {}),
        ("R2Score", {"class_aggregation": "variance_weighted_average"}),
        ("R2Score", {"class_aggregation": None}),
    ],
}


def metric_program(keras, targets, activation):
    def make(prefix):
        return [
            getattr(keras.metrics, kind)(name=f"{prefix}_{index}_{kind}", **options)
            for index, (kind, options) in enumerate(METRICS[targets, activation])
        ]

    model, x, y = small_model(keras, activation), features(), draw(targets, (ROWS, WIDTH))
    predictions, weights = np.asarray(model(x)), weights_for(ROWS)
    found = {}
    for metric in make("alone"):
        metric.update_state(y[:9], predictions[:9])
        metric.update_state(y[9:], predictions[9:], sample_weight=weights[9:])
        found[metric.name] = metric.result()
    loss = "sparse_categorical_crossentropy" if targets == "ids" else "mse"
    chosen = {"metrics": make("plain")[::2], "weighted_metrics": make("weighted")[1::2]}
    return found | train(keras, model, x, y, {"sample_weight": weights}, loss=loss, **chosen)


def reductions_program(keras):
    values, other = draw("ids", (6, 4, 2)).astype("float32"), draw("ids", (6, 4, 2), seed=1)
    wrapped = keras.metrics.MeanMetricWrapper(keras.losses.huber, name="wrapped", delta=0.3)
    found = {}
    for metric, arguments in [
        (keras.metrics.Mean(), [values]),
        (keras.metrics.Sum(), [values]),
        (keras.metrics.Accuracy(), [values, other.astype("float32")]),
        (wrapped, [values[..., None], other[..., None].astype("float32")]),
    ]:
        for rank, weights in enumerate([None, weights_for(6), weights_for(6, 4)]):
            found[f"{metric.name}/{rank}"] = metric(*arguments, sample_weight=weights)
        metric.reset_state()
        found[f"{metric.name}/reset"] = metric.result()
    return found


def _schedule(kind, *arguments, **options):
    return lambda keras: getattr(keras.optimizers.schedules, kind)(*arguments, **options)


SCHEDULES = {
    "exponential": _schedule("ExponentialDecay", 0.2, 3, 0.5),
    "exponential_stairs": _schedule("ExponentialDecay", 0.2, 2, 0.5, staircase=True),
    "inverse_time": _schedule("InverseTimeDecay", 0.2, 2, 0.7, staircase=True),
    "piecewise": _schedule("PiecewiseConstantDecay", [1, 4], [0.2, 0.05, 0.1]),
    "polynomial": _schedule("PolynomialDecay", 0.2, 4, 0.01, power=2.0),
    "polynomial_cycle": _schedule("PolynomialDecay", 0.2, 4, 0.01, power=0.5, cycle=True),
    "cosine": _schedule("CosineDecay", 0.2, 4, alpha=0.1),
    "cosine_warmup": _schedule("CosineDecay", 0.01, 5, warmup_target=0.2, warmup_steps=2),
    "restarts": _schedule("CosineDecayRestarts", 0.2, 2, m_mul=0.8, alpha=0.1),
    "even_restarts": _schedule("CosineDecayRestarts", 0.2, 4, t_mul=1.0),
}


def fit_with(keras, optimizer, **layer_options):
    model, y = small_model(keras, **layer_options), draw("real", (ROWS, WIDTH))
    found = take_steps(keras, model, features(), y, loss="mse", optimizer=optimizer)
    state = optimizer.variables
    found |= {f"state/{index}": each.numpy() for index, each in enumerate(state)}
    return found | {"rate": np.array(float(optimizer.learning_rate))}


def schedule_program(keras, make):
    schedule = make(keras)
    optimizer = keras.optimizers.SGD(schedule, name="scheduled")
    rates = [float(schedule(step)) for step in range(16)]
    return {"rates": np.array(rates)} | fit_with(keras, optimizer)


OPTIMIZERS = {
    "sgd": ("SGD", {"clipvalue": 0.1}),
    "sgd_momentum": ("SGD", {"momentum": 0.8, "global_clipnorm": 0.7}),
    "sgd_nesterov": ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.3}),
    "rmsprop": ("RMSprop", {"epsilon": 1e-3}),
    "rmsprop_centered": ("RMSprop", {"centered": True, "clipnorm": 0.3}),
    "rmsprop_everything": ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.3}),
    "adam": ("Adam", {"beta_1": 0.8, "epsilon": 1e-3}),
    "amsgrad": ("Adam", {"beta_2": 0.6, "amsgrad": True}),
    "adamw": ("AdamW", {"weight_decay": 0.5}),
    "nadam": ("Nadam", {"weight_decay": 0.2}),
    "adamax": ("Adamax", {"beta_2": 0.8}),
    "adagrad": ("Adagrad", {}),
    "adadelta": ("Adadelta", {"epsilon": 1e-2}),
}


def optimizer_program(keras, kind, options):
    """The constrained kernel takes the general path, and the other weights the fused one."""
    optimizer = getattr(keras.optimizers, kind)(0.05, name="chosen", **options)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return fit_with(keras, optimizer, kernel_constraint=keras.constraints.MaxNorm(0.9))


def given_gradients_program(keras):
    model, optimizer = small_model(keras), keras.optimizers.Adam(0.1, global_clipnorm=2.0)
    for seed in range(3):
        gradients = [draw("real", (1, *each.shape), seed)[0] for each in model.trainable_weights]
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    return {f"weight/{index}": each for index, each in enumerate(model.get_weights())}


PENALTIES = {
    "L1": ("regularizers", "kernel_regularizer", {"l1": 0.0625}),
    "L2": ("regularizers", "activity_regularizer", {}),
    "L1L2": ("regularizers", "bias_regularizer", {"l1": 0.1, "l2": 0.3}),
    "MaxNorm": ("constraints", "kernel_constraint", {"max_value": 1.0, "axis": [0, 1]}),
    "MinMaxNorm": ("constraints", "kernel_constraint", {"min_value": 0.9, "rate": 0.3}),
    "NonNeg": ("constraints", "bias_constraint", {}),
    "UnitNorm": ("constraints", "kernel_constraint", {"axis": 1}),
}


def penalty_program(keras, kind, module, argument, options):
    made = getattr(getattr(keras, module), kind)(**options)
    return fit_with(keras, keras.optimizers.SGD(0.1), **{argument: made})


def masked_program(keras, weight_axes):
    x = features(STEPS)
    x[np.random.default_rng(2).random((ROWS, STEPS)) < 0.4] = 0
    x[BATCH : 2 * BATCH] = 0
    layers = [keras.layers.Masking(), keras.layers.Dense(WIDTH, "softmax")]
    model = set_weights(keras.Sequential([keras.Input((None, FEATURES)), *layers]))
    fit = {"sample_weight": weights_for(*weight_axes)} if weight_axes else {}
    chosen = {"metrics": ["accuracy"], "weighted_metrics": ["sparse_categorical_crossentropy"]}
    y = draw("ids", (ROWS, STEPS, WIDTH))
    return train(keras, model, x, y, fit, loss="sparse_categorical_crossentropy", **chosen)


def class_weight_program(keras):
    model, y = small_model(keras, "sigmoid", width=1), draw("binary", (ROWS, 1))[:, 0]
    fit = {"class_weight": {0: 0.3, 1: 2.0}}
    return train(keras, model, features(), y, fit, loss="crossentropy", metrics=["acc", "auc"])


def several_outputs_program(keras, by_name):
    x = keras.Input((FEATURES,))
    hidden = keras.layers.Dense(4, "tanh")(x)
    size = keras.layers.Dense(2, name="size")(hidden)
    kind = keras.layers.Dense(WIDTH, "softmax", name="kind")(hidden)
    model = set_weights(keras.Model(x, [size, kind]))
    options = {
        "loss": ["huber", keras.losses.SparseCategoricalCrossentropy()],
        "loss_weights": [0.25, 2.0],
        "metrics": [["mse", "mae"], ["accuracy"]],
        "weighted_metrics": [["mae"], []],
    }
    if by_name:
        options = {key: {"size": each[0], "kind": each[1]} for key, each in options.items()}
    y = [draw("real", (ROWS, 2)), draw("ids", (ROWS, WIDTH))]
    fit = {"sample_weight": [weights_for(ROWS), 2 - weights_for(ROWS)]}
    return train(keras, model, features(), y, fit, **options)


def users_own_program(keras):
    ops = keras.ops

    def pinball(y_true, y_pred):
        errors, quantiles = y_true - y_pred, np.array([0.1, 0.5, 0.9], "float32")
        return ops.mean(ops.maximum(errors * quantiles, errors * (quantiles - 1)), axis=-1)

    class Scaled(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return 3 * pinball(y_true, y_pred)

    def coverage(y_true, y_pred):
        return ops.logical_and(y_true >= y_pred[:, :1], y_true <= y_pred[:, 2:])

    def worstMiss(y_true, y_pred):
        return ops.max(ops.abs(y_true - y_pred))

    class Bias(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="bias")
            self.above = self.add_variable(shape=(WIDTH,), initializer="zeros")
            self.size = self.add_weight(name="size", initializer="zeros")
            self.rising = keras.metrics.Recall(name="rising")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.above.assign(self.above + ops.sum(y_pred - y_true, axis=0))
            self.size.assign_add(ops.sum(ops.abs(y_true)))
            self.rising.update_state(y_true > 0, ops.sigmoid(y_pred[:, 1:2]))

        def result(self):
            return ops.max(self.above) / self.size + self.rising.result()

    x, y, found = features(), draw("real", (ROWS, 1)), {}
    for name, loss in {"function": pinball, "subclass": Scaled()}.items():
        fit, metrics = {"sample_weight": weights_for(ROWS)}, [coverage, worstMiss, Bias()]
        part = train(keras, small_model(keras), x, y, fit, loss=loss, metrics=metrics)
        found |= {f"{key}/{name}": value for key, value in part.items()}
    return found


def _each(prefix, program, table):
    return {
        f"{prefix}_{name}": lambda keras, entry=entry: program(keras, *entry)
        for name, entry in table.items()
    }


PROGRAMS = {
    **_each("loss", loss_program, LOSSES),
    **_each("metrics", metric_program, {key[0]: key for key in METRICS}),
    **_each("optimizer", optimizer_program, OPTIMIZERS),
    **_each("schedule", schedule_program, {key: [each] for key, each in SCHEDULES.items()}),
    **_each("penalty", penalty_program, {key: (key, *each) for key, each in PENALTIES.items()}),
    **_each("masked", masked_program, {"plain": [()], "weighted": [(ROWS, STEPS)]}),
    **_each("outputs", several_outputs_program, {"listed": [False], "named": [True]}),
    "reductions": reductions_program,
    "given_gradients": given_gradients_program,
    "class_weight": class_weight_program,
    "users_own": users_own_program,
}
