"""Data sets on the daemon's disk: uploading, resuming, the quota, and a disk that is full."""

import hashlib
import os
import queue
import resource
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from harness import TIMEOUT_SECONDS, wait_until
from recurd.v1.dataset_pb2 import DeleteDatasetRequest, UploadDatasetRequest, UploadDatasetResponse
from wire import SERVICE, Code, Wire, declaration, refused, store_dataset

MIB = 1 << 20
PIECE_BYTES = 500_000


def identity(data):
    return hashlib.sha256(data).hexdigest()


class Upload:
    def __init__(self, wire, dataset_id, size, **first):
        self._outbox = queue.SimpleQueue()
        self._outbox.put(UploadDatasetRequest(dataset_id=dataset_id, size_bytes=size, **first))
        method = wire.channel.stream_stream(
            SERVICE + "UploadDataset",
            UploadDatasetRequest.SerializeToString,
            UploadDatasetResponse.FromString,
        )
        self.call = method(iter(self._outbox.get, None), timeout=TIMEOUT_SECONDS)
        self.call.add_done_callback(lambda _: self._outbox.put(None))
        self.stored = next(self.call).stored_bytes

    def send(self, data):
        for at in range(0, len(data), PIECE_BYTES):
            self._outbox.put(UploadDatasetRequest(data=data[at : at + PIECE_BYTES]))

    def finish(self, data=b""):
        self.send(data)
        self._outbox.put(None)
        return [response.stored_bytes for response in self.call]


def upload(wire, data):
    """Returns how much the daemon had already."""
    call = Upload(wire, identity(data), len(data))
    assert call.finish(data[call.stored :]) == [len(data)] * (call.stored < len(data))
    return call.stored


def delete(wire, data):
    request = DeleteDatasetRequest(dataset_id=identity(data))
    wire.call_with_bytes("DeleteDataset", request.SerializeToString())


def files(daemon):
    return set(daemon.datasets())


def test_a_data_set_travels_once_and_outlasts_the_daemon(make_daemon):
    daemon, data = make_daemon().start(), os.urandom(40 * MIB + 3)
    with Wire(daemon.address) as wire:
        assert upload(wire, data) == 0
    daemon.stop()
    assert daemon.datasets()[identity(data)].read_bytes() == data
    with Wire(daemon.start().address) as wire:
        assert wire.call("GetStatus").dataset_bytes == upload(wire, data) == len(data)
        delete(wire, data)
        assert wire.call("GetStatus").dataset_bytes == 0
        with refused(Code.NOT_FOUND, identity(data)):
            delete(wire, data)


@pytest.mark.parametrize("how", ["ended", "cancelled", "killed"])
def test_an_upload_that_was_cut_short_goes_on(how, make_daemon):
    daemon, data = make_daemon().start(), os.urandom(3 * MIB)
    with Wire(daemon.address) as wire:
        first = Upload(wire, identity(data), len(data))
        first.send(data[:MIB])
        partial = daemon.datasets()[f"{identity(data)}.{len(data)}.partial"]
        wait_until(lambda: partial.stat().st_size == MIB, "the first part is stored")
        with refused(Code.RESOURCE_EXHAUSTED, "Another call is uploading"):
            upload(wire, data)
        with refused(Code.FAILED_PRECONDITION, "is using"):
            delete(wire, data)
        if how == "ended":
            with refused(Code.INVALID_ARGUMENT, f"after {MIB} of {len(data)} bytes"):
                first.finish()
        elif how == "cancelled":
            first.call.cancel()
            uses = lambda: {use.name: use.bytes for use in wire.call("GetStatus").host_memory.uses}  # noqa: E731
            wait_until(lambda: uses()["streams"] == 0, "the call is gone")
        else:
            daemon.kill()
            daemon.start()
    with Wire(daemon.address) as wire:
        assert upload(wire, data) == MIB
    assert files(daemon) == {identity(data)}
    assert daemon.datasets()[identity(data)].read_bytes() == data


def test_bad_uploads_are_refused_and_leave_no_data_set(make_daemon):
    daemon, data = make_daemon().start(), b"some data"
    with Wire(daemon.address) as wire:
        for name in ["", "../lock", identity(data).upper(), identity(data) + "0"]:
            with refused(Code.INVALID_ARGUMENT, "not a data set's id"):
                Upload(wire, name, 9)
        with refused(Code.INVALID_ARGUMENT, "empty"):
            Upload(wire, identity(b""), 0)
        with refused(Code.INVALID_ARGUMENT, "first message"):
            Upload(wire, identity(data), 9, data=data)
        with refused(Code.RESOURCE_EXHAUSTED, "quota"):
            Upload(wire, identity(data), 2**64 - 1)
        with refused(Code.DATA_LOSS, identity(b"more data")):
            Upload(wire, identity(data), 9).finish(b"more data")
        assert files(daemon) == set()
        with refused(Code.INVALID_ARGUMENT, "past its size"):
            Upload(wire, identity(data), 9).finish(data + b"!")
        assert upload(wire, data) == 0
        with refused(Code.INVALID_ARGUMENT, "9 bytes, not 8"):
            Upload(wire, identity(data), 8)


def test_the_least_recently_used_give_way_under_the_quota(make_daemon):
    daemon = make_daemon("--disk-quota", "3M").start()
    a, b, c, d = (os.urandom(MIB) for _ in range(4))
    with Wire(daemon.address) as wire:
        for age, data in [(30, a), (20, b), (10, c)]:
            upload(wire, data)
            path = daemon.datasets()[identity(data)]
            os.utime(path, (path.stat().st_mtime - age,) * 2)
        upload(wire, a)
        upload(wire, d)
        assert files(daemon) == {identity(each) for each in (a, c, d)}

        with refused(Code.RESOURCE_EXHAUSTED, "4.0 MiB", "3.0 MiB"):
            upload(wire, os.urandom(4 * MIB))
        assert len(files(daemon)) == 3
        under_way = Upload(wire, "0" * 64, 2 * MIB)
        with refused(Code.RESOURCE_EXHAUSTED, "only 1.0 MiB of the disk quota"):
            upload(wire, os.urandom(2 * MIB))
        assert identity(d) in files(daemon)
        under_way.call.cancel()


def test_thousands_of_small_data_sets_give_way_to_a_large_one(make_daemon):
    daemon = make_daemon("--disk-quota", "4M").start()
    for number in range(4096):
        (daemon.state_dir / "datasets" / f"00000001-{number:064x}").write_bytes(bytes(1024))
    with Wire(daemon.address) as wire:
        upload(wire, bytes(3 * MIB))
    assert len(files(daemon)) == 1024 + 1


def test_a_data_set_larger_than_the_disk_is_refused_at_once(make_daemon):
    daemon = make_daemon("--disk-quota", "1000T").start()
    with Wire(daemon.address) as wire, refused(Code.RESOURCE_EXHAUSTED, "too full"):
        Upload(wire, "0" * 64, shutil.disk_usage(daemon.state_dir).total)


def test_a_disk_that_refuses_a_write_fails_that_upload_alone(make_daemon):
    daemon = make_daemon().start()
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    with Wire(daemon.address) as wire:
        with refused(Code.RESOURCE_EXHAUSTED, "disk is full"):
            upload(wire, os.urandom(2 * MIB))
        assert files(daemon) == set()
        assert upload(wire, b"small") == 0


def test_unused_data_sets_expire(make_daemon):
    daemon = make_daemon("--retention", "1s").start()
    with Wire(daemon.address) as wire:
        upload(wire, b"brief")
    wait_until(lambda: not files(daemon), "it is deleted")


def test_a_state_directory_in_memory_is_on_the_ledger(make_daemon):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        daemon = make_daemon("--host-memory", "164M", "--state-dir", directory, "--lease", "300ms")
        with Wire(daemon.start().address) as wire:

            def held():
                uses = wire.call("GetStatus").host_memory.uses
                files = next(use.bytes for use in uses if use.name == "files")
                return files - os.path.getsize(f"{directory}/reserve")

            assert "is in memory" in daemon.log
            with refused(Code.RESOURCE_EXHAUSTED, "state directory is in memory"):
                Upload(wire, "0" * 64, 64 * MIB)
            upload(wire, bytes(20 * MIB))
            assert held() == 20 * MIB + 20 * MIB // 256  # with its checksums
            # It would fit by itself, but not with its snapshots.
            with refused(Code.RESOURCE_EXHAUSTED, "state directory is in memory"):
                wire.workspace(declaration("large", [5 * MIB]))
            # It fits with its two snapshots, but would not with a third.
            small = wire.workspace(declaration("small", [7 * MIB // 2]))
            wait_until(lambda: held() > 34 * MIB, "the parked workspace is counted")
            wire.call("CreateVariables", workspace_id=small)
            wire.delete_workspaces()
            delete(wire, bytes(20 * MIB))
            assert held() == 0
        daemon.stop()


def test_a_shutdown_ends_an_upload_with_its_cause(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        under_way = Upload(wire, "0" * 64, MIB)
        daemon.process.terminate()
        with pytest.raises(grpc.RpcError, match="shutting down"):
            next(under_way.call)
        assert daemon.wait() == 0


def test_several_calls_may_upload_the_same_data_at_once(wire):
    def store(data):
        while True:
            try:
                return store_dataset(wire, data)
            except grpc.RpcError as error:
                assert "Another call is uploading" in error.details()

    with ThreadPoolExecutor(4) as pool:
        for number in range(50):
            assert len(set(pool.map(store, [np.arange(number + 1)] * 4))) == 1
