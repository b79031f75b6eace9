"""Saving and loading within recurd: what comes back, where it goes, and when writing fails."""

import errno
import io
import os
import signal
import stat
import subprocess
import sys
import tempfile
import textwrap
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import recurd
from recurd import layers
from recurd._files import archive, transfer
from recurd._transport.workspace import Workspace
from recurd.saving import load_model
from small_models import assert_same_bits, small_model

pytestmark = [
    pytest.mark.dev_only,
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("connection"),
]

WHOLE = ["model.keras", "model.h5"]
EVERY = [*WHOLE, "model.weights.h5", "weights.hdf5"]

X = np.random.default_rng(0).standard_normal((8, 3, 2), np.float32)
Y = X.mean(axis=1)


def make(optimizer="adam", units=3, dropout=0.0):
    recurrent = layers.LSTM(units, dropout=dropout, recurrent_dropout=dropout, name="memory")
    stack = [recurd.Input((3, 2)), recurrent, layers.Dropout(dropout), layers.Dense(2, name="top")]
    model = recurd.Sequential(stack)
    model.compile(optimizer, "mse", metrics=["mae"])
    return model


def train(model, **options):
    return model.fit(X, Y, batch_size=4, epochs=2, shuffle=False, verbose=0, **options).history


def save(model, path, **options):
    (model.save_weights if "weights" in os.path.basename(path) else model.save)(path, **options)


def assert_equal(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_holds(path, weights):
    other = make()
    other.optimizer.build(other.trainable_weights)
    other.load_weights(path)
    assert_equal(other.get_weights(), weights)


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("optimizer", ["adam", "nadam", "rmsprop", "sgd"])
def test_a_resumed_run_equals_an_uninterrupted_one_even_with_dropout(optimizer, name, tmp_path):
    model = make(optimizer, dropout=0.3)
    train(model)
    model.optimizer.learning_rate = 0.02
    model.save(tmp_path / name)

    loaded = load_model(tmp_path / name)

    assert train(loaded) == train(model)
    assert_equal(loaded.get_weights(), model.get_weights())
    assert_equal(loaded.optimizer.get_weights(), model.optimizer.get_weights())


@pytest.mark.parametrize("name", WHOLE)
def test_the_optimizer_follows_the_layers_that_can_be_trained_when_it_is_saved(name, tmp_path):
    model = make()
    model.get_layer("memory").trainable = False
    train(model)
    model.get_layer("memory").trainable = True
    train(model)
    model.save(tmp_path / name)

    assert train(load_model(tmp_path / name)) == train(model)


@pytest.mark.parametrize("name", WHOLE)
def test_compiling_can_be_left_out_on_either_side(name, tmp_path):
    model = make()
    train(model)
    model.save(tmp_path / name)
    recurd.models.save_model(model, tmp_path / f"bare {name}", include_optimizer=False)

    for loaded in load_model(tmp_path / name, compile=False), load_model(tmp_path / f"bare {name}"):
        assert not loaded.compiled
        assert_equal(loaded.get_weights(), model.get_weights())
    assert (tmp_path / f"bare {name}").stat().st_size < (tmp_path / name).stat().st_size


def test_load_weights_sets_only_an_optimizer_that_is_built(tmp_path):
    model, path = make(dropout=0.3), tmp_path / "model.weights.h5"
    train(model)
    model.save_weights(path)
    other = make(recurd.optimizers.Adam(0.5), dropout=0.3)

    with pytest.warns(UserWarning, match=r"optimizer\.build"):
        other.load_weights(path)
    assert float(other.optimizer.learning_rate) == 0.5

    other.optimizer.build(other.trainable_weights)
    other.load_weights(path)
    assert train(other) == train(model)


@pytest.mark.parametrize("name", EVERY)
def test_model_checkpoint_writes_each_epoch(name, tmp_path):
    model, seen = make(), []
    pattern = tmp_path / "new" / f"{{epoch:02d}} {name}"
    checkpoint = recurd.callbacks.ModelCheckpoint(pattern, save_weights_only="weights" in name)
    note = recurd.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(model.get_weights()))

    train(model, callbacks=[checkpoint, note])

    assert sorted(os.listdir(tmp_path / "new")) == [f"01 {name}", f"02 {name}"]
    for epoch, weights in enumerate(seen, 1):
        assert_holds(str(pattern).format(epoch=epoch), weights)


@pytest.mark.parametrize("name", WHOLE)
def test_a_layer_shared_by_nested_models_comes_back_shared(name, tmp_path):
    shared, x = layers.Dense(2), recurd.Input((2,))
    model = recurd.Model(x, recurd.Sequential([shared])(shared(x)))
    model.save(tmp_path / name)

    for loaded in load_model(tmp_path / name), recurd.models.model_from_json(model.to_json()):
        assert loaded.layers[1] is loaded.layers[2].layers[0]
        loaded.set_weights(model.get_weights())
        assert_equal(loaded.predict_on_batch(Y), model.predict_on_batch(Y))


@pytest.mark.parametrize("name", WHOLE)
def test_an_anonymous_function_is_saved_as_its_layers_name(name, tmp_path):
    stack = [layers.Lambda(lambda x: x * x, name="square"), layers.Activation(lambda x: x * 2)]
    model = recurd.Sequential([recurd.Input((2,)), *stack])
    with pytest.warns(UserWarning, match=r"=\{'<lambda>': function, 'square': function\}"):
        model.save(tmp_path / name)

    with pytest.raises(recurd.UnsupportedError, match=r"custom_objects=\{'square': function\}"):
        load_model(tmp_path / name)
    loaded = load_model(tmp_path / name, {"square": lambda x: x * x, "<lambda>": lambda x: x * 2})
    np.testing.assert_array_equal(loaded.predict_on_batch(Y), Y * Y * 2)


@pytest.mark.parametrize("name", WHOLE)
def test_a_registered_subclass_needs_no_custom_objects(name, tmp_path, monkeypatch):
    monkeypatch.setattr("keras.src.saving.object_registration.GLOBAL_CUSTOM_OBJECTS", {})

    @recurd.saving.register_keras_serializable("tests")
    class Tagger(recurd.Model):
        def __init__(self, words):
            super().__init__()
            self.embedding, self.reader = layers.Embedding(words, 2), layers.GRU(2)

        def call(self, ids):
            return self.reader(self.embedding(ids))

    model, ids = Tagger(5), np.arange(24).reshape(8, 3) % 5
    model.compile("adam", "mse")
    model.train_on_batch(ids, Y)
    model.save(tmp_path / name)

    loaded = load_model(tmp_path / name)

    assert type(loaded) is Tagger
    for _ in range(2):
        assert loaded.train_on_batch(ids[:, :2], Y) == model.train_on_batch(ids[:, :2], Y)


class Scaled(recurd.Model):
    def __init__(self, inner=None, table=(0.0, 0.0), scale=1.0, **options):
        super().__init__(**options)
        self.inner, self.table, self.scale = inner or layers.Identity(), np.float32(table), scale

    def call(self, x):
        return self.inner(x) * self.scale + self.table


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("held", [dict, lambda: {"inner": layers.Dense(2), "table": Y[0]}])
def test_a_subclass_is_made_again_from_its_arguments(held, name, tmp_path):
    model = Scaled(scale=3.0, **held())
    expected = model.predict_on_batch(Y)
    model.save(tmp_path / name)
    assert_equal(load_model(tmp_path / name, {"Scaled": Scaled}).predict_on_batch(Y), expected)


@pytest.mark.parametrize("name", WHOLE)
def test_a_users_class_is_not_taken_for_ours_of_that_name(name, tmp_path):
    class Activation(layers.Layer):
        def call(self, x):
            return -x

    recurd.Sequential([recurd.Input((2,)), Activation()]).save(tmp_path / name)

    with pytest.raises(recurd.UnsupportedError, match=r"'Activation'.*custom_objects"):
        load_model(tmp_path / name)
    loaded = load_model(tmp_path / name, {"Activation": Activation})
    np.testing.assert_array_equal(loaded.predict_on_batch(Y), -Y)


@pytest.mark.parametrize("name", WHOLE)
def test_a_model_that_its_data_built_still_takes_other_lengths(name, tmp_path):
    model = recurd.Sequential([recurd.Sequential([layers.GRU(2)]), layers.Dense(1)])
    model.predict_on_batch(X)
    model.save(tmp_path / name)

    found = load_model(tmp_path / name).predict_on_batch(X[:, :2])
    np.testing.assert_array_equal(found, model.predict_on_batch(X[:, :2]))


@pytest.mark.parametrize("name", WHOLE)
def test_a_vocabulary_may_hold_any_character(name, tmp_path):
    texts, vectorizer = ["a\nb\r", "é \u2028"], layers.TextVectorization(split="character")
    vectorizer.adapt(texts)
    model = recurd.Sequential(
        [recurd.Input((), dtype="string"), vectorizer, layers.Embedding(9, 2)]
    )
    model.save(tmp_path / name)

    loaded = load_model(tmp_path / name)

    assert loaded.layers[0].get_vocabulary() == vectorizer.get_vocabulary()
    np.testing.assert_array_equal(loaded.predict_on_batch(texts), model.predict_on_batch(texts))


@pytest.mark.parametrize("name", WHOLE)
def test_bare_operations_are_loaded(name, tmp_path):
    x = recurd.Input((3, 2))
    model = recurd.Model(x, layers.Dense(1)(recurd.ops.sigmoid(x * 2 + x)[:, -1]))
    model.save(tmp_path / name)
    assert_equal(load_model(tmp_path / name).predict_on_batch(X), model.predict_on_batch(X))


@pytest.mark.parametrize("name", EVERY)
def test_a_small_model_moves_in_one_call(name, tmp_path, monkeypatch):
    model, calls = make(), []
    train(model)

    def count(method):
        original = getattr(Workspace, method)
        monkeypatch.setattr(Workspace, method, lambda *x: calls.append(method) or original(*x))

    count("read")
    count("write")
    save(model, tmp_path / name)
    model.load_weights(tmp_path / name)
    assert calls == ["read", "write"]


@pytest.mark.parametrize("name", EVERY)
def test_a_large_model_passes_through_the_client_in_groups(name, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "GROUP_BYTES", 1 << 20)

    def large():
        """Far larger than the eight messages that a stream may have in flight."""
        return recurd.Sequential(
            [recurd.Input((512,)), *(layers.Dense(512, use_bias=False) for _ in range(40))]
        )

    model, other = large(), large()
    model_bytes = 4 * model.count_params()
    make().save(tmp_path / "imports.keras")
    tracemalloc.start()
    try:
        save(model, tmp_path / name)
        if name in WHOLE:
            other = load_model(tmp_path / name)
        else:
            other.load_weights(tmp_path / name)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < model_bytes / 3
    assert_equal(other.get_weights(), model.get_weights())


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    "stem", ["a b/été 日本/", "x" * 235, os.fsdecode(b"\xe9 "), "-%s{}."], ids=range(4)
)
def test_any_path_will_do(stem, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make()
    model.optimizer.build(model.trainable_weights)
    save(model, stem + name)

    assert_holds(tmp_path / (stem + name), model.get_weights())
    assert len([each for each in tmp_path.rglob("*") if each.is_file()]) == 1


def test_large_weights_are_written_and_read_where_they_lie_in_the_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_WEIGHTS_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    model, path = small_model(), tmp_path / "model.keras"
    model.save(path)
    with zipfile.ZipFile(path) as members:
        assert members.testzip() is None
        weights = members.read("model.weights.h5")
    assert weights.startswith(b"\x89HDF")
    contents = path.read_bytes()
    for source in (path, io.BytesIO(contents)):
        assert_same_bits(load_model(source).get_weights(), model.get_weights())
    value = model.get_weights()[0].tobytes()
    path.write_bytes(contents.replace(value, value[::-1]))
    with pytest.raises(recurd.errors.InvalidArgumentError, match=r"damaged.*CRC"):
        load_model(path)


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make().save("~/model.keras")
    assert os.listdir(tmp_path) == ["model.keras"]
    assert load_model("~/model.keras").built


def test_contents_and_not_names_say_how_to_read(tmp_path):
    model = make()
    model.save(tmp_path / "model.h5")
    (tmp_path / "model.h5").rename(tmp_path / "model.keras")
    assert_equal(load_model(tmp_path / "model.keras").get_weights(), model.get_weights())


def test_permissions_and_links_are_as_if_it_were_written_in_place(tmp_path):
    path, link = tmp_path / "model.keras", tmp_path / "latest.keras"
    usual = os.umask(0o027)
    try:
        make().save(path)
    finally:
        os.umask(usual)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640

    path.chmod(0o604)
    link.symlink_to(path.name)
    make(units=4).save(link)

    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o604
    assert load_model(path).get_layer("memory").units == 4


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    model = make()
    (tmp_path / "folder.keras").mkdir()
    model.save(tmp_path / "old.keras")
    before = (tmp_path / "old.keras").read_bytes()
    for name, options, kind in [
        ("folder.keras", {}, IsADirectoryError),
        ("old.keras/new.keras", {}, NotADirectoryError),
        ("old.keras", {"overwrite": False}, FileExistsError),
    ]:
        with pytest.raises(kind) as failure:
            make().save(tmp_path / name, **options)
        assert failure.value.filename == str(tmp_path / name)
    assert (tmp_path / "old.keras").read_bytes() == before


@pytest.mark.parametrize(
    ("method", "name", "options", "message"),
    [
        ("save", "model", {}, r"add either a `\.keras` extension"),
        ("save_weights", "model.keras", {}, r"must end in `\.weights\.h5`"),
        ("save", "gs://bucket/model.keras", {}, "not a local path"),
        ("save", 3, {}, "`filepath` is a int"),
        ("save", "model.h5", {"save_format": "tf"}, "save_format"),
        ("save", "model.keras", {"zipped": False}, "zipped"),
        ("save_weights", "a.weights.h5", {"max_shard_size": 1}, "max_shard_size"),
    ],
)
def test_what_cannot_be_saved_is_refused(method, name, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        getattr(make(), method)(name, **options)
    assert not os.listdir()


def test_a_model_without_weights_yet(tmp_path):
    model = recurd.Sequential([layers.Dense(2)])
    for method in (model.save_weights, model.load_weights):
        with pytest.raises(recurd.InvalidArgumentError, match="not yet been built"):
            method(tmp_path / "model.weights.h5")
    with pytest.warns(UserWarning, match="only its structure"):
        model.save(tmp_path / "model.keras")
    assert load_model(tmp_path / "model.keras").predict_on_batch(Y).shape == (8, 2)


def test_a_layer_may_store_itself(tmp_path):
    class Own(layers.Dense):
        def save_own_variables(self, store):
            store["halved"] = self.kernel / 2

        def load_own_variables(self, store):
            self.kernel.assign(store["halved"] * 2)

        def save_assets(self, directory):
            Path(directory, "note").write_text("kept")

        def load_assets(self, directory):
            self.note = Path(directory, "note").read_text()

    model = recurd.Sequential([recurd.Input((2,)), Own(2)])
    model.save(tmp_path / "model.keras")
    loaded = load_model(tmp_path / "model.keras", {"Own": Own})
    assert_equal(loaded.get_weights(), model.get_weights())
    assert loaded.layers[0].note == "kept"


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("moment", ["write", "fsync"])
def test_ctrl_c_leaves_the_old_file(moment, name, tmp_path, monkeypatch):
    save(make(), tmp_path / name)
    before, real, signals = (tmp_path / name).read_bytes(), getattr(os, moment), [signal.SIGINT]

    def interrupted(*arguments):
        if signals:
            signal.raise_signal(signals.pop())
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, moment, interrupted)
        save(make(), tmp_path / name)

    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_bytes() == before


def test_a_full_disk_at_any_point_leaves_the_old_file(tmp_path):
    program = """
        import os, resource, sys
        from pathlib import Path
        from test_saving import EVERY, make, save

        for path in map(Path, EVERY):
            save(make(), path)
            before, model = path.read_bytes(), make()
            for limit in range(0, len(before) - 100, len(before) // 9):
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
                try:
                    save(model, path)
                    sys.exit(f"{path} was saved in {limit} bytes")
                except OSError as failure:
                    print(failure.errno, failure.filename)
                resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
                assert path.read_bytes() == before
    """
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")
    assert set(result.stdout.splitlines()) == {f"{errno.EFBIG} {name}" for name in EVERY}
    assert sorted(os.listdir(tmp_path)) == sorted(EVERY)
