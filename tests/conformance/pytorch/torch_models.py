"""Modules as people write them, each with its data, loss and optimizer, and PyTorch's own loop."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn, optim
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

BATCH, STEPS = 6, 20
ROWS = BATCH * STEPS
TOLERANCE = 1e-4


class Last(nn.Module):
    def __init__(self, recurrent, width, outputs=1):
        super().__init__()
        self.recurrent, self.head = recurrent, nn.Linear(width, outputs)

    def forward(self, x):
        return self.head(self.recurrent(x)[0][:, -1])


class LanguageModel(nn.Module):
    """Time comes first, and the output layer shares the embedding's table."""

    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(17, 8), nn.GRU(8, 8, num_layers=2)
        self.head = nn.Linear(8, 17)
        self.head.weight = self.embed.weight

    def forward(self, words):
        outputs, _ = self.gru(self.embed(words.t()))
        return functional.log_softmax(self.head(outputs), -1).permute(1, 2, 0)


class Tagger(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.embed = nn.Embedding(17, 5, padding_idx=0)
        self.lstm = nn.LSTM(5, 7, 2, batch_first=True, bidirectional=True, **options)
        self.head = nn.Linear(2 * options.get("proj_size", 7), 4)

    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.embed(words), lengths.cpu(), True, enforce_sorted=False)
        packed, (hidden, _) = self.lstm(packed)
        outputs, _ = pad_packed_sequence(packed, batch_first=True, total_length=words.size(1))
        summary = torch.cat([hidden[-2], hidden[-1]], dim=1)
        return self.head(outputs + summary[:, None]).transpose(1, 2)


class Cells(nn.Module):
    """Two cells in a loop, which then go on from their own output."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.LSTMCell(3, 7), nn.GRUCell(7, 5), nn.Linear(5, 3)

    def forward(self, x):
        state, hidden, outputs = None, x.new_zeros(x.size(0), 5), []
        for time in range(x.size(1) + 9):
            state = self.first(x[:, time] if time < x.size(1) else outputs[-1], state)
            hidden = self.second(state[0], hidden)
            outputs.append(self.head(hidden))
        return torch.stack(outputs, 1)


class Attending(nn.Module):
    """A decoder that attends to its encoder, and writes each step into a tensor of zeros."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.GRU(3, 7, batch_first=True), nn.GRU(14, 7)
        self.embed, self.score, self.head = nn.Embedding(5, 7), nn.Linear(14, 1), nn.Linear(7, 5)

    def forward(self, x):
        memory, hidden = self.encoder(x)
        outputs, word = torch.zeros(10, len(x), 5), torch.zeros(len(x), dtype=torch.long)
        for time in range(10):
            pairs = torch.cat([memory, hidden.transpose(0, 1).expand_as(memory)], 2)
            weights = self.score(pairs.tanh()).squeeze(2).softmax(1)
            context = torch.bmm(weights.unsqueeze(1), memory).transpose(0, 1)
            output, hidden = self.decoder(torch.cat([self.embed(word)[None], context], 2), hidden)
            outputs[time] = self.head(output[0])
            word = outputs.new_zeros(1).long() + self.head(output[0]).argmax(1)
        return outputs.permute(1, 2, 0)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv1d(3, 8, 3, padding=1, bias=False), nn.BatchNorm1d(8), nn.ReLU(inplace=True)),
            *(nn.MaxPool1d(2), nn.Conv1d(8, 8, 2, dilation=2, groups=2), nn.GELU()),
        )
        self.last = Last(nn.RNN(8, 5, batch_first=True), 5)

    def forward(self, x):
        return self.last(self.features(x.permute(0, 2, 1)).permute(0, 2, 1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(3, 8), nn.Linear(8, 1)
        self.register_buffer("positions", torch.randn(40, 8))
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        y = self.encoder(self.embed(x) + self.positions[: x.size(1)], mask)
        return self.head(y.mean(1))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(3, 5, batch_first=True), nn.Linear(5, 1)
        self.register_buffer("hidden", torch.zeros(1, BATCH, 5))

    def forward(self, x):
        outputs, hidden = self.gru(x, self.hidden)
        self.hidden = hidden.detach()
        return self.head(outputs[:, -1])


class HandWritten(nn.Module):
    """A cell of plain parameters, with gates that are changed in place."""

    def __init__(self):
        super().__init__()
        self.kernel, self.norm = nn.Parameter(torch.randn(8, 10) / 3), nn.LayerNorm(10)
        self.head = nn.Linear(5, 1)

    def forward(self, x):
        hidden = torch.zeros(len(x), 5)
        for now in x.unbind(1):
            gate, new = self.norm(torch.cat([now, hidden], 1) @ self.kernel).chunk(2, 1)
            hidden = torch.lerp(hidden, new.clone().tanh_(), gate.sigmoid())
        return torch.sigmoid(self.head(hidden))


def _series(*target):
    return lambda: (torch.randn(ROWS, 12, 3), torch.randn(ROWS, *target))


def _classes(count, *target):
    return lambda: (torch.randn(ROWS, 12, 3), torch.randint(count, (ROWS, *target)))


def _truths():
    return torch.randn(ROWS, 12, 3), torch.rand(ROWS, 1).round()


def _text():
    return torch.randint(17, (ROWS, 9)), torch.randint(17, (ROWS, 9))


def _sentences():
    lengths = torch.randint(1, 10, (ROWS,))
    is_word = torch.arange(9) < lengths[:, None]
    tags = torch.where(is_word, torch.randint(4, (ROWS, 9)), -100)
    return torch.randint(1, 17, (ROWS, 9)) * is_word, lengths, tags


def _in_groups(net):
    groups = [{"params": net.recurrent.parameters()}, {"params": net.head.parameters(), "lr": 0.1}]
    return optim.SGD(groups, 0.03, momentum=0.9, nesterov=True, weight_decay=0.01)


def _with(kind, rate=0.01, **options):
    return lambda net: kind(net.parameters(), rate, **options)


class Case(NamedTuple):
    net: Callable
    data: Callable
    loss: Callable
    optimizer: Callable

    def twins(self):
        """Two equal modules, each with an optimizer, and the data."""
        torch.manual_seed(0)
        nets = [self.net()]
        nets.append(copy.deepcopy(nets[0]))
        return *((net, self.optimizer(net)) for net in nets), self.data()


def _perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 9), nn.LeakyReLU(), nn.Linear(9, 4))


_RMSPROP = _with(optim.RMSprop, 0.003, momentum=0.5, centered=True, weight_decay=0.01)
CASES = {
    "perceptron": Case(
        _perceptron,
        _classes(4),
        nn.CrossEntropyLoss(torch.tensor([1, 2, 0.5, 1]), label_smoothing=0.1),
        _with(optim.SGD, 0.1, momentum=0.8, dampening=0.3),
    ),
    "lstm": Case(
        lambda: Last(nn.LSTM(3, 7, batch_first=True), 7),
        _series(1),
        nn.MSELoss(),
        _with(optim.Adam),
    ),
    "relu_rnn": Case(
        lambda: Last(nn.RNN(3, 5, 2, "relu", bias=False, batch_first=True, bidirectional=True), 10),
        _series(1),
        nn.SmoothL1Loss(),
        _in_groups,
    ),
    "language_model": Case(
        LanguageModel, _text, nn.NLLLoss(), _with(optim.AdamW, weight_decay=0.1)
    ),
    "tagger": Case(Tagger, _sentences, nn.CrossEntropyLoss(), _with(optim.Adam, amsgrad=True)),
    "projected": Case(lambda: Tagger(proj_size=3), _sentences, nn.CrossEntropyLoss(), _RMSPROP),
    "cells": Case(Cells, _series(21, 3), nn.L1Loss(), _with(optim.Adam, weight_decay=0.01)),
    "attending": Case(Attending, _classes(5, 10), nn.CrossEntropyLoss(), _with(optim.SGD, 0.3)),
    "convolutional": Case(
        Convolutional, _truths, nn.BCEWithLogitsLoss(), _with(optim.RMSprop, 0.002)
    ),
    # The keys' bias has no effect, and Adam would magnify the rounding errors that it gets.
    "transformer": Case(
        Transformer, _series(1), nn.HuberLoss(), _with(optim.SGD, 0.05, momentum=0.9)
    ),
    "stateful": Case(Stateful, _series(1), nn.MSELoss(), _with(optim.Adam, eps=1e-2)),
    "hand_written": Case(HandWritten, _truths, nn.BCELoss(), _with(optim.AdamW, betas=(0.8, 0.9))),
}


def batches_of(data, size=BATCH):
    return list(zip(*(each.split(size) for each in data), strict=True))


def train(net, loss, optimizer, batches, before_step=lambda: None):
    losses = []
    for *inputs, target in batches:
        optimizer.zero_grad()
        value = loss(net(*inputs), target)
        value.backward()
        before_step()
        optimizer.step()
        losses.append(value.item())
    return losses


def assert_close(ours, theirs, tolerance=TOLERANCE):
    """For tensors, numbers, and nests of them. Types and shapes must be equal too."""
    torch.testing.assert_close(copy.deepcopy(ours), theirs, rtol=0, atol=tolerance)


def assert_same_training(ours, theirs):
    """Each is a module and its optimizer."""
    assert_close(ours[0].state_dict(), theirs[0].state_dict())
    for key, state in theirs[1].state_dict()["state"].items():
        found = ours[1].state_dict()["state"][key]
        torch.testing.assert_close({x: found[x] for x in state}, state, rtol=1e-3, atol=TOLERANCE)
