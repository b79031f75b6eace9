"""ModelCheckpoint keeps the best model, even through epochs that have no score."""

import math

import pytest

from recurd.callbacks import LambdaCallback, ModelCheckpoint
from small_models import assert_same_bits, small_data, small_model


def test_an_epoch_without_validation_does_not_overwrite_the_best(connection, tmp_path):
    path, data = tmp_path / "best.weights.h5", small_data()
    keep = ModelCheckpoint(path, save_best_only=True, save_weights_only=True)
    options = {"validation_data": data, "validation_freq": 2, "verbose": 0}
    with pytest.warns(UserWarning, match="monitors `val_loss`"):
        small_model().fit(*data, epochs=3, callbacks=[keep], **options)
    best = small_model()
    best.fit(*data, epochs=2, **options)
    expected = best.get_weights()
    best.load_weights(path)
    assert_same_bits(best.get_weights(), expected)


def test_a_misspelt_score_still_leaves_the_last_model(connection, tmp_path):
    path, model, other = tmp_path / "best.weights.h5", small_model(), small_model(seed=1)
    keep = ModelCheckpoint(path, "vall_loss", save_best_only=True, save_weights_only=True)
    with pytest.warns(UserWarning, match="`vall_loss`, which is not among the scores: loss"):
        model.fit(*small_data(), epochs=2, callbacks=[keep], verbose=0)
    other.optimizer.build(other.trainable_weights)
    other.load_weights(path)
    assert_same_bits(other.get_weights(), model.get_weights())


def test_a_score_that_is_nan_is_never_the_best(connection, tmp_path):
    scores = [math.nan, 2, math.nan, 1, 3]
    scorer = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(loss=scores[epoch]))
    keep = ModelCheckpoint(tmp_path / "{epoch}.weights.h5", "loss", 0, True, True)
    small_model().fit(*small_data(), epochs=5, callbacks=[scorer, keep], verbose=0)
    assert sorted(each.name[0] for each in tmp_path.glob("*.h5")) == ["2", "4"]
