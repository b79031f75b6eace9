"""Shared memory between a client and a worker: its rules, and clients that break them."""

import contextlib
import fcntl
import mmap
import os
import random
import signal
import subprocess
import sys
import threading
import time

import grpc
import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, idle_ledger, ledger, wait_for_ledger, wait_until
from raw_link import END, FIRST_REQUEST, PREDICT, READ, REQUEST, RawLink, ask_for_link, present
from recurd._transport.links import Link
from recurd._transport.rpc import Transport
from recurd.v1.stream_pb2 import Command, TrainRequest
from small_models import small_data, small_model
from wire import (
    MAX_MESSAGE_BYTES,
    Adder,
    Code,
    Learner,
    Wire,
    declaration,
    floats,
    node,
    outputs,
    read,
    refused,
    steps,
    variable,
    write,
)


def attached(size):
    return Command(attached_bytes=size)


def streams(wire):
    return wire.call("GetStatus").streams


def test_both_paths_give_the_same_bits(daemon, monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 40, 64)).astype("float32")
    train, streams_over_grpc = Transport.train, []
    monkeypatch.setattr(Transport, "train", lambda *a: streams_over_grpc.append(1) or train(*a))

    def results(setting):
        monkeypatch.setenv("RECURD_SHARED_MEMORY", setting)
        daemon.connect()
        recurd.utils.set_random_seed(0)
        model = recurd.Sequential([recurd.Input((40, 64)), recurd.layers.Dense(64)])
        model.compile("adam", "mse")
        # Batches larger than a message, and many in one.
        found = [model.fit(x, x[::-1], size, verbose=0).history["loss"] for size in (70, 2)]
        found += [model.train_on_batch(x[:3], x[3:6]), model.predict(x, 100, verbose=0)]
        found += [model.predict_on_batch(x[at : at + 1]) for at in range(4)]
        return [np.asarray(each).tobytes() for each in [*found, *model.get_weights()]]

    by_link = results("1")
    assert not streams_over_grpc
    assert results("0") == by_link
    assert streams_over_grpc


def test_a_local_fit_stores_only_what_the_daemon_expands(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    series = np.random.default_rng(0).normal(size=(4000, 8)).astype("float32")
    model = recurd.Sequential([recurd.Input((10, 8)), recurd.layers.Dense(8)])
    model.compile("sgd", "mse")
    windows = recurd.data.windows(series, 10)
    model.fit(np.array(windows), np.array(windows), 500, epochs=3, verbose=0)
    assert not daemon.datasets()
    model.fit(windows, windows, 500, verbose=0)
    assert daemon.datasets()


def test_a_client_that_misses_the_end_of_its_link_applies_each_step_once(make_daemon, monkeypatch):
    connection = make_daemon().start().connect()
    monkeypatch.setattr(Link, "is_closing", False)
    monkeypatch.setattr(Link, "has_ended", lambda link: False)
    model, (x, y) = small_model(), small_data(4)
    for _ in range(2):
        model.train_on_batch(x, y)
        before = [model.predict_on_batch(x) for _ in range(2)]
        wait_until(lambda: connection.status().streams == 0, "the link has ended")
        np.testing.assert_array_equal(model.predict_on_batch(x), before[0])
        wait_until(lambda: connection.status().streams == 0, "the link has ended")
    assert int(model.optimizer.iterations) == 2


SIDECAR = """
import sys, numpy as np, recurd
connection = recurd.connect(sys.argv[1])
model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
model.set_weights([np.full((1, 1), 2), np.ones(1)])
print(model.predict(np.ones((1, 1)), verbose=0).item(), connection.links.has_opened)
"""


@pytest.mark.as_root
@pytest.mark.dev_only
def test_a_container_needs_only_the_socket(daemon):
    apart = ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "sh", "-c"]
    script = 'mount -t tmpfs none /dev/shm && mount -t tmpfs none "$0" && exec "$@"'
    command = [*apart, script, daemon.state_dir, sys.executable, "-c", SIDECAR, daemon.address]
    assert subprocess.check_output(command, text=True, timeout=TIMEOUT_SECONDS) == "3.0 True\n"


def test_a_link_carries_one_call_after_another(daemon, wire):
    def second_call():
        """Empty if this test was held up for so long that the link had ended."""
        adder = Adder(wire)
        with RawLink(daemon, wire, adder.id) as link:
            link.send(steps("evaluate", adder.graph_id, 2), attached(8), attached=floats([1, 2]))
            assert outputs(link.finish()) == [1, 3]
            link.send(adder.add([4]))
            return outputs(link.finish())

    assert (second_call() or second_call() or second_call()) == [7]


def test_the_region_is_sealed_counted_and_taken_back(make_daemon):
    daemon = make_daemon().start()
    connection = daemon.connect()
    idle = idle_ledger(connection)
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        with RawLink(daemon, wire, adder.id) as link:
            link.send(adder.add([1]))
            assert ledger(connection)["host", "streams"] > len(link.region)
            for size in (0, 2 * len(link.region)):
                with pytest.raises(PermissionError):
                    os.ftruncate(link.file, size)
            with pytest.raises(PermissionError):
                fcntl.fcntl(link.file, 1033, 0x10)  # F_ADD_SEALS, F_SEAL_FUTURE_WRITE
            assert outputs(link.finish()) == [1]
            # It ends by itself, though the client holds on to everything.
            link.outcome()
            assert os.fstat(link.file).st_blocks == 0
        wire.delete_workspaces()
    wait_for_ledger(connection, idle)


def test_a_ticket_serves_once_and_cannot_be_guessed(daemon, wire):
    adder = Adder(wire)
    call, ticket = ask_for_link(wire, adder.id)
    with RawLink(daemon, wire, adder.id) as link:
        for bad in (ticket[:-1] + "x", link.ticket):
            signals, first, files = present(daemon, bad)
            signals.close()
            assert (first, files) == (b"", [])
    call.cancel()


@pytest.mark.parametrize("flags", [("--host-memory", "96M"), ("--user-streams", "1")])
def test_there_is_no_link_without_room_to_spare(make_daemon, flags):
    daemon = make_daemon(*flags).start()
    with Wire(daemon.address) as wire:
        assert ask_for_link(wire, Adder(wire).id)[1] == ""
    daemon.connect()
    assert np.isfinite(small_model().train_on_batch(*small_data(4))).all()


def test_there_is_none_over_tcp(make_lab):
    wire = make_lab().wire("remote")
    assert ask_for_link(wire, Adder(wire).id)[1] == ""


def test_a_busy_link_gives_way_to_a_stream_that_waits(make_daemon):
    daemon = make_daemon("--host-memory", "256M").start()
    with Wire(daemon.address) as wire:
        adders = [Adder(wire) for _ in range(4)]
        with RawLink(daemon, wire, adders[0].id) as link:
            link.send(adders[0].add([1]))
            others = [wire.stream(each.id) for each in adders[1:]]
            for stream, adder in zip(others, adders[1:], strict=True):
                stream.send(adder.add([1]))
            wait_until(lambda: wire.call("GetStatus").waiting_calls == 1, "a stream waits")
            assert outputs(link.finish()) == [1]
            link.send(adders[0].add([1]))
            assert link.finish() == []
            link.outcome()
        assert [outputs(stream.finish()) for stream in others] == [[1]] * 3


def test_revoking_a_token_ends_its_link(make_lab):
    lab = make_lab()
    token = lab.token("leaving")
    with Wire(lab.daemon.address, token=token.secret) as wire:
        adder = Adder(wire)
        with RawLink(lab.daemon, wire, adder.id) as link:
            link.send(adder.add([1]))
            while not any(response.results for response in link.responses):
                assert link.receive()
            lab.admin.call("RevokeToken", id=token.token.id)
            with refused(Code.UNAUTHENTICATED, "revoked"):
                link.outcome()
            wait_until(lambda: streams(lab.admin) == 0, "the link is gone")
            link.send(adder.add([1]))
    assert outputs(lab.admin.run(adder.id, read("total"))) == [1]


def test_a_silent_client_loses_its_link_with_its_lease(make_daemon):
    daemon = make_daemon("--lease", "500ms").start()
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        with RawLink(daemon, wire, adder.id) as link:
            link.send(adder.add([5]))
            while link.receive():
                pass
            with refused(Code.ABORTED, "lease lapsed"):
                link.outcome()
        assert outputs(wire.run(adder.id, read("total"))) == [5]


def test_results_wait_for_a_slow_reader_until_its_lease_lapses(make_daemon):
    with contextlib.ExitStack() as stack:
        links = []
        for lease in ("60s", "500ms"):
            daemon = make_daemon("--lease", lease).start()
            adder = Adder(wire := stack.enter_context(Wire(daemon.address)))
            links.append(stack.enter_context(RawLink(daemon, wire, adder.id)))
            links[-1].send(adder.add([5]))
            links[-1].signal((END, 0))
        kept, lapsed = links
        lapsed.outcome()
        assert os.fstat(lapsed.file).st_blocks == 0
        assert outputs(kept.finish()) == [5]


def test_steps_renew_the_lease_while_the_client_is_not_reading(make_daemon):
    daemon = make_daemon("--lease", "500ms").start()
    with Wire(daemon.address) as wire:
        learner = Learner(wire, units=64)
        with RawLink(daemon, wire, learner.id) as link:
            link.send(learner.learn(np.ones(100_000)))
            time.sleep(1.5)
            assert link.region[len(link.region) - mmap.PAGESIZE + 2], "it is still open"


def test_a_workers_death_is_told_to_its_link(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        with RawLink(daemon, wire, adder.id) as link:
            link.send(adder.add([1]))
            assert link.receive()
            os.kill(wire.call("GetStatus").devices[0].worker_pid, signal.SIGKILL)
            with refused(Code.ABORTED, "killed by signal 9"):
                link.outcome()


@pytest.mark.parametrize(
    "signals",
    [
        [(END, 0)],
        [(READ, 0)],
        [(99, 0)],
        [(PREDICT, MAX_MESSAGE_BYTES + 1)],
        [(PREDICT, 0), (PREDICT, 0)],
        [(REQUEST, 0), (PREDICT, 0)],
        [(REQUEST, 0), (END, 0), (REQUEST, 0)],
        [(REQUEST, 0)] * 9,
    ],
)
def test_a_signal_out_of_turn_ends_the_link(daemon, wire, signals):
    with RawLink(daemon, wire, Adder(wire).id) as link:
        link.signal(*signals)
        with refused(Code.INVALID_ARGUMENT, "cannot take signal"):
            link.outcome()


def test_attached_data_must_lie_in_its_slot_on_a_link(daemon, wire):
    adder = Adder(wire)
    with refused(Code.INVALID_ARGUMENT, "only on a link"):
        wire.run(adder.id, write("total"), attached(4))
    with RawLink(daemon, wire, adder.id) as link:
        link.send(write("total"), attached(4), attached(MAX_MESSAGE_BYTES - 4))
        link.finish()
        with refused(Code.INVALID_ARGUMENT, "within the message's slot"):
            link.outcome()


def test_a_client_that_goes_in_the_middle_of_a_write_changes_nothing(daemon, wire):
    workspace = wire.workspace(declaration("pair", [2]))
    with RawLink(daemon, wire, workspace) as link:
        link.send(write("pair"), attached(4), attached=floats([7]))
        assert link.receive()
    assert outputs(wire.run(workspace, read("pair"))) == [0, 0]


@contextlib.contextmanager
def scribbling(region, places, values):
    """Another thread keeps writing the values to those places, as far as they are bytes."""
    memory, is_over = np.frombuffer(region, np.uint8), threading.Event()
    # NumPy lets go of Python's lock for this long a store, so it overlaps with the worker's reads.
    places, values = np.resize(places, 50_000), np.resize(values, 50_000)

    def scribble(memory):
        while not is_over.is_set():
            memory[places] = values

    thread = threading.Thread(target=scribble, args=[memory])
    del memory
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def test_a_client_that_rewrites_its_region_harms_only_itself(make_daemon):
    """It changes ids, lengths and tags while the worker reads them, and leaves at any point."""
    daemon, draw = make_daemon().start(), random.Random(0)
    with Wire(daemon.address) as wire:
        bystander, rows = Adder(wire), 4096
        worker = wire.call("GetStatus").devices[0].worker_pid
        workspace = wire.workspace(declaration("table", [8, 2]))
        nodes = [variable("table"), node("rows", "embedding", "table", "ids")]
        ids = declaration("ids", [rows], "DATA_TYPE_INT32")
        graph = wire.graph(workspace, [ids], nodes, ["rows"])
        wire.run(workspace, write("table", floats([3] * 16)))
        batches = steps("evaluate", graph, 4, shapes=[ids.type])
        message = TrainRequest(commands=[batches, attached(16 * rows)]).SerializeToString()
        codes = set()
        for trial in range(150):
            with RawLink(daemon, wire, workspace) as link:
                request = link.put(message, bytes(16 * rows))
                reach = draw.choice([0, len(message), len(message) + 16 * rows])
                places = [FIRST_REQUEST + draw.randrange(reach) if reach else -1 for _ in range(2)]
                good = [link.region[each] for each in places]
                # Mostly as it should be, so that the change comes after a check as often as before.
                values = good * draw.choice([1, 5, 50]) + [draw.randrange(256) for _ in places]
                with scribbling(link.region, places, np.array(values, np.uint8)):
                    link.signal(request)
                    if trial % 5 == 0:
                        with contextlib.suppress(ConnectionError):
                            link.socket.sendall(draw.randbytes(draw.randrange(20)))
                        continue
                    # Rows of the table, or their totals, and nothing from beside it.
                    assert set(outputs(link.finish())) <= {3, 6, 9, 12}
                link.socket.close()
                try:
                    link.outcome()
                    codes.add(Code.OK)
                except grpc.RpcError as failure:
                    codes.add(failure.code())
            assert outputs(wire.run(bystander.id, bystander.add([0]))) == [0]
        assert Code.OK in codes and Code.INTERNAL not in codes
        assert wire.call("GetStatus").devices[0].worker_pid == worker
        wait_until(lambda: streams(wire) == 0, "every link is gone")


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_a_call_that_comes_during_another_models_long_step_is_served(make_daemon, tmp_path):
    stall = tmp_path / "stall"
    environment = {"RECURD_FAKE_CUDA_STALL_FILE": str(stall)}
    daemon = make_daemon("--without", "streams", device="fake_cuda", environment=environment)
    with Wire(daemon.start().address) as wire:
        adder, learner = Adder(wire), Learner(wire)
        slow = wire.stream(learner.id)
        slow.send(learner.learn(np.ones(2)))
        slow.receive_until(lambda response: response.applied.step == 2)
        with RawLink(daemon, wire, adder.id) as link:
            stall.touch()
            slow.send(learner.learn(np.ones(1)))
            wait_until(stall.read_text, "the step has begun")
            link.send(adder.add([3]))
            time.sleep(2.1)  # A new link's time for its first call runs out meanwhile.
            stall.unlink()
            assert outputs(link.finish()) == [3]
