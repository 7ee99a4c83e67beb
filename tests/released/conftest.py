import pytest

from .releases import EARLIER


@pytest.fixture(params=EARLIER)
def earlier(request):
    return EARLIER[request.param]
