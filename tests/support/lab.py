"""A daemon with several users, who are known by their tokens."""

import contextlib

import numpy as np

import recurd
from harness import TIMEOUT_SECONDS, wait_until
from recurd.v1.dataset_pb2 import Column, Samples
from recurd.v1.graph_pb2 import TensorType
from recurd.v1.job_pb2 import JobName, JobPlan, JobState, Pass
from wire import Learner, Wire, store_dataset

ENDLESS_EPOCHS = 1_000_000


class Lab(contextlib.ExitStack):
    """`admin` is on the unix socket, as the daemon's own user."""

    def __init__(self, daemon):
        super().__init__()
        self.daemon = daemon
        self.admin = self.enter_context(Wire(daemon.address))

    def token(self, user, **terms):
        return self.admin.call("CreateToken", user=user, **terms)

    def wire(self, user, **terms):
        return self.with_token(self.token(user, **terms).secret)

    def with_token(self, secret):
        return self.enter_context(Wire(self.daemon.addresses[-1], token=secret))

    def connect(self, user):
        secret = self.token(user).secret
        return self.enter_context(
            recurd.connect(self.daemon.addresses[-1], token=secret, patience=TIMEOUT_SECONDS)
        )

    def usage(self, user):
        return {each.user: each for each in self.admin.call("GetUsage").users}[user]


def learner_plan(wire, learner, epochs=ENDLESS_EPOCHS, samples=1000):
    dataset_id = store_dataset(wire, np.arange(samples, dtype="<f4"))
    column = Column(dataset_id=dataset_id, element_type="ELEMENT_TYPE_FLOAT32", row_elements=1)
    training = Pass(
        graph_id=learner.graph_id,
        inputs=[TensorType(shape=[1])],
        samples=Samples(columns=[column], count=samples),
        score_names=["loss"],
    )
    return JobPlan(training=training, epochs=epochs)


class WireJob:
    """A job that was submitted with none of the client's logic."""

    def __init__(self, wire, name, units=0, **plan_terms):
        self.wire, self.name = wire, name
        self.learner = Learner(wire, units)
        self.plan = learner_plan(wire, self.learner, **plan_terms)
        self.dataset_id = self.plan.training.samples.columns[0].dataset_id
        wire.call("SubmitJob", workspace_id=self.learner.id, name=name, plan=self.plan)

    def status(self):
        return find_job(self.wire, self.name)

    def control(self, action):
        name = JobName(name=self.name)
        return self.wire.call("ControlJob", job=name, action=f"JOB_ACTION_{action}").job

    def wait_for(self, state):
        return wait_for_job(self.wire, self.name, state)


def find_job(wire, name):
    return {job.name: job for job in wire.call("ListJobs").jobs}[name]


def wait_for_job(wire, name, state):
    wanted = JobState.Value(f"JOB_STATE_{state}")
    wait_until(lambda: find_job(wire, name).state == wanted, f"{name} is {state}")
    return find_job(wire, name)
