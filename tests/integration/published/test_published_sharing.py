"""Who may use a published model, what they can do with it, and whom it is counted against."""

import gc

import grpc
import numpy as np
import pytest

import command_line
import recurd
from command_line import complaint, report, rows, text
from harness import wait_until
from raw_link import DONE, PREDICT, RESPONSE, RawLink
from recurd.v1.graph_pb2 import Tensor, TensorType
from recurd.v1.stream_pb2 import Command, Snapshot, VariableNames
from small_models import small_data, small_model
from wire import (
    Adder,
    Code,
    Scaler,
    Wire,
    declaration,
    floats,
    node,
    outputs,
    read,
    refused,
    request_for,
    steps,
    variable,
    write,
)

NAME = {"owner": "author", "name": "double"}
THREE = Tensor(type=TensorType(shape=[1]), data=floats([3]))
STEP = steps("evaluate", 0, 1, floats([3]))


@pytest.fixture
def lab(make_lab):
    lab = make_lab()
    lab.author, lab.guest = lab.wire("author"), lab.wire("guest")
    lab.scaler = Scaler(lab.author)
    lab.scaler.publish("double")
    lab.author.call("ShareModel", model=NAME, users=["guest"])
    return lab


def predicted(wire, **fields):
    response = wire.call("Predict", inputs=[THREE], **(fields or {"model": NAME}))
    return np.frombuffer(response.outputs[0].data, "<f4").item()


def listed(wire):
    return [(x.name, x.version, list(x.shared_with)) for x in wire.call("ListModels").models]


def test_one_call_predicts_with_the_latest_version_or_a_chosen_one(lab):
    lab.scaler.set(5)
    lab.scaler.publish("double")
    assert [predicted(lab.guest), predicted(lab.guest, model=NAME | {"version": 1})] == [15, 6]
    assert lab.guest.call("Predict", model=NAME, inputs=[THREE]).model_version == 2
    signature = lab.guest.call("OpenModel", model=NAME).signature
    assert list(signature.inputs) == [declaration("x", [-1])]
    with refused(Code.INVALID_ARGUMENT, "a workspace too"):
        predicted(lab.author, model=NAME, workspace_id=lab.scaler.id)


def test_sharing_with_everyone_and_taking_it_back(lab):
    stranger = lab.wire("stranger")
    assert (listed(stranger), listed(lab.guest)) == ([], [("double", 1, [])])
    assert listed(lab.author) == listed(lab.admin) == [("double", 1, ["guest"])]
    with refused(Code.NOT_FOUND, 'not shared with "gust"'):
        lab.author.call("ShareModel", model=NAME, users=["guest", "gust"], revoke=True)
    assert predicted(lab.guest) == 6
    assert lab.author.call("ShareModel", model=NAME, everyone=True).model.is_public
    assert predicted(stranger) == 6
    with refused(Code.FAILED_PRECONDITION, "shared with everyone"):
        lab.author.call("ShareModel", model=NAME, users=["guest"], revoke=True)
    lab.author.call("ShareModel", model=NAME, everyone=True, revoke=True)
    for wire in (stranger, lab.guest):
        with refused(Code.NOT_FOUND):
            predicted(wire)
    assert predicted(lab.admin) == predicted(lab.author) == 6


def test_a_private_model_looks_like_one_that_does_not_exist(lab):
    stranger, details = lab.wire("stranger"), set()
    for _ in range(2):
        with pytest.raises(grpc.RpcError) as caught:
            stranger.call("OpenModel", model=NAME)
        details.add((caught.value.code(), caught.value.details()))
        if listed(lab.author):
            lab.author.call("DeleteModel", model=NAME, all_versions=True)
    assert len(details) == 1


def test_an_instance_only_predicts(lab):
    instance = lab.guest.call("OpenModel", model=NAME).workspace_id
    for command in [
        read("factor"),
        write("factor", floats([0])),
        Command(reset_variables=VariableNames(names=["factor"])),
        Command(snapshot=Snapshot()),
        steps("hold", 0, 1, floats([3])),
    ]:
        with refused(Code.PERMISSION_DENIED, "only predict"):
            lab.guest.run(instance, command)
    for method, fields in {
        "CreateGraph": {"graph": {"nodes": [variable("factor")], "outputs": ["factor"]}},
        "CreateVariables": {"variables": [declaration("more")]},
        "DeleteGraph": {"graph_id": 1},
        "PublishModel": {"graph_id": 1, "name": "copy"},
    }.items():
        with refused(Code.PERMISSION_DENIED, "only predict"):
            lab.guest.call(method, workspace_id=instance, **fields)
    assert (
        outputs(lab.guest.run(instance, STEP))
        == [predicted(lab.guest, workspace_id=instance)]
        == [6]
    )
    assert list(lab.guest.call("ListWorkspaces").workspaces) == []


def test_knowing_an_instances_id_is_not_enough(lab):
    instance, stranger = lab.guest.call("OpenModel", model=NAME).workspace_id, lab.wire("stranger")
    for each in (instance, stranger.workspace()[:8] + instance[8:]):
        with refused(Code.NOT_FOUND):
            predicted(stranger, workspace_id=each)
        with refused(Code.NOT_FOUND):
            stranger.run(each, STEP)
        with refused(Code.NOT_FOUND):
            stranger.exchange("OpenLink", request_for("OpenLink", workspace_id=each))


ENDINGS = {
    "unshared": ("ShareModel", {"model": NAME, "users": ["guest"], "revoke": True}),
    "deleted": ("DeleteModel", {"model": NAME | {"version": 1}}),
    "purged": ("DeleteUserData", {"user": "author"}),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_open_links_and_streams_end_at_once(ending, lab):
    def predict_on(link):
        link.sent = 0
        _, size = link.put(request_for("Predict", inputs=[THREE]).SerializeToString())
        link.signal((PREDICT, size))
        return link.next_signal()

    with Wire(lab.daemon.address, token=lab.token("guest").secret) as guest:
        instances = [guest.call("OpenModel", model=NAME).workspace_id for _ in range(3)]
        assert predicted(guest, workspace_id=instances[0]) == 6
        stream = guest.stream(instances[1])
        stream.send(STEP)
        stream.receive_until(lambda response: response.results)
        with RawLink(lab.daemon, guest, instances[2]) as link:
            assert (predict_on(link)[0], link.next_signal()[0]) == (RESPONSE, DONE)
            # An open stream keeps the link from ending for idleness.
            link.sent = 0
            link.send(STEP)
            method, fields = ENDINGS[ending]
            lab.admin.call(method, **fields)
            while link.next_signal():
                pass
            assert predict_on(link) is None
            with refused(Code.NOT_FOUND, "any more"):
                link.outcome()
        with refused(Code.NOT_FOUND, "any more"):
            stream.finish()
        with refused(Code.NOT_FOUND, "any more"):
            predicted(guest, workspace_id=instances[0])
    wait_until(lambda: lab.usage("guest").host_memory.used == 0, "the instances have left memory")


def test_a_python_loop_stops_at_its_next_call(make_lab):
    lab, (x, _) = make_lab(), small_data(2)
    lab.connect("author")
    published = small_model().publish("model")
    published.share("guest")
    with recurd.connect(lab.daemon.address, lab.token("guest").secret) as connection:
        theirs = recurd.model("author/model")
        for _ in range(3):
            theirs.predict(x)
        assert connection.links.has_opened
        published.unshare("guest")
        with pytest.raises(recurd.NotFoundError, match='not shared with "guest" any more'):
            theirs.predict(x)
        published.share("guest")
        assert theirs.predict(x).shape == (2, 1)
        with pytest.raises(recurd.AccessError, match="Only an admin"):
            theirs.delete()
        del theirs
        gc.collect()
        wait_until(lambda: lab.usage("guest").host_memory.used == 0, "dropping it frees memory")


def test_the_caller_has_the_time_and_memory_and_the_owner_the_disk(lab):
    lab.author.call("DeleteWorkspace", workspace_id=lab.scaler.id)
    instance = lab.guest.call("OpenModel", model=NAME).workspace_id
    size = lab.author.call("ListModels").models[0].size_bytes
    many = steps("evaluate", 0, 100_000, floats(np.ones(100_000)))
    lab.guest.run(instance, many)
    wait_until(lambda: lab.usage("guest").device_seconds > 0, "the time has been reported")
    author, guest = lab.usage("author"), lab.usage("guest")
    assert (author.disk.used, author.host_memory.used) == (size, 0)
    assert guest.disk.used == 0 < guest.host_memory.used
    assert guest.device_seconds > author.device_seconds


def test_a_version_that_exceeds_the_quota_leaves_nothing(make_lab):
    lab = make_lab("--user-disk", "1M")
    author = lab.wire("author")
    workspace = author.workspace(declaration("w", [100_000]))
    graph = author.graph(workspace, [], [variable("w"), node("y", "sum", "w")], ["y"])
    fields = {"workspace_id": workspace, "graph_id": graph, "name": "double"}
    for _ in range(2):
        author.call("PublishModel", **fields)
    with refused(Code.RESOURCE_EXHAUSTED, "disk quota"):
        author.call("PublishModel", **fields)
    assert len(list((lab.daemon.state_dir / "models").iterdir())) == 2
    author.call("DeleteModel", model=NAME | {"version": 1})
    assert author.call("PublishModel", **fields).model.version == 3


def test_what_cannot_be_published_or_deleted(lab):
    adder = Adder(lab.author)
    with refused(Code.INVALID_ARGUMENT, '"keep" writes a variable'):
        lab.author.call("PublishModel", workspace_id=adder.id, graph_id=adder.graph_id, name="m")
    graph = lab.author.graph(adder.id, [declaration("x", [-1])], [variable("absent")], ["absent"])
    with refused(Code.INVALID_ARGUMENT, "absent"):
        lab.author.call("PublishModel", workspace_id=adder.id, graph_id=graph, name="m")
    for signature in [
        {"output_names": ["a", "b"]},
        {"output_names": ["two\nlines"]},
        {"states": [{"start": "STATE_START_ZEROS"}] * 2},
        {"states": [{"data": floats([1])}]},
        {"inputs": [declaration("x")]},
    ]:
        with refused(Code.INVALID_ARGUMENT):
            lab.scaler.publish("m", signature=signature)
    for fields in ({"model": NAME}, {"model": NAME | {"version": 1}, "all_versions": True}):
        with refused(Code.INVALID_ARGUMENT, "which versions"):
            lab.author.call("DeleteModel", **fields)
    assert listed(lab.author) == [("double", 1, ["guest"])]


def test_a_repeated_request_makes_one_version(lab):
    versions = [lab.scaler.publish("double", request_id=each).version for each in "abab"]
    assert versions == [2, 3, 2, 3]


def test_a_name_that_is_used_again_inherits_nothing(lab):
    old = lab.author.call("OpenModel", model=NAME).workspace_id
    lab.author.call("DeleteModel", model=NAME, all_versions=True)
    lab.scaler.publish("double")
    assert listed(lab.author) == [("double", 1, [])]
    with refused(Code.NOT_FOUND):
        predicted(lab.author, workspace_id=old)


def test_a_purge_takes_a_users_models_and_what_was_shared_with_them(lab):
    Scaler(lab.guest).publish("theirs")
    assert predicted(lab.guest) == 6
    deleted = lab.admin.call("DeleteUserData", user="guest")
    assert (deleted.model_versions, deleted.workspaces) == (1, 1)
    assert listed(lab.admin) == [("double", 1, [])]
    assert len(list((lab.daemon.state_dir / "models").iterdir())) == 1


def test_a_damaged_file_is_reported(lab):
    [path] = (lab.daemon.state_dir / "models").iterdir()
    path.write_bytes(path.read_bytes().replace(floats([2]), floats([4])))
    with refused(Code.DATA_LOSS, "damaged"):
        predicted(lab.guest)


def test_a_backup_has_the_models_and_their_shares(lab, make_daemon, tmp_path):
    command_line.run("backup", tmp_path, "--state-dir", lab.daemon.state_dir)
    restored = make_daemon("--listen", "127.0.0.1:0")
    command_line.run("restore", tmp_path, "--state-dir", restored.state_dir)
    with type(lab)(restored.start()) as later:
        assert predicted(later.wire("guest")) == 6
        assert later.admin.call("ListModels") == lab.admin.call("ListModels")


def test_a_private_daemon_leaves_no_model_behind(make_daemon):
    daemon = make_daemon("--private").start()
    with Wire(daemon.address) as wire:
        Scaler(wire).publish("double")
    daemon.stop()
    assert not daemon.state_dir.exists()


def test_the_command_line(lab, monkeypatch):
    monkeypatch.setenv("RECURD_ADDRESS", lab.daemon.address)
    author = {"RECURD_TOKEN": lab.token("author").secret}
    for _ in range(299):
        lab.scaler.publish("double")
    assert [each["version"] for each in report("models")["models"]] == list(range(1, 301))
    assert "with friend-a, friend-b, guest." in text(
        "models", "share", "double", "--with", "friend-a, friend-b", **author
    )
    assert "with friend-a, friend-b." in text(
        "models", "unshare", "author/double", "--with", "guest"
    )
    assert "with everyone." in text("models", "share", "double", "--everyone", **author)
    assert "deleted: 1." in text("models", "delete", "double", "--version", "1", **author)
    name, version, _, _, audience = rows(text("models", **author))[1]
    assert (name, version, audience) == ("author/double", "2", "everyone")
    assert "with nobody." in text("models", "unshare", "double", "--everyone", **author)
    assert "which versions" in complaint("models", "delete", "double", **author)
    assert "deleted: 299." in text("models", "delete", "double", "--all-versions", **author)
    assert list((lab.daemon.state_dir / "models").iterdir()) == []
