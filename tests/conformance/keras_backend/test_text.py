"""The text and lookup layers, with no TensorFlow. The values are worked out by hand."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers

from recurd.compat import tf
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError

# "a" comes three times, "b" twice and "c" once.
TEXTS = ["A b, a!", "b c", "a"]
# Of the unknown token, which takes the mean, and of a, b and c.
RARITY = np.log([(2 * 2 * 2.5) ** (1 / 3), 2, 2, 2.5])


def adapted(**options):
    layer = layers.TextVectorization(**options)
    layer.adapt(TEXTS)
    return layer


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.models.load_model(folder / "model.keras")


def test_one_string_gives_one_row():
    layer = adapted(output_sequence_length=4)
    assert layer.get_vocabulary() == ["", "[UNK]", "a", "b", "c"]
    assert layer("c z A").numpy().tolist() == [4, 1, 2, 0]
    assert layer(["c z A"]).numpy().tolist() == [[4, 1, 2, 0]]


@pytest.mark.parametrize(
    ("mode", "row"),
    [("multi_hot", [1, 1, 0, 1]), ("count", [1, 2, 0, 1]), ("tf_idf", RARITY * [1, 2, 0, 1])],
)
def test_the_modes_survive_saving(mode, row, tmp_path):
    model = keras.Sequential([keras.Input((1,), dtype="string"), adapted(output_mode=mode)])
    for each in (model, reloaded(model, tmp_path)):
        np.testing.assert_allclose(each.predict(np.array(["a z c a"]), verbose=0), [row], 1e-6)


@keras.saving.register_keras_serializable()
def without_tags(text):
    return tf.strings.regex_replace(tf.strings.lower(text), "<[^>]*>", " ")


def test_a_standardize_function_survives_saving(tmp_path):
    layer = layers.TextVectorization(standardize=without_tags, vocabulary=["a", "b"])
    model = reloaded(keras.Sequential([keras.Input((), dtype="string"), layer]), tmp_path)
    assert model(["B<br />A"]).numpy().tolist() == [[3, 2]]


@pytest.mark.parametrize("form", ["input", "no input", "nested", "data set"])
def test_a_model_trains_on_text_as_on_its_ids(form):
    def trained(first, *data):
        keras.utils.set_random_seed(1)
        rest = [layers.Embedding(5, 3, mask_zero=True), layers.GRU(2), layers.Dense(1)]
        model = keras.Sequential([*first, *rest])
        model.compile("sgd", "mse")
        return model.fit(*data, epochs=2, shuffle=False, verbose=0).history["loss"]

    y = np.array([[1.0], [0.0], [2.0]])
    expected = trained([keras.Input((None,))], np.array([[2, 3, 2], [3, 4, 0], [2, 0, 0]]), y)
    first, data = [keras.Input((1,), dtype="string"), adapted()], (np.array(TEXTS), y)
    if form == "no input":
        first = first[1:]
    elif form == "nested":
        first = [keras.Input((1,), dtype="string"), keras.Sequential(first)]
    elif form == "data set":
        data = (tf.data.Dataset.from_tensor_slices(data).batch(3),)
    np.testing.assert_allclose(trained(first, *data), expected, 1e-6)


def test_text_beside_numbers():
    word, number = keras.Input((1,), dtype="string", name="w"), keras.Input((1,), name="n")
    hot = layers.StringLookup(vocabulary=["x", "y"], output_mode="one_hot")(word)
    model = keras.Model([word, number], layers.Concatenate()([hot, number]))
    words, numbers = np.array(["y", "?"]), np.array([[5.0], [6.0]])
    for x in ([words, numbers], {"n": numbers, "w": words}):
        assert model.predict(x, verbose=0).tolist() == [[0, 0, 1, 5], [1, 0, 0, 6]]


def test_string_lookup_and_its_inverse(tmp_path):
    layer = layers.StringLookup(mask_token="")
    layer.adapt([["x", "\n"], ["x", ""]])
    model = reloaded(keras.Sequential([keras.Input((4,), dtype="string"), layer]), tmp_path)
    ids = model(np.array([["\n", "", "x", "?"]]))
    assert ids.numpy().tolist() == [[3, 0, 2, 1]]
    back = layers.StringLookup(vocabulary=layer.get_vocabulary(), mask_token="", invert=True)
    assert back(ids).numpy().tolist() == [[b"\n", b"", b"x", b"[UNK]"]]
    model.layers[0].adapt(["q"])
    assert model.layers[0].get_vocabulary() == ["", "[UNK]", "q"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 0, 1, 3, 0, 2]),
        ({"mask_token": 0, "num_oov_indices": 2}, [4, 0, 3, 5, 2, 4]),
        ({"output_mode": "count", "mask_token": 0}, [1, 1, 2, 1]),
        ({"output_mode": "multi_hot"}, [1, 1, 1, 1]),
        ({"output_mode": "one_hot"}, np.eye(4)[[2, 0, 1, 3, 0, 2]].tolist()),
        ({"output_mode": "tf_idf", "idf_weights": [1, 2, 6]}, [6, 1, 4, 6]),
        ({"invert": True}, [-1, -1, -1, 7, -1, -1]),
    ],
)
def test_integer_lookup_in_the_client_and_in_a_model(options, expected, tmp_path):
    layer = layers.IntegerLookup(vocabulary=[2**30 + 1, 7, 2], **options)
    x = np.array([[7, 0, 2**30 + 1, 2, -3, 7]])
    model = reloaded(keras.Sequential([keras.Input((6,), dtype="int64"), layer]), tmp_path)
    assert layer(x).numpy().tolist() == model.predict(x, verbose=0).tolist() == [expected]


def test_a_job_keeps_the_vocabulary():
    model = keras.Sequential([adapted(output_mode="count"), layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse")
    job = model.submit(TEXTS, np.ones((3, 1)), name="text", verbose=0)
    job.wait(verbose=0)
    np.testing.assert_allclose(job.model().predict(["c"], verbose=0), model.get_weights()[0][3:])


def test_an_embedding_takes_ids_from_integer_lookup():
    table = layers.Embedding(3, 1, weights=[np.array([[5.0], [6.0], [7.0]])])
    model = keras.Sequential([layers.IntegerLookup(vocabulary=[900, -4]), table])
    assert model.predict(np.array([[-4, 900, 12]]), verbose=0).ravel().tolist() == [7, 6, 5]


def test_a_model_sees_a_new_vocabulary():
    model = keras.Sequential([layers.IntegerLookup(vocabulary=[5, 6])])
    assert model.predict(np.array([[5]]), verbose=0) == 1
    model.layers[0].set_vocabulary([6, 5])
    assert model.predict(np.array([[5]]), verbose=0) == 2


def test_a_vocabulary_that_keras_saved_apart(tmp_path):
    model = keras.Sequential([keras.Input((), dtype="string"), adapted(output_mode="tf_idf")])
    model.save(tmp_path / "ours.keras")
    with zipfile.ZipFile(tmp_path / "ours.keras") as ours:
        files = {name: ours.read(name) for name in ours.namelist()}
    config = json.loads(files["config.json"])
    config["config"]["layers"][1]["config"] |= {"vocabulary": None, "idf_weights": None}
    files["config.json"] = json.dumps(config)
    files["assets/layers/text_vectorization/vocabulary.txt"] = "[UNK]\na\nb\nc"
    with zipfile.ZipFile(tmp_path / "theirs.keras", "w") as theirs:
        for name, contents in files.items():
            theirs.writestr(name, contents)
    loaded = keras.models.load_model(tmp_path / "theirs.keras")
    np.testing.assert_allclose(loaded(["c"]).numpy(), [RARITY * [0, 0, 0, 1]], 1e-6)


def test_refusals():
    with pytest.raises(FailedPreconditionError, match="no vocabulary"):
        layers.StringLookup()(["a"])
    with pytest.raises(InvalidArgumentError, match="'b' is not in the vocabulary"):
        layers.StringLookup(vocabulary=["a"], num_oov_indices=0)(["b"])
    with pytest.raises(InvalidArgumentError, match="whole numbers"):
        layers.IntegerLookup(vocabulary=[1])([1.5])
    with pytest.raises(UnsupportedError, match="num_oov_indices"):
        layers.StringLookup(num_oov_indices=2)
    with pytest.raises(UnsupportedError, match="ragged"):
        layers.TextVectorization(ragged=True)
    text = keras.Input((1,), dtype="string")
    with pytest.raises(UnsupportedError, match="exactly one"):
        keras.Model(text, [adapted()(text), adapted()(text)]).predict(np.array(TEXTS))
    with pytest.raises(InvalidArgumentError, match="takes strings"):
        keras.Model(text, adapted()(text)).predict(keras.ops.ones((2, 1)))
    subclassed = keras.Model()
    subclassed.words = adapted()
    with pytest.raises(UnsupportedError, match="no Input of text"):
        subclassed.predict(np.array(TEXTS))
    back = layers.StringLookup(vocabulary=["a"], invert=True)
    with pytest.raises(UnsupportedError, match="inside a step"):
        keras.Sequential([back]).predict(np.array([[1]]))
