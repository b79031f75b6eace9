"""TensorFlow's own data sets beside Keras on recurd, in a process of their own."""

import subprocess
import sys

PROGRAM = """
import pytest, recurd, tensorflow as tf
from recurd import layers, ops

def mapped(function, rows):
    data = tf.data.Dataset.from_tensors(rows).map(function)
    [result] = data
    assert data.element_spec.is_compatible_with(result)
    return result.numpy().tolist()

ids = layers.StringLookup(vocabulary=["a", "é"])
letters = layers.StringLookup(vocabulary=["a", "é"], invert=True)
words = layers.TextVectorization(vocabulary=["a", "b"])
counts = layers.IntegerLookup(vocabulary=[7, 3], output_mode="count")

def spelled(text):
    return ids(tf.strings.unicode_split(text, "UTF-8"))

assert mapped(spelled, "éxa") == [2, 0, 1]
assert mapped(lambda x: spelled(x).to_tensor(-1), ["aé", "é"]) == [[1, 2], [2, -1]]
assert mapped(letters, [2, 1]) == ["é".encode(), b"a"]
assert mapped(words, ["b a c", "B"]) == [[3, 2, 1], [3, 0, 0]]
assert mapped(counts, [[3, 3, 5]]) == [[1, 0, 2]]
FeatureSpace = recurd.utils.FeatureSpace
bag = layers.TextVectorization(vocabulary=["a", "b"], output_mode="multi_hot")
space = FeatureSpace({"text": FeatureSpace.feature("string", bag, "float")})
assert ops.convert_to_numpy(space({"text": "a c"})).tolist() == [1, 1, 0]
with pytest.raises(recurd.UnsupportedError, match="to_tensor"):
    counts(tf.ragged.constant([[3], [7, 7]]))
with pytest.raises(recurd.UnsupportedError, match="recurd.compat"):
    mapped(ops.exp, [1.0])
"""


def test_layers_with_a_vocabulary_work_in_its_map(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM, "utf-8")
    subprocess.run([sys.executable, program], check=True)
