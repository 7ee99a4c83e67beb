"""The release files, and the demo's program with its model, outside the checkout."""

import pytest

pytest.register_assert_rewrite("deploy.site")

from .site import Demo, release_file  # noqa: E402


@pytest.fixture
def demo(host):
    return Demo(host)


@pytest.fixture
def tarball(host):
    """The folder that the tarball unpacks to, moved elsewhere."""
    host.run("tar", "-xf", release_file(".tar.gz"), preload=False)
    return (host.root / "weightpool").rename(host.root / "moved")
