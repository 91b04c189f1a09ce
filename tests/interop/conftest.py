"""The options, and the cluster that most tests get."""

import re
import shutil
import signal

import pytest

from harness.clusters import Kafka, Plait
from harness.processes import LOGS
from harness.topics import Topic


def pytest_addoption(parser):
    parser.addoption(
        "--against",
        choices=["plait", "kafka"],
        default="plait",
        help="kafka tells whether a failure is Plait's, or the client's or the test's",
    )
    parser.addoption("--seeds", default="1-3", help="of the differential test: N or FIRST-LAST")


def pytest_sessionstart():
    shutil.rmtree(LOGS, ignore_errors=True)
    # These end the run as Ctrl-C does, which tears the fixtures down.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)


def pytest_report_header():
    return f"logs: {LOGS}"


@pytest.fixture(scope="session")
def system(pytestconfig):
    return {"plait": Plait, "kafka": Kafka}[pytestconfig.getoption("against")]


@pytest.fixture
def name(request):
    """The test's name, fit for a topic or a file."""
    return re.sub(r"\W+|_", "-", request.node.name.removeprefix("test_")).strip("-")


@pytest.fixture(scope="module")
def shared_cluster(request, system):
    with system(request.module.__name__, 3) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three nodes. One that an earlier test killed is started again."""
    shared_cluster.heal()
    return shared_cluster


@pytest.fixture
def topic(cluster, name):
    return Topic(cluster, name)
