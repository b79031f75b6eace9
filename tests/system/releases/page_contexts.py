"""What the Python blocks of a page take for granted, and what must be true after them.

The blocks of one page run as one program, between that page's two texts.
"""

_MODEL = """
import numpy as np
import recurd

x = np.random.default_rng(0).standard_normal((64, 6, 2), "float32")
y = x.mean(axis=(1, 2))[:, None]
model = recurd.Sequential([recurd.Input((6, 2)), recurd.layers.GRU(4), recurd.layers.Dense(1)])
model.compile("adam", "mse")
first_loss = model.evaluate(x, y, verbose=0)
"""

BEFORE = {
    "docs/data.md": """
import numpy as np
import recurd
from recurd.layers import GRU, Dense

np.save("notes.npy", np.arange(300) % 7)
model = recurd.Sequential([recurd.Input((100, 359)), GRU(4), Dense(359, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
""",
    "docs/files.md": _MODEL
    + """
class Pooling(recurd.layers.Layer):
    pass

model.fit(x, y, verbose=0)
expected = model.predict(x, verbose=0)
""",
    "docs/jobs.md": _MODEL,
    "docs/loops.md": _MODEL + "batches, optimizer = [(x, y)] * 20, recurd.optimizers.SGD(0.1)",
    "docs/metrics.md": _MODEL,
    "docs/notebook.md": _MODEL + "model.submit(x, y, name='sunspots', epochs=2).wait()",
    "docs/python.md": "import recurd",
}

AFTER = {
    "README.md": "assert model.evaluate(x, y) < 0.1 * np.mean(y**2)",
    "docs/custom.md": """
error = x.max(axis=(1, 2)) - model.predict(x)[:, 0]
expected = np.maximum(0.9 * error, -0.1 * error).mean()
np.testing.assert_allclose(model.evaluate(x, x.max(axis=(1, 2))), expected, rtol=1e-4)
""",
    "docs/data.md": """
np.testing.assert_allclose(out.sum(axis=1), np.ones(200), rtol=1e-4)
np.testing.assert_allclose(scores, out, atol=1e-6)
""",
    "docs/files.md": """
for each in model, theirs, ours:
    np.testing.assert_allclose(each.predict(x, verbose=0), expected, atol=1e-5)
""",
    "docs/jobs.md": """
assert history.history["loss"][-1] < history.history["loss"][0]
assert recurd.job("sunspots").model().evaluate(x, y) < first_loss
assert len(recurd.job("stateful").wait().history["loss"]) == 30
""",
    "docs/loops.md": "assert model.evaluate(x, y) < 0.9 * first_loss",
    "docs/metrics.md": "assert (run.samples, point['step']) == (50 * 64, 100)",
    "docs/notebook.md": """
from pathlib import Path

assert Path("scores.png").read_bytes().startswith(b"\\x89PNG")
assert len(Path("scores.csv").read_text().splitlines()) == 1 + 20
assert all(list(Path("logs", name).rglob("*tfevents*")) for name in ("fit", "sunspots"))
""",
    "docs/python.md": """
assert history.history["val_loss"][-1] < history.history["val_loss"][0]
model = recurd.Sequential([recurd.Input((1,)), Dense(1)])
model.compile("sgd", "mse")
assert model.submit(y, y, name="over TLS").owner == "user-a"
""",
}
