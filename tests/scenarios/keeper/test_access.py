"""Whoever holds an extent can change it for all, so the directory and its peers are checked."""

import grp
import os
import shutil
import stat

import pytest
from harness import COMMAND, EXTENT, LIBRARY, Weights
from harness.paths import SIMULATOR

WEIGHTS = Weights(EXTENT)
ALICE, BOB, EVE = 61001, 61002, 61003  # each is a user, and that user's own group


def assert_refused(worker, reason):
    worker.verify(worker.share(WEIGHTS), WEIGHTS)
    assert worker.counters().shared_bytes == 0
    (line,) = worker.lines()
    assert worker.lines(reason) and line.endswith("; memory stays private")


def test_the_directory_is_private_whatever_the_umask(host):
    host.replica(WEIGHTS, prefix=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    assert {path.name for path in host.directory.iterdir()} == {"lock", "ledger", "keeper.sock"}
    for path in (host.directory, *host.directory.iterdir()):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path


def test_a_directory_that_is_a_symlink_is_refused(host):
    target = host.root / "target"
    target.mkdir(0o700)
    host.directory.symlink_to(target)
    assert_refused(host.worker(), "link")
    assert not list(target.iterdir())
    assert "link" in host.cli("keep", check=False).stderr


@pytest.mark.parametrize("name", ["lock", "ledger", "keeper.sock"])
def test_a_symlink_in_the_directory_is_never_followed(host, name):
    target = host.root / "target"
    target.write_text("precious")
    host.directory.mkdir(0o700)
    (host.directory / name).symlink_to(target)
    worker = host.worker()
    worker.verify(worker.share(WEIGHTS), WEIGHTS)
    assert target.read_text() == "precious"
    assert worker.lines(name) or not (host.directory / name).is_symlink()


class Users:
    """Starts processes as other users, from copies of the build that they can read."""

    def __init__(self, host):
        self.host, self.prefix = host, host.root / "installed"
        host.root.chmod(0o755)
        for source in (LIBRARY, COMMAND, SIMULATOR / "libcuda.so.1"):
            (self.prefix / source.parent.name).mkdir(parents=True)
            shutil.copy(source, self.prefix / source.parent.name)
        self.variables = {}
        if not host.real_gpu:
            self.variables["LD_LIBRARY_PATH"] = self.prefix / "sim"
            host.used()  # makes the simulator's files
            for path in (host.root / "sim", *(host.root / "sim").rglob("*")):
                path.chmod(0o777)

    def worker(self, user, groups=(), **settings):
        preload = {"LD_PRELOAD": self.prefix / "lib" / LIBRARY.name}
        worker = self.host.worker(None, env=self.variables | preload, **settings)
        worker.become(user, user, groups)
        worker.use(0)
        return worker

    def cli(self, user, *arguments, groups=()):
        identity = ["setpriv", "--reuid", user, "--regid", user]
        identity += ["--groups", ",".join(map(str, groups))] if groups else ["--clear-groups"]
        command = self.prefix / "bin" / COMMAND.name
        return self.host.spawn(*identity, command, *arguments, preload=False, env=self.variables)

    def directory(self, owner, mode):
        self.host.directory.mkdir()
        os.chown(self.host.directory, owner, owner)
        self.host.directory.chmod(mode)


@pytest.fixture
def users(host):
    if os.geteuid() != 0:
        pytest.skip("only root can start processes as other users")
    return Users(host)


def assert_share(host, *workers):
    addresses = [worker.share(WEIGHTS) for worker in workers]
    for worker, address in zip(workers, addresses, strict=True):
        assert worker.counters().shared_bytes == WEIGHTS.size
        worker.verify(address, WEIGHTS)
    assert workers[-1].counters().uploaded_bytes == 0


def test_an_ordinary_user_shares_and_another_is_refused_with_the_reason(host, users):
    users.directory(ALICE, 0o700)
    assert_share(host, users.worker(ALICE), users.worker(ALICE))
    assert_refused(users.worker(BOB), f"Permission denied|{ALICE}")
    status = users.cli(BOB, "status")
    assert status.wait() == 1 and str(host.directory) in status.stderr


def test_a_directory_of_another_user_is_refused_although_it_is_open(host, users):
    users.directory(EVE, 0o777)
    assert_refused(users.worker(ALICE), str(EVE))
    assert not list(host.directory.iterdir())


def test_ones_own_directory_is_refused_if_anyone_may_write_to_it(host, users):
    users.directory(ALICE, 0o777)
    assert_refused(users.worker(ALICE), "writ|mode")


@pytest.mark.parametrize("mode", [0o777, 0o1777], ids=oct)
def test_a_root_owned_volume_mount_works_for_one_user(host, users, mode):
    users.directory(0, mode)
    assert_share(host, users.worker(ALICE), users.worker(ALICE))
    assert_refused(users.worker(BOB), f"Permission denied|{ALICE}")


def open_up(directory):
    for path in directory.iterdir():
        path.chmod(0o666)


def test_peers_are_checked_even_if_the_files_are_left_open(host, users):
    users.directory(0, 0o777)
    users.cli(ALICE, "keep").wait_line("ready")
    open_up(host.directory)
    assert_refused(users.worker(BOB), f"{ALICE}|{BOB}")


def test_a_keeper_with_a_group_serves_its_members_alone(host, users):
    group = next(entry for entry in grp.getgrall() if entry.gr_gid != 0)
    host.start_keeper("--group", group.gr_name)
    members = [users.worker(user, [group.gr_gid], keeper="external") for user in (ALICE, BOB)]
    assert_share(host, *members)
    assert users.cli(BOB, "status", groups=[group.gr_gid]).wait() == 0
    assert_refused(users.worker(EVE), "Permission denied|group")
    # The files' modes are only the first check.
    host.directory.chmod(host.directory.stat().st_mode | 0o005)
    open_up(host.directory)
    assert_refused(users.worker(EVE), f"{EVE}|group|writ|mode")
