"""Keras's functions that make data sets, with no TensorFlow, and `fit` on what they give."""

import keras
import numpy as np
import pytest

SERIES = np.arange(7, dtype="float32")[:, None]


def windows():
    return keras.utils.timeseries_dataset_from_array(SERIES[:-1], SERIES[3:], 3, batch_size=2)


def mapped():
    whole = keras.preprocessing.timeseries_dataset_from_array(SERIES, None, 4, batch_size=2)
    return whole.map(lambda each: (each[:, :3], each[:, 3])).prefetch(1)


def generated():
    return keras.preprocessing.sequence.TimeseriesGenerator(SERIES, SERIES, 3, batch_size=2)


def summing():
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((3, 1)), keras.layers.Flatten(), dense])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    return model


@pytest.mark.parametrize("batches", [windows, mapped, generated])
def test_fit_and_predict_take_windows(batches):
    # The sums are 3, 6, 9 and 12, and the targets 3, 4, 5 and 6.
    assert summing().fit(batches(), epochs=2, verbose=0).history["loss"] == [3, 3]
    assert summing().predict(batches(), verbose=0).ravel().tolist() == [3, 6, 9, 12]


@pytest.mark.parametrize("batches", [windows, mapped, generated])
def test_normalization_adapts_to_batches(batches):
    layer = keras.layers.Normalization()
    layer.adapt(batches())
    # The windows hold 0 and 5 once, 1 and 4 twice, and 2 and 3 three times.
    np.testing.assert_allclose(np.ravel(layer.get_weights()[:2]), [2.5, 23 / 12], 1e-6)


def test_a_job_takes_windows_so_the_daemon_makes_them():
    job = summing().submit(windows().prefetch(1), epochs=2, name="windows", verbose=0)
    assert job.wait(verbose=0).history["loss"] == [3, 3]


def test_text_files_reach_a_model(tmp_path):
    for name, text in {"neg/1.txt": "bad", "pos/1.txt": "good", "pos/2.txt": "good good"}.items():
        (tmp_path / "texts" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "texts" / name).write_text(text)
    texts = keras.utils.text_dataset_from_directory(tmp_path / "texts", label_mode="binary")
    layer = keras.layers.TextVectorization(output_mode="count")
    layer.adapt(texts)
    assert layer.get_vocabulary() == ["[UNK]", "good", "bad"]
    model = keras.Sequential([layer, keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mae")
    assert model.evaluate(texts, verbose=0) == pytest.approx(2 / 3)
    counts = texts.map(lambda text, label: (layer(text), label))
    assert [each.shape for each in counts.element_spec] == [(None, 3), (None, 1)]
