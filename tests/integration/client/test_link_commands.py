"""Single steps, reads and writes on a link that is already open."""

import gc
import os
import signal

import numpy as np
import pytest

import recurd
from harness import wait_until
from recurd._transport.link_commands import LinkCommand
from recurd._transport.links import Link
from recurd._transport.rpc import StreamEndedError
from recurd._transport.workspace import Workspace
from recurd._types import FLOAT32, INT32, TensorType
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, small_model


@pytest.fixture
def transfers(monkeypatch):
    """The names of the transfers that have succeeded."""
    done = []

    def count(name):
        original = getattr(LinkCommand, name)

        def counted(*arguments):
            result = original(*arguments)
            done.append(name)
            return result

        monkeypatch.setattr(LinkCommand, name, counted)

    count("read"), count("write")
    return done


def workspace_of(**types):
    workspace = Workspace()
    for name, kind in types.items():
        workspace.add_variable(name, kind, None)
    return workspace


def until_counted(transfers, name, action):
    """A link ends if the test is held up, and the call after that takes a stream."""
    transfers.clear()
    wait_until(lambda: action() or name in transfers, f"a {name} has used the link")


# Less than is parsed in place, one message, several, more than the slots, more than is remembered.
@pytest.mark.parametrize("rows", [1, 9_000, 100_000, 700_000, 1_100_000])
def test_values_of_any_size_and_layout_arrive(connection, transfers, rows):
    types = {
        "first": TensorType(FLOAT32, (rows, 2)),
        "count": TensorType(INT32, ()),
        "last": TensorType(FLOAT32, (3, 5)),
    }
    workspace, draw = workspace_of(**types), np.random.default_rng(0)

    def exchange():
        values = {
            "first": draw.standard_normal((2, rows), np.float32).T,
            "count": np.array(draw.integers(1 << 30)),
            "last": draw.standard_normal((3, 10))[:, ::2],
        }
        expected = [values[name].astype(kind.dtype) for name, kind in types.items()]
        workspace.write(values)
        assert_same_bits(workspace.read(types), expected)
        workspace.write({"count": values["count"]})
        assert_same_bits(workspace.read(types), expected)
        assert_same_bits(workspace._read(types), expected)

    until_counted(transfers, "write", exchange)
    until_counted(transfers, "read", exchange)


def test_what_was_just_written_is_read_without_a_call_and_shares_no_memory(connection, transfers):
    model = small_model()
    model.predict_on_batch(small_data(1)[0])
    expected = [each + 1 for each in model.get_weights()]

    def is_remembered():
        given = [each.copy() for each in expected]
        transfers.clear()
        model.set_weights(given)
        for each in (*given, *model.get_weights()):
            each.fill(7)
        assert_same_bits(model.get_weights(), expected)
        return transfers == ["write"]

    wait_until(is_remembered, "no read has been sent")


@pytest.mark.parametrize("change", ["train", "call", "reset"])
def test_a_change_after_a_write_is_read(daemon, monkeypatch, change):
    def states(setting):
        monkeypatch.setenv("RECURD_SHARED_MEMORY", setting)
        daemon.connect()
        recurd.utils.set_random_seed(0)
        cell = recurd.layers.GRU(1, stateful=True)
        model = recurd.Sequential([recurd.Input(batch_shape=(4, 5, 3)), cell])
        model.compile("sgd", "mse")
        (x, y), found = small_data(4), []
        watched = model.weights[0] if change == "train" else cell.states[0]
        for _ in range(4):
            watched.assign(np.ones(watched.shape, "float32"))
            if change == "reset":
                model.predict_on_batch(x)
                watched.assign(np.ones(watched.shape, "float32"))
                model.reset_states()
            else:
                model.train_on_batch(x, y) if change == "train" else model(x)
            found.append(watched.numpy())
        assert (found[-1] != 1).any()
        return found

    assert_same_bits(states("1"), states("0"))


def test_a_write_that_a_crash_has_undone_is_not_read_back(make_daemon, transfers):
    daemon = make_daemon().start()
    connection = daemon.connect()
    workspace = workspace_of(one=TensorType(FLOAT32, (1,)))
    workspace.connection()
    # No snapshot can be written.
    (daemon.state_dir / "workspaces" / f"{workspace.id}.safetensors.partial").mkdir()
    worker = connection.status().devices[0].worker_pid
    until_counted(transfers, "write", lambda: workspace.write({"one": np.ones(1)}))
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: connection.status().devices[0].worker_pid != worker, "it is gone")
    with pytest.raises((recurd.errors.AbortedError, recurd.errors.NotFoundError)):
        workspace.read(["one"])


def test_a_transfer_that_misses_the_end_of_its_link_takes_a_stream(make_daemon, monkeypatch):
    connection = make_daemon().start().connect()
    monkeypatch.setattr(Link, "is_closing", False)
    monkeypatch.setattr(Link, "has_ended", lambda link: False)
    workspace = workspace_of(one=TensorType(FLOAT32, (1,)))
    for value in (1, 2):
        workspace.write({"one": np.full(1, value)})
        wait_until(lambda: connection.status().streams == 0, "the link has ended")
        assert workspace.read(["one"]) == [value]
        wait_until(lambda: connection.status().streams == 0, "the link has ended")


@pytest.mark.parametrize("responses", [0, 1, 2])
def test_a_step_whose_link_is_cut_is_applied_once(connection, monkeypatch, responses):
    (x, y), run, receive = small_data(4), LinkCommand.run, LinkCommand._receive
    cuts = []

    def run_and_cut(call, *arguments):
        left = iter(range(responses))

        def cut():
            if next(left, None) is None:
                cuts.append(call)
                raise StreamEndedError("The link was cut", "")
            return receive(call)

        call._receive = cut
        run(call, *arguments)

    def outcome():
        model = model_with_all_kinds_of_state()
        losses = [np.float32(model.train_on_batch(x, y)) for _ in range(8)]
        assert int(model.optimizer.iterations) == 8
        return [*losses, *model.get_weights()]

    expected = outcome()
    monkeypatch.setattr(LinkCommand, "run", run_and_cut)
    assert_same_bits(outcome(), expected)
    assert cuts


def test_interrupted_calls_leave_no_grpc_call_behind(connection, monkeypatch):
    workspace, wait = workspace_of(one=TensorType(FLOAT32, (1,))), Link._wait

    def interrupt(link):
        monkeypatch.setattr(Link, "_wait", wait)
        raise KeyboardInterrupt

    def calls():
        gc.collect()
        return sum(type(each).__name__ == "_CallState" for each in gc.get_objects())

    before = calls()
    for value in range(20):
        workspace.write({"one": np.full(1, value)})
        monkeypatch.setattr(Link, "_wait", interrupt)
        with pytest.raises(KeyboardInterrupt):
            workspace.write({"one": np.full(1, value)})
        assert workspace.read(["one"]) == [value]
    wait_until(lambda: calls() < before + 5, "gRPC has freed them")
