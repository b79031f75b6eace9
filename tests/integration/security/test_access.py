"""Every RPC, from those who may not make it. A new one fails here until it has a case."""

import json
import os
import pwd
import stat
import sys
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, Daemon, start_python, wait_until
from lab import Lab, WireJob
from recurd.v1.graph_pb2 import Graph, Tensor, TensorType
from recurd.v1.job_pb2 import JobName
from wire import (
    METHODS,
    Adder,
    Code,
    Scaler,
    declaration,
    floats,
    node,
    read,
    refused,
    request_for,
    store_dataset,
)

OWNER, OTHER = "the-owner", "the-other"
GRAPH = Graph(inputs=[declaration("x", [1])], nodes=[node("y", "square", "x")], outputs=["y"])
# The call succeeds, and shows nothing that is the owner's.
BLIND = None


def on_workspace(**fields):
    return Code.NOT_FOUND, lambda it: {"workspace_id": it.adder.id} | fields


def on_graph(**fields):
    def request(it):
        return {"workspace_id": it.adder.id, "graph_id": it.adder.graph_id} | fields

    return Code.NOT_FOUND, request


def on_job(**fields):
    job = JobName(name="the-job", owner=OWNER)
    return Code.PERMISSION_DENIED, lambda it: {"job": job} | fields


def on_model(outcome, **fields):
    return outcome, lambda it: {"model": {"name": "the-model", "owner": OWNER}} | fields


# For each RPC: what another user gets, and a request that reaches for the owner's things.
CASES = {
    "CreateWorkspace": (BLIND, lambda it: {}),
    "RenewLease": on_workspace(),
    "DeleteWorkspace": on_workspace(),
    "CancelWork": on_workspace(),
    "ListWorkspaces": (BLIND, lambda it: {}),
    "CreateVariables": on_workspace(variables=[declaration("new")]),
    "CreateGraph": on_workspace(graph=GRAPH),
    "DeleteGraph": on_graph(),
    "Train": on_workspace(commands=[read("total")]),
    "Predict": on_graph(inputs=[Tensor(type=TensorType(shape=[1]), data=floats([1]))]),
    "OpenLink": on_workspace(),
    "EstimateMemory": (BLIND, lambda it: {"graph": GRAPH, "inputs": [TensorType(shape=[1])]}),
    # To be told that the daemon has it already would give away what others have uploaded.
    "UploadDataset": (BLIND, lambda it: {"dataset_id": it.spare_id, "size_bytes": 80}),
    "RenewDatasets": (BLIND, lambda it: {"dataset_ids": [it.spare_id]}),
    "DeleteDataset": (
        Code.PERMISSION_DENIED,
        lambda it: {"dataset_id": it.spare_id, "owner": OWNER},
    ),
    "ListDatasets": (BLIND, lambda it: {}),
    "SubmitJob": (
        Code.NOT_FOUND,
        lambda it: {"workspace_id": it.job.learner.id, "name": "copy", "plan": it.job.plan},
    ),
    "ListJobs": (BLIND, lambda it: {"all_users": True}),
    "WatchJob": on_job(),
    "ControlJob": on_job(action="JOB_ACTION_DELETE"),
    "FetchJobModel": on_job(),
    "PublishModel": (
        Code.NOT_FOUND,
        lambda it: {"workspace_id": it.scaler.id, "graph_id": it.scaler.graph_id, "name": "copy"},
    ),
    "OpenModel": on_model(Code.NOT_FOUND),
    "ListModels": (BLIND, lambda it: {}),
    "ShareModel": on_model(Code.PERMISSION_DENIED, users=[OTHER]),
    "DeleteModel": on_model(Code.PERMISSION_DENIED, all_versions=True),
    "GetStatus": (BLIND, lambda it: {}),
    "GetMetrics": on_job(),
    "WatchMetrics": on_workspace(),
    "Diagnose": (BLIND, lambda it: {}),
    "CreateToken": (Code.PERMISSION_DENIED, lambda it: {"user": OWNER}),
    "ListTokens": (BLIND, lambda it: {}),
    "RevokeToken": (Code.NOT_FOUND, lambda it: {"id": it.token.token.id}),
    "DrainDevice": (Code.PERMISSION_DENIED, lambda it: {"resume": True}),
    "GetUsage": (BLIND, lambda it: {}),
    "DeleteUserData": (Code.PERMISSION_DENIED, lambda it: {"user": OWNER}),
}


@pytest.fixture(scope="module")
def lab():
    daemon = Daemon("--listen", "127.0.0.1:0").start()
    try:
        with Lab(daemon) as lab:
            yield lab
    finally:
        daemon.dispose()


@pytest.fixture
def belongings(lab):
    token = lab.token(OWNER)
    wire = lab.with_token(token.secret)
    job = WireJob(wire, "the-job", epochs=1, samples=10)
    job.wait_for("FINISHED")
    spare_id = store_dataset(wire, np.arange(20, dtype="<f4"))
    scaler = Scaler(wire)
    scaler.publish("the-model")
    yield SimpleNamespace(
        token=token, wire=wire, job=job, adder=Adder(wire), spare_id=spare_id, scaler=scaler
    )
    for user in lab.admin.call("GetUsage").users:
        lab.admin.call("DeleteUserData", user=user.user)
    wire.channel.close()


def state_of(it):
    """All that the owner can see of their things."""
    return [
        it.wire.call("ListJobs"),
        [each.id for each in it.wire.call("ListDatasets").datasets],
        it.wire.call("ListTokens"),
        it.wire.call("ListModels"),
        it.wire.predict(it.adder.id, it.adder.graph_id, floats([0])).outputs,
    ]


def test_every_case_is_of_an_rpc():
    assert set(CASES) <= set(METHODS)


@pytest.mark.parametrize("method", METHODS)
def test_only_the_owner_or_an_admin_gets_through(method, lab, belongings):
    outcome, fields = CASES[method]
    request = request_for(method, **fields(belongings))
    revoked = lab.token(OWNER)
    lab.admin.call("RevokeToken", id=revoked.token.id)
    good = belongings.token.secret
    before = state_of(belongings)

    for secret, phrase in [
        (None, "needs a token"),
        (revoked.secret, "revoked"),
        (good[:-1] + ("1" if good[-1] == "0" else "0"), "does not know"),
    ]:
        with lab.with_token(secret) as wire, refused(Code.UNAUTHENTICATED, phrase):
            wire.exchange(method, request)

    with lab.wire(OTHER) as other:
        # With the same data, only the workspace stands between the other user and a job.
        store_dataset(other, np.arange(10, dtype="<f4"))
        if outcome is not BLIND:
            with refused(outcome):
                other.exchange(method, request)
        elif method == "UploadDataset":
            with refused(Code.INVALID_ARGUMENT, "after 0 of 80 bytes"):
                other.exchange(method, request)
        else:
            shown = str(other.exchange(method, request))
            for private in (OWNER, "the-job", belongings.spare_id, belongings.adder.id):
                assert private not in shown
    assert state_of(belongings) == before

    # The request is a good one: it was refused for who made it.
    entitled = lab.admin if method in ("CreateToken", "DrainDevice") else belongings.wire
    assert entitled.exchange(method, request)


def test_an_admin_is_shown_what_others_are_not(lab, belongings):
    for method in ("ListJobs", "ListDatasets", "ListModels", "ListTokens", "GetUsage"):
        assert OWNER in str(lab.admin.call(method, **CASES[method][1](belongings)))


def test_a_parked_workspace_is_no_easier_to_reach(make_lab):
    lab = make_lab("--lease", "100ms")
    owner, other = lab.wire(OWNER), lab.wire(OTHER)
    adder = Adder(owner)
    wait_until(lambda: lab.admin.call("GetStatus").workspaces == 0, "it is parked")
    for method in ("RenewLease", "DeleteWorkspace", "CreateVariables"):
        with refused(Code.NOT_FOUND):
            other.call(method, workspace_id=adder.id)
    assert owner.predict(adder.id, adder.graph_id, floats([1])).outputs[0].data == floats([1])


def test_a_stream_cannot_read_another_users_data(lab, belongings):
    other = lab.wire(OTHER)
    with refused(Code.NOT_FOUND, "data set"):
        other.run(Adder(other).id, read("total"), dataset_ids=[belongings.spare_id])


@pytest.mark.parametrize("name", ["../../escape", "/etc/escape", "a/../../escape"])
def test_no_name_becomes_a_path(name, make_lab):
    lab = make_lab()
    wire = lab.wire(OWNER)
    WireJob(wire, name, epochs=1, samples=10).wait_for("FINISHED")
    for call, fields in [
        (lab.admin.call, {"method": "CreateToken", "user": name}),
        (wire.call, {"method": "DeleteDataset", "dataset_id": name}),
        (wire.call, {"method": "DeleteWorkspace", "workspace_id": name}),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            call(**fields)
        assert caught.value.code() in (Code.INVALID_ARGUMENT, Code.NOT_FOUND)
    assert not list(lab.daemon.directory.rglob("*escape*"))


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_token_that_ends_takes_its_calls_with_it_but_not_its_jobs(ending, make_lab):
    lab = make_lab("--lease", "2s")
    job = WireJob(lab.wire(OWNER), "long")
    token = lab.token(OWNER, lifetime_seconds=2 if ending == "expired" else 0)
    stream = lab.with_token(token.secret).stream(job.learner.id)
    with refused(Code.UNAUTHENTICATED, ending):
        stream.send(read("count"))
        stream.receive_until(lambda response: response.results)
        if ending == "revoked":
            lab.admin.call("RevokeToken", id=token.token.id)
        while True:
            stream.send(read("count"))
    job.wait_for("RUNNING")


def test_a_token_cannot_make_tokens_and_is_stored_nowhere(make_lab):
    lab = make_lab()
    secret = lab.token(OWNER).secret
    with refused(Code.PERMISSION_DENIED, "with a token"):
        lab.with_token(secret).call("CreateToken")
    assert lab.wire("an-admin", is_admin=True).call("CreateToken", user=OTHER).secret
    with refused(Code.NOT_FOUND):
        lab.admin.call("RevokeToken", id=secret)
    lab.daemon.stop()
    hidden = secret.rpartition("_")[2]
    files = [path for path in lab.daemon.directory.rglob("*") if path.is_file()]
    assert any(OWNER.encode() in path.read_bytes() for path in files)
    for path in files:
        assert hidden.encode() not in path.read_bytes()
        assert bytes.fromhex(hidden) not in path.read_bytes()


AS_A_UNIX_USER = """
import json, os, sys, numpy as np, recurd
from small_models import small_data, small_model

address, uid, rival = sys.argv[1], int(sys.argv[2]), sys.argv[3]
# Another user may be unable to read the checkout, so the code is run, and imported, beforehand.
with recurd.connect(address):
    small_model().submit(*small_data(), name="warm-up", verbose=0).wait(verbose=0)
    recurd.job("warm-up").delete()
os.setgroups([])
os.setgid(uid)
os.setuid(uid)

with recurd.connect(address) as connection:
    status = connection.status()
    small_model().submit(*small_data(), name=f"of {uid}", verbose=0).wait(verbose=0)
    try:
        recurd.job("of 1", owner=rival)
    except recurd.Error as error:
        refusal = str(error)
    seen = [job.name for job in recurd.jobs(all_users=True)]
print(json.dumps([status.user, status.is_admin, seen, refusal]))
"""


@pytest.mark.dev_only
@pytest.mark.as_root
def test_two_unix_users_are_told_apart_with_no_set_up(make_daemon):
    daemon = make_daemon().start()
    daemon.directory.chmod(0o755)
    uids = (1, 65534)
    names = [pwd.getpwuid(uid).pw_name for uid in uids]
    for uid, name, rival in zip(uids, names, names[::-1], strict=True):
        process = start_python(
            AS_A_UNIX_USER, daemon.address, str(uid), rival, PYTHONPATH=os.pathsep.join(sys.path)
        )
        printed, said = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == 0, said
        user, is_admin, seen, refusal = json.loads(printed)
        assert (user, is_admin, seen) == (name, False, [f"of {uid}"])
        assert "Only an admin" in refusal
    assert stat.S_IMODE(daemon.state_dir.stat().st_mode) == 0o700
    daemon.connect()
    assert [job.owner for job in recurd.jobs(all_users=True)] == names
