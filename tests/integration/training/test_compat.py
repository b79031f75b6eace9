"""`recurd.compat.tf`. tape_cases.py compares its arithmetic and data sets with TensorFlow's."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import recurd
from event_files import scalars_in
from recurd.compat import tf


def test_config_reports_the_daemons_devices_and_policy(device, make_daemon):
    make_daemon(device=device).start().connect()
    gpus = tf.config.list_physical_devices("GPU")
    assert bool(gpus) == (device != "cpu")
    assert tf.config.experimental.list_physical_devices()[0].device_type == "CPU"
    used = tf.config.list_physical_devices()[-1]
    tf.config.experimental.set_memory_growth(used, True)
    assert tf.config.experimental.get_memory_growth(used)
    assert tf.config.experimental.get_device_details(used)["device_name"]
    with pytest.raises(recurd.InvalidArgumentError, match="does not compute on"):
        tf.config.experimental.set_memory_growth("GPU:7", True)

    flags = ["--memory-growth", "reserve", "--device-memory", "16M"]
    make_daemon(*flags, device=device).start().connect()
    with pytest.warns(recurd.DeviceWarning, match="--memory-growth grow"):
        tf.config.experimental.set_memory_growth(used, True)
    assert not tf.config.experimental.get_memory_growth(used)


@pytest.mark.dev_only
def test_summaries_are_tensorboards_files(connection, tmp_path):
    writer = tf.summary.create_file_writer(tmp_path / "é logs")
    assert not tf.summary.scalar("lost", 1, step=1)
    with writer.as_default(step=300):
        assert tf.summary.scalar("loss/ü" * 40, tf.reduce_mean(tf.constant([1.0, 2.0])))
        tf.summary.scalar("rate", np.float64(0.25), step=tf.Variable(2**20))
        with pytest.raises(recurd.InvalidArgumentError, match="single number"):
            tf.summary.scalar("many", [1, 2])
    writer.flush()
    assert scalars_in(tmp_path / "é logs") == [(300, "loss/ü" * 40, 1.5), (2**20, "rate", 0.25)]


class Run:
    def __init__(self, directory, units=3):
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.embedding = tf.keras.layers.Embedding(5, units)
                self.reader = tf.keras.layers.GRU(2)

            def call(self, ids):
                return self.reader(self.embedding(ids))

        self.model, self.optimizer = Net(), tf.keras.optimizers.Adam(0.1)
        parts = {"step": tf.Variable(0), "optimizer": self.optimizer, "net": self.model}
        self.checkpoint = tf.train.Checkpoint(**parts)
        self.manager = tf.train.CheckpointManager(self.checkpoint, directory, max_to_keep=2)

    def train(self):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.model(np.array([[1, 2, 4]])))
        weights = self.model.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        self.checkpoint.step.assign_add(1)
        return float(loss)


def test_a_new_program_resumes_from_a_checkpoint(connection, tmp_path):
    first = Run(tmp_path)
    assert first.manager.restore_or_initialize() is None
    for _ in range(3):
        first.train()
        saved = first.manager.save()
    assert first.manager.checkpoints == [str(tmp_path / f"ckpt-{n}") for n in (2, 3)]
    assert tf.train.latest_checkpoint(tmp_path) == saved == first.manager.latest_checkpoint
    second = Run(tmp_path)
    second.checkpoint.restore(second.manager.latest_checkpoint).expect_partial()
    assert [second.train() for _ in range(3)] == [first.train() for _ in range(3)]
    assert int(second.checkpoint.step) == 6
    assert second.manager.save() == str(tmp_path / "ckpt-4")
    assert second.checkpoint.save(tmp_path / "own") == str(tmp_path / "own-1")


def test_a_part_added_later_is_saved_and_the_latest_is_the_last_written(connection, tmp_path):
    checkpoint = tf.train.Checkpoint()
    checkpoint.count = tf.Variable(3)
    manager = tf.train.CheckpointManager(checkpoint, tmp_path, max_to_keep=None)
    os.utime(manager.save(checkpoint_number=90) + ".npz", (1, 1))
    checkpoint.count.assign(4)
    saved = manager.save(checkpoint_number=7)
    assert tf.train.latest_checkpoint(tmp_path) == manager.latest_checkpoint == saved
    count = tf.Variable(0)
    tf.train.Checkpoint(count=count).restore(saved)
    assert int(count) == 4


def test_an_argument_that_only_tensorflow_has_is_named():
    with pytest.raises(recurd.UnsupportedError, match=r"tf.cumsum's `exclusive`"):
        tf.cumsum([1.0], exclusive=True)


def test_a_checkpoint_that_does_not_fit_changes_nothing(connection, tmp_path):
    first, other = Run(tmp_path), Run(tmp_path, units=4)
    first.train()
    other.train()
    saved, before = first.manager.save(), other.model.get_weights()
    with pytest.raises(recurd.InvalidArgumentError, match=r"\(5, 4\).*\(5, 3\)"):
        other.checkpoint.restore(saved)
    np.testing.assert_equal(other.model.get_weights(), before)
    file = Path(f"{saved}.npz")
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(recurd.InvalidArgumentError, match="damaged"):
        first.checkpoint.restore(saved)


def test_a_checkpoint_of_the_first_release_is_restored(connection, tmp_path):
    """It has a build configuration, each part's variables in order, and whose slots they are."""
    arrays = {"net/0": [[2.0]], "net/1": [3.0], "sgd/0": 7, "sgd/1": 0.5}
    arrays |= {"sgd/2": [[1.0]], "sgd/3": [-1.0]}
    parts = {
        "net": {"count": 2, "build": {"input_shape": [None, 1]}},
        "sgd": {"count": 4, "weights": ["net/0", "net/1"]},
    }
    np.savez(tmp_path / "old-1.npz", **arrays)
    with zipfile.ZipFile(tmp_path / "old-1.npz", "a") as archive:
        archive.writestr("layout.json", json.dumps({"saves": 1, "parts": parts}))
    net, sgd = tf.keras.Sequential([tf.keras.layers.Dense(1)]), tf.optimizers.SGD(momentum=0.5)
    tf.train.Checkpoint(net=net, sgd=sgd).restore(tmp_path / "old-1")
    sgd.apply([tf.ones((1, 1)), tf.ones((1,))])
    assert [each.item() for each in net.get_weights()] == [2, 2]
    assert int(sgd.iterations) == 8


def test_fit_takes_a_data_set(connection):
    x = np.random.default_rng(0).standard_normal((20, 3))
    losses = []
    for given in (
        {"x": tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(8)},
        {"x": x, "y": x[:, :1], "batch_size": 8},
    ):
        tf.random.set_seed(3)
        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile(tf.optimizers.SGD(), tf.losses.MeanSquaredError())
        losses.append(model.fit(**given, epochs=2, shuffle=False, verbose=0).history["loss"])
    assert losses[0] == pytest.approx(losses[1])


def test_a_bad_data_set_is_explained():
    rows = tf.data.Dataset.from_generator(lambda: iter([[1], [1, 2]]), tf.int64)
    for attempt, phrase in [
        (lambda: list(rows.batch(2)), "padded_batch"),
        (lambda: list(rows.padded_batch(2, [1])), r"up to \(2,\)"),
        (lambda: tf.data.Dataset.from_generator(iter([]), tf.int64), "without calling"),
        (lambda: tf.data.Dataset.from_tensor_slices(([1], [1, 2])), "one first axis"),
        (lambda: list(tf.data.Dataset.from_tensor_slices([2**40])), "32 bits"),
    ]:
        with pytest.raises(recurd.InvalidArgumentError, match=phrase):
            attempt()


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("distribute", "by itself"),
        ("roll", "recurd.ops"),
        ("summary.histogram", "Only scalars"),
        ("train.AdamOptimizer", "tf.keras.optimizers"),
        ("config.set_visible_devices", "flags"),
        ("data.Dataset.from_tensor_slices([1]).interleave", "from_generator"),
        ("data.Dataset.list_files", "from_generator"),
    ],
)
def test_any_other_name_says_what_to_use(name, remedy):
    with pytest.raises(recurd.UnsupportedError, match=remedy) as caught:
        eval(f"tf.{name}")
    assert isinstance(caught.value, AttributeError)
