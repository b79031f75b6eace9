"""Edited input of every kind that the daemon parses. None may crash it or stay on its ledger."""

import contextlib
import functools
import time

import grpc
from google.protobuf.message import DecodeError

import seeds
from conversations import Call, Player
from edits import INTEGERS, TEXTS, Editor, edit_bytes, new_integer
from probe import NEVER
from recurd.v1.job_pb2 import JobName, JobState
from recurd.v1.stream_pb2 import Command, TrainRequest
from rig import CALL_SECONDS
from snapshots import Snapshot, edit_snapshot, number_field, with_checksum
from wire import METHODS


def record(rig, recorder, programs):
    conversations = []
    for program in programs:
        conversations.append(recorder(rig.daemon, program))
        rig.settle()
    return [each for each in conversations if each]


def some_programs(rng, count):
    return rng.sample(list(seeds.PROGRAMS.values()), min(count, len(seeds.PROGRAMS)))


def fuzz_conversations(fuzz, rig, rng, conversations, trials):
    def attempt(calls):
        rig.play(calls)
        rig.settle()

    fuzz(rig, conversations, Editor(rng, conversations).edit_conversation, attempt, trials=trials)


def test_requests(fuzz, make_rig, rng):
    rig = make_rig()
    conversations = record(rig, seeds.record_tour, seeds.TOURS.values())
    assert {call.method for calls in conversations for call in calls} == set(METHODS)
    steered = lambda keras: seeds.steered_job(keras).wait(verbose=0)  # noqa: E731
    conversations += record(rig, seeds.record_program, [steered])
    fuzz_conversations(fuzz, rig, rng, conversations, trials=300)


def test_graphs(fuzz, make_rig, rng, is_long):
    rig = make_rig()
    conversations = record(rig, seeds.record_program, some_programs(rng, 1000 if is_long else 15))
    fuzz_conversations(fuzz, rig, rng, conversations, trials=500)


def packed(rng, snapshot):
    data = snapshot.pack()
    return with_checksum(edit_bytes(rng, data) if rng.random() < 0.1 else data)


def test_snapshots(fuzz, make_rig, rng, is_long):
    rig, inputs = make_rig(), []
    directory = rig.daemon.state_dir / "workspaces"
    conversations = record(rig, seeds.record_program, some_programs(rng, 60 if is_long else 5))
    for calls in conversations:
        player = Player(rig.wire)
        rig.play(calls, player)
        made = next(call.made for call in calls if call.method == "CreateWorkspace")
        rig.wire.run(player.ids[made], Command(snapshot={}))
        path = directory / f"{player.ids[made]}.safetensors"
        snapshot = Snapshot.read(path)
        snapshot.header["__metadata__"]["sequence"] = "0"
        recovery = TrainRequest(workspace_id=made, recover_results=True).SerializeToString()
        uses = [Call("Train", (recovery,)), *(c for c in calls if c.method in ("Train", "Predict"))]
        inputs.append((snapshot, path, uses, player))
        rig.settle()
    editor = Editor(rng, conversations)

    def attempt(trial):
        snapshot, path, uses, player = trial
        path.write_bytes(packed(rng, snapshot))
        player.seconds = CALL_SECONDS
        # Kept results are passed on as they are.
        with contextlib.suppress(grpc.RpcError, DecodeError):
            player.play(uses[0])
        rig.play(uses[1:], player)
        rig.settle()

    fuzz(rig, inputs, lambda it: (edit_snapshot(editor, it[0]), *it[1:]), attempt, trials=300)


def test_checkpoints(fuzz, make_rig, rng):
    rig, name = make_rig(), JobName(name="steered")
    [calls] = record(rig, seeds.record_program, [functools.partial(seeds.steered_job, epochs=9999)])
    editor, player = Editor(rng, [calls]), Player(rig.wire)

    def run_a_little():
        """Until it has gone through an epoch, ended, or stayed silent."""
        first, deadline = rig.wire.call("ListJobs").jobs[0], time.monotonic() + CALL_SECONDS
        while time.monotonic() < deadline:
            [job] = rig.wire.call("ListJobs").jobs
            if job.state > JobState.JOB_STATE_RUNNING or abs(job.step - first.step) > 4:
                return

    def attempt(edits):
        rig.play(calls, player)
        run_a_little()
        rig.wire.call("ControlJob", job=name, action="JOB_ACTION_PAUSE")
        files = (rig.daemon.state_dir / "jobs").glob("*.safetensors")
        path = max(files, key=lambda each: int(each.suffixes[0][1:]))
        snapshot, state = Snapshot.read(path), rng.getstate()
        # Each job has ids of its own, so an input is the seeds of its edits, or fields to add.
        for seed in edits:
            rng.seed(seed)
            if isinstance(seed, bytes):
                snapshot.contents["__note__"] += seed
            else:
                snapshot = edit_snapshot(editor, snapshot)
        rng.setstate(state)
        path.write_bytes(packed(rng, snapshot))
        rig.wire.call("ControlJob", job=name, action="JOB_ACTION_RESUME")
        run_a_little()
        with contextlib.suppress(grpc.RpcError):
            rig.wire.call("FetchJobModel", job=name)
        rig.settle()

    # Each count of the position at its largest: JobPosition's first six fields.
    inputs = [(), *((number_field(field, 2**64 - 9),) for field in range(1, 7))]
    fuzz(rig, inputs, lambda edits: (*edits, rng.getrandbits(32)), attempt, trials=60)


CONFIG = """# Every kind of value.
admin = user-a, "user-b"
user-jobs = 2   ; two
user_disk = 1.5GiB
user-host-memory = none
lease = 90s
device = cuda:0
without = replay, persistent
listen = unix:/nowhere
socket-mode = 0660
tf32 = false
state-dir = '~/state'

[user user-a]
user-streams = 3
"""
TOKENS = f"user-a = {'a1' * 20}  # laptop\nuser-b = {'b2' * 20}\n"
PIECES = [*"=[]\"'#;,\r\n\t \\:-.", "\ufeff", "[user ", "config", "1e400", "GiB", "ms", *TEXTS]


def edit_text(rng, text):
    lines, at = text.splitlines(keepends=True) or [b""], rng.randint(0, len(text))
    numbered = (rng.choice(lines).replace(b"-a", b"-%d" % n) for n in range(rng.choice([2, 1100])))
    return rng.choice(
        [
            edit_bytes(rng, text),
            text[:at] + rng.choice(PIECES).encode() + text[at + rng.randint(0, 3) :],
            text[:at] + b"%d" % new_integer(rng, 2) + text[at + rng.randint(0, 3) :],
            b"".join(rng.sample(lines, len(lines))),
            text + b"".join(numbered) if len(text) < 2000 else text[:at],
        ]
    )


def test_config_and_token_files(fuzz, make_rig, rng, tmp_path):
    files = {tmp_path / "config": CONFIG.encode(), tmp_path / "tokens": TOKENS.encode()}
    for path, text in files.items():
        path.write_bytes(text)
    rig = make_rig("--config", tmp_path / "config", "--tokens", tmp_path / "tokens")

    def attempt(trial):
        path, text = trial
        path.write_bytes(text)
        log = rig.reload()
        assert log.replace("\n", "").isascii() or "\ufffd" not in log, "the log is not UTF-8"
        path.write_bytes(files[path])

    fuzz(rig, [*files.items()], lambda it: (it[0], edit_text(rng, it[1])), attempt, trials=2000)
    assert rig.wire.call("GetStatus").is_admin


def test_what_a_worker_sends(fuzz, make_rig, rng):
    """A driver may overwrite a worker's memory. The server must outlive that."""
    rig = make_rig()
    conversations = record(rig, seeds.record_tour, seeds.TOURS.values())
    writes = []
    for calls in conversations:
        rig.kill_worker()
        rig.settle(worker_may_die=True)
        rig.probe.writes_to_garbling = NEVER
        rig.play(calls)
        writes.append(NEVER - rig.probe.writes_to_garbling)

    def edit(trial):
        place = rng.choice([rng.randrange(0, 96, 4), rng.randrange(1 << 16)])
        value = (rng.choice([*INTEGERS, rng.randrange(32), rng.getrandbits(64)]) << 1 >> 1) % 2**63
        garbling = (place, rng.choice([value, -1]), rng.choice([1, 4, 4, 8, 1000]))
        return trial[0], rng.randint(1, writes[trial[0]]), garbling

    def attempt(trial):
        probe = rig.probe
        number, write, (probe.garbled_place, probe.garbled_value, probe.garbled_bytes) = trial
        probe.writes_to_garbling, player = write, Player(rig.wire, 0.5)
        with contextlib.suppress(Exception):  # what a client is sent may be anything
            for call in conversations[number]:
                player.play(call)
        probe.writes_to_garbling = 0
        assert rig.daemon.process.poll() is None, rig.new_log()
        rig.kill_worker()
        rig.settle(worker_may_die=True)

    fuzz(rig, [(n, 0, (0, 0, 0)) for n in range(len(writes))], edit, attempt, trials=100)
