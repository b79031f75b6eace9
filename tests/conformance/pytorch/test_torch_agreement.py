"""From equal weights, each model ends as it does under PyTorch, however it is trained or served."""

import numpy as np
import onnxruntime
import pytest
import torch

import recurd
from torch_models import BATCH, CASES, assert_close, assert_same_training, batches_of, train

# A warning would mean that something did not run on the daemon.
pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.parametrize("name", CASES),
]


def test_a_loop(name):
    case = CASES[name]
    ours, theirs, data = case.twins()
    recurd.torch.prepare(*ours)
    losses = [
        train(net, case.loss, optimizer, batches_of(data)) for net, optimizer in (ours, theirs)
    ]
    assert_close(*losses)
    assert_same_training(ours, theirs)
    with torch.no_grad():
        inputs = batches_of(data)[0][:-1]
        assert_close(ours[0].eval()(*inputs), theirs[0].eval()(*inputs))


def test_fit(name):
    case = CASES[name]
    (net, optimizer), theirs, data = case.twins()
    history = recurd.torch.fit(net, case.loss, optimizer, data, batch_size=BATCH, shuffle=False)
    assert_close(
        history["loss"], [np.mean(train(theirs[0], case.loss, theirs[1], batches_of(data))).item()]
    )
    assert_same_training((net, optimizer), theirs)
    assert {type(each) for each in net.parameters()} == {torch.nn.Parameter}


def test_a_job_whose_last_batch_is_short(name):
    case = CASES[name]
    (net, optimizer), theirs, data = case.twins()
    data = data if name == "stateful" else [each[:-2] for each in data]
    options = {"name": name, "batch_size": BATCH, "shuffle": False}
    job = recurd.torch.submit(net, case.loss, optimizer, data, **options)
    history, batches = job.wait(), batches_of(data)
    job.delete()
    losses = train(theirs[0], case.loss, theirs[1], batches)
    assert_close(history["loss"], [np.average(losses, weights=[len(x[0]) for x in batches]).item()])
    assert_same_training((net, optimizer), theirs)


def test_export_and_publish(name, tmp_path):
    (net, _), _, data = CASES[name].twins()
    example, path = batches_of(data)[0][:-1], tmp_path / "net.onnx"
    recurd.torch.export(net, path, example)
    published = recurd.torch.publish(net, name, example)
    inputs = example
    if name != "stateful":
        # Another batch size, and two more steps.
        more = 0 if name == "perceptron" else 2
        inputs = [torch.cat([x[:3], x[:3, :more]], 1) if x.dim() > 1 else x[:3] for x in example]
    arrays = [x.numpy() if x.is_floating_point() else x.int().numpy() for x in inputs]
    session = onnxruntime.InferenceSession(path)
    states = [np.zeros((1, BATCH, 5), "float32")] * (name == "stateful")
    feed = dict(zip((x.name for x in session.get_inputs()), arrays + states, strict=True))
    expected = net.eval()(*inputs).detach().numpy()
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)
    found = published.predict(arrays if len(arrays) > 1 else arrays[0])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    published.delete()
