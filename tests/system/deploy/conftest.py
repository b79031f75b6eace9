import shutil

import pytest

from harness import short_directory


@pytest.fixture
def node():
    """Where local Pods keep their volumes."""
    directory = short_directory()
    yield directory
    shutil.rmtree(directory)
