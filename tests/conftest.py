"""Clusters that the tests share. A test that breaks a node, or needs other settings, starts its own."""

import itertools

import pytest

from tests.lab import Cluster, product
from tests.lab.proxy import Proxy

_keyspace_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption(
        "--unthrottled", action="store_true", help="run the tests marked `unthrottled` with no duty cycle"
    )


@pytest.fixture(autouse=True)
def _disable_throttling(request, monkeypatch):
    if request.config.getoption("--unthrottled") and request.node.get_closest_marker("unthrottled"):
        monkeypatch.setattr(product, "unthrottled", True)


@pytest.fixture(scope="session")
def node():
    """One 5.0 node. The auditor uses its Jolokia agent only when its settings say so."""
    with Cluster(jolokia=True, heap="8G") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def three_node_cluster():
    """Each node serves the reads that it is sent, so that exact findings do not depend on its latency."""
    with Cluster(nodes=3, jolokia=True, settings={"dynamic_snitch": False}) as cluster:
        yield cluster


@pytest.fixture
def proxy(node):
    with Proxy(node) as proxy:
        yield proxy


@pytest.fixture
def keyspace(node):
    """A new keyspace on `node`, dropped after the test."""
    name = node.create_keyspace(f"k{next(_keyspace_numbers)}")
    yield name
    node.execute(f"DROP KEYSPACE {name}")
