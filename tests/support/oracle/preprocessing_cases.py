"""Initializers and preprocessing in programs that run unchanged on Keras and on recurd."""

import importlib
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
    found = {"config": keras.initializers.serialize(initializer)}
    for shape in [(150, 900), *([] if kind == "Identity" else [(5, 300, 90)])]:
        values = np.asarray(initializer(shape))
        assert values.dtype == np.float32 and values.shape == shape
        found[f"quantiles/{len(shape)}"] = np.quantile(values, [0.01, 0.1, 0.3, 0.6, 0.9, 0.99])
    return found


def arrays_program(keras):
    pad, ragged = keras.utils.pad_sequences, [[1, 2, 3, 4], [], [5], (6, 7), np.array([8, 9, 1])]
    found = {
        f"pad/{maxlen}/{padding}/{truncating}": pad(
            ragged, maxlen, "int64", padding, truncating, -1
        )
        for maxlen in (None, 2, 5)
        for padding in ("pre", "post")
        for truncating in ("pre", "post")
    }
    matrix = np.array([[3.0, -4, 0], [0, 0, 0], [1, 2, 2]])
    return found | {
        "pad/defaults": keras.preprocessing.sequence.pad_sequences([[1.9], [2.5, 3]]),
        "pad/vectors": pad([[], [[1.5, 2]], [[3, 4], [5, 6]]], dtype="float32"),
        "pad/words": json.dumps(pad([["a"], ["bb", "c"]], dtype=object, value="-").tolist()),
        "one_hot/scalar": keras.utils.to_categorical(2, 4),
        "one_hot/floats": keras.utils.to_categorical([0.0, 3.0, 1.0]),
        "one_hot/column": keras.utils.to_categorical(np.array([[1], [0]], "uint8"), num_classes=3),
        "one_hot/steps": keras.utils.to_categorical([[1, 2], [0, 2]]),
        "normalize/rows": keras.utils.normalize(matrix),
        "normalize/sums": keras.utils.normalize(matrix[:2], axis=1, order=1),
    }


TOKENIZERS = {
    "defaults": {},
    "few_words": {"num_words": 5},
    "unknown": {"num_words": 6, "oov_token": "<?>"},
    "characters": {"char_level": True, "lower": False},
    "split": {"split": "a", "filters": " "},
}


def tokenizer_program(keras, options):
    # Keras 3 keeps this module only for tf.keras.
    parent = "keras.src.legacy" if keras.__name__ == "keras" else keras.__name__
    text = importlib.import_module(f"{parent}.preprocessing.text")
    first = text.Tokenizer(**options)
    first.fit_on_texts(TEXTS[:2])
    first.fit_on_texts([*TEXTS[2:], ["Ready", "made"]])
    tokenizer = text.tokenizer_from_json(first.to_json())
    sequences = tokenizer.texts_to_sequences(TEXTS + OTHER_TEXTS)
    config = json.loads(tokenizer.to_json())["config"]
    tables = {
        key: json.loads(config.pop(key)) for key in list(config) if "{" in str(config[key])[:1]
    }
    texts = tokenizer.sequences_to_texts([*sequences, [0, 1, 7, 999]])
    hashed = text.hashing_trick(TEXTS[1], 50, "md5")
    found = {"all": json.dumps([sequences, texts, config, tables, hashed], sort_keys=True)}
    modes = ("binary", "count", "freq", "tfidf")
    return found | {mode: tokenizer.texts_to_matrix(OTHER_TEXTS, mode) for mode in modes}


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
    config = {key: value for key, value in layer.get_config().items() if key != "dtype"}
    return {
        "vocabulary": json.dumps([layer.get_vocabulary(), layer.get_vocabulary(False)]),
        "settings": json.dumps(config, sort_keys=True),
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
    **{f"tokenizer_{k}": partial(tokenizer_program, options=v) for k, v in TOKENIZERS.items()},
    **{f"vectorizer_{k}": partial(vectorizer_program, options=v) for k, v in VECTORIZERS.items()},
    "arrays": arrays_program,
    "text_model": text_model_program,
}
