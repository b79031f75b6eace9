"""What the subcommands make of arguments and of answers, with no real daemon."""

import math
import re
import subprocess

import pytest
from google.protobuf.json_format import ParseDict

from command_line import ESCAPED, HOSTILE, complaint, report, rows, run, text, width
from fake_daemon import fake_daemon, refuse
from harness import ROOT, binary
from recurd.v1.job_pb2 import ListJobsResponse
from wire import Code

NOWHERE = "unix:/nonexistent/recurd.sock"
JOBS = [
    {"name": "plain", "state": "JOB_STATE_RUNNING", "epoch": 2, "loss": 0.1 + 0.2},
    {"name": "気温の予測", "state": "JOB_STATE_QUEUED", "queue_place": 2, "reason": "No room"},
    {"name": "cafe\u0301", "state": "JOB_STATE_FINISHED", "epoch": 4, "step": 2**64 - 1},
    {"name": HOSTILE, "state": "JOB_STATE_FAILED", "reason": HOSTILE, "loss": -math.inf},
    {"name": "later", "state": 99, "loss": math.nan, "device_seconds": 3725, "owner": "user-b"},
]
JOBS = [{"owner": "user-a", "epochs": 10, "submitted_at": 86400.5} | job for job in JOBS]


def jobs_by_twos(request, context):
    end = request.page + 2
    return {"jobs": JOBS[request.page : end], "next_page": end if end < len(JOBS) else 0}


@pytest.fixture
def serve(runtime_dir, monkeypatch, request):
    def start(**answers):
        server = fake_daemon(runtime_dir, **answers)
        monkeypatch.setenv("RECURD_ADDRESS", server.__enter__())
        request.addfinalizer(lambda: server.__exit__(None, None, None))

    return start


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_every_page_of_jobs_is_escaped_and_lines_up(serve, locale):
    serve(ListJobs=jobs_by_twos)
    table = text("jobs", TZ="UTC", LC_ALL=locale)
    day = "1970-01-02 00:00"
    assert rows(table) == [
        ["USER", "NAME", "STATE", "EPOCH", "LOSS", "TIME", "SUBMITTED", "REASON"],
        ["user-a", "plain", "running", "3/10", "0.30000", "0.0s", day],
        ["user-a", "気温の予測", "queued #2", "0/10", "0.0000", "0.0s", day, "No room"],
        ["user-a", "cafe\u0301", "finished", "4/10", "0.0000", "0.0s", day],
        ["user-a", ESCAPED, "failed", "0/10", "-inf", "0.0s", day, ESCAPED],
        ["user-b", "later", "unknown", "0/10", "-", "1h02m", day],
    ]
    starts = {width(re.split("1970|SUBMITTED", line)[0]) for line in table.splitlines()}
    assert len(starts) == 1
    assert [row[1] for row in rows(text("jobs", "--user", "user-b"))] == ["NAME", "later"]


def test_bash_reads_an_escaped_name_back():
    command = ["bash", "-c", f"printf %s $'{ESCAPED}'"]
    assert subprocess.check_output(command, env={"LC_ALL": "C.UTF-8"}).decode() == HOSTILE


def test_json_is_exact_and_cannot_act_on_a_terminal(serve):
    serve(ListJobs=jobs_by_twos)
    parsed = ParseDict(report("jobs"), ListJobsResponse())
    assert parsed.SerializeToString() == ListJobsResponse(jobs=JOBS).SerializeToString()
    assert text("jobs", "--json").isascii()


def test_a_name_that_is_not_utf_8_is_escaped(serve):
    packed = ListJobsResponse(jobs=[{"name": "12345678"}]).SerializeToString()
    serve(ListJobs=lambda *_: packed.replace(b"12345678", b"\xff\x9b\xed\xa0\x80\xc0\x8a\xe2"))
    assert r" \xff\x9b\xed\xa0\x80\xc0\x8a\xe2 " in text("jobs")
    assert "cannot be written as JSON" in complaint("jobs", "--json")


def test_a_history_joins_its_parts_and_shows_the_last_state(serve):
    def history(request, context):
        assert (request.job.name, request.job.owner, request.follow) == ("-x", "user-b", False)
        first = {"step": 5, "scores": [0.5], "learning_rate": math.nan}
        yield {"job": JOBS[1], "score_names": ["loss", HOSTILE], "epochs": [first]}
        second = {"epoch": 1, "step": 10, "scores": [0.25, 2], "learning_rate": 0.001}
        yield {"job": JOBS[0], "epochs": [second]}

    serve(WatchJob=history)
    summary, table = text("jobs", "--user=user-b", "--", "-x").split("\n\n")
    assert "running" in summary and "No room" not in summary
    assert rows(table) == [
        ["EPOCH", "STEP", "TIME", "RATE", "loss", ESCAPED],
        ["1", "5", "0.0s", "-", "0.50000", "-"],
        ["2", "10", "0.0s", "0.0010000", "0.25000", "2.0000"],
    ]


def test_all_other_text_from_the_daemon_is_escaped(serve):
    device = {"name": HOSTILE, "description": HOSTILE, "warnings": [HOSTILE], "worker_pid": 1}
    device["memory"] = {"uses": [{"name": HOSTILE, "bytes": 1}]}
    status = dict.fromkeys(["version", "host_limit_source", "shortage", "user"], HOSTILE)
    job = dict.fromkeys(["name", "owner", "reason", "warning", "device"], HOSTILE)
    token = dict.fromkeys(["id", "user", "label"], HOSTILE)
    serve(
        GetStatus=lambda *_: status | {"devices": [device]},
        ListJobs=lambda *_: {"jobs": [job]},
        WatchJob=lambda *_: iter([{"job": job}]),
        ControlJob=lambda *_: {"job": job},
        ListTokens=lambda *_: {"tokens": [token]},
        CreateToken=lambda *_: {"token": token, "secret": HOSTILE},
        GetUsage=lambda *_: {"users": [{"user": HOSTILE}]},
        GetMetrics=lambda *_: {"runs": [{"owner": HOSTILE, "notice": HOSTILE, "job": job}]},
        ListDatasets=lambda *_: {"datasets": [{"id": HOSTILE, "owner": HOSTILE}]},
    )
    commands = ["status", "jobs x", "pause x", "token list", "token create", "usage", "datasets"]
    for command in [*commands, "top --interval 1ms"]:
        result = run(*command.split())
        output = result.stdout + result.stderr
        assert ESCAPED in output and output.replace("\n", "").isprintable(), command
        assert "a\n" not in output, command


def test_a_refusal_gives_its_cause_and_remedy(serve):
    def absent(request, context):
        refuse(context, Code.NOT_FOUND, statement=f"No {request.job.name}", hint="List them.")

    serve(ControlJob=absent, GetStatus=lambda *_: b"\xff")
    assert complaint("cancel", "x\u202e\x1b") == "No x\\u202e?. List them.\n"
    assert "cannot be unpacked. Check that it is a recurd daemon" in complaint("status")
    assert "status 12" in complaint("usage")


def test_it_waits_for_a_full_daemon_but_not_beyond_its_timeout(serve):
    refusals = iter(range(3))

    def no_room(request, context):
        refuse(context, Code.RESOURCE_EXHAUSTED, statement="Full", hint="Wait.", fits_later=True)

    def room_soon(request, context):
        return {} if next(refusals, None) is None else no_room(request, context)

    serve(ListJobs=room_soon, GetUsage=no_room)
    result = run("jobs")
    assert result.stderr == "Waiting for other work to end. Full.\n" and "NAME" in result.stdout
    assert re.search("Full. Wait.|within 0.2 s", complaint("usage", "--timeout", "200ms"))


def test_output_that_cannot_be_written_is_a_failure(serve):
    serve(ListJobs=jobs_by_twos)
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [binary(), "jobs"], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert result.returncode == 1 and b"No space left" in result.stderr


@pytest.mark.parametrize(
    "arguments, phrase",
    [
        (["status", "--adress=SECRET"], "no flag --adress"),
        (["status", "--token", "SECRET"], "Use --token-file or RECURD_TOKEN"),
        (["status", "--token=SECRET"], "Use --token-file or RECURD_TOKEN"),
        (["status", "SECRET"], "too many arguments"),
        (["status", "--address"], "--address lacks its ADDRESS"),
        (["status", "--json=no"], "--json takes no value"),
        (["status", "--yes"], "--yes does not apply"),
        (["cancel"], "NAME is missing"),
        (["cancel", "a", "b", "c", "d"], "too many arguments"),
        (["cancel", "a", "--user", ""], "--user lacks its USER"),
        (["drain", ""], "is missing or empty"),
        (["token"], "Usage: recurd token revoke ID"),
        (["token", "create", "a", "b"], "too many arguments"),
        (["token", "create", "--expires", "0"], "a time above 0"),
        (["token", "list", "--admin"], "--admin does not apply"),
        (["usage", "--days", "4294967296"], "a whole number"),
        (["datasets", "remove"], "too many arguments"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, phrase):
    said = complaint(*arguments, status=2, RECURD_ADDRESS=NOWHERE)
    assert phrase in said and f"Usage: recurd {arguments[0]}" in said and "SECRET" not in said


@pytest.mark.parametrize(
    "address", ["localhost", "localhost:0", "localhost:65536", ":1", "unix:", "http://localhost:1"]
)
def test_a_wrong_address_is_explained(address):
    assert f'"{address}" is not an address. Write' in complaint("status", "--address", address)


def test_a_wrong_token_is_explained_and_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setenv("RECURD_ADDRESS", NOWHERE)
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "two").write_text("SECRET\nSECRET\n")
    for name, phrase in ("SECRET", "Cannot read"), ("empty", "no token"), ("two", "a character"):
        said = complaint("status", "--token-file", tmp_path / name)
        assert phrase in said and "SECRET" not in said
    assert "too long" in complaint("status", RECURD_TOKEN="x" * 1025)


@pytest.mark.dev_only
def test_the_manuals_have_every_command_and_flag():
    docs = ROOT / "docs"
    manual, page = (
        (docs / "recurd.1").read_text().replace("\\-", "-"),
        (docs / "cli.md").read_text(),
    )
    commands = re.findall(r"(?m)^  (\w+) ", text("--help"))
    assert set(commands) == set(re.findall(r"(?m)^\.TP\n\.B recurd (\w+)", manual))
    calling = manual.split(".SH COMMANDS THAT CALL A DAEMON")[1]
    forms = re.findall(r"(?m)^\.B recurd (.*)", calling)
    helps = "".join(text(command, "--help") for command in {form.split()[0] for form in forms})
    assert sorted(forms) == sorted(re.findall(r"(?m)^Usage: recurd (.*)", helps))
    flags = set(re.findall(r"(?m)^  (--\S+)", helps))
    for document in manual, page:
        assert flags <= set(re.findall(r"--\w[\w-]*", document))
    assert set(commands) <= set(re.findall(r"`(\w+)[ `]", page))
