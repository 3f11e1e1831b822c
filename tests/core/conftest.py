from typing import get_args

import pytest

import matrixcore as mc
from matrixcore.backend import Feature
from tests.core.doubles import install_backend


@pytest.fixture
def on_cpu():
    """Host arrays stay on the reference, even on a machine with a GPU."""
    with mc.use("cpu"):
        yield


@pytest.fixture
def mock(monkeypatch):
    return install_backend(monkeypatch)


@pytest.fixture
def capable(mock):
    """The mock backend, declaring every feature."""
    mock.features = frozenset(get_args(Feature))
    return mock
