"""What programs that read text from images take from TensorFlow. Each runs on it and on recurd."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from keras_programs import numbered
from tape_cases import normal, tensorflow

LOGITS = 2 * normal(7, 3, 4)
STEPS = np.array([7, 5, 6], np.int32)


def images(keras):
    tf = tensorflow(keras)
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 4), dtype=np.uint8)
    colour = Image.fromarray(pixels)
    deep = Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for image in (*map(colour.convert, ("1", "L", "LA", "RGB", "RGBA")), deep):
            image.save(path := Path(folder, "a.png"))
            # To an image of one bit, TensorFlow adds an alpha of 1 in 255.
            for channels in (0, 1, 3) if image.mode == "1" else (0, 1, 3, 4):
                decoded = tf.io.decode_png(tf.io.read_file(str(path)), channels)
                floats = tf.image.convert_image_dtype(decoded, tf.float32)
                results[f"{image.mode}/{channels}"] = floats.numpy()
    colour.convert("RGB").quantize(9).save(palette := io.BytesIO(), "PNG")
    results["palette"] = tf.image.decode_png(palette.getvalue()).numpy()
    for method in ("bilinear", "nearest"):
        for size in ((3, 16), (10, 2), (5, 7)):
            x = normal(2, 5, 7, 3)
            results[f"{method}/{size}"] = tf.image.resize(x, size, method).numpy()
            first = keras.ops.image.resize(x, size, method, data_format="channels_first")
            results[f"{method}/{size}/first"] = first.numpy()
    return results


def sparse_loss(keras):
    """Rows have gaps, and the last class pads."""
    tf = tensorflow(keras)
    labels = tf.SparseTensor([[0, 0], [0, 2], [1, 3], [2, 1], [2, 2]], [1, 1, 0, 2, 3], [3, 4])
    logits = tf.Variable(LOGITS)
    with tf.GradientTape() as tape:
        losses = tf.compat.v1.nn.ctc_loss(labels, logits, STEPS)
        total = tf.reduce_sum(losses)
    return {"gradient": tape.gradient(total, logits).numpy(), "score/losses": losses.numpy()}


def decoders(keras):
    tf = tensorflow(keras)
    results = [
        tf.nn.ctc_greedy_decoder(LOGITS, STEPS),
        tf.nn.ctc_greedy_decoder(LOGITS, STEPS, merge_repeated=False, blank_index=0),
        tf.nn.ctc_greedy_decoder(LOGITS + np.float32([0, 0, 0, 50]), STEPS),
        tf.nn.ctc_beam_search_decoder(LOGITS, STEPS, beam_width=2000, top_paths=3),
        tf.compat.v1.nn.ctc_beam_search_decoder(LOGITS, STEPS, beam_width=2000, top_paths=3),
    ]
    paths = [each for decoded, _ in results for each in decoded]
    parts = [(x.indices, x.values, x.dense_shape, tf.sparse.to_dense(x, -1)) for x in paths]
    return {
        **numbered("path", [each.numpy() for part in parts for each in part]),
        **numbered("score", [scores.numpy() for _, scores in results]),
    }


def selections_and_segments(keras):
    tf = tensorflow(keras)
    x, ids = tf.constant(normal(4, 3, 2)), [2, 0, 2, -1]
    results = [
        tf.boolean_mask(x, x[..., 0] > 0),
        tf.boolean_mask(x, [True, False, True], axis=1),
        tf.boolean_mask(x, x > 9),
        tf.gather_nd(x, [[[3, 1]], [[0, 2]]]),
        tf.math.unsorted_segment_mean(x, ids, 3),
        tf.math.unsorted_segment_max(x, ids, 3),
        tf.math.unsorted_segment_min(x, ids, 3),
        tf.scan(lambda a, b: a / 2 + b, x),
        tf.scan(lambda a, b: a / 2 + b, x[:1]),
        tf.scan(lambda a, b: a / 2 + b, x, reverse=True),
        *tf.scan(lambda a, b: (a[1], a[0] + b), x, (x[0], x[1]), reverse=True),
    ]
    return numbered("result", [each.numpy() for each in results])


PROGRAMS = {
    each.__name__: each for each in (images, sparse_loss, decoders, selections_and_segments)
}
