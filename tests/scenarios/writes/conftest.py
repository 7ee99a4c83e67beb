import pytest


@pytest.fixture
def neighbour(host, request):
    """A replica of the test module's WEIGHTS, whose bytes must outlast the test."""
    replica = host.replica(request.module.WEIGHTS)
    yield replica
    replica.verify(replica.address, request.module.WEIGHTS)


@pytest.fixture(autouse=True)
def sealed_at_once(host):
    """Or a lone process would keep its weights writable, and a write would prove nothing."""
    host.defaults["mode"] = "write"
