"""Writes the directory of a release: ./dev release. It is never changed afterwards."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

import recurd
from harness import ROOT, Daemon, binary, wait_until
from lab import Lab
from recurd.layers import GRU, LSTM, Bidirectional, Dense, Dropout, Embedding
from scraping import series_names
from wire import Adder, store_dataset

USER = "user-a"
MODEL_FILES = ["model.keras", "model.h5", "model.weights.h5"]
X = np.arange(96).reshape(16, 6) % 11
Y = np.linspace(-1, 1, 16, dtype="float32")
FIT = {"batch_size": 4, "verbose": 0}
EPOCHS = 300
MANUAL = ["README.md", "docs/*.md", "examples/*.py", "examples/*.ipynb"]
MANUAL += ["clients/c/example/*.c", "clients/c/include/recurd/*.h"]
RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/expected.json"))


def make_model():
    recurd.utils.set_random_seed(0)
    recurrent = [Bidirectional(LSTM(3, return_sequences=True)), Dropout(0.1), GRU(4)]
    inputs = [recurd.Input((6,), dtype="int32"), Embedding(11, 3, mask_zero=True)]
    model = recurd.Sequential([*inputs, *recurrent, Dense(1)])
    model.compile(recurd.optimizers.Adam(0.001), "mse", metrics=["mae"])
    return model


def predictions(model):
    return model.predict(X, verbose=0).ravel().tolist()


def record_model(directory):
    model = make_model()
    model.fit(X, Y, epochs=2, **FIT)
    for name in MODEL_FILES:
        (model.save_weights if "weights" in name else model.save)(directory / name)
    return predictions(model)


def record_jobs():
    """One has finished, and its twin is paused on the way to the same end."""
    terms = {"epochs": EPOCHS, "validation_split": 0.25, **FIT}
    finished = make_model().submit(X, Y, name="finished", **terms)
    losses = finished.wait(verbose=0).history["loss"]
    paused = make_model().submit(X, Y, name="paused", **terms)
    wait_until(lambda: paused.epoch > 0, "it has begun")
    paused.pause()
    return {"losses": losses[:: EPOCHS // 10], "trained": predictions(finished.model())}


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def record_state(directory):
    daemon = Daemon("--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0").start()
    with Lab(daemon) as lab:
        secret = lab.token(USER, label="good only with this state").secret
        with recurd.connect(daemon.addresses[-1], secret):
            facts = record_jobs() | {"saved": record_model(directory), "token": secret}
        wire = lab.with_token(secret)
        adder = Adder(wire)
        wire.run(adder.id, adder.add([1, 2, 3]))
        facts |= {"workspace": adder.id, "graph": adder.graph_id, "series": series_names(daemon)}
        facts["dataset"] = store_dataset(wire, Y)
    daemon.process.terminate()
    daemon.process.communicate()
    backup = daemon.directory / "backup"
    subprocess.run([binary(), "backup", backup, "--state-dir", daemon.state_dir], check=True)
    with tarfile.open(directory / "stored.tar.xz", "w:xz") as archive:
        for each in (daemon.state_dir, backup):
            archive.add(each, each.name, filter=without_owner)
    shutil.rmtree(daemon.directory)
    return facts


def record_manual(checkout, directory):
    """An archive, so that no formatter or rename can change what the release showed."""
    with tarfile.open(directory / "manual.tar.xz", "w:xz") as archive:
        for pattern in MANUAL:
            for path in sorted(checkout.glob(pattern)):
                archive.add(path, path.relative_to(checkout), filter=without_owner)


def main(directory):
    (directory / "expected.json").write_text(json.dumps(record_state(directory), indent=1) + "\n")
    record_manual(ROOT, directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
