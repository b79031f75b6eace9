"""Data that the user did not ask to store ends with their program, and stays out of backups."""

import time

import pytest

import recurd
from command_line import run, text
from harness import start_python, wait_until
from small_models import small_data, small_model
from test_uploads import Upload, identity, upload
from wire import Code, Wire, refused

pytestmark = pytest.mark.usefixtures("over_grpc")

LEASE_SECONDS = 1
X, Y = small_data(9001)
FIT = {"batch_size": 256, "epochs": 2, "verbose": 0}

FITS_AND_WAITS = """
import sys, numpy as np, recurd
x = np.random.rand(200_000, 1)
model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, -x, epochs=2, batch_size=4096, verbose=0)
del model
print(recurd.data.upload(np.arange(9)).dataset_id, flush=True)
sys.stdin.readline()
"""


@pytest.fixture
def daemon(make_daemon):
    return make_daemon("--lease", f"{LEASE_SECONDS}s").start()


def stored(directory):
    """The data sets that have left any file there."""
    return {each.name.partition("-")[2][:64] for each in directory.glob("datasets*/*")}


def outlast_a_lease():
    time.sleep(2.5 * LEASE_SECONDS)


@pytest.mark.parametrize("killed", [False, True])
def test_a_fits_data_lasts_as_long_as_its_program(killed, daemon):
    client = start_python(FITS_AND_WAITS, RECURD_ADDRESS=daemon.address)
    asked_for = client.stdout.readline().strip()
    outlast_a_lease()
    assert len(daemon.datasets()) == 3
    assert text("datasets", "--address", daemon.address).count("temporary") == 2
    if killed:
        client.kill()
    assert client.communicate("\n")[1] == ""
    wait_until(lambda: stored(daemon.state_dir) == {asked_for}, "the rest is deleted")


@pytest.mark.parametrize("stores_first", [False, True])
def test_what_the_user_has_stored_stays_though_a_fit_used_it(stores_first, daemon):
    with daemon.connect():
        kept = recurd.data.upload(X) if stores_first else None
        small_model().fit(X, Y, **FIT)
        kept = kept if stores_first else recurd.data.upload(X)
        assert len(daemon.datasets()) == 2
    wait_until(lambda: len(daemon.datasets()) < 2, "the targets are deleted")
    outlast_a_lease()
    assert stored(daemon.state_dir) == {kept.dataset_id}


def test_an_unfinished_upload_goes_too_but_not_while_it_is_under_way(daemon):
    with Wire(daemon.address) as wire:
        under_way = Upload(wire, "0" * 64, 1000, is_temporary=True)
        outlast_a_lease()
        assert len(daemon.datasets()) == 1
        under_way.call.cancel()
        wait_until(lambda: not stored(daemon.state_dir), "it is deleted")


def test_the_time_that_the_daemon_was_down_does_not_count(make_daemon):
    daemon = make_daemon("--lease", "3s").start()
    with Wire(daemon.address) as wire:
        Upload(wire, identity(b"data"), 4, is_temporary=True).finish(b"data")
    daemon.stop()
    time.sleep(3)
    with Wire(daemon.start().address) as wire:
        assert [each.is_temporary for each in wire.call("ListDatasets").datasets] == [True]
        wait_until(lambda: not stored(daemon.state_dir), "it is deleted")


def test_renewing_is_bounded_and_makes_nothing(daemon):
    with Wire(daemon.address) as wire:
        upload(wire, b"kept")
        ids = [identity(b"kept"), identity(b"absent")]
        assert wire.call("RenewDatasets", dataset_ids=ids).lease_seconds == LEASE_SECONDS
        assert list(daemon.state_dir.glob("datasets.leases/*")) == []
        with refused(Code.INVALID_ARGUMENT, "limit is 256"):
            wire.call("RenewDatasets", dataset_ids=ids[:1] * 257)
        with refused(Code.INVALID_ARGUMENT, "not a data set's id"):
            wire.call("RenewDatasets", dataset_ids=["../lock"])


def test_a_backup_and_the_daemon_keep_a_jobs_data_until_it_ends(daemon, make_daemon, tmp_path):
    with daemon.connect():
        small_model().submit(X, Y, name="a", **FIT | {"epochs": 10**6}).pause()
        for_job = set(daemon.datasets())
        asked_for = recurd.data.upload(Y[:9]).dataset_id
        small_model().fit(-X, -Y, **FIT)
        assert len(daemon.datasets()) == 5
        run("backup", tmp_path / "backup", "--state-dir", daemon.state_dir)
    assert stored(tmp_path / "backup") == for_job | {asked_for}

    restored = make_daemon("--lease", f"{LEASE_SECONDS}s")
    run("restore", tmp_path / "backup", "--state-dir", restored.state_dir)
    restored.start()
    outlast_a_lease()
    for each in (daemon, restored):
        assert stored(each.state_dir) == for_job | {asked_for}
        run("cancel", "a", "--address", each.address)
    for each in (daemon, restored):
        wait_until(lambda each=each: stored(each.state_dir) == {asked_for}, "it is deleted")
