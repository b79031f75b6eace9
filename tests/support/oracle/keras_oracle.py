"""Runs the PROGRAMS of every *_cases.py on Keras with TensorFlow, and stores what they return.

python tests/support/oracle/keras_oracle.py [OUT.npz]

A module's results are kept in build/keras until it, keras_programs.py or Keras changes.
OUT.npz gets them all, for a machine without Keras: see RECURD_KERAS_REFERENCE.
That Keras is the one in RECURD_ORACLE_PATH. Other scripts get it from `import_keras`.
"""

import argparse
import contextlib
import fcntl
import functools
import hashlib
import importlib
import importlib.metadata
import json
import logging
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "keras"
STORED = os.environ.get("RECURD_KERAS_REFERENCE")


def modules():
    paths = sorted(HERE.glob("*_cases.py"))
    return [path.stem for path in paths if "\nPROGRAMS" in path.read_text()]


def oracle_path():
    path = os.environ.get("RECURD_ORACLE_PATH")
    assert path, "RECURD_ORACLE_PATH must name the directory of the Keras to compare with"
    return path


def cache_path(module):
    versions = [
        f"{each.name} {each.version}"
        for name in ("keras", "numpy", "tensorflow", "tensorflow_cpu")
        for each in importlib.metadata.distributions(
            name=name, path=[oracle_path()] if name == "keras" else sys.path
        )
    ]
    digest = hashlib.sha256(repr(sorted(versions)).encode())
    for name in (module, "keras_programs"):
        digest.update((HERE / f"{name}.py").read_bytes())
    return CACHE / f"{module}-{digest.hexdigest()[:16]}.npz"


@functools.cache
def reference(module):
    """What each of a module's programs returned on Keras."""
    if not STORED and not cache_path(module).exists():
        # One process serves all the tests that were collected: TensorFlow is slow to start.
        wanted = {module, *(each for each in modules() if each in sys.modules)}
        subprocess.run([sys.executable, __file__, "--only", *sorted(wanted)], check=False)
        assert cache_path(module).exists(), f"{module} failed on Keras"
    results = {}
    with np.load(STORED or cache_path(module)) as stored:
        for entry in stored:
            owner, program, key, is_json = json.loads(entry)
            if owner == module:
                value = stored[entry]
                results.setdefault(program, {})[key] = json.loads(str(value)) if is_json else value
    return results


def run(module, program, keras):
    """Runs one program, on either side, from the same automatic names and seed."""
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(1)
    return importlib.import_module(module).PROGRAMS[program](keras)


def import_keras():
    """The oracle's Keras, on TensorFlow. A process has one Keras, so it cannot use recurd's too."""
    sys.path.insert(0, oracle_path())
    # Keras on JAX silently drops the state of stateful layers, and a GPU would round to TF32.
    os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="2")
    os.environ.update(
        TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1"
    )  # The shapes are tiny.
    import keras

    logging.getLogger("tensorflow").setLevel(logging.ERROR)  # It warns of each new model's tracing.
    warnings.simplefilter("ignore")
    assert Path(keras.__file__).is_relative_to(oracle_path()), keras.__file__
    assert keras.backend.backend() == "tensorflow"
    return keras


def _entries(module, program, results):
    for key, value in results.items():
        is_json = not hasattr(value, "__array__")
        entry = json.dumps([module, program, key, is_json])
        yield entry, np.array(json.dumps(value) if is_json else value)


def _refresh(module):
    keras, stored = import_keras(), {}
    for program in importlib.import_module(module).PROGRAMS:
        try:
            results = run(module, program, keras)
        except Exception:
            logging.exception("%s of %s failed on Keras", program, module)
            return
        stored.update(_entries(module, program, results))
    for stale in CACHE.glob(f"{module}-*.npz"):
        stale.unlink()
    partial = CACHE / f"partial-{os.getpid()}.npz"
    np.savez(partial, **stored)
    partial.replace(cache_path(module))


def _share_out(wanted):
    """Takes the modules that no other process is working on, and then waits for those."""
    CACHE.mkdir(parents=True, exist_ok=True)
    remaining = list(wanted)
    for mode in (fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_EX):
        for module in list(remaining):
            with open(CACHE / f"{module}.lock", "w") as lock, contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, mode)
                remaining.remove(module)
                if not cache_path(module).exists():
                    _refresh(module)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT.npz", nargs="?")
    parser.add_argument("--only", metavar="MODULE", nargs="+", default=modules())
    arguments = parser.parse_args()
    _share_out(arguments.only)
    if arguments.out:
        everything = {}
        for module in arguments.only:
            with np.load(cache_path(module)) as stored:
                everything.update(stored)
        np.savez_compressed(arguments.out, **everything)


if __name__ == "__main__":
    main()
