"""The programs whose conversations the fuzzer starts from."""

import gc

import numpy as np

import custom_cases
import layer_cases
import ops_cases
import recurd
import tape_cases
import training_cases
from conversations import recording
from lab import WireJob
from recurd.v1.graph_pb2 import Graph, Tensor, TensorType
from recurd.v1.job_pb2 import JobName
from recurd.v1.stream_pb2 import Command, Resume, Snapshot
from small_models import small_data, small_model
from wire import (
    Adder,
    Looper,
    Scaler,
    Wire,
    declaration,
    floats,
    node,
    read,
    request_for,
    steps,
    store_dataset,
    write,
)

# What the client does by itself, at times of its own.
_HOUSEKEEPING = ("GetStatus", "RenewLease", "DeleteWorkspace", "DeleteGraph", "OpenLink")
_MAX_CALLS = 16
_MAX_BYTES = 100_000

PROGRAMS = {
    f"{module.__name__}.{name}": program
    for module in (layer_cases, ops_cases, custom_cases, tape_cases, training_cases)
    for name, program in module.PROGRAMS.items()
}


def _tour_of_a_workspace(wire):
    adder = Adder(wire)
    wire.call("RenewLease", workspace_id=adder.id)
    wire.call("ListWorkspaces")
    wire.run(adder.id, write("total", floats([3]), 1), adder.add([1, 2], 2), read("total", 4))
    wire.predict(adder.id, adder.graph_id, floats([1]))
    wire.call("OpenLink", workspace_id=adder.id)
    wire.call("CancelWork", workspace_id=adder.id, reason="a deadline")
    wire.call("GetMetrics", workspace_id=adder.id)
    wire.exchange("WatchMetrics", request_for("WatchMetrics", workspace_id=adder.id))
    wire.run(adder.id, Command(sequence=5, snapshot=Snapshot()))
    wire.call("DeleteGraph", workspace_id=adder.id, graph_id=adder.graph_id)
    wire.call("DeleteWorkspace", workspace_id=adder.id)


def _tour_of_a_job(wire):
    job, name = WireJob(wire, "tour", epochs=2, samples=3), JobName(name="tour")
    wire.exchange("WatchJob", request_for("WatchJob", job=name, follow=True))
    wire.exchange("WatchMetrics", request_for("WatchMetrics", job=name))
    wire.call("GetMetrics", job=name)
    wire.call("ListJobs")
    wire.run(wire.call("FetchJobModel", job=name).workspace_id, read("weight"))
    job.control("DELETE")
    resume = Command(sequence=2, resume=Resume(held=1))
    wire.run(job.learner.id, job.learner.learn([2], 1, "hold"), resume, read("weight", 3))


def _tour_of_a_loop(wire):
    looper = Looper(wire, 3)
    wire.run(looper.id, looper.run(np.ones((2, 4, 5, 1))), read("kernel"))
    # So large that checkpoints and micro-batches are tried.
    longest = [TensorType(shape=[2048, 2**16, 1])]
    wire.call("EstimateMemory", variables=looper.variables, graph=looper.graph, inputs=longest)


def _tour_of_a_published_model(wire):
    name, x = {"name": "tour"}, Tensor(type=TensorType(shape=[1]), data=floats([3]))
    signature = {"output_names": ["y"], "states": [{"start": "STATE_START_ZEROS"}]}
    Scaler(wire).publish("tour", signature=signature | {"description": b"d"}, request_id="r")
    wire.call("ShareModel", model=name, users=["guest"], everyone=True)
    wire.call("ListModels")
    wire.call("Predict", model=name, inputs=[x])
    instance = wire.call("OpenModel", model=name).workspace_id
    wire.run(instance, steps("evaluate", 0, 1, floats([3])))
    wire.call("ShareModel", model=name, everyone=True, revoke=True)
    wire.call("DeleteModel", model=name, all_versions=True)


def _tour_of_the_rest(wire):
    dataset_id = store_dataset(wire, np.arange(20, dtype="<f4"))
    wire.call("ListDatasets")
    wire.call("RenewDatasets", dataset_ids=[dataset_id])
    wire.call("DeleteDataset", dataset_id=dataset_id)
    graph = Graph(inputs=[declaration("x", [-1])], nodes=[node("y", "square", "x")], outputs=["y"])
    wire.call("EstimateMemory", graph=graph, inputs=[TensorType(shape=[4])])
    token = wire.call("CreateToken", user="guest", lifetime_seconds=60).token
    for method in ("ListTokens", "GetStatus", "GetUsage", "Diagnose"):
        wire.call(method)
    wire.call("RevokeToken", id=token.id)
    wire.call("DrainDevice", resume=True)
    wire.call("DeleteUserData", user="guest")


TOURS = {
    "workspace": _tour_of_a_workspace,
    "job": _tour_of_a_job,
    "loop": _tour_of_a_loop,
    "published model": _tour_of_a_published_model,
    "rest": _tour_of_the_rest,
}


def steered_job(keras, epochs=3):
    """A job that uses every part of a plan."""
    x, y = small_data(12)
    callbacks = [
        keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(patience=1),
    ]
    terms = {"epochs": epochs, "batch_size": 4, "validation_split": 0.25, "verbose": 0}
    return small_model().submit(x, y, name="steered", callbacks=callbacks, **terms)


def record_tour(daemon, tour):
    with recording(daemon) as (address, calls), Wire(address) as wire:
        tour(wire)
    return calls


def record_program(daemon, program):
    with recording(daemon) as (address, calls), recurd.connect(address):
        recurd.backend.clear_session()
        program(recurd)
        gc.collect()
    kept = [each for each in calls if each.method not in _HOUSEKEEPING][:_MAX_CALLS]
    sizes = np.cumsum([sum(map(len, each.messages)) for each in kept])
    return kept[: np.searchsorted(sizes, _MAX_BYTES)]
