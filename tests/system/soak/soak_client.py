"""One user's program. It does tasks at random for ever, and prints what became of each.

A task that ends prints its name and a digest of its result, which must always be the same.
"""

import hashlib
import itertools
import os
import random
import sys

import recurd
from small_models import model_with_all_kinds_of_state, small_data, small_model

DATA = small_data(256)
FIT = {"batch_size": 4, "epochs": 3, "verbose": 0}
_numbers = itertools.count()


def submit(**changes):
    name = f"{os.getpid()}-{next(_numbers)}"
    return small_model().submit(*DATA, name=name, **FIT | changes)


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


TASKS = [fit, predict, tape, job, cancelled_job, interrupted_fit]


def digest_of(task):
    recurd.backend.clear_session()
    return hashlib.sha256(b"".join(each.tobytes() for each in task())).hexdigest()


def main():
    rng = random.Random(sys.argv[1])
    while True:
        task = rng.choice(TASKS)
        try:
            outcome = digest_of(task)
        except recurd.Error as error:
            outcome = f"{type(error).__name__}: {error.cause}"
        # In one piece, since all the clients share the file.
        os.write(sys.stdout.fileno(), f"{task.__name__} {outcome}\n".encode())


if __name__ == "__main__":
    main()
