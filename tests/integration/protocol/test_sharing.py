"""Several clients, and several threads, on one device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import recurd
from harness import ledger, wait_until
from lab import WireJob
from recurd.layers import GRU, LSTM, Dense
from recurd.v1.graph_pb2 import Tensor, TensorType
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, train
from wire import Adder, Code, Learner, Wire, declaration, floats, node, refused, steps, variable

STEPS_IN_ONE_MESSAGE = 100_000


def test_two_fits_and_a_prediction_take_turns_between_steps(device, daemon, wire):
    with Wire(daemon.address) as first_client, Wire(daemon.address) as second_client:
        first, second = Learner(first_client, units=32), Learner(second_client, units=32)
        adder = Adder(wire)
        # Each fit is a single command in a single message, so only a step can end its turn.
        for client, learner in ((first_client, first), (second_client, second)):
            client.stream(learner.id).send(learner.learn(np.ones(STEPS_IN_ONE_MESSAGE)))
        wait_until(lambda: first.count(wire) and second.count(wire), "both fits are under way")

        for expected in range(1, 11):
            reply = wire.predict(adder.id, adder.graph_id, floats([1]))
            assert reply.outputs[0].data == floats([expected])
        for learner in (first, second, first, second):
            start = learner.count(wire)
            wait_until(lambda: learner.count(wire) > start, "it has its turn")  # noqa: B023
        assert max(first.count(wire), second.count(wire)) < STEPS_IN_ONE_MESSAGE
        first_client.delete_workspaces()
        second_client.delete_workspaces()


def test_clients_that_share_a_device_get_the_results_they_would_alone(device, daemon):
    def models():
        for seed in range(3):
            daemon.connect()
            model = model_with_all_kinds_of_state(seed)
            model.get_weights()  # Its first use ties it to the newest connection.
            yield model

    def predict(model):
        return [model.predict(small_data(4)[0], verbose=0).tolist() for _ in range(50)]

    jobs = [lambda model: train(model, 40), lambda model: train(model, 40), predict]
    alone = [job(model) for job, model in zip(jobs, models(), strict=True)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda job, model: job(model), jobs, list(models())))
    assert together == alone


def test_the_number_of_threads_does_not_change_the_result(make_daemon):
    def run(threads):
        make_daemon("--threads", threads).start().connect()
        recurd.utils.set_random_seed(0)
        # Large enough that the work is worth splitting.
        layers = [LSTM(100, return_sequences=True), GRU(130), Dense(300, "relu"), Dense(1)]
        model = recurd.Sequential([recurd.Input((20, 30)), *layers])
        model.compile("adam", "mse")
        losses = model.fit(*small_data(150, (20, 30)), 64, epochs=2, verbose=0).history["loss"]
        return [np.float32(losses), *model.get_weights()]

    assert_same_bits(run("1"), run("2"))


def test_others_are_served_during_a_step_that_began_alone_on_every_core(make_daemon):
    daemon = make_daemon("--threads", "2", "--snapshot-interval", "100ms").start()
    connection = daemon.connect()

    def worker_seconds():
        return connection.metrics().devices[0].worker.cpu_seconds

    with Wire(daemon.address) as slow, Wire(daemon.address) as quick:
        # Minutes of arithmetic in one operation.
        workspace = slow.workspace(declaration("series", [2, 2**19, 1, 4]))
        nodes = [
            variable("series"),
            node("shifted", "add", "series", "x"),
            node("mixed", "attention", "shifted", "shifted", "shifted"),
            node("keep", "assign", "series", "mixed"),
            node("y", "mean", "mixed"),
        ]
        graph_id = slow.graph(workspace, [declaration("x", [1])], nodes, ["y"])
        inputs = [Tensor(type=TensorType(shape=[1]), data=floats([1]))]
        with refused(Code.UNIMPLEMENTED, "too long"):
            slow.call(
                "Predict",
                workspace_id=workspace,
                graph_id=graph_id,
                inputs=inputs,
                only_if_brief=True,
            )
        before = worker_seconds()
        stream = slow.stream(workspace)
        stream.send(steps("evaluate", graph_id, 1, floats([1])))
        try:
            wait_until(lambda: worker_seconds() > before + 0.5, "the step is under way")
            adder, learner = Adder(quick), Learner(quick, units=32)
            for expected in range(1, 6):
                reply = quick.predict(adder.id, adder.graph_id, floats([1]))
                assert reply.outputs[0].data == floats([expected])
            assert quick.run(learner.id, learner.learn(np.ones(20)))[-1].applied.step == 20
            # Neither saving the slow model nor losing its client makes the worker wait for it.
            stream.cancel()
            slow.call("GetStatus")
            # Nor do that client's next calls, which wait for the step themselves.
            later = slow.stream(workspace)
            later.send(steps("evaluate", graph_id, 1, floats([1])))
            wait_until(lambda: quick.call("GetStatus").streams == 2, "the next stream is open")
            wait_until(lambda: any(daemon.state_dir.glob(f"*/{learner.id}*s")), "it is saved")
            assert learner.count(quick) == 20
            assert not any(response.results for response in stream.responses)
        finally:
            daemon.crash()


def test_jobs_on_several_cores_get_the_bits_that_they_get_in_turns(make_daemon):
    def run():
        jobs = []
        for seed, units in enumerate([128, 16, 16]):
            recurd.utils.set_random_seed(seed)
            model = recurd.Sequential([recurd.Input((12, 6)), GRU(units), Dense(1)])
            model.compile("adam", "mse")
            data = small_data(320, (12, 6))
            jobs.append(model.submit(*data, 32, epochs=2, name=f"job-{seed}", verbose=0))
        losses = [np.float32(job.wait(verbose=0).history["loss"]) for job in jobs]
        return losses + [each for job in jobs for each in job.model().get_weights()]

    make_daemon("--threads", "1", "--without", "streams").start().connect()
    expected = run()
    daemon = make_daemon("--threads", "3").start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        others = [WireJob(wire, "endless-0", units=16)]
        wait_until(lambda: others[0].status().step, "it has begun")
        alone = ledger(connection)["host", "processes"]
        others.append(WireJob(wire, "endless-1", units=16))
        wait_until(lambda: ledger(connection)["host", "processes"] > alone, "a job has a thread")
        assert_same_bits(run(), expected)
        for job in others:
            job.control("CANCEL")
