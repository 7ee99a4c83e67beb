import pytest

pytest.register_assert_rewrite("loader.probes")

from .probes import LIBRARIES, Prober  # noqa: E402


@pytest.fixture
def probe(host):
    return Prober(host, LIBRARIES["optimised"])


@pytest.fixture(params=LIBRARIES)
def probe_each_build(host, request):
    return Prober(host, LIBRARIES[request.param])
