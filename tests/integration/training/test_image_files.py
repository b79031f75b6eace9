"""Images and their labels, read in a data set. transcription_cases.py compares with TensorFlow."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops
from recurd.compat import tf

pytestmark = pytest.mark.usefixtures("connection")


@pytest.mark.dev_only
def test_a_data_set_reads_images_and_spells_labels(tmp_path):
    from PIL import Image

    Image.fromarray(np.uint8([[0, 204]])).convert("RGBA").save(tmp_path / "a.png")
    lookup = layers.StringLookup(vocabulary=["é", "b"])

    def read(path, text):
        image = tf.io.decode_png(tf.io.read_file(path), channels=1)
        return image, lookup(tf.strings.unicode_split(text, "UTF-8"))

    def scale(image, label):
        return ops.image.resize(tf.image.convert_image_dtype(image, tf.float32), (1, 4)), label

    files = tf.data.Dataset.from_tensor_slices(([str(tmp_path / "a.png")], ["bé?"]))
    [(image, label)] = files.map(read).map(scale)
    np.testing.assert_allclose(image, [[[0], [0.2], [0.6], [0.8]]], 1e-6)
    assert label.numpy().tolist() == [2, 1, 0]

    with pytest.raises(recurd.InvalidArgumentError, match="cannot decode"):
        tf.io.decode_png((tmp_path / "a.png").read_bytes()[:40])
    with pytest.raises(recurd.FileError, match=r"b\.png"):
        tf.io.read_file(tmp_path / "b.png")


def test_strings_are_joined():
    texts = [["a", "é"], ["", "c"]]
    assert tf.strings.reduce_join(texts).numpy() == "aéc".encode()
    assert tf.strings.reduce_join(texts, 0, True, "-").tolist() == [["a-", "é-c"]]


@pytest.mark.parametrize("option", [{"interpolation": "bicubic"}, {"antialias": True}])
def test_other_ways_to_resize_are_refused(option):
    with pytest.raises(recurd.UnsupportedError, match=next(iter(option))):
        ops.image.resize(np.ones((2, 2, 1)), (1, 1), **option)
