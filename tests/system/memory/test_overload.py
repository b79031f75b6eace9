"""The budget holds under each overload, and other clients are served all the while."""

import contextlib
import signal

import pytest

import misuse
import users
from harness import ledger
from sampler import GIB, MIB, MemorySampler
from trial import Program, assert_reserved_calls_answer, full_only, result_of, size_text, sized
from wire import Wire, declaration, floats, node, outputs, read, steps

BUDGET_BYTES = 256 * MIB
# What a worker must have before it loads NVIDIA's libraries.
FIRST_CUDA_BYTES = 384 * MIB
TCP = {"flags": ["--auth", "none"], "listen": "127.0.0.1:0"}
CROWD = sized(64, 200), sized(6 * MIB, 16 * MIB)


def bytes_for_cuda(make_daemon, device, environment):
    """What the libraries of this machine take in a worker, which may differ from run to run."""
    if device == "cpu":
        return 0
    daemon = make_daemon("--device", "cuda:0", device=device, environment=environment).start()
    allowances = ledger(daemon.connect())["host", "processes"]
    daemon.finish_test()
    daemon.stop()
    return max(allowances, FIRST_CUDA_BYTES) + 64 * MIB


class Overload:
    """A daemon, and what an ordinary job gives on it when it is quiet."""

    def __init__(
        self, make_daemon, measurements, device="cpu", flags=(), listen=None, environment=None
    ):
        self._measurements = measurements
        self._budget = BUDGET_BYTES + bytes_for_cuda(make_daemon, device, environment)
        gpu = [] if device == "cpu" else ["--device", "cuda:0"]
        self._daemon = make_daemon(
            "--host-memory",
            str(self._budget),
            *gpu,
            *flags,
            device=device,
            listen=listen,
            environment=environment,
        )
        self.address = self._daemon.start().address
        self._right_result = result_of(users.ordinary_job, self.address)
        with Wire(self.address) as wire:
            self._unwanted = wire.workspace()

    @contextlib.contextmanager
    def by(self, trial, function, *arguments):
        """The block starts with the pressure on."""
        sampler = MemorySampler(self._daemon.process.pid)
        with sampler, Program(function, self.address, *arguments) as program:
            program.reply()
            yield program
        self._measurements.at_most(trial, "peak PSS", sampler.peak_pss, self._budget)
        assert self._daemon.process.poll() is None
        assert sampler.peak_own > 0

    def assert_others_are_served(self):
        assert_reserved_calls_answer(self.address, self._unwanted)
        assert result_of(users.ordinary_job, self.address) == self._right_result


@pytest.mark.whole_gpu
def test_clients_sending_flat_out_all_finish(make_daemon, measurements, device):
    overload = Overload(make_daemon, measurements, device)
    clients, size_bytes = CROWD
    with Program(users.crowd, overload.address, 1, size_bytes) as alone:
        alone.reply()
        [right_loss] = alone.reply()
    assert isinstance(right_loss, float), right_loss
    trial = f"{clients} clients sending {size_text(size_bytes)} each, flat out"
    with overload.by(trial, users.crowd, *CROWD) as crowd:
        overload.assert_others_are_served()
        outcomes = crowd.reply()
        assert outcomes == [right_loss] * clients, "\n".join(map(str, set(outcomes)))


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_the_flood_can_start_beside_large_libraries(make_daemon, measurements):
    large = {"RECURD_FAKE_CUDA_HOST_MEMORY": str(600 * MIB)}
    Overload(make_daemon, measurements, "fake_cuda", environment=large).assert_others_are_served()


@pytest.mark.parametrize("suspended", [False, True], ids=["running", "suspended"])
def test_clients_that_never_read(make_daemon, measurements, suspended):
    overload, clients = Overload(make_daemon, measurements, **TCP), sized(60, 100)
    trial = f"{clients} clients that never read" + (", and are suspended" if suspended else "")
    with overload.by(trial, misuse.never_read, clients) as program:
        if suspended:
            program.process.send_signal(signal.SIGSTOP)
        overload.assert_others_are_served()


TOO_MUCH, INVALID = "RESOURCE_EXHAUSTED", "INVALID_ARGUMENT"
# The load is beyond the daemon, or else it gets as far as its missing workspace.
SHED = {TOO_MUCH, "UNAVAILABLE", "NOT_FOUND"}
GIANT_BYTES = sized(320 * MIB, GIB)
BURSTING_CLIENTS = sized(40, 100)

# The trial's name, its program and arguments, and how its calls may end.
LOADS = {
    "connections": ("1,000 connection attempts", [misuse.many_connections, 1000], SHED),
    "burst": (
        f"{BURSTING_CLIENTS * misuse.CALLS_ON_A_CONNECTION:,} large calls at once",
        [misuse.burst_of_large_calls, BURSTING_CLIENTS],
        SHED,
    ),
    "giant": (
        f"A {size_text(GIANT_BYTES)} message",
        [misuse.giant_message, GIANT_BYTES],
        {TOO_MUCH},
    ),
    "bomb": ("A compression bomb of 400 MiB", [misuse.compression_bomb], {"UNIMPLEMENTED"}),
    "metadata": ("15 MiB of metadata", [misuse.huge_metadata, 15 * MIB], {TOO_MUCH}),
    "parts": ("A message of a million empty parts", [misuse.empty_parts], {TOO_MUCH, INVALID}),
    "model": ("A 100 GB model", [users.hundred_gigabyte_model], {TOO_MUCH}),
}


@pytest.mark.parametrize("load", LOADS)
def test_a_load_is_refused(make_daemon, measurements, load):
    trial, program, allowed_outcomes = LOADS[load]
    overload = Overload(make_daemon, measurements, **TCP)
    with overload.by(trial, *program) as running:
        overload.assert_others_are_served()
        outcomes = running.advance()
    assert outcomes
    assert set(outcomes) <= allowed_outcomes


@full_only
def test_the_last_resort_holds_endless_metadata(make_daemon, measurements):
    """gRPC's read buffer grows with it, so the server may start again and fail other calls."""
    overload = Overload(make_daemon, measurements, **TCP)
    trial = "300 MiB of metadata, with the job run afterwards"
    with overload.by(trial, misuse.huge_metadata, 300 * MIB) as program:
        assert set(program.advance()) <= {TOO_MUCH, "UNAVAILABLE"}
    overload.assert_others_are_served()


def test_cancelling_makes_room_in_a_full_budget(make_daemon):
    daemon = make_daemon("--host-memory", str(BUDGET_BYTES)).start()
    variables = [declaration("big", [100 * MIB // 4]), declaration("n")]
    with Wire(daemon.address) as wire:
        unwanted = wire.workspace()
        first, second = (wire.workspace(*variables) for _ in "ab")
        graph = wire.graph(second, [declaration("x", [1])], [node("y", "max", "x")], ["y"])
        running, waiting = wire.stream(first), wire.stream(second)
        running.send(read("n"))
        running.receive_until(lambda response: response.results)
        waiting.send(steps("evaluate", graph, 1, floats([7])))
        waiting.receive_until(lambda response: response.waiting)
        assert_reserved_calls_answer(daemon.address, unwanted)
        running.cancel()
        assert outputs(waiting.finish()) == [7]


@full_only
def test_it_is_the_budget_that_holds_the_crowd(make_daemon, measurements):
    daemon = make_daemon("--host-memory", "16G").start()
    with (
        MemorySampler(daemon.process.pid) as sampler,
        Program(users.crowd, daemon.address, *CROWD) as crowd,
    ):
        crowd.reply()
        crowd.reply()
    trial = f"Control: {CROWD[0]} clients flat out, under 16G"
    measurements.note(trial, "peak PSS", f"{sampler.peak_pss / MIB:.1f} MiB")
    assert sampler.peak_pss > BUDGET_BYTES
