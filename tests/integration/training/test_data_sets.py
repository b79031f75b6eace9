"""Data sets of windows and of text, and `tf.strings`. The values are worked out by hand."""

import numpy as np
import pytest

import recurd
from recurd.compat import tf

Dataset = tf.data.Dataset


def listed(data_set):
    return [each.tolist() for each in data_set.as_numpy_iterator()]


def test_windows_of_a_series_are_a_data_set(connection):
    windows = recurd.utils.timeseries_dataset_from_array(np.arange(6.0), None, 3, batch_size=3)
    assert windows.element_spec == tf.TensorSpec((None, 3), tf.float64)
    first = windows.take(1)
    for _ in range(2):
        (batch,) = first
        assert batch.numpy().tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert isinstance(batch, np.ndarray)
    assert isinstance(batch.mean(), float)
    pairs = Dataset.zip((windows, windows.map(lambda each: each[:, 1:])))
    assert [each.shape for each in pairs.element_spec] == [(None, 3), (None, 2)]
    assert list(pairs)[1][1].numpy().tolist() == [[4, 5]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": 2}, [[0, 1], [2, 3], [4]]),
        ({"size": 3, "shift": 1, "drop_remainder": True}, [[0, 1, 2], [1, 2, 3], [2, 3, 4]]),
        ({"size": 2, "shift": 2, "stride": 2}, [[0, 2], [2, 4], [4]]),
        ({"size": 1, "shift": 3}, [[0], [3]]),
    ],
)
def test_window_and_flat_map(options, expected):
    windows = Dataset.range(5).window(**options)
    assert len(windows) == len(expected)
    assert listed(windows.flat_map(lambda each: each.batch(3))) == expected


def test_windows_of_pairs_are_pairs_of_windows():
    windows = Dataset.from_tensor_slices(([1, 2], [3, 4])).window(2)
    seconds = windows.flat_map(lambda _, y: y.batch(2, drop_remainder=True))
    assert listed(seconds) == [[3, 4]]
    assert seconds.element_spec.shape == (2,)
    with pytest.raises(recurd.InvalidArgumentError, match="not a data set"):
        list(windows.flat_map(lambda x, y: 1))


def test_concatenate_and_whole_numbers_as_padded_shapes():
    rows = Dataset.from_tensor_slices([[1]]).concatenate(Dataset.from_tensor_slices([[2, 3]]))
    assert (len(rows), rows.element_spec.shape) == (2, (None,))
    padded = Dataset.zip((rows, rows)).padded_batch(2, padded_shapes=(3, -1))
    assert [each.shape for each in padded.element_spec] == [(None, 3), (None, None)]
    x, y = next(padded.as_numpy_iterator())
    assert (x.tolist(), y.tolist()) == ([[1, 0, 0], [2, 3, 0]], [[1, 0], [2, 3]])


def test_timeseries_generator():
    make = recurd.preprocessing.sequence.TimeseriesGenerator
    batches = make(np.arange(10), -np.arange(10), 4, 2, 2, reverse=True, batch_size=2)
    assert [(x.tolist(), y.tolist()) for x, y in batches] == [
        ([[2, 0], [4, 2]], [-4, -6]),
        ([[6, 4]], [-8]),
    ]
    with pytest.raises(ValueError, match="no part of the sequence"):
        make([1, 2, 3], [1, 2, 3], 3)


def test_text_files_are_split_without_overlap(tmp_path):
    for number in range(8):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[number % 2] / f"{number}.txt").write_text(f"{number} and more")
    read = recurd.utils.text_dataset_from_directory
    parts = read(tmp_path, max_length=1, validation_split=0.25, subset="both", seed=3)
    assert parts[0].class_names == ["a", "b"]
    found = [list(zip(x.numpy(), y.numpy(), strict=True)) for part in parts for x, y in part]
    assert list(map(len, found)) == [6, 2]
    assert sorted(found[0] + found[1]) == [(b"%d" % each, each % 2) for each in range(8)]
    with pytest.raises(recurd.InvalidArgumentError, match="`seed`"):
        read(tmp_path, validation_split=0.25, subset="training")


@pytest.mark.parametrize(
    ("text", "pattern", "rewrite", "expected"),
    [
        ("a.b!", "[[:punct:]]", r" \0", "a .b !"),
        ("ab", "(a)(b)", r"\2\1\\", "ba\\"),
        ("a\n", "a$", "", "a\n"),
        ("é$", r"[^\w$]", "?", "?$"),
        ("axb", "x*", "-", "-a-b-"),
    ],
)
def test_regex_replace_follows_re2(text, pattern, rewrite, expected):
    assert tf.strings.regex_replace(text, pattern, rewrite) == expected


def test_text_goes_through_map():
    assert tf.strings.lower(["ÉA"]).numpy().tolist() == ["Éa".encode()]
    layer = recurd.layers.TextVectorization(standardize=tf.strings.lower, vocabulary=["a", "b"])
    assert layer("B a").numpy().tolist() == [3, 2]
    texts = Dataset.from_tensor_slices(["B a"])
    assert listed(texts.map(layer)) == [[3, 2]]
    assert texts.map(layer).element_spec.shape == (None,)
    assert listed(texts.map(lambda text: layer(tf.expand_dims(text, -1)))) == [[[3, 2]]]
