"""Settings and fixtures for all Python tests."""

import logging
import signal

import pytest
import torch

from tests.parity.models import Mlp
from tests.parity.trial import Trial

logging.disable(logging.WARNING)
# The models are tiny, and the cores belong to the ranks and to the other test workers.
torch.set_num_threads(1)
# Started in the background or under nohup, the tests would pass on their deafness to these.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """What a module shares must not depend on the test that ran before it."""
    if fixturedef.scope != "function":
        torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path, Mlp())
