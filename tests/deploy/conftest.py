"""The release files, and the demo's program with its model, outside the checkout."""

import pytest

pytest.register_assert_rewrite("deploy.node", "deploy.site")

from .node import BASE_NOTE  # noqa: E402
from .site import Demo, release_file  # noqa: E402


def pytest_report_header():
    return BASE_NOTE


@pytest.fixture
def demo(host):
    return Demo(host)


@pytest.fixture
def tarball(host):
    """The folder that the tarball unpacks to, moved elsewhere."""
    host.run("tar", "-xf", release_file(".tar.gz"), preload=False)
    return (host.root / "weightpool").rename(host.root / "moved")
