"""A data set that is damaged on the daemon's disk is never trained on."""

import hashlib
import os
import shutil

import numpy as np
import pytest

import recurd
from harness import wait_until
from lab import WireJob, find_job
from recurd.callbacks import LambdaCallback
from small_models import assert_same_bits, small_data, small_model
from test_uploads import MIB, Upload, upload
from wire import Adder, Code, Wire, outputs, refused, store_dataset

pytestmark = pytest.mark.usefixtures("over_grpc")
X, Y = small_data(9001)
FIT = {"batch_size": 256, "epochs": 3, "verbose": 0}


def flip(path, place=None):
    with path.open("r+b") as file:
        place = path.stat().st_size // 2 if place is None else place
        byte = os.pread(file.fileno(), 1, place)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 0x40]), place)


DAMAGE = {
    "flipped": flip,
    "last byte": lambda path: flip(path, path.stat().st_size - 1),
    "cut short": lambda path: os.truncate(path, 4096),
    "emptied": lambda path: os.truncate(path, 0),
    "grown": lambda path: os.truncate(path, path.stat().st_size + 1),
}


def checksum_files(daemon):
    return list(daemon.state_dir.glob("datasets.checksums/*"))


def make_as_first_release(daemon):
    """It stored the data sets and nothing beside them."""
    daemon.stop()
    for each in daemon.state_dir.glob("datasets.*"):
        shutil.rmtree(each)
    daemon.start()


def damage_all(daemon, damage=flip):
    assert len(daemon.datasets()) == 2
    for path in daemon.datasets().values():
        damage(path)


def assert_intact(daemon):
    files = daemon.datasets()
    found = [hashlib.sha256(each.read_bytes()).hexdigest() for each in files.values()]
    assert found == list(files) and len(found) == 2


def fit(x=X, y=Y, **options):
    model = small_model()
    return model.fit(x, y, **FIT, **options).history["loss"], model.get_weights()


def assert_same_fit(found, expected):
    assert_same_bits(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-6)


@pytest.fixture
def daemon(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    return daemon


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_fit_repairs_what_an_earlier_one_stored(damage, is_old, daemon):
    expected = fit()
    if is_old:
        make_as_first_release(daemon)
    damage_all(daemon, DAMAGE[damage])
    assert_same_fit(fit(), expected)
    assert_intact(daemon)
    assert "damaged" in daemon.log


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("damage", ["flipped", "cut short"])
def test_damage_during_a_fit_changes_nothing(damage, shuffle, daemon):
    expected = fit(shuffle=shuffle)
    hook = LambdaCallback(
        on_epoch_end=lambda epoch, logs: epoch < 2 and damage_all(daemon, DAMAGE[damage])
    )
    assert_same_fit(fit(shuffle=shuffle, callbacks=[hook]), expected)
    assert_intact(daemon)


def test_predict_and_evaluate_repair_an_array_that_the_user_stored(daemon):
    model, x, y = small_model(), recurd.data.upload(X), recurd.data.upload(Y)
    predicted, loss = model.predict(x, verbose=0), model.evaluate(x, y, verbose=0)
    flip(daemon.datasets()[x.dataset_id])
    assert_same_bits([model.predict(x, verbose=0)], [predicted])
    damage_all(daemon)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(loss, rel=1e-6)
    assert_intact(daemon)
    assert list(daemon.state_dir.glob("datasets.leases/*")) == []


def test_damage_to_the_checksums_alone_costs_no_upload(daemon):
    expected = fit()
    before = {name: path.stat().st_ino for name, path in daemon.datasets().items()}
    assert len(checksum_files(daemon)) == 2
    for path in checksum_files(daemon):
        flip(path)
    assert_same_fit(fit(), expected)
    assert {name: path.stat().st_ino for name, path in daemon.datasets().items()} == before
    assert "uploaded again" not in daemon.log


def job_weights(name):
    job = small_model().submit(X, Y, name=name, shuffle=False, **FIT)
    job.wait(verbose=0)
    return job.model().get_weights()


def test_submit_repairs_what_is_there(daemon):
    expected = job_weights("first")
    damage_all(daemon)
    daemon.connect()
    assert_same_bits(job_weights("second"), expected)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_job_stops_at_damage_and_goes_on_once_it_is_repaired(is_old, daemon):
    terms = FIT | {"epochs": 30, "shuffle": False}
    undisturbed = small_model()
    undisturbed.fit(X, Y, **terms)
    job = small_model().submit(X, Y, name="a", **terms)
    job.pause()
    if is_old:
        make_as_first_release(daemon)
    damage_all(daemon)
    job.resume()
    with pytest.raises(recurd.Error, match=r"damaged.*submitted it again"):
        job.wait(verbose=0)

    daemon.connect()
    job = small_model().submit(X, Y, name="a", **terms)
    job.resume()
    job.wait(verbose=0)
    assert_same_bits(job.model().get_weights(), undisturbed.get_weights())


def test_a_stream_refuses_an_old_data_set_that_is_damaged(daemon):
    with Wire(daemon.address) as wire:
        sound, damaged = (store_dataset(wire, each) for each in (X, Y))
    make_as_first_release(daemon)
    flip(daemon.datasets()[damaged])
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        assert outputs(wire.run(adder.id, adder.add([3]), dataset_ids=[sound])) == [3]
        with refused(Code.DATA_LOSS, f"{damaged} is damaged"):
            wire.run(adder.id, adder.add([4]), dataset_ids=[sound, damaged])


def test_an_old_data_set_that_is_sound_does_not_travel_again(daemon):
    data = os.urandom(MIB + 1)
    with Wire(daemon.address) as wire:
        upload(wire, data)
    make_as_first_release(daemon)
    with Wire(daemon.address) as wire:
        with refused(Code.INVALID_ARGUMENT, f"{len(data)} bytes, not 8"):
            Upload(wire, hashlib.sha256(data).hexdigest(), 8)
        assert upload(wire, data) == len(data)
    assert [each.stat().st_size for each in checksum_files(daemon)] == [8 + 4 * 1025]


def test_a_stream_keeps_its_lease_while_it_verifies_one(make_daemon):
    daemon = make_daemon("--lease", "1s").start()
    with Wire(daemon.address) as wire:
        dataset_id = store_dataset(wire, Y)
        os.truncate(daemon.datasets()[dataset_id], 1 << 40)
        stream = wire.stream(Adder(wire).id, [dataset_id])
        stream.send()
        # Responses are at least 50 ms apart, so these outlast the lease.
        stream.receive_until(lambda _: len(stream.responses) > 40)
        assert {each.applied.sequence for each in stream.responses} == {0}


def test_others_are_served_while_a_job_verifies_a_large_old_data_set(daemon):
    with Wire(daemon.address) as wire:
        job = WireJob(wire, "a")
        job.control("PAUSE")
    make_as_first_release(daemon)
    path = daemon.datasets()[job.dataset_id]
    os.truncate(path, 1 << 40)  # It has holes, and would take minutes to read.
    with Wire(daemon.address) as job.wire:
        job.control("RESUME")
        wait_until(lambda: checksum_files(daemon), "the worker has begun to read it")
        adder = Adder(job.wire)
        assert outputs(job.wire.run(adder.id, adder.add([3]))) == [3]
        assert checksum_files(daemon)[0].suffix == ".partial"
        job.control("PAUSE")
        assert checksum_files(daemon) == []
        assert find_job(job.wire, "a").reason == ""
