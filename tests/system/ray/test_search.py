"""Searches on a real Ray cluster, over real daemons."""

import json
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest

import recurd
from command_line import run
from harness import ROOT, wait_until

pytestmark = [pytest.mark.dev_only, pytest.mark.usefixtures("cluster")]

EXAMPLE = ROOT / "examples/search.py"
EPOCHS = 6
SEARCH_SECONDS = 900


def trial_function(fit=recurd.tune.fit):
    """Made here, so that Ray sends it whole and need not import this file."""

    def train(config):
        recurd.utils.set_random_seed(1)
        x = np.random.default_rng(0).standard_normal((64, 5, 1), "float32")
        layers = [recurd.Input((5, 1)), recurd.layers.GRU(4), recurd.layers.Dense(1)]
        model = recurd.Sequential(layers)
        model.compile(recurd.optimizers.Adam(config["rate"]), "mse")
        history = fit(model, x, x.mean(axis=1), epochs=EPOCHS, shuffle=False, verbose=0)
        return {"losses": history.history["loss"]} if fit is recurd.Model.fit else None

    return train


def search(trainable, rates, directory, on_result=None, **settings):
    from ray import tune

    class Watcher(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            on_result(result)

        def __reduce__(self):
            return tune.Callback, ()

    return tune.Tuner(
        tune.with_resources(trainable, {"cpu": 0.25}),
        param_space={"rate": tune.grid_search(rates)},
        tune_config=tune.TuneConfig(time_budget_s=SEARCH_SECONDS, **settings),
        run_config=tune.RunConfig(
            storage_path=str(directory), verbose=0, callbacks=[Watcher()] if on_result else []
        ),
    ).fit()


def reports(directory):
    """Each trial's, as Tune has written them."""
    texts = (path.read_text() for path in directory.glob("*/*/result.json"))
    return [[json.loads(line) for line in text.splitlines()] for text in texts]


def undisturbed_losses(daemon, rate):
    with daemon.connect():
        return trial_function(recurd.Model.fit)({"rate": rate})["losses"]


def workspaces(daemon):
    with daemon.connect() as connection:
        return connection.status().workspaces


@pytest.fixture
def pair(make_daemon):
    return [make_daemon("--threads", "1").start() for _ in range(2)]


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_daemon_is_killed_halfway_and_no_trial_shows_it(comes_back, pair, tmp_path):
    doomed, survivor = pair
    rates = [0.01, 0.02, 0.03, 0.04]

    def kill_halfway(result):
        if result["daemon"] == doomed.address and result["epoch"] == EPOCHS // 2 and not killed:
            killed.append(result["trial_id"])
            doomed.crash()
            if comes_back:
                doomed.start()

    killed = []
    addresses = [each.address for each in pair]
    trainable = recurd.tune.spread(trial_function(), addresses, patience=2, timeout=2)
    results = search(trainable, rates, tmp_path, kill_halfway)
    assert results.errors == [] and len(reports(tmp_path)) == len(rates)
    for trial in reports(tmp_path):
        assert [each["epoch"] for each in trial] == list(range(1, EPOCHS + 1))
        expected = undisturbed_losses(survivor, trial[0]["config"]["rate"])
        assert [each["loss"] for each in trial] == expected
        if trial[0]["trial_id"] == killed[0]:
            assert [each["daemon"] for each in trial] == [addresses[0]] * 3 + [addresses[1]] * 3
    wait_until(lambda: workspaces(survivor) == 0, "the trials' models are gone")


def test_a_trial_that_is_started_again_keeps_what_its_callbacks_remember(pair, tmp_path):
    def train(config):
        model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
        model.compile(recurd.optimizers.SGD(config["rate"]), "mse")
        marker = tmp_path / "has failed"

        def fail_once(epoch, logs):
            if epoch == 1:
                np.save(tmp_path / "first.npy", model.get_weights()[0])
            if epoch == 3 and not marker.exists():
                marker.touch()
                raise recurd.AbortedError("The worker died")

        watching = [
            recurd.callbacks.LambdaCallback(on_epoch_begin=fail_once),
            recurd.callbacks.EarlyStopping("loss", 100, patience=4, restore_best_weights=True),
            recurd.callbacks.ReduceLROnPlateau("loss", 0.5, patience=3, min_delta=100),
        ]
        recurd.tune.fit(model, np.ones((4, 1)), np.ones(4), epochs=20, callbacks=watching)
        assert model.get_weights()[0] == np.load(tmp_path / "first.npy")

    trainable = recurd.tune.spread(train, [each.address for each in pair])
    assert search(trainable, [0.125], tmp_path / "out").errors == []
    [trial] = reports(tmp_path / "out")
    assert [each["learning_rate"] for each in trial] == [0.125] * 4 + [0.0625]


def test_a_trial_may_be_given_objects_of_keras(pair, tmp_path):
    from ray import tune

    last = recurd.layers.Dense

    def train(config, first):
        model = recurd.Sequential([recurd.Input((2, 1)), first(3), last(1)])
        model.compile(config["rate"], "mse")
        recurd.tune.fit(model, np.ones((4, 2, 1)), np.ones(4))

    spread = recurd.tune.spread(train, [pair[0].address])
    trainable = tune.with_parameters(spread, first=recurd.layers.CuDNNGRU)
    [result] = search(trainable, [recurd.optimizers.SGD(0.1)], tmp_path)
    assert (result.error, result.metrics["epoch"]) == (None, 1)


def test_poor_trials_are_stopped_and_leave_their_places(pair, tmp_path):
    from ray.tune.schedulers import ASHAScheduler

    trainable = recurd.tune.spread(trial_function(), [each.address for each in pair])
    scheduler = ASHAScheduler("epoch", "loss", "min", max_t=EPOCHS, grace_period=2)
    results = search(
        trainable, [0.03, 1e-5, 1e-6, 1e-7], tmp_path, scheduler=scheduler, max_concurrent_trials=1
    )
    assert results.errors == []
    assert [each.metrics["epoch"] for each in results] == [EPOCHS, 2, 2, 2]
    # Had a stopped trial kept its place, the next would have gone to the other daemon.
    assert {each.metrics["daemon"] for each in results} == {pair[0].address}
    wait_until(lambda: sum(map(workspaces, pair)) == 0, "the stopped trials' models are gone")


def test_tls_and_a_token_for_each_daemon_which_is_not_stored(make_daemon, tmp_path, monkeypatch):
    run("certificate", "--dir", tmp_path)
    daemons = {}
    for token in ("g" * 32, "h" * 32):
        (tokens := tmp_path / token[0]).write_text(f"user-a = {token}")
        tls = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
        daemon = make_daemon(*tls, "--tokens", tokens, listen="127.0.0.1:0").start()
        daemons[daemon.address] = {"token": token}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECURD_CA", "server.pem")
    meeting, train = tmp_path / "meeting", trial_function()
    meeting.mkdir()

    def train_together(config):
        (meeting / str(config["rate"])).touch()
        while len(list(meeting.iterdir())) < 2:
            time.sleep(0.05)
        train(config)

    results = search(recurd.tune.spread(train_together, daemons), [0.01, 0.02], tmp_path / "out")
    assert results.errors == []
    assert {each.metrics["daemon"] for each in results} == set(daemons)
    written = b"".join(each.read_bytes() for each in tmp_path.glob("out/**/*") if each.is_file())
    assert b"train_together" in written and b"g" * 32 not in written and b"h" * 32 not in written


def test_a_drained_daemon_is_passed_over(pair, tmp_path):
    run("drain", "--address", pair[0].address)
    trainable = recurd.tune.spread(trial_function(), [each.address for each in pair])
    [result] = search(trainable, [0.01], tmp_path)
    assert (result.metrics["daemon"], result.metrics["epoch"]) == (pair[1].address, EPOCHS)


def test_with_no_daemon_a_trial_fails_and_names_each(tmp_path):
    addresses = [f"unix:{tmp_path}/{name}" for name in "ab"]
    trainable = recurd.tune.spread(trial_function(), addresses, wait=0, timeout=0.1)
    [error] = search(trainable, [0.01], tmp_path).errors
    assert "No daemon took the trial" in str(error)
    assert all(address in str(error) for address in addresses)


def test_a_trials_own_mistakes_are_not_tried_again_for_ever(pair, tmp_path):
    train = trial_function()

    def mistaken(config):
        with open(tmp_path / str(config["rate"]), "a") as calls:
            calls.write("x")
        if config["rate"] == 0.01:
            raise recurd.AbortedError("The worker died")
        train(config)
        train(config)

    trainable = recurd.tune.spread(mistaken, [each.address for each in pair])
    aborted, repeated = search(trainable, [0.01, 0.02], tmp_path / "out")
    assert "The worker died" in str(aborted.error) and (tmp_path / "0.01").read_text() == "x" * 5
    assert "called twice" in str(repeated.error) and (tmp_path / "0.02").read_text() == "x"


def test_the_program_of_the_page(cluster, pair):
    page = (EXAMPLE.parents[1] / "docs/deploy.md").read_text()
    source = re.search("```python\n(.*?)```", page, re.DOTALL)[1]
    for name, daemon in zip(("gpu-a:7878", "gpu-b:7878"), pair, strict=True):
        source = source.replace(name, daemon.address)
    environment = os.environ | {"RAY_ADDRESS": cluster}
    output = subprocess.check_output(
        [sys.executable, "-c", source], env=environment, text=True, timeout=SEARCH_SECONDS
    )
    assert "\n{'rate': " in output and "ERROR" not in output


def test_the_example_finishes_with_a_daemon_killed_halfway(cluster, pair, tmp_path):
    doomed, survivor = pair
    command = [sys.executable, EXAMPLE, doomed.address, survivor.address, "--results", tmp_path]
    environment = os.environ | {"RAY_ADDRESS": cluster, "RECURD_ADDRESS": survivor.address}
    output = tmp_path / "output"
    with output.open("w") as file, subprocess.Popen(command, env=environment, stdout=file) as child:
        try:
            while len(list(tmp_path.glob("*/*/checkpoint_*"))) < 6 or not workspaces(doomed):
                assert child.poll() is None
                time.sleep(0.1)
            doomed.crash()
            assert child.wait(SEARCH_SECONDS) == 0
        finally:
            child.kill()
    summary = output.read_text().rpartition("Trials: ")[2]
    print(summary)
    assert re.match(r"12, of which [1-9]\d* were stopped and 0 failed", summary)
    held_out, naive = map(float, re.findall(r"RMSE: +([\d.]+)", summary))
    assert held_out < 25 and naive == 32.9
    assert {trial[0]["daemon"] for trial in reports(tmp_path)} == {each.address for each in pair}
