"""More work than fits, and a device that is given back."""

import os
import signal
import threading
import time

import grpc
import pytest

import recurd
from harness import is_running, wait_until
from recurd.layers import LSTM, Dense
from recurd.v1.status_pb2 import ErrorDetail
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, train
from wire import (
    Adder,
    Code,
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

MIB = 2**20


def large_model(seed):
    """With Adam's slots its variables take 6 MiB."""
    recurd.utils.set_random_seed(seed)
    model = recurd.Sequential([recurd.Input((5, 3)), LSTM(8), Dense(720), Dense(720), Dense(1)])
    model.compile("adam", "mse")
    return model


def train_five_in_turn(connection):
    """Returns their weights, and the most that were in memory at once."""
    models = [large_model(seed) for seed in range(5)]
    most = 0
    for _ in range(2):
        for model in models:
            model.fit(*small_data(8), batch_size=4, shuffle=False, verbose=0)
            most = max(most, connection.status().workspaces)
    return [weight for model in models for weight in model.get_weights()], most


@pytest.mark.parametrize("growth", ["grow", "reserve"])
def test_five_models_of_three_times_the_cap_all_train(make_daemon, daemon, device, growth):
    expected, most = train_five_in_turn(daemon.connect())
    assert most >= 5
    assert 3 * sum(weight.nbytes for weight in expected) > 3 * 10 * MIB
    # What cuDNN asks for on a real GPU is not known in advance.
    cap = 10 * MIB + (scratch_bytes(daemon) if device == "cuda" else 0)
    capped = make_daemon("--device-memory", str(cap), "--memory-growth", growth, device=device)
    weights, most = train_five_in_turn(capped.start().connect())
    assert most < 5
    assert_same_bits(weights, expected)


def scratch_bytes(daemon):
    connection = daemon.connect()
    model = large_model(0)
    model.fit(*small_data(8), batch_size=4, verbose=0)
    uses = connection.status().devices[0].memory.uses
    return next(use.bytes for use in uses if use.name == "activations")


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    assert caught.value.code() == Code.RESOURCE_EXHAUSTED
    return ErrorDetail.FromString(dict(caught.value.trailing_metadata())["recurd-error-bin"])


class Widener:
    """A workspace whose step makes each row 1 MiB wide, and then reduces them all."""

    def __init__(self, wire, reduction):
        self.wire, self.id = wire, wire.workspace(declaration("row", [1, MIB // 4]))
        nodes = [variable("row"), node("all", "add", "x", "row"), node("y", reduction, "all")]
        self.graph_id = wire.graph(self.id, [declaration("x", [-1, 1])], nodes, ["y"])

    def predict(self, rows):
        return (
            self.wire.predict(self.id, self.graph_id, floats([1] * rows), (rows, 1)).outputs[0].data
        )


def test_a_step_that_can_never_fit_names_a_batch_that_does(make_daemon, device):
    with Wire(make_daemon("--device-memory", "16M", device=device).start().address) as wire:
        bystander, widener = Adder(wire), Widener(wire, "max")
        wire.run(bystander.id, bystander.add([3]))
        error = refusal(widener.predict, 100)
        assert error.needed_bytes >= 100 * MIB and 16 * MIB > error.available_bytes > 14 * MIB
        largest = error.largest_batch
        assert error.statement.endswith(f"the largest batch that fits is {largest}")
        assert widener.predict(largest) == floats([1])
        assert refusal(widener.predict, largest + 1).largest_batch == largest
        assert outputs(wire.run(bystander.id, read("total"))) == [3]
        assert Widener(wire, "sum").predict(100) == floats([100 * MIB // 4])


def test_a_stream_gives_back_what_its_last_command_took_if_that_is_in_the_way(make_daemon, device):
    with Wire(make_daemon("--device-memory", "8M", device=device).start().address) as wire:
        widener = Widener(wire, "max")
        narrow = wire.graph(widener.id, [declaration("x", [-1])], [node("y", "max", "x")], ["y"])
        stream = wire.stream(widener.id)
        stream.send(steps("evaluate", widener.graph_id, 1, floats([1] * 6), shapes=[(6, 1)]))
        stream.send(steps("evaluate", narrow, 1, floats([2] * 100_000), shapes=[(100_000,)]))
        assert outputs(stream.finish()) == [1, 2]


def workspaces_of_which_one_fits(wire):
    return [wire.workspace(declaration("big", [6 * MIB // 4]), declaration("n")) for _ in range(3)]


def test_streams_that_fit_only_later_wait_and_are_told_why(make_daemon, device):
    daemon = make_daemon("--device-memory", "10M", device=device).start()
    with Wire(daemon.address) as wire:
        ids, nodes = workspaces_of_which_one_fits(wire), [node("y", "max", "x")]
        graphs = [wire.graph(each, [declaration("x", [1])], nodes, ["y"]) for each in ids]
        streams = [wire.stream(each) for each in ids]
        for number, (stream, graph) in enumerate(zip(streams, graphs, strict=True)):
            stream.send(steps("evaluate", graph, 1, floats([number])))
            response = stream.receive_until(lambda each: each.waiting or each.results)
            assert bool(response.waiting) == (number > 0)
        assert "needs 6.0 MiB of device memory" in response.waiting
        for number, stream in enumerate(streams):
            assert outputs(stream.finish()) == [number]


def test_reading_and_writing_need_no_room_on_the_device(make_daemon, device):
    daemon = make_daemon("--device-memory", "10M", device=device).start()
    with Wire(daemon.address) as wire:
        streams = [wire.stream(each) for each in workspaces_of_which_one_fits(wire)]
        for number, stream in enumerate(streams):
            stream.send(write("n", floats([number])), read("n"))
            stream.receive_until(lambda each: each.results)
            assert stream.responses[0].applied.sequence == 0
        for number, stream in enumerate(streams):
            assert outputs(stream.finish()) == [number]


def test_a_fit_waits_for_another_to_end(make_daemon, device, capsys):
    daemon = make_daemon("--device-memory", "64M", device=device).start()
    daemon.connect()
    losses = []
    with Wire(daemon.address) as wire:
        hog = wire.stream(wire.workspace(declaration("big", [60 * MIB // 4])))
        hog.send()
        hog.receive_until(lambda response: True)
        fit = threading.Thread(target=lambda: losses.extend(train(large_model(0))))
        fit.start()
        wait_until(lambda: "waiting for other work" in capsys.readouterr().err, "it is told")
        assert not losses
        hog.finish()
        fit.join()
    assert len(losses) == 2


def test_an_idle_device_is_released_and_its_models_stay_usable(make_daemon, daemon, device):
    daemon.connect()
    uninterrupted = model_with_all_kinds_of_state()
    train(uninterrupted, 4)
    connection = make_daemon("--idle-release", "300ms", device=device).start().connect()
    model = model_with_all_kinds_of_state()
    for _ in range(2):
        train(model)
        worker = connection.status().devices[0].worker_pid
        wait_until(lambda: not connection.status().devices[0].worker_pid, "the worker has gone")
        assert not is_running(worker)
        status = connection.status()
        assert (status.devices[0].memory.used_bytes, status.workspaces) == (0, 0)
    assert_same_bits(model.get_weights(), uninterrupted.get_weights())


def test_a_call_that_meets_a_worker_on_its_way_out_goes_to_the_next(make_daemon):
    daemon = make_daemon("--idle-release", "2s").start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        wire.run(adder.id, adder.add([1]))
        worker = connection.status().devices[0].worker_pid
        wait_until(lambda: connection.status().workspaces == 0, "it is parked")
        # It is told to exit half a second later, and cannot while it is stopped.
        os.kill(worker, signal.SIGSTOP)
        time.sleep(1.5)
        stream = wire.stream(adder.id)
        stream.send(adder.add([1]))
        wait_until(lambda: connection.status().streams == 1, "the call has arrived")
        os.kill(worker, signal.SIGCONT)
        assert outputs(stream.finish()) == [2]
    assert connection.status().devices[0].worker_pid != worker


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_idle_workspaces_make_room_when_the_gpu_fills_before_the_ledger(make_daemon, tmp_path):
    held = tmp_path / "held"
    environment = {
        "RECURD_FAKE_CUDA_MEMORY": str(256 * MIB),
        "RECURD_FAKE_CUDA_OCCUPIED": str(held),
    }
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    held.write_text(str(80 * MIB))
    with Wire(daemon.address) as wire:
        variables = [declaration("big", [20 * MIB // 4]), declaration("n")]
        ids = []
        for number in range(6):
            ids.append(wire.workspace(*variables))
            wire.run(ids[-1], write("n", floats([number])))
        assert wire.call("GetStatus").workspaces < 6
        assert [outputs(wire.run(each, read("n"))) for each in ids] == [[n] for n in range(6)]


def test_a_refused_prediction_leaves_a_stream_its_memory(make_daemon, device):
    daemon = make_daemon("--device-memory", "8M", device=device).start()
    with Wire(daemon.address) as wire:
        workspace = wire.workspace(declaration("row", [1, 4096]))
        nodes = [variable("row"), node("all", "add", "x", "row"), node("sum", "max", "all")]
        graph = wire.graph(workspace, [declaration("x", [-1, 1])], nodes, ["sum"])
        stream = wire.stream(workspace)
        stream.send(steps("evaluate", graph, 2, floats([1] * 64), shapes=[(64, 1)]))
        stream.receive_until(lambda response: response.results)
        admitted = wire.call("GetStatus").devices[0].memory.used_bytes
        with refused(Code.RESOURCE_EXHAUSTED, "largest batch"):
            wire.predict(workspace, graph, floats([1] * 1024), (1024, 1))
        assert wire.call("GetStatus").devices[0].memory.used_bytes == admitted


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_a_gpu_that_another_program_fills_names_a_batch_too(make_daemon, tmp_path):
    held = tmp_path / "held"
    environment = {
        "RECURD_FAKE_CUDA_MEMORY": str(256 * MIB),
        "RECURD_FAKE_CUDA_OCCUPIED": str(held),
    }
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    with Wire(daemon.address) as wire:
        widener = Widener(wire, "sum")
        held.write_text(str(164 * MIB))
        error = refusal(widener.predict, 100)
        assert "is full" in error.statement
        rows = error.largest_batch
        assert 8 < rows < 24
        assert widener.predict(rows) == floats([rows * MIB // 4])


@pytest.mark.fake_cuda
@pytest.mark.dev_only
@pytest.mark.parametrize(("flags", "limit_mib"), [([], 188), (["--device-memory", "120M"], 120)])
def test_the_cap_rises_when_another_program_frees_memory(make_daemon, tmp_path, flags, limit_mib):
    held = tmp_path / "held"
    held.write_text(str(148 * MIB))
    environment = {
        "RECURD_FAKE_CUDA_MEMORY": str(256 * MIB),
        "RECURD_FAKE_CUDA_OCCUPIED": str(held),
    }
    daemon = make_daemon(*flags, device="fake_cuda", environment=environment).start()
    with Wire(daemon.address) as wire:
        large = declaration("big", [100 * MIB // 4])
        with refused(Code.RESOURCE_EXHAUSTED, "of 40.0 MiB is free"):
            wire.workspace(large)
        held.write_text("0")
        wire.workspace(large)
        # The GPU, less its headroom, cuBLAS's workspace and the rest of a page in use.
        limit = wire.call("GetStatus").devices[0].memory.limit_bytes
        assert (limit_mib - 2) * MIB <= limit <= limit_mib * MIB
