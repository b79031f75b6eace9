"""A wrong plan is refused, or fails its own job, and the daemon goes on."""

import random

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor

from harness import wait_until
from lab import find_job, learner_plan
from recurd.v1.job_pb2 import JobName, JobPlan, JobState
from wire import Code, Learner, declaration, node, refused, variable


@pytest.fixture
def learner(wire):
    return Learner(wire)


@pytest.fixture
def plan(wire, learner):
    """It has every part."""
    plan = learner_plan(wire, learner, epochs=3, samples=4)
    plan.validation.CopyFrom(plan.training)
    plan.validation.score_names[:] = ["val_loss"]
    nodes = [variable("weight"), node("y", "subtract", "weight", "x"), node("loss", "mean", "y")]
    plan.validation.graph_id = wire.graph(learner.id, [declaration("x", [1])], nodes, ["loss"])
    plan.validation_epochs[:] = [1, 3]
    plan.training.reset_variables[:] = ["mean"]
    wire.call("CreateVariables", workspace_id=learner.id, variables=[declaration("rate")])
    plan.learning_rate_variable = "rate"
    plan.weights[:] = ["weight"]
    plan.early_stopping.restore_best_weights = True
    plan.rate_reduction.factor = 0.5
    for part in (plan.early_stopping, plan.rate_reduction, plan.best_keeping):
        part.monitor.score = "val_loss"
    return plan


def outcome(wire, learner, plan):
    """Why it was refused or failed, or "" if it ran."""
    try:
        wire.call("SubmitJob", workspace_id=learner.id, name="planned", plan=plan)
    except grpc.RpcError as error:
        assert error.code() in (Code.INVALID_ARGUMENT, Code.NOT_FOUND), error.details()
        return error.details()
    wait_until(lambda: find_job(wire, "planned").state != JobState.JOB_STATE_QUEUED, "it starts")
    if plan.epochs < 100:
        ended = (JobState.JOB_STATE_FINISHED, JobState.JOB_STATE_FAILED)
        wait_until(lambda: find_job(wire, "planned").state in ended, "it ends")
    job = wire.call("ControlJob", job=JobName(name="planned"), action="JOB_ACTION_DELETE").job
    return job.reason if job.state == JobState.JOB_STATE_FAILED else ""


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda plan: plan.ClearField("training"), "nothing to train"),
        (lambda plan: setattr(plan, "initial_epoch", 3), "from epoch 3 to epoch 3"),
        (lambda plan: setattr(plan.training, "graph_id", 7), "graph"),
        (lambda plan: setattr(plan.validation, "graph_id", plan.training.graph_id), "optimizer"),
        (lambda plan: setattr(plan.training.samples, "count", 5), "data set"),
        (lambda plan: plan.training.score_names.append("val_loss"), "two scores"),
        (lambda plan: plan.training.score_names.append("more"), "scores"),
        (lambda plan: plan.weights.append("absent"), "absent"),
        (lambda plan: setattr(plan, "learning_rate_variable", "count"), "count"),
        (lambda plan: setattr(plan.best_keeping.monitor, "score", "typo"), "typo"),
    ],
)
def test_a_mistake_is_named(change, phrase, wire, learner, plan):
    assert outcome(wire, learner, plan) == ""
    change(plan)
    assert phrase in outcome(wire, learner, plan)


def test_a_field_from_a_later_release_is_not_ignored(wire, learner, plan):
    later = JobPlan.FromString(plan.SerializeToString() + b"\xf8\x07\x01")
    with refused(Code.UNIMPLEMENTED, "field 127"):
        wire.call("SubmitJob", workspace_id=learner.id, name="later", plan=later)


EXTREMES = {
    FieldDescriptor.CPPTYPE_UINT32: [0, 1, 2, 2**31, 2**32 - 1],
    FieldDescriptor.CPPTYPE_UINT64: [0, 1, 2, 2**32, 2**63, 2**64 - 1],
    FieldDescriptor.CPPTYPE_INT64: [-1, 0, 2, 2**31, 2**63 - 1],
    FieldDescriptor.CPPTYPE_DOUBLE: [-1, 0, 1e308, float("nan"), float("inf")],
    FieldDescriptor.CPPTYPE_STRING: ["", "count", "weight", "loss", "x" * 300],
    FieldDescriptor.CPPTYPE_BOOL: [False, True],
    FieldDescriptor.CPPTYPE_ENUM: [0, 1, 2, 99],
}


def disturb(message, chance):
    field = chance.choice(list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)
    is_list = hasattr(value, "append")
    if chance.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type:
        disturb((value[0] if value else value.add()) if is_list else value, chance)
    elif is_list:
        value[chance.randint(0, 1) :] = [chance.choice(EXTREMES[field.cpp_type])]
    else:
        setattr(message, field.name, chance.choice(EXTREMES[field.cpp_type]))


def test_no_plan_harms_the_worker(wire, learner, plan):
    worker = wire.call("GetStatus").devices[0].worker_pid
    chance, outcomes = random.Random(0), set()
    for _ in range(200):
        changed = JobPlan.FromString(plan.SerializeToString())
        disturb(chance.choice([changed, changed.training, changed.validation.samples]), chance)
        outcomes.add(outcome(wire, learner, changed))
    assert "" in outcomes and len(outcomes) > 20
    assert wire.call("GetStatus").devices[0].worker_pid == worker
