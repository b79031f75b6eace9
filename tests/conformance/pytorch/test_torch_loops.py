"""What training loops do beside the four usual lines. Each works as in PyTorch, or is refused."""

import copy
import gc
import io
import weakref

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import recurd
from harness import start_python
from recurd._tracer.graph import Graph
from torch_models import (
    BATCH,
    CASES,
    assert_close,
    assert_same_training,
    batches_of,
    train,
)

MSE = nn.MSELoss()


@pytest.fixture
def steps(monkeypatch):
    """The graph of each step that the daemon has run."""
    graphs, run = [], Graph.run
    monkeypatch.setattr(Graph, "run", lambda self, arrays: graphs.append(self) or run(self, arrays))
    return graphs


def compare(program, name="lstm", optimizer=None):
    """`program(net, optimizer, batches)` returns and trains the same, prepared or not."""
    case = CASES[name]
    ours, theirs, data = case._replace(optimizer=optimizer or case.optimizer).twins()
    recurd.torch.prepare(*ours)
    batches = batches_of(data)[:8]
    assert_close(program(*ours, batches), program(*theirs, batches))
    assert_same_training(ours, theirs)


def prepared_lstm():
    (net, optimizer), _, data = CASES["lstm"].twins()
    return *recurd.torch.prepare(net, optimizer), batches_of(data)


def test_a_repeated_step_is_one_graph_and_one_round_trip(steps):
    net, optimizer, batches = prepared_lstm()
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)
    for x, y in batches:
        optimizer.zero_grad()
        output = net(x)
        loss = MSE(output, y)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        optimizer.step()
        scheduler.step()
        assert loss.item() > 0 and 0 <= (output > y).float().mean().item() <= 1
    assert len(steps) == len(batches) and len(set(steps[2:])) == 1


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_clipping_and_reading_gradients(clip):
    def program(net, optimizer, batches):
        norms = []
        train(net, MSE, optimizer, batches, lambda: norms.append(clip(net.parameters(), 0.05)))
        return norms, [each.grad for each in net.parameters()]

    compare(program, optimizer=lambda net: optim.SGD(net.parameters(), 1))


def test_accumulated_gradients_and_a_total_that_is_read_once():
    def program(net, optimizer, batches):
        total = 0
        for number, (x, y) in enumerate(batches):
            loss = MSE(net(x), y) / 4
            loss.backward()
            total += loss
            if number % 4 == 3:
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)
        return total.detach()

    compare(program)


def test_updates_by_hand_with_a_carried_state_and_changing_lengths():
    def program(net, optimizer, batches):
        state, losses = None, []
        for number, (x, y) in enumerate(batches):
            net.zero_grad()
            outputs, state = net.recurrent(x[:, : 3 + number], state)
            state = tuple(torch.autograd.Variable(each.data) for each in state)
            losses.append(MSE(net.head(outputs.mean(1)), y))
            losses[-1].backward()
            for each in net.parameters():
                each.data.add_(each.grad, alpha=-0.5 / (1 + number))
            with torch.no_grad():
                net.head.weight.clamp_(-0.3, 0.3)
                state[0][:, 0] = 0
        return [each.item() for each in losses], state

    compare(program)


def test_weights_that_decay_by_hand_before_two_steps():
    def program(net, optimizer, batches):
        def decay():
            for each in net.parameters():
                each.data.mul_(0.9)
            optimizer.step()

        return train(net, MSE, optimizer, batches, decay)

    compare(program)


def test_a_state_that_is_not_detached_is_refused():
    net, optimizer, batches = prepared_lstm()
    state = None
    with pytest.raises(recurd.InvalidArgumentError, match=r"sum\(\).backward\(\).*`detach\(\)`"):
        for x, _ in batches:
            outputs, state = net.recurrent(x, state)
            outputs.sum().backward()
            optimizer.step()


def test_two_optimizers_in_turn_as_for_an_adversarial_pair():
    def program(net, _, batches):
        first, second = (optim.Adam(x.parameters(), 0.01) for x in (net.recurrent, net.head))
        if type(net.head.weight) is not nn.Parameter:
            recurd.torch.prepare(first, second)
        for x, y in batches:
            made = net.recurrent(x)[0][:, -1]
            second.zero_grad()
            MSE(net.head(made.detach()), y).backward()
            second.step()
            first.zero_grad()
            MSE(net.head(made), -y).backward()
            first.step()
        return made.detach()

    compare(program)


def test_a_decoder_that_reads_each_choice_takes_one_small_step_for_it(steps):
    def program(net, optimizer, batches):
        hidden, word, words = torch.zeros(1, 1, 8), torch.tensor([[1]]), []
        loss = 0
        for _ in range(12):
            output, hidden = net.gru(net.embed(word), hidden.expand(2, 1, 8))
            scores = net.head(output[0])
            loss += scores.logsumexp(1).sum()
            word = scores.topk(2)[1][:, 1:].detach()
            words.append(word.item())
        loss.backward()
        optimizer.step()
        return words

    compare(program, "language_model")
    assert len(set(steps[:12])) <= 3


def test_a_thousand_steps_of_cells_are_one_loop():
    def program(net, optimizer, _):
        generator = torch.Generator().manual_seed(0)
        x, y = torch.randn(2, 2, 1000, 3, generator=generator)
        loss = train(net, lambda a, b: MSE(a[:, :1000], b), optimizer, [(x, y)])
        with torch.no_grad():
            return loss, net(x)

    compare(program, "cells", lambda net: optim.SGD(net.parameters(), 0.1))


def test_an_evaluation_that_reads_nothing_runs_in_parts(steps):
    def program(net, _, batches):
        with torch.no_grad():
            total = 0
            for x, y in batches * 100:
                total += (net(x) > y).sum()
            return total

    compare(program)
    assert len(steps) > 3 >= len(set(steps))


@pytest.mark.parametrize(
    "kind", [optim.Adagrad, optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam]
)
def test_other_optimizers(kind):
    compare(lambda net, *x: train(net, MSE, *x), optimizer=lambda net: kind(net.parameters(), 0.02))


@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD, optim.RMSprop])
def test_a_scheduler_that_also_changes_the_momentum(kind, steps):
    def program(net, optimizer, batches):
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=9)
        for batch in batches:
            train(net, MSE, optimizer, [batch])
            scheduler.step()

    compare(program, optimizer=lambda net: kind(net.parameters(), 0.01))
    assert len(set(steps)) <= 3


def test_frozen_parameters_keep_their_own_counts():
    def program(net, optimizer, batches):
        for is_trained in (False, True, False):
            net.head.requires_grad_(is_trained)
            train(net, MSE, optimizer, batches[:3])

    compare(program)


def test_ordinary_tensors_before_and_after_get_their_gradients():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.view_as(x))
        backward = staticmethod(lambda _, gradient: -gradient)

    def program(net, optimizer, batches):
        before, after = torch.ones(3, requires_grad=True), torch.ones((), requires_grad=True)
        for x, y in batches:
            MSE(Reversed.apply(net(x * before).cpu()) * after, y).backward()
            optimizer.step()
        return before.grad, after.grad

    compare(program)
    net, _, [(x, _), *_] = prepared_lstm()
    with pytest.raises(recurd.InvalidArgumentError, match=r"torch.autograd.Function.*cpu\(\)"):
        Reversed.apply(net(x))


def test_hooks():
    def program(net, optimizer, batches):
        seen = []
        net.head.register_forward_hook(lambda _, inputs, output: seen.append(output.detach()))
        net.head.weight.register_hook(lambda gradient: gradient.clamp(0, 1))
        optimizer.register_step_post_hook(lambda *_: seen.append(len(seen)))
        train(net, MSE, optimizer, batches)
        return seen

    compare(program)


@pytest.mark.filterwarnings("error::UserWarning")
def test_weights_that_are_swapped_and_initialized():
    def program(net, optimizer, batches):
        torch.manual_seed(1)
        net.head.reset_parameters()
        nn.init.constant_(net.recurrent.bias_hh_l0[:3], 1)
        nn.init.orthogonal_(net.recurrent.weight_hh_l0)
        net.recurrent.bias_ih_l0.data[7:14].fill_(1)
        kept = net.head.weight.data
        net.head.weight.data = torch.ones(1, 7)
        losses = train(net, MSE, optimizer, batches[:2])
        net.head.weight.data = kept
        return losses + train(net.to("cpu"), MSE, optimizer, batches)

    compare(program)


@pytest.mark.parametrize("name", ["lstm", "perceptron", "convolutional"])
def test_checkpoints_pass_between_recurd_and_pytorch(name):
    case = CASES[name]
    ours, theirs, data = case.twins()
    batches, other = batches_of(data), case.twins()[0]
    train(theirs[0], case.loss, theirs[1], batches[:9])

    def move(source, target):
        file = io.BytesIO()
        torch.save([each.state_dict() for each in source], file)
        for each, saved in zip(target, torch.load(io.BytesIO(file.getvalue())), strict=True):
            each.load_state_dict(saved)

    recurd.torch.prepare(*ours)
    for number, (source, target) in enumerate([(ours, other), (other, ours), (ours, other)]):
        train(source[0], case.loss, source[1], batches[3 * number : 3 * number + 3])
        move(source, target)
    assert_same_training(other, theirs)


def test_copies_and_released_modules_are_ordinary():
    ours, theirs, data = CASES["language_model"].twins()
    batches, loss = batches_of(data), nn.NLLLoss()
    train(*recurd.torch.prepare(*ours)[:1], loss, ours[1], batches[:3])
    twin = copy.deepcopy(ours[0])
    assert type(twin.head.weight) is nn.Parameter and twin.head.weight is twin.embed.weight
    assert_close(ours[0].state_dict(), twin.state_dict(), 0)
    recurd.torch.release(*ours)
    train(ours[0], loss, ours[1], batches[3:6])
    train(theirs[0], loss, theirs[1], batches[:6])
    assert_same_training(ours, theirs)


def test_dropout_follows_the_mode_and_the_seed():
    net = recurd.torch.prepare(nn.ModuleList([nn.Linear(1, 1000), nn.Dropout(0.25)]))

    def draws():
        torch.manual_seed(1)
        hidden, outputs = net[0](torch.ones(1, 1)), []
        for _ in range(10):
            outputs.append(net[1](hidden) / hidden)
        return torch.cat(outputs).detach().cpu()

    found = draws()
    assert_close(found.unique().round(decimals=3).unique(), torch.tensor([0, 1.333]))
    assert (found == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert len((found == 0).unique(dim=0)) == 10 and torch.equal(found, draws())
    net.eval()
    assert_close(draws(), torch.ones(10, 1000))


def test_dropout_between_recurrent_layers():
    net, x = recurd.torch.prepare(nn.LSTM(3, 50, 2, dropout=0.5)), torch.randn(4, BATCH, 3)
    first, second, unchanged = net(x)[1][0], net(x)[1][0], net.eval()(x)[1][0]
    assert torch.equal(first[0], unchanged[0]) and not torch.equal(first[1], second[1])


def test_double_precision_is_computed_in_single_and_said():
    net, x = nn.GRU(3, 4).double(), torch.randn(5, 2, 3, dtype=torch.double)
    expected = net(x)[0].detach()
    with pytest.warns(UserWarning, match="computes in float32"):
        recurd.torch.prepare(net)
    assert_close(net(x)[0].detach(), expected)


def test_a_loss_that_is_not_finite_can_be_skipped_and_changes_no_weight():
    net, optimizer, [(x, y), *_] = prepared_lstm()
    before, loss = copy.deepcopy(net.state_dict()), MSE(net(x), y / 0)
    loss.backward()
    assert loss.isinf()
    with pytest.raises(recurd.NonFiniteError):
        optimizer.step()
        net(x)
    assert_close(net.state_dict(), before, 0)
    assert train(net, MSE, optimizer, [(x, y)] * 2)[0] > 0


def test_a_bad_id_is_refused_and_training_goes_on():
    (net, optimizer), _, (x, y) = CASES["language_model"].twins()
    recurd.torch.prepare(net, optimizer)
    with pytest.raises(recurd.InvalidArgumentError, match="17"):
        train(net, nn.NLLLoss(), optimizer, [(x + 1, y)])
    first, second = train(net, nn.NLLLoss(), optimizer, [(x, y)] * 2)
    assert second < first


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ('net.to("cuda")', "The daemon chooses the device"),
        ("net(x).cuda()", "The daemon chooses the device"),
        ("net.half()", "before `prepare`"),
        ("net.double()", "before `prepare`"),
        ("net.head.weight.add_(1)", "a parameter is changed in place"),
        ("net(x).register_hook(print)", "register_hook"),
        ("net(x).retain_grad()", "retain_grad"),
        ("net(x).sum().backward(create_graph=True)", "create_graph"),
        ("torch.autograd.grad(net(x).sum(), net.head.weight)", "autograd.grad"),
        ("net.head.weight.data_ptr()", "data_ptr"),
        ("net.head.weight.data.hsplit(7)", "the view that `hsplit` gives"),
        (
            "net.head.register_full_backward_hook(print); net.head(net.recurrent(x)[0])",
            "backward hook",
        ),
        ("torch.ones(1).data = net.head.bias.data", "incompatible tensor type"),
    ],
)
def test_refusals(statement, words):
    net, _, [(x, _), *_] = prepared_lstm()
    with pytest.raises((recurd.InvalidArgumentError, RuntimeError), match=words) as caught:
        exec(compile(statement, "mine.py", "exec"), {"net": net, "x": x, "torch": torch})
    assert caught.type is RuntimeError or "mine.py, line 1" in str(caught.value)


def test_a_mistake_gets_pytorchs_own_error():
    net, _, _ = prepared_lstm()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        net.head(torch.ones(2, 3))


_WITH_WORKERS = """
import sys, torch, recurd
net = torch.nn.Linear(2, 1)
net, optimizer = recurd.torch.prepare(net, torch.optim.SGD(net.parameters(), 0.1))
for epoch in range(3):
    for x in torch.utils.data.DataLoader(torch.ones(8, 2), 2, num_workers=1):
        net(x).sum().backward()
        optimizer.step()
print(net.bias.item() < 0, "keras" in sys.modules)
"""


def test_a_loader_with_workers_prints_nothing_and_keras_is_not_imported(daemon):
    program = start_python(_WITH_WORKERS, RECURD_ADDRESS=daemon.address)
    assert program.communicate(timeout=120) == ("True False\n", "")


def test_a_crash_that_loses_steps_is_reported_and_a_checkpoint_repairs_it(make_daemon):
    daemon = make_daemon().start()
    ours, theirs, data = CASES["lstm"].twins()
    batches, saved = batches_of(data), copy.deepcopy(ours[0].state_dict())
    with daemon.connect():
        net, optimizer = recurd.torch.prepare(*ours)
        train(net, MSE, optimizer, batches)
        daemon.crash()
        daemon.start()
        with pytest.raises((recurd.AbortedError, recurd.NotFoundError)):
            train(net, MSE, optimizer, batches)
        net.load_state_dict(saved)
        optimizer.load_state_dict(theirs[1].state_dict())
        train(net, MSE, optimizer, batches)
        train(theirs[0], MSE, theirs[1], batches)
        assert_same_training(ours, theirs)


def test_a_dropped_module_leaves_the_daemon(connection):
    net, optimizer, batches = prepared_lstm()
    train(net, MSE, optimizer, batches[:3])
    workspace = weakref.ref(net.head.weight._handle.memory.place.variable.placement.workspace)
    MSE(net(batches[0][0]), batches[0][1]).backward()
    optimizer.step()
    del net, optimizer
    gc.collect()
    assert workspace() is None


def test_large_outputs_outlast_their_steps():
    def program(net, optimizer, batches):
        kept = []
        for number, (x, y) in enumerate(batches * 2):
            optimizer.zero_grad()
            kept.append(net.recurrent(x.repeat(1, 40 + number % 3, 1))[0])
            MSE(net.head(kept[-1][:, -1]), y).backward()
            optimizer.step()
        return [each.detach() for each in kept]

    compare(program)
