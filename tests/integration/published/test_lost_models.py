"""A model that has gone is not mistaken for another, and a lost database takes no files along."""

import numpy as np
import pytest

import recurd
from small_models import small_data, small_model

X, _ = small_data(4)


def test_an_object_of_a_deleted_model_does_not_reach_its_successor(make_daemon):
    make_daemon().start().connect()
    stale, second = small_model(1).publish("forecast"), small_model(2)
    stale.delete()
    successor = second.publish("forecast")
    assert successor.version == stale.version
    for use in (lambda: stale.predict(X), stale.delete, lambda: stale.share(everyone=True)):
        with pytest.raises(recurd.NotFoundError, match="another has its name"):
            use()
    np.testing.assert_array_equal(successor.predict(X), second.predict(X, verbose=0))


def test_files_outlast_their_database_until_the_mark_is_deleted(make_daemon):
    daemon = make_daemon().start()
    with daemon.connect():
        small_model().publish("forecast")
    daemon.stop()
    [file] = (daemon.state_dir / "models").iterdir()
    for each in daemon.state_dir.glob("recurd.db*"):
        each.unlink()
    for _ in range(2):
        daemon.start().stop()
        assert file.exists()
    file.with_name("from-an-earlier-database").unlink()
    daemon.start().stop()
    assert not file.exists()
