import pytest


@pytest.fixture(autouse=True)
def connected(connection):
    """Every test here runs on the shared daemon."""
