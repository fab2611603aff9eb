"""Clients of the servers that tests/clients/run starts."""

import os
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

import haulyard
import pytest


def connect(variable: str, **changes: Any) -> haulyard.Client:
    options = {"token": os.environ["YARD_TOKEN"], "ca_file": os.environ["YARD_CA_FILE"]}
    return haulyard.Client(os.environ[variable], **options | changes)


@pytest.fixture
def client() -> Iterator[haulyard.Client]:
    with connect("YARD_SERVER") as client:
        yield client


@pytest.fixture
def flaky() -> Iterator[haulyard.Client]:
    with connect("YARD_FLAKY") as client:
        yield client


@pytest.fixture
def restart() -> Callable[[], object]:
    return lambda: subprocess.run(os.environ["YARD_RESTART"], check=True)
