import uuid

import cushare
import pytest


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture(scope="session")
def gpu():
    try:
        context = cushare.Context(0)
    except cushare.NoDeviceError as error:
        pytest.skip(f"needs a GPU or the simulated driver: {error}")
    return context.device


@pytest.fixture(params=["host", "gpu"])
def device(request):
    return "host" if request.param == "host" else request.getfixturevalue("gpu")
