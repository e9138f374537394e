import os
import uuid
from contextlib import ExitStack, suppress

import pytest

from tests.brokers import shared_broker
from tests.secured_cluster import secured_cluster


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one broker for all of pytest-xdist's workers, which inherit this environment."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    # Without one, each test that needs it says so.
    with suppress(pytest.skip.Exception, pytest.fail.Exception):
        os.environ["STREAM_PCA_TEST_BOOTSTRAP"] = stack.enter_context(shared_broker())


@pytest.fixture(scope="session")
def bootstrap():
    """The address of the real broker that all tests share."""
    with shared_broker() as address:
        yield address


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    """A second broker, with TLS, SASL and an authorizer."""
    with secured_cluster(tmp_path_factory.mktemp("secured")) as cluster:
        yield cluster


@pytest.fixture
def topic():
    """A topic name that no other test uses. The topic is not created."""
    return f"test-{uuid.uuid4().hex[:12]}"
