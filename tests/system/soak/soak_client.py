"""A user's program with Keras. soak_tasks.py says how it runs its tasks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import recurd
import soak_tasks
from loop_cases import normalized_cell
from recurd.layers import LSTM, RNN, Dense, Masking
from small_models import model_with_all_kinds_of_state, small_data, small_model
from soak_tasks import new_name

DATA = small_data(256)
FIT = {"batch_size": 4, "epochs": 3, "verbose": 0}


def compiled(make_layers):
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input((5, 3)), *make_layers(), Dense(1)])
    model.compile("adam", "mse")
    return model


def submit(**changes):
    return small_model().submit(*DATA, name=new_name(), **FIT | changes)


def fit():
    model = model_with_all_kinds_of_state()
    model.fit(*DATA, shuffle=False, **FIT)
    return model.get_weights()


def predict():
    model = small_model()
    model.fit(*DATA, validation_split=0.25, **FIT)
    return [model.predict_on_batch(DATA[0][:rows]) for rows in range(1, 20)]


def tape():
    model = small_model()
    for _ in range(5):
        with recurd.GradientTape() as recorded:
            loss = recurd.ops.mean(recurd.ops.square(model(DATA[0]) - DATA[1]))
        gradients = recorded.gradient(loss, model.trainable_weights)
        model.optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    return model.get_weights()


def job():
    submitted = submit(epochs=20)
    submitted.pause()
    submitted.resume()
    submitted.wait(verbose=0)
    return submitted.model().get_weights()


def cancelled_job():
    submit(epochs=300).cancel()
    return []


def interrupted_fit():
    model = small_model()

    def interrupt(epoch, logs):
        raise KeyboardInterrupt

    try:
        model.fit(*DATA, callbacks=[recurd.callbacks.LambdaCallback(on_epoch_end=interrupt)], **FIT)
    except KeyboardInterrupt:
        return model.get_weights()


def fit_through_cancellations():
    """It goes on from the step that the model has reached."""
    model, (x, y) = small_model(), (np.concatenate([each] * 8) for each in DATA)
    while (done := 4 * int(model.optimizer.iterations)) < len(x):
        try:
            model.fit(x[done:], y[done:], shuffle=False, **FIT | {"epochs": 1})
        except recurd.FailedPreconditionError as error:
            if soak_tasks.REASON not in error.cause:
                raise
    return model.get_weights()


def scan():
    model, x = compiled(lambda: [Masking(), RNN(normalized_cell(recurd))]), DATA[0].copy()
    x[::3, 2:] = 0
    model.fit(x, DATA[1], **FIT)
    return model.get_weights()


def mixed_precision():
    model = compiled(lambda: [LSTM(32, dtype="mixed_bfloat16")])
    model.fit(*DATA, **FIT | {"batch_size": 32})
    return model.get_weights()


def large_model():
    """A few of these fill the budget, so that others are parked or wait."""
    model = compiled(lambda: [LSTM(6), Dense(1800), Dense(1800)])
    model.fit(*DATA, **FIT | {"batch_size": 64})
    return model.get_weights()


def models_at_once():
    models = [small_model(seed) for seed in range(3)]
    with ThreadPoolExecutor(len(models)) as threads:
        list(threads.map(lambda model: model.fit(*DATA, shuffle=False, **FIT), models))
    return [each for model in models for each in model.get_weights()]


def publish():
    model = small_model()
    model.fit(*DATA, **FIT)
    published = model.publish(new_name())
    predictions = recurd.model(published.name).predict(DATA[0])
    published.delete()
    return [predictions]


def predict_with_a_shared_model():
    shared = recurd.model(soak_tasks.SHARED_MODEL)
    return [shared.predict_on_batch(DATA[0][:rows]) for rows in range(1, 20)]


TASKS = [fit, predict, tape, job, cancelled_job, interrupted_fit, fit_through_cancellations, scan]
TASKS += [mixed_precision, large_model, models_at_once, publish, predict_with_a_shared_model]

if __name__ == "__main__":
    soak_tasks.main(TASKS, recurd.backend.clear_session)
