import pytest
import torch


@pytest.fixture(autouse=True)
def connected(connection):
    """Each test runs on the shared daemon, from the same seed."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
