"""What killed programs leave can be listed and deleted, and never shuts its owner out."""

import json
import subprocess
import time

import numpy as np

from harness import binary, wait_until
from lab import WireJob
from recurd.v1.stream_pb2 import Command, Snapshot
from wire import Code, declaration, read, refused, store_dataset

MIB_OF_FLOATS = 2**18


def large_workspace(wire):
    return wire.workspace(declaration("large", [MIB_OF_FLOATS]))


def wait_until_parked(lab):
    wait_until(lambda: lab.admin.call("GetStatus").workspaces == 0, "all are parked")


def listed(wire):
    return {each.id: each for each in wire.call("ListWorkspaces").workspaces}


def test_they_are_listed_and_deleted(make_lab):
    lab = make_lab("--lease", "2s")
    owner, other = lab.wire("owner"), lab.wire("other")
    ids = [large_workspace(owner), *(owner.workspace() for _ in range(70))]
    wait_until_parked(lab)
    theirs = other.workspace()
    assert [(each.id, each.is_parked) for each in listed(other).values()] == [(theirs, False)]

    def cli(*words):
        command = [binary(), "workspaces", *words, "--address", lab.daemon.address]
        return subprocess.check_output(command, text=True)

    found = {each["id"]: each for each in json.loads(cli("--json"))["workspaces"]}
    assert list(found) == sorted([*ids, theirs])
    first = found[ids[0]]
    assert (
        first["owner"] == "owner" and first["is_abandoned"] and int(first["size_bytes"]) > 1 << 20
    )
    assert abs(first["expires_at"] - time.time() - 7 * 86400) < 120
    date = time.strftime("%Y-%m-%d %H:%M", time.localtime(first["expires_at"]))
    [line] = [each for each in cli().splitlines() if ids[0] in each]
    assert line.split() == ["owner", ids[0], "abandoned", "1.0M", *date.split()]
    cli("delete", ids[0])
    assert ids[0] not in cli() and lab.usage("owner").disk.used < 1 << 20


def test_the_longest_abandoned_give_way_to_their_owner_alone(make_lab):
    lab = make_lab("--lease", "1s", "--user-disk", "3M")
    owner, other = lab.wire("owner"), lab.wire("other")
    theirs, ids = large_workspace(other), []
    for _ in range(3):
        ids.append(large_workspace(owner))
        wait_until_parked(lab)
    job = WireJob(owner, "job", epochs=1, samples=2)
    job.wait_for("FINISHED")
    assert [each in listed(owner) for each in ids] == [False, True, True]
    assert theirs in listed(other)
    assert lab.usage("owner").disk.used <= 3 << 20


def test_unused_data_goes_first_and_nothing_goes_in_vain(make_lab):
    lab = make_lab("--lease", "1s", "--user-disk", "3M")
    owner = lab.wire("owner")
    abandoned = large_workspace(owner)
    wait_until_parked(lab)
    store_dataset(owner, np.zeros(MIB_OF_FLOATS, "<f4"))
    newer = store_dataset(owner, np.ones(MIB_OF_FLOATS, "<f4"))
    with refused(Code.RESOURCE_EXHAUSTED, "disk quota"):
        store_dataset(owner, np.ones(4 * MIB_OF_FLOATS, "<f4"))
    assert list(lab.daemon.datasets()) == [newer] and list(listed(owner)) == [abandoned]
    largest = store_dataset(owner, np.ones(5 * MIB_OF_FLOATS // 2, "<f4"))
    assert list(lab.daemon.datasets()) == [largest] and not listed(owner)


def test_a_parked_one_that_is_still_renewed_stays(make_lab):
    lab = make_lab("--user-disk", "2M")
    owner = lab.wire("owner")
    wanted = large_workspace(owner)
    lab.admin.call("DrainDevice")
    lab.admin.call("DrainDevice", resume=True)
    with refused(Code.RESOURCE_EXHAUSTED, "disk quota"):
        store_dataset(owner, np.ones(3 * MIB_OF_FLOATS // 2, "<f4"))
    assert owner.run(wanted, read("large"))


def test_one_that_has_only_just_been_left_does_not_count(make_lab):
    owner = make_lab("--user-disk", "1M").wire("owner")
    owner.run(large_workspace(owner), Command(snapshot=Snapshot()))
    WireJob(owner, "job", epochs=1, samples=2).wait_for("FINISHED")
