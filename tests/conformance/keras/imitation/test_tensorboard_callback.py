"""`callbacks.TensorBoard`. callback_cases.py compares what it writes with Keras's files."""

import numpy as np
import pytest

import recurd
from callback_cases import X, Y, scalars_in, small_model
from recurd.callbacks import CallbackList, LambdaCallback, TensorBoard


def fit(*callbacks, **options):
    """Three epochs of two batches."""
    return small_model(recurd).fit(X, Y, 11, 3, 0, callbacks, **options).history


def series(log_dir, tag):
    found = {key.rpartition("/"): value.item() for key, value in scalars_in(log_dir).items()}
    return {int(step): value for (name, _, step), value in found.items() if name == tag}


@pytest.mark.dev_only
def test_tensorboard_reads_the_scores_of_each_epoch(connection, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rates = [0.5, 0.25, 0.125]
    schedule = recurd.callbacks.LearningRateScheduler(lambda epoch, rate: rates[epoch])
    history = fit(schedule, TensorBoard(tmp_path), validation_data=(Y, X))
    found = {}
    for run in ("train", "validation"):
        events = EventAccumulator(str(tmp_path / run)).Reload()
        for tag in events.Tags()["scalars"]:
            found[run, tag] = [(each.step, each.value) for each in events.Scalars(tag)]
    validation = np.float32(history["val_loss"])
    assert found == {
        ("train", "epoch_loss"): list(enumerate(np.float32(history["loss"]))),
        ("train", "epoch_learning_rate"): list(enumerate(rates)),
        ("validation", "epoch_loss"): list(enumerate(validation)),
        ("validation", "evaluation_loss_vs_iterations"): list(
            zip((2, 4, 6), validation, strict=True)
        ),
    }


@pytest.mark.parametrize(
    ("update_freq", "steps"), [("epoch", []), ("batch", [1, 2, 3, 4, 5, 6]), (3, [3, 6])]
)
def test_batches_are_waited_for_only_if_they_are_written(connection, tmp_path, update_freq, steps):
    board = TensorBoard(tmp_path, update_freq=update_freq)
    assert CallbackList([board]).needs_batches("train") == bool(steps)
    assert not CallbackList([board]).needs_batches("test")
    history = fit(board)
    losses = series(tmp_path, "train/batch_loss")
    assert list(losses) == steps
    assert not steps or losses[6] == np.float32(history["loss"][-1])
    assert [each.name for each in tmp_path.iterdir()] == ["train"]


@pytest.mark.parametrize("hook", ["on_batch_end", "on_train_batch_end"])
def test_a_subclass_hears_of_batches(connection, tmp_path, hook):
    heard = []
    subclass = type("Board", (TensorBoard,), {hook: lambda self, batch, logs: heard.append(batch)})
    fit(subclass(tmp_path))
    assert heard == [0, 1] * 3


def test_speed_and_the_logs_of_other_callbacks_are_written(connection, tmp_path):
    more = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(f1=[0.5, epoch], note="a"))
    fit(more, TensorBoard(tmp_path, write_steps_per_second=True, update_freq=6))
    assert series(tmp_path, "train/epoch_f1/1") == {0: 0, 1: 1, 2: 2}
    assert not series(tmp_path, "train/epoch_note")
    assert min(series(tmp_path, "train/epoch_steps_per_second").values()) > 0
    assert series(tmp_path, "train/batch_steps_per_second")[6] > 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("histogram_freq", 1),
        ("write_images", True),
        ("profile_batch", (2, 4)),
        ("embeddings_freq", 1),
        ("embeddings_metadata", "words.tsv"),
        ("write_grads", True),
        ("update_freq", "step"),
        ("update_freq", 0),
        ("log_dir", "gs://logs"),
    ],
)
def test_what_cannot_be_written_is_refused_by_name(name, value):
    with pytest.raises(recurd.InvalidArgumentError, match=name):
        TensorBoard(**{name: value})


def test_asking_for_the_graph_warns():
    with pytest.warns(UserWarning, match="write_graph"):
        TensorBoard(write_graph=True)
