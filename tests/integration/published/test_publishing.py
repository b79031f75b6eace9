"""A published model predicts what its author's did."""

import json
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, start_python, wait_until
from recurd import layers, ops
from small_models import (
    assert_same_bits,
    model_with_all_kinds_of_state,
    small_data,
    small_model,
    train,
)

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def leaves_no_models(request):
    """The daemon of `connection` is shared by all tests."""
    uses_it = "connection" in request.fixturenames and request.getfixturevalue("connection")
    yield
    for each in recurd.published_models() if uses_it else ():
        each.delete()


def assert_close(found, expected):
    assert recurd.tree.map_structure(np.shape, found) == recurd.tree.map_structure(
        np.shape, expected
    )
    for a, b in zip(recurd.tree.flatten(found), recurd.tree.flatten(expected), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def republished(model, **options):
    model.publish("model")
    return recurd.model("model", **options)


class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return ops.tanh(x * self.gain)


def quartic(y, prediction):
    return ops.mean((y - prediction) ** 4)


def model_with_own_code():
    stack = [layers.Lambda(lambda x: x * 2 + 1), layers.LSTM(6), Gain(), layers.Dense(1)]
    model = recurd.Sequential([recurd.Input((5, 3)), *stack])
    model.compile("adam", quartic)
    return model


WITHOUT_KERAS = """
import json, sys
sys.modules.update(dict.fromkeys(["keras", "keras_recurd", "tensorflow", "h5py"]))
import numpy as np, recurd
recurd.connect(sys.argv[1])
try:
    print(json.dumps(recurd.model(sys.argv[2]).predict(json.load(sys.stdin)).tolist()))
except recurd.NotFoundError as refusal:
    print(json.dumps(str(refusal)))
"""


def predict_without_keras(lab, user, name, x):
    token = lab.token(user).secret
    process = start_python(WITHOUT_KERAS, lab.daemon.addresses[-1], name, RECURD_TOKEN=token)
    printed, said = process.communicate(json.dumps(x), TIMEOUT_SECONDS)
    assert process.returncode == 0, said
    return json.loads(printed)


def test_after_a_kill_a_colleague_predicts_without_keras_and_a_stranger_cannot(make_lab):
    lab, x = make_lab(), small_data(70)[0]
    with lab.connect("author"):
        model = model_with_own_code()
        train(model)
        expected = model.predict(x, verbose=0)
        model.publish("forecast").share("colleague")
    lab.daemon.crash()
    lab.daemon.start()
    lab.admin.channel.close()
    with type(lab)(lab.daemon) as lab:
        found = predict_without_keras(lab, "colleague", "author/forecast", x.tolist())
        assert_same_bits([np.float32(found)], [expected])
        refusal = predict_without_keras(lab, "stranger", "author/forecast", x.tolist())
        assert "that is shared with you" in refusal


@pytest.mark.parametrize("transport", ["link", "grpc"])
def test_any_batch_size_and_length(transport, make_daemon, monkeypatch, device):
    monkeypatch.setenv("RECURD_SHARED_MEMORY", "1" if transport == "link" else "0")
    make_daemon(device=device).start().connect()
    model = small_model()
    train(model)
    published = republished(model)
    assert list(published.input_shapes.values()) == [(None, None, 3)]
    for rows, steps, batch_size in [(1, 5, None), (7, 11, None), (70, 2, 16), (300, 150, 290)]:
        x = RANDOM.standard_normal((rows, steps, 3))
        assert_close(published.predict(x, batch_size), model.predict(x, batch_size, verbose=0))
        assert_close(published(x), model.predict_on_batch(x))


def test_versions_keep_the_weights_that_they_were_published_with(connection):
    model, (x, _) = small_model(), small_data()
    results = []
    for number in (1, 2, 3):
        train(model)
        assert model.publish("model").version == number
        results.append(model.predict(x, verbose=0))
    assert not np.allclose(results[0], results[1])
    pinned = recurd.model("model", version=1)
    assert_same_bits([recurd.model("model").predict(x), pinned.predict(x)], results[::-2])
    recurd.model("model").delete()
    assert_same_bits([recurd.model("model").predict(x)], results[1:2])
    assert model.publish("model").version == 4
    assert [each.version for each in recurd.published_models()] == [1, 2, 4]
    pinned.delete(all_versions=True)
    assert recurd.published_models() == []
    with pytest.raises(recurd.NotFoundError, match="has been deleted"):
        pinned.predict(x)


def test_the_file_has_the_weights_and_nothing_of_the_optimizer(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    model = small_model()
    train(model)
    published = model.publish("model")
    [contents] = (each.read_bytes() for each in (daemon.state_dir / "models").iterdir())
    header = json.loads(contents[8 : 8 + struct.unpack_from("<Q", contents)[0]])
    assert published.size_bytes == len(contents)
    names = {*(each.storage.key for each in model.weights), "__graph__/1", "__note__"}
    assert header.keys() == {"__metadata__", *names}


def test_several_inputs_and_outputs_with_ids_and_masks(connection):
    words = recurd.Input((None,), dtype="int32", name="words")
    extra, flag = recurd.Input((1,), name="extra"), recurd.Input((1,), dtype="bool", name="flag")
    summary = layers.GRU(4)(layers.Embedding(9, 3, mask_zero=True)(words))
    scores = layers.Dense(3)(ops.where(flag, summary + extra, summary))
    outputs = {"scores": scores, "best": ops.argmax(scores, -1), "is_high": scores > 0}
    model = recurd.Model([words, extra, flag], outputs)
    x = [RANDOM.integers(9, size=(40, 6)), RANDOM.random((40, 1)), RANDOM.random((40, 1)) > 0.5]
    published, expected = republished(model), model.predict(x, verbose=0)
    assert_close(published.predict(x), expected)
    padded = np.pad(x[0], [(0, 0), (0, 5)])
    by_name = {"flag": x[2], "extra": x[1][:, 0], "words": padded}
    assert_close(published.predict(by_name), expected)
    assert_close(published.predict_on_batch(by_name), expected)

    for wrong, phrase in [
        (x[:2], r"Give \[words, extra, flag\]"),
        ([x[0] + 1, *x[1:]], r"words\[\d+, \d+\] is 9, but the Embedding has 9 rows"),
        ([x[0] + 0.5, *x[1:]], r"words\[0, 0\]"),
        ([x[0], x[1] * np.nan, x[2]], r"extra\[0, 0\] is nan"),
        ([x[0], x[0], x[2]], r"extra has shape \(None, 1\), but was given \(40, 6\)"),
        ([x[0][:3], *x[1:]], r"have \[3, 40, 40\] rows"),
        ([each[:0] for each in x], "above 0"),
    ]:
        for batch_size in (8, 64):
            with pytest.raises(recurd.InvalidArgumentError, match=phrase):
                published.predict(wrong, batch_size)


def test_each_caller_has_a_state_of_their_own_at_any_batch_size(connection):
    model, (x, _) = model_with_all_kinds_of_state(), small_data()
    train(model)
    first, second = republished(model), recurd.model("model")
    model.reset_states()
    expected = [model.predict(x, verbose=0) for _ in range(2)]
    assert not np.allclose(*expected)
    assert_close([first.predict(x), second.predict(x), first.predict(x)], [expected[0], *expected])
    with pytest.raises(recurd.InvalidArgumentError, match="batches of 4, but this batch has 1"):
        first(x[:1])
    for each in (model, first):
        each.reset_states()
    long = RANDOM.standard_normal((3, 9, 3))
    expected = model.predict(long, batch_size=1, verbose=0)
    assert_close(first.predict(long, batch_size=1), expected)
    # The author's states now have one row.
    assert_close(republished(model).predict(long), expected)


class Counter(layers.Layer):
    def build(self, shape):
        self.calls = self.add_weight(shape=(), dtype="int32", initializer="ones", trainable=False)

    def call(self, x):
        self.calls.assign_add(1)
        return x * ops.cast(self.calls, "float32")


def test_a_layers_own_state_starts_from_its_published_value(connection):
    model, x = recurd.Sequential([recurd.Input((1,)), Counter()]), np.ones((1, 1))
    assert model.predict_on_batch(x) == 2
    published = republished(model)
    assert [published(x), published(x), recurd.model("model")(x)] == [3, 4, 3]
    published.reset_states()
    assert [published(x), model.predict_on_batch(x)] == [3, 3]


def test_random_numbers_follow_only_the_callers_seed(connection):
    start = recurd.Input((64,))
    normalized = layers.BatchNormalization()(start, training=True)
    model = recurd.Model(start, layers.Dropout(0.5)(normalized, training=True))
    x = RANDOM.standard_normal((40, 64))
    first, second = republished(model, seed=1), recurd.model("model", seed=1)
    draws = [first.predict(x), first.predict(x), recurd.model("model").predict(x)]
    assert_same_bits([second.predict(x), second.predict(x)], draws[:2])
    assert len({(each == 0).tobytes() for each in draws}) == 3
    assert 0.4 < np.mean(draws[0] == 0) < 0.6


def test_a_batch_size_that_the_model_needs_is_kept(connection):
    mixing = layers.Lambda(lambda x: ops.matmul(np.ones((4, 4), "float32"), x))
    model = recurd.Sequential([recurd.Input((2,), batch_size=4), mixing])
    published, x = republished(model), RANDOM.random((8, 2))
    assert list(published.input_shapes.values()) == [(4, 2)]
    assert_close(published.predict(x), model.predict(x, verbose=0))


TEXTS = ["The cat sat.", "A dog, and a cat!", "unheard of"]


@pytest.mark.parametrize("mode", ["int", "tf_idf", "lookup"])
def test_a_model_that_takes_text(mode, make_lab):
    lab = make_lab()
    lab.connect("author")
    reader = (
        layers.StringLookup() if mode == "lookup" else layers.TextVectorization(output_mode=mode)
    )
    reader.adapt(TEXTS[:2])
    rest = [] if mode == "tf_idf" else [layers.Embedding(20, 3, mask_zero=True), layers.GRU(2)]
    model = recurd.Sequential([recurd.Input((1,), dtype="string"), reader, *rest, layers.Dense(1)])
    expected = model.predict(np.array(TEXTS, object)[:, None], verbose=0)
    assert_close(model.publish("text").predict(TEXTS), expected)
    assert_close(np.float32(predict_without_keras(lab, "author", "text", TEXTS)), expected)


def test_text_that_needs_the_authors_function_is_left_to_the_caller(connection):
    reader = layers.TextVectorization(standardize=str.upper, output_mode="count")
    reader.adapt(TEXTS)
    model = recurd.Sequential([recurd.Input((1,), dtype="string"), reader, layers.Dense(1)])
    with pytest.warns(UserWarning, match="calls a function of yours"):
        published = model.publish("model")
    expected = model.predict(np.array(TEXTS, object), verbose=0)
    assert_close(published.predict(np.array(reader(TEXTS))), expected)
    with pytest.raises(recurd.InvalidArgumentError, match="Turn words into ids"):
        published.predict(TEXTS)


def test_a_subclassed_model_and_a_signature(connection):
    class Tagger(recurd.Model):
        def __init__(self):
            super().__init__()
            self.table, self.reader = layers.Embedding(7, 3), layers.LSTM(2, return_state=True)

        def call(self, x):
            return *self.reader(self.table(x["ids"]) * x["gain"][:, None]), None

    model, x = Tagger(), {"ids": RANDOM.integers(7, size=(5, 4)), "gain": RANDOM.random((5, 3))}
    *expected, _ = model.predict(x, verbose=0)
    signature = {
        "ids": recurd.InputSpec(shape=(None, None), dtype="int32"),
        "gain": recurd.InputSpec(shape=(None, 3)),
    }
    for options in ({}, {"input_signature": [signature]}):
        found = model.publish("model", **options).predict(x)
        assert isinstance(found, tuple) and found[-1] is None
        assert_close(list(found[:-1]), expected)


def test_a_job_is_published_with_its_last_or_its_best_weights(connection, tmp_path):
    model, (x, y) = model_with_own_code(), small_data()
    first_is_best = recurd.callbacks.ModelCheckpoint(
        tmp_path / "best.weights.h5",
        "loss",
        save_best_only=True,
        save_weights_only=True,
        mode="max",
    )
    job = model.submit(x, y, name="to publish", epochs=4, callbacks=[first_is_best], verbose=0)
    job.wait(verbose=0)
    last, best = job.publish("model"), job.publish("model", best=True)
    expected = [each.predict(x, verbose=0) for each in (model, job.model(best=True))]
    job.delete()
    assert not np.allclose(*expected)
    assert_close([last.predict(x), best.predict(x)], expected)


def test_without_a_daemon_it_goes_to_one_that_outlasts_the_program():
    model, (x, _) = small_model(), small_data()
    expected = model.predict(x, verbose=0)
    model.publish("model")
    source = "import recurd; print(recurd.model('model').predict([[[0] * 3] * 5]).shape)"
    printed, said = start_python(source).communicate(timeout=TIMEOUT_SECONDS)
    assert printed == "(1, 1)\n", said
    assert_same_bits([recurd.model("model").predict(x)], [expected])


@pytest.mark.parametrize("transport", ["link", "grpc"])
def test_it_leaves_memory_when_idle_and_comes_back_unnoticed(transport, make_daemon, monkeypatch):
    monkeypatch.setenv("RECURD_SHARED_MEMORY", "1" if transport == "link" else "0")
    daemon = make_daemon("--lease", "300ms").start()
    with daemon.connect():
        model, (x, _) = small_model(), small_data(100)
        expected = model.predict(x, verbose=0)
        model.publish("model")
    connection, published = daemon.connect(), recurd.model("model")
    for rows in (100, 100, 32, 100):
        wait_until(lambda: connection.status().workspaces == 0, "it has left memory")
        assert_same_bits([published.predict(x[:rows])], [expected[:rows]])
    daemon.crash()
    daemon.start()
    assert_same_bits([published.predict(x)], [expected])
    assert list((daemon.state_dir / "workspaces").iterdir()) == []


def test_a_long_prediction_goes_on_after_a_restart(make_daemon, monkeypatch):
    daemon = make_daemon().start()
    daemon.connect()
    model, (x, _) = small_model(), small_data(3000)
    published, expected = republished(model), model.predict(x, 2, verbose=0)
    add, added = recurd._training.outputs.Outputs.add, []

    def restart_once(outputs, place, rows):
        add(outputs, place, rows)
        added.append(len(rows))
        if len(added) == 1:
            daemon.crash()
            daemon.start()

    x, expected = np.tile(x, (40, 1, 1)), np.tile(expected, (40, 1))
    monkeypatch.setattr("recurd._training.outputs.Outputs.add", restart_once)
    assert_same_bits([published.predict(x, 2)], [expected])
    assert sum(added) == len(x)


def test_threads_and_objects_do_not_disturb_each_other(connection):
    model, (x, _) = small_model(), small_data(200)
    shared, expected = republished(model), model.predict(x, verbose=0)
    callers = [shared, shared, recurd.model("model"), recurd.model("model")] * 4
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(lambda each: each.predict(x), callers)), [expected] * 16)


def test_mistakes_are_named(connection):
    model = small_model()
    for name in ("", "a/b", "two\nlines", "n" * 129, 7):
        with pytest.raises(recurd.InvalidArgumentError, match="name"):
            model.publish(name)
    with pytest.raises(recurd.NotFoundError, match='no model named "model"'):
        recurd.model("model")
    published = model.publish("model")
    with pytest.raises(recurd.NotFoundError, match="no version 2"):
        recurd.model("model", 2)
    with pytest.raises(recurd.InvalidArgumentError, match="names nobody"):
        published.share()
    with pytest.raises(recurd.Error, match=r"Call recurd\.model"):
        pickle.dumps(published)
