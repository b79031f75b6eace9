"""The arguments of `fit` and `submit`, and code that cannot be traced."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import recurd
from torch_models import BATCH, CASES, Last, assert_close, assert_same_training, batches_of, train

MSE = nn.MSELoss()
METRICS = {"above": lambda output, target: output > target}


def _fitted(net, loss, optimizer, *args, **options):
    return recurd.torch.fit(net, loss, optimizer, *args, **options)


def _submitted(net, loss, optimizer, *args, **options):
    job = recurd.torch.submit(net, loss, optimizer, *args, name="mine", **options)
    history = job.wait()
    job.delete()
    return history


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("run", [_fitted, _submitted])
def test_validation_metrics_clipping_and_a_scheduler(run):
    ours, theirs, data = CASES["lstm"].twins()
    held_out, expected = [each[:16] for each in data], {"val_loss": [], "val_above": []}
    schedulers = [lr_scheduler.StepLR(each[1], 1, 0.5) for each in (ours, theirs)]
    options = {"metrics": METRICS, "max_grad_norm": 0.1, "scheduler": schedulers[0]}
    loader = DataLoader(TensorDataset(*data), BATCH)
    history = run(ours[0], MSE, ours[1], loader, 3, held_out, batch_size=5, **options)
    net, optimizer = theirs
    for _ in range(3):
        train(net, MSE, optimizer, loader, lambda: nn.utils.clip_grad_norm_(net.parameters(), 0.1))
        schedulers[1].step()
        expected["val_loss"].append(MSE(net(held_out[0]), held_out[1]).item())
        expected["val_above"].append((net(held_out[0]) > held_out[1]).float().mean().item())
    assert list(history) == ["loss", "above", "val_loss", "val_above"]
    assert_close({name: history[name] for name in expected}, expected)
    assert_same_training(ours, theirs)


@pytest.mark.filterwarnings("error::UserWarning")
def test_batches_of_changing_lengths_between_a_loops_steps():
    ours, theirs, data = CASES["lstm"].twins()
    batches = [(x[:, : 2 + number % 7], y) for number, (x, y) in enumerate(batches_of(data))]
    net, optimizer = recurd.torch.prepare(*ours)
    train(net, MSE, optimizer, batches[:2])
    earlier = net(batches[2][0])
    recurd.torch.fit(net, MSE, optimizer, iter(batches[2:-2]))
    train(net, MSE, optimizer, batches[-2:])
    train(theirs[0], MSE, theirs[1], batches[:2])
    assert_close(earlier.detach(), theirs[0](batches[2][0]).detach())
    train(theirs[0], MSE, theirs[1], batches[2:])
    assert_same_training(ours, theirs)


def test_a_scheduler_for_each_step():
    ours, theirs, data = CASES["lstm"].twins()
    schedulers = [lr_scheduler.OneCycleLR(each[1], 0.02, total_steps=20) for each in (ours, theirs)]
    options = {"scheduler": schedulers[0], "scheduler_interval": "step"}
    recurd.torch.fit(ours[0], MSE, ours[1], data, batch_size=BATCH, shuffle=False, **options)
    for batch in batches_of(data):
        train(theirs[0], MSE, theirs[1], [batch])
        schedulers[1].step()
    assert_same_training(ours, theirs)


def test_each_step_drops_other_units_and_the_seed_repeats_a_fit():
    def losses():
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(1, 100), nn.Dropout())
        optimizer, data = torch.optim.SGD(net.parameters(), 0), (np.ones((4, 1)), np.ones((4, 100)))
        return recurd.torch.fit(net, MSE, optimizer, data, 4, data)

    history = losses()
    assert len(set(history["loss"])) == 4 and len(set(history["val_loss"])) == 1
    assert history == losses()


class Quirky(Last):
    def __init__(self, quirk):
        super().__init__(nn.GRU(3, 4, batch_first=True), 4)
        self.quirk, self.calls, self.kept, self.total = quirk, 0, 0, torch.zeros(())

    def forward(self, x):
        return self.quirk(self, super().forward(x))


def _counting(net, y):
    net.calls += 1
    return y * min(net.calls / 9, 1)


def _remembering(net, y):
    y, net.kept = y + net.kept, y.detach()
    return y


@pytest.mark.filterwarnings("ignore:`logcumsumexp`")
@pytest.mark.parametrize(
    ("quirk", "words"),
    [
        (lambda _, y: y if y.sum() > 0 else -y, r"test_torch_fit.py, line \d+.*has no value"),
        (lambda _, y: y * random.random(), "draws random numbers"),
        (lambda _, y: y.logcumsumexp(0), r"line \d+.*`logcumsumexp` cannot run on the daemon"),
        (_counting, "Quirky.calls changes"),
        (_remembering, "kept from an earlier batch"),
        (lambda net, y: y + net.total.add_(y.mean().detach()), "kept from an earlier batch"),
    ],
)
def test_code_that_cannot_be_traced_runs_at_each_step_of_a_fit_and_is_no_job(quirk, words):
    ours, theirs, data = CASES["lstm"]._replace(net=lambda: Quirky(quirk)).twins()
    options = {"batch_size": BATCH, "shuffle": False}
    random.seed(0)
    with pytest.raises(recurd.InvalidArgumentError, match=words):
        recurd.torch.submit(ours[0], MSE, ours[1], data, name="refused", **options)
    with pytest.warns(UserWarning, match=f"which is slower.*{words}"):
        recurd.torch.fit(ours[0], MSE, ours[1], data, **options)
    random.seed(0)
    train(theirs[0], MSE, theirs[1], batches_of(data))
    assert_same_training(ours, theirs)


def test_a_job_is_found_again_and_loaded_into_another_module():
    ours, theirs, data = CASES["lstm"].twins()
    job = recurd.torch.submit(ours[0], MSE, ours[1], data, 2, name="again", tags=["a"])
    again, _, data = CASES["lstm"].twins()
    attached = recurd.torch.submit(again[0], MSE, again[1], data, 2, name="again", tags=["a"])
    nn.init.zeros_(again[0].head.weight)
    assert job.wait() == attached.wait() and job.step_history()
    assert not again[0].head.weight.any()
    recurd.job("again").load_into(theirs)
    assert_same_training(theirs, ours)
    with pytest.raises(recurd.InvalidArgumentError, match="does not fit"):
        job.load_into(nn.Linear(1, 1))
    with pytest.raises(recurd.UnsupportedError, match="load_into"):
        job.model()
    job.delete()


def test_bad_data_is_named_and_leaves_the_module_ordinary():
    (net, optimizer), _, (x, y) = CASES["lstm"].twins()
    with pytest.raises(recurd.NonFiniteError):
        recurd.torch.fit(net, MSE, optimizer, (x, y * 1e30))
    assert all(type(each) is nn.Parameter and each.isfinite().all() for each in net.parameters())
    x[3, 2, 1] = torch.nan
    with pytest.raises(recurd.InvalidArgumentError, match=r"data\[0\]\[3, 2, 1\]"):
        recurd.torch.fit(net, MSE, optimizer, (x, y))
    with pytest.raises(recurd.UnsupportedError, match="Only this program"):
        recurd.torch.submit(net, MSE, optimizer, iter([(y, y)]), name="refused")


def test_free_axes_that_the_code_cannot_have_are_refused(tmp_path):
    net, example = nn.Sequential(nn.Flatten(), nn.Linear(6, 1)), torch.ones(1, 3, 2)
    with pytest.raises(recurd.InvalidArgumentError, match="cannot be multiplied"):
        recurd.torch.export(net, tmp_path / "net.onnx", example, free_axes=[{1: "time"}])
