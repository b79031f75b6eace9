"""Forecasts San Francisco's temperature six hours ahead, with a PyTorch module in its own loop."""

# mypy: allow-subclassing-any

import argparse
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from vega_datasets import local_data

import recurd

WINDOW, AHEAD = 48, 6
HELD_OUT = 30 * 24


class Forecaster(nn.Module):
    """It learns how far the temperature will be from the latest one."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, 32, num_layers=2, batch_first=True, dropout=0.1)
        self.head = nn.Linear(32, 1)

    def forward(self, hours: Any) -> Any:
        latest = hours[:, -1:]
        outputs, _ = self.lstm((hours - latest).unsqueeze(2) / 5)
        return latest + 5 * self.head(outputs[:, -1])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=3)
arguments = parser.parse_args()
torch.manual_seed(0)

temperatures = torch.tensor(local_data.sf_temps().temp.to_numpy(), dtype=torch.float32)
spans = temperatures.unfold(0, WINDOW + AHEAD, 1)
x, y = spans[:, :WINDOW], spans[:, -1:]
loader = DataLoader(TensorDataset(x[: -HELD_OUT - AHEAD], y[: -HELD_OUT - AHEAD]), 64, shuffle=True)

net, criterion = Forecaster(), nn.MSELoss()
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
net, optimizer = recurd.torch.prepare(net, optimizer)  # the only line that is not plain PyTorch

for epoch in range(arguments.epochs):
    total = 0.0
    for hours, target in loader:
        optimizer.zero_grad()
        loss = criterion(net(hours), target)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        total += loss.item()
    scheduler.step()
    print(f"Epoch {epoch + 1}: loss {total / len(loader):.3f}")

net.eval()
with torch.no_grad():
    error = criterion(net(x[-HELD_OUT:]), y[-HELD_OUT:]).sqrt()
naive = criterion(x[-HELD_OUT:, -1:], y[-HELD_OUT:]).sqrt()
print(f"Held-out RMSE: {error:.2f} degrees Fahrenheit")
print(f"Naive RMSE:    {naive:.2f} (repeating the latest hour)")
