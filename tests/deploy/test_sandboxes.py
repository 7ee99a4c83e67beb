"""Containers, as bubblewrap makes them: read-only, each with its own pids, network and user."""

import json
import os

import pytest
from harness import wait_until

from .site import WEIGHTS

KEEPER, ALICE, BOB, GROUP = 61000, 61001, 61002, 61010


@pytest.fixture
def sandbox(host, demo, tarball):
    if os.geteuid() != 0:
        pytest.skip("only root can start processes as other users")
    host.require_namespaces("--mount", "--pid", "--fork")
    host.root.chmod(0o755)
    demo.model.chmod(0o644)
    host.directory.mkdir(0o700)
    os.chown(host.directory, KEEPER, KEEPER)
    devices = ["--dev-bind", "/dev", "/dev"]
    if not host.real_gpu:
        host.used()  # makes the simulator's files
        for path in (host.root / "sim", *(host.root / "sim").rglob("*")):
            path.chmod(0o777)
        devices = ["--dev", "/dev", "--bind", host.root / "sim", host.root / "sim"]

    def prefix(user):
        walls = ["--ro-bind", "/", "/", "--proc", "/proc", "--perms", "1777", "--tmpfs", "/var/tmp"]
        walls += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--as-pid-1"]
        walls += [*devices, "--bind", host.directory, host.directory]
        identity = ["setpriv", "--reuid", user, "--regid", user, "--groups", GROUP]
        return ["bwrap", *walls, *identity, tarball / "bin/weightpool"]

    return prefix


def kill_inside(host, process):
    """Kills a sandbox's first process, as a container runtime does."""
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        host.adopt(int(children.read())).kill()
    process.wait()


def test_two_users_share_through_a_keeper_in_a_third_and_one_restarts(host, demo, sandbox):
    outside = {"preload": False, "env": demo.variables}
    host.spawn(*sandbox(KEEPER), "keep", "--group", GROUP, **outside).wait_line("ready")

    def serve(user):
        return demo.serve(*sandbox(user), "run", fifo="/var/tmp/questions", keeper="external")

    def transfers(count):
        """What each server uploaded, once they all share, as Bob's sandbox sees it."""
        rows = json.loads(host.run(*sandbox(BOB), "status", "--json", **outside).stdout)[
            "processes"
        ]
        gpus = [row["gpus"][0] for row in rows if row["gpus"] and row["pid"] == 1]
        if [gpu["shared_bytes"] for gpu in gpus] == [WEIGHTS] * count:
            return sorted(gpu["uploaded_bytes"] for gpu in gpus)
        return None

    alice, bob = serve(ALICE), serve(BOB)
    follower, first = wait_until(lambda: transfers(2), "both to share")
    assert follower < 0.01 * WEIGHTS and first > 0.99 * WEIGHTS
    host.wait_pool(pool_bytes=WEIGHTS, saved_bytes=WEIGHTS)
    assert not bob.lines("private|will die")

    # With both gone, only the keeper's sandbox can be holding the weights.
    for server in (alice, bob):
        kill_inside(host, server)
    host.wait_pool(idle_bytes=WEIGHTS)
    serve(ALICE)
    (restarted,) = wait_until(lambda: transfers(1), "the new server to share")
    assert restarted < 0.01 * WEIGHTS


def test_a_keeper_that_would_die_with_its_container_is_warned_of(host, demo, sandbox):
    server = demo.serve(*sandbox(KEEPER), "run", fifo="/var/tmp/questions")
    assert len(server.lines("keeper that will die")) == 1
