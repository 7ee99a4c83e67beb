import pytest


@pytest.fixture
def neighbour(host, request):
    """A replica of the test module's WEIGHTS, whose bytes must outlast the test."""
    replica = host.replica(request.module.WEIGHTS)
    yield replica
    replica.verify(replica.address, request.module.WEIGHTS)
