import pytest
from harness.host import Host


@pytest.fixture
def machine():
    """Not `host`, whose report of a failure would quote the last cases instead of the failed."""
    with Host(real_gpu=False) as host:
        yield host
