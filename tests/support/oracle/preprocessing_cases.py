"""Initializers and preprocessing in programs that run unchanged on Keras and on recurd."""

import json
from functools import partial

import numpy as np

TEXTS = [
    "The cat sat on the mat.",
    "It's a DOG's life; the dog says so!",
    "",
    "naïve Café\tau-lait\n\nthe  end",
    "ÉCOLE école [UNK] a a a\N{NO-BREAK SPACE}b",
]
OTHER_TEXTS = ["the unseen cat, the END", "?!", "dog's dog dogs"]

INITIALIZERS = {
    "Zeros": {},
    "Ones": {},
    "Constant": {"value": 0.25},
    "Identity": {},
    "Orthogonal": {"gain": 2.0},
    "RandomUniform": {"minval": -1.0, "maxval": 3.0},
    "RandomNormal": {"mean": 0.1},
    "TruncatedNormal": {"mean": 1.0, "stddev": 2.0},
    "VarianceScaling": {"scale": 3.0, "mode": "fan_out", "distribution": "untruncated_normal"},
    **{f"{who}{kind}": {} for who in ("Glorot", "He", "Lecun") for kind in ("Normal", "Uniform")},
}


def initializer_program(keras, kind):
    initializer = getattr(keras.initializers, kind)(**INITIALIZERS[kind])
    found = {}
    for shape in [(150, 900), *([] if kind == "Identity" else [(5, 300, 90)])]:
        values = np.asarray(initializer(shape))
        assert values.dtype == np.float32 and values.shape == shape
        found[f"quantiles/{len(shape)}"] = np.quantile(values, [0.01, 0.1, 0.3, 0.6, 0.9, 0.99])
    return found


VECTORIZERS = {
    "defaults": {},
    "fixed_length": {"max_tokens": 6, "output_sequence_length": 4},
    "characters": {"split": "character", "standardize": "lower"},
    "whole": {"split": None, "standardize": None, "output_mode": "multi_hot"},
    "multi_hot": {"output_mode": "multi_hot", "max_tokens": 40, "pad_to_max_tokens": True},
    "bigrams": {"output_mode": "count", "ngrams": 2, "standardize": "strip_punctuation"},
    "some_ngrams": {"ngrams": (3, 1)},
    "tf_idf": {"output_mode": "tf_idf", "max_tokens": 9},
    "given": {"vocabulary": ["dog", "the", "cat"]},
    "given_idf": {"vocabulary": ["dog", "the"], "idf_weights": [2.0, 0.5], "output_mode": "tf_idf"},
}


def vectorizer_program(keras, options):
    layer = keras.layers.TextVectorization(name="words", **options)
    if "vocabulary" not in options:
        layer.adapt(TEXTS)
    texts = [[text] for text in TEXTS + OTHER_TEXTS]
    return {
        "vocabulary": json.dumps([layer.get_vocabulary(), layer.get_vocabulary(False)]),
        "encoded": layer(texts),
        "one_text": layer(OTHER_TEXTS[0]),
    }


def text_model_program(keras):
    words = keras.layers.TextVectorization(output_sequence_length=5)
    words.adapt(TEXTS)
    table = np.random.default_rng(0).standard_normal((words.vocabulary_size(), 3))
    first = [keras.Input((1,), dtype="string"), words]
    embed = keras.layers.Embedding(*table.shape, keras.initializers.Constant(table))
    model = keras.Sequential([*first, embed, keras.layers.GlobalAveragePooling1D()])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    x = np.array(TEXTS + OTHER_TEXTS, dtype=object)
    history = model.fit(x, np.ones((len(x), 3)), 3, epochs=2, shuffle=False, verbose=0)
    return {"losses": np.array(history.history["loss"]), "predictions": model.predict(x, verbose=0)}


PROGRAMS = {
    **{f"initializer_{kind}": partial(initializer_program, kind=kind) for kind in INITIALIZERS},
    **{f"vectorizer_{k}": partial(vectorizer_program, options=v) for k, v in VECTORIZERS.items()},
    "text_model": text_model_program,
}
