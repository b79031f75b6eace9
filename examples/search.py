"""Searches for a forecaster of sunspots with Ray Tune, on the daemons whose addresses are given.

It joins the Ray cluster in RAY_ADDRESS, or starts one on this machine.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from statsmodels.datasets import sunspots

import recurd as keras

WINDOW = 12
HELD_OUT = 60
SCALE = 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("daemons", nargs="+", metavar="ADDRESS")
parser.add_argument("--trials", type=int, default=12)
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--results", type=Path, default=Path("build/search"))
arguments = parser.parse_args()

series = sunspots.load_pandas().data.SUNACTIVITY.to_numpy("float32") / SCALE
x = np.array([series[year - WINDOW : year, None] for year in range(WINDOW, len(series))])
y = series[WINDOW:]


def build(config: dict[str, Any]) -> keras.Model:
    cell = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}[config["cell"]]
    return keras.Sequential(
        [keras.Input((WINDOW, 1)), cell(config["units"]), keras.layers.Dense(1)]
    )


def train(config: dict[str, Any]) -> None:
    keras.utils.set_random_seed(0)
    model = build(config)
    model.compile(keras.optimizers.Adam(config["rate"]), "mse")
    keras.tune.fit(
        model, x[:-HELD_OUT], y[:-HELD_OUT], epochs=arguments.epochs, validation_split=0.2
    )


np.random.seed(0)
results = tune.Tuner(
    # The daemons do the arithmetic, so a trial needs little of Ray's processors.
    tune.with_resources(keras.tune.spread(train, arguments.daemons), {"cpu": 0.25}),
    param_space={
        "cell": tune.choice(["lstm", "gru"]),
        "units": tune.choice([16, 32, 64]),
        "rate": tune.loguniform(3e-4, 3e-2),
    },
    tune_config=tune.TuneConfig(
        metric="val_loss",
        mode="min",
        num_samples=arguments.trials,
        max_concurrent_trials=2 * len(arguments.daemons),
        scheduler=ASHAScheduler("epoch", max_t=arguments.epochs, grace_period=5),
    ),
    run_config=tune.RunConfig(
        storage_path=str(arguments.results.resolve()),
        checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
    ),
).fit()

best = results.get_best_result()
# Any daemon can run the winner: this takes RECURD_ADDRESS, or one on this machine.
model = build(best.config)
with best.checkpoint.as_directory() as directory:
    model.load_weights(Path(directory, keras.tune.WEIGHTS_FILE))
forecast = model.predict(x[-HELD_OUT:], verbose=0)[:, 0]
stopped = sum(each.metrics.get("epoch", 0) < arguments.epochs for each in results if not each.error)
print(f"Trials: {len(results)}, of which {stopped} were stopped and {results.num_errors} failed")
print(f"Best: {best.config}")
print(f"Held-out RMSE: {SCALE * np.sqrt(np.mean((forecast - y[-HELD_OUT:]) ** 2)):.1f}")
print(f"Naive RMSE:    {SCALE * np.sqrt(np.mean(np.diff(y)[-HELD_OUT:] ** 2)):.1f} (last year's)")
