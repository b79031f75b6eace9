"""What each release stored still opens. system/releases runs the programs of its manual."""

import json
import subprocess
import tarfile

import numpy as np
import pytest

import recurd
from harness import binary
from lab import Lab
from record import EPOCHS, FIT, MODEL_FILES, RELEASES, X, Y, make_model, predictions
from scraping import series_names
from wire import floats

assert RELEASES
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.name)


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


def test_prometheus_keeps_its_series(expected, make_daemon):
    daemon = make_daemon("--http-listen", "127.0.0.1:0").start()
    daemon.connect().doctor()
    assert set(expected["series"]) <= set(series_names(daemon))


@pytest.mark.filterwarnings("ignore:On Keras's other back ends", "ignore:The optimizer's state")
@pytest.mark.parametrize("name", MODEL_FILES)
def test_a_model_file_opens(name, release, expected, connection):
    if "weights" in name:
        model = make_model()
        model.load_weights(release / name)
    else:
        model = recurd.models.load_model(release / name)
    np.testing.assert_allclose(predictions(model), expected["saved"], atol=1e-6)
    model.fit(X, Y, **FIT)
    # As in Keras, an optimizer that is not yet built takes nothing from a file of weights.
    assert int(model.optimizer.iterations.numpy()) == (4 if "weights" in name else 12)


@pytest.mark.parametrize("kind", ["state", "backup", "state, by way of a backup"])
def test_a_state_directory_opens_whole(kind, release, expected, make_daemon):
    flags = ["--listen", "127.0.0.1:0", "--retention", "never", "--job-retention", "never"]
    daemon = make_daemon(*flags)
    with tarfile.open(release / "stored.tar.xz") as archive:
        members = [each for each in archive if each.name.startswith(kind.split(",")[0])]
        archive.extractall(daemon.directory, members, filter="data")
    backup = daemon.directory / "backup"
    if "by way of" in kind:
        old = daemon.state_dir.rename(daemon.directory / "old")
        subprocess.run([binary(), "backup", backup, "--state-dir", old], check=True)
    if "backup" in kind:
        command = ["restore", backup, "--state-dir", daemon.state_dir, "--keep-tokens", backup]
        subprocess.run([binary(), *command], check=True)
    with Lab(daemon.start()) as lab, recurd.connect(daemon.addresses[-1], expected["token"]):
        wire = lab.with_token(expected["token"])
        added = wire.predict(expected["workspace"], expected["graph"], floats([4]))
        assert added.outputs[0].data == floats([1 + 2 + 3 + 4])
        assert expected["dataset"] in [each.id for each in wire.call("ListDatasets").datasets]
        assert wire.call("GetUsage").users[0].device_seconds > 0

        assert 0 < recurd.job("paused").epoch < EPOCHS
        recurd.job("paused").resume()
        for job in map(recurd.job, ["finished", "paused"]):
            losses = job.wait(verbose=0).history["loss"]
            # Another processor rounds otherwise, over a thousand steps.
            np.testing.assert_allclose(losses[:: EPOCHS // 10], expected["losses"], atol=1e-3)
            np.testing.assert_allclose(predictions(job.model()), expected["trained"], atol=1e-3)
            assert int(job.model().optimizer.iterations) == 3 * EPOCHS
            assert job.step_history()[-1]["step"] == 3 * EPOCHS

        table = recurd.jobs().to_dataframe().set_index("name")
        for name in ("finished", "paused"):
            for score in ("loss", "val_loss"):
                values = recurd.job(name).history[score]
                assert table.loc[name, f"best_{score}"] == min(values)
                assert table.loc[name, f"last_{score}"] == values[-1]

        recurd.job("finished").publish("forecast")
        np.testing.assert_allclose(
            predictions(recurd.model("forecast")), expected["trained"], atol=1e-3
        )
