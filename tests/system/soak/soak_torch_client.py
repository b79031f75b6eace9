"""A user's program with PyTorch. soak_tasks.py says how it runs its tasks."""

import torch
from torch import nn

import recurd
import soak_tasks
from soak_tasks import new_name

FIT = {"epochs": 3, "batch_size": 8, "verbose": 0}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 6, batch_first=True), nn.Linear(6, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def training():
    net = Net()
    data = torch.randn(128, 5, 3), torch.randn(128, 1)
    return net, nn.MSELoss(), torch.optim.Adam(net.parameters()), data


def weights(net):
    return [each.numpy() for each in net.state_dict().values()]


def torch_loop():
    net, loss, optimizer, (x, y) = training()
    recurd.torch.prepare(net, optimizer)
    for inputs, target in zip(x.split(8), y.split(8), strict=True):
        optimizer.zero_grad()
        loss(net(inputs), target).backward()
        optimizer.step()
    return weights(net)


def torch_fit():
    net, *others = training()
    recurd.torch.fit(net, *others, **FIT)
    return weights(net)


def torch_job():
    net, *others = training()
    recurd.torch.submit(net, *others, name=new_name(), **FIT).wait(verbose=0)
    return weights(net)


if __name__ == "__main__":
    torch.set_num_threads(1)
    soak_tasks.main([torch_loop, torch_fit, torch_job], lambda: torch.manual_seed(0))
