"""The keeper's loop, with clients that speak its protocol by hand and need no GPU."""

import contextlib
import mmap
import os
import resource
import shutil
import signal
import socket
import struct

import pytest
from harness import PAGE, assert_stays, wait_until
from harness.process import descriptors, processor_time
from harness.wire import LARGEST_MESSAGE, Kind, Message, Status, hello, new_socket, place

EXHAUSTED = 6
PING = Message(Kind.PING, bytes(8))


class Peer:
    """A client whose connection and whose life end separately."""

    def __init__(self, host):
        self.host, self.hello = host, hello()
        self.token = os.memfd_create("token", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(self.token, 1)
        self.life = mmap.mmap(self.token, 1)
        self.sockets = []

    def connect(self):
        self.socket = new_socket()
        self.sockets.append(self.socket)
        self.socket.connect(str(self.host.directory / "keeper.sock"))
        return self

    def send(self, message, *files):
        socket.send_fds(self.socket, [bytes(message)], files)

    def ask(self, message, *files):
        self.send(message, *files)
        return Message.parse(self.socket.recv(LARGEST_MESSAGE)).status

    def join(self):
        assert self.connect().ask(self.hello, self.token) == Status.OK
        return self

    def offer(self, contents, how=ask):
        """Any descriptor will do for memory, since the keeper only holds it."""
        body = place(PAGE, PAGE, 0, 1) + struct.pack("5Q", 0, 0, 0, contents, 1)
        return how(self, Message(Kind.COMMIT, body, count=1), self.token)

    def end(self):
        self.life.close()
        for connection in self.sockets:
            connection.close()


@pytest.fixture
def peer(host):
    made = []

    def make():
        made.append(Peer(host))
        return made[-1]

    yield make
    for each in made:
        each.end()
        os.close(each.token)


def test_references_follow_the_token_and_not_the_connection(host, peer):
    host.start_keeper()
    client = peer().join()
    assert client.offer(1) == Status.OK
    client.socket.close()
    assert_stays(lambda: host.cli("evict") and host.pool()["pool_bytes"], 0.6)
    older = client.join().socket
    client.join()
    assert older.recv(1) == b"" and host.pool()["pool_bytes"] == PAGE
    client.life.close()
    assert client.socket.recv(1) == b""  # nobody asked the keeper anything
    assert host.pool()["idle_bytes"] == PAGE


def test_a_token_that_proves_nothing_is_refused(host, peer):
    host.start_keeper()
    client = peer().connect()
    client.life.close()
    assert client.ask(client.hello, client.token) == Status.MALFORMED
    with open(os.devnull) as file:
        assert client.connect().ask(client.hello, file.fileno()) == Status.MALFORMED
    assert client.connect().ask(PING) == Status.MALFORMED


def test_an_offer_whose_client_gave_up_waiting_is_not_kept(host, peer):
    keeper, client = host.start_keeper(), peer().join()
    keeper.signal(signal.SIGSTOP)
    keeper.wait_stopped()
    client.offer(1, Peer.send)
    client.socket.close()
    keeper.signal(signal.SIGCONT)
    assert host.pool()["pool_bytes"] == 0


@pytest.mark.parametrize("read", [False, True], ids=["unread", "read"])
def test_a_reference_counts_only_if_its_reply_was_read(host, peer, read):
    host.start_keeper()
    assert peer().join().offer(1) == Status.OK
    client = peer().join()
    for contents in (1, 2):
        client.offer(contents, Peer.send)
        client.socket.recv(LARGEST_MESSAGE, 0 if read else socket.MSG_PEEK)
        client.socket.close()
        client.join()
    pool = host.pool()
    assert (pool["saved_bytes"], pool["extents"]) == ((PAGE, 2) if read else (0, 1))


def test_clients_that_never_speak_or_never_listen_hold_nobody_up(host, peer):
    host.start_keeper()
    silent, deaf = peer().connect(), peer().join()
    assert deaf.offer(1) == Status.OK
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        for _ in range(100_000):
            deaf.send(PING)
    assert peer().join().offer(2) == Status.OK
    host.wait_pool(pool_bytes=2 * PAGE, idle_bytes=0)
    assert silent.socket.recv(1) == b""


def test_without_descriptors_it_refuses_stays_calm_and_can_be_emptied(host, peer):
    keeper, client = host.start_keeper(env={"LD_LIBRARY_PATH": None}), peer().join()
    limit = max(descriptors(keeper.pid)) + 8
    resource.prlimit(keeper.pid, resource.RLIMIT_NOFILE, (limit, limit))
    answers = [client.offer(contents) for contents in range(20)]
    assert (answers[0], answers[-1]) == (Status.OK, EXHAUSTED)
    latecomer = peer().connect()
    assert latecomer.ask(latecomer.hello, latecomer.token) == EXHAUSTED
    assert host.pool()["extents"] == answers.count(Status.OK)

    crowd = [peer().connect() for _ in range(20)]
    before = processor_time(keeper.pid)
    assert_stays(lambda: client.ask(PING), 1)
    assert processor_time(keeper.pid) - before < 0.2
    for each in (client, latecomer, *crowd):
        each.end()
    host.cli("evict")
    assert peer().join().offer(1) == Status.OK
    assert len(keeper.lines("descriptors")) == 1


def test_idle_extents_give_way_when_descriptors_run_out(host, peer):
    keeper, gone = host.start_keeper(env={"LD_LIBRARY_PATH": None}), peer().join()
    limit = max(descriptors(keeper.pid)) + 16
    resource.prlimit(keeper.pid, resource.RLIMIT_NOFILE, (limit, limit))
    stored = [gone.offer(contents) for contents in range(1, 21)].count(Status.OK)
    gone.end()
    wait_until(lambda: host.pool()["idle_bytes"], "idle extents")
    newcomers = [peer().join() for _ in range(3)]
    assert all(each.offer(100 + i) == Status.OK for i, each in enumerate(newcomers))
    assert 0 < host.pool()["idle_bytes"] < stored * PAGE


def replace_the_socket(directory):
    (directory / "other").touch()
    (directory / "other").rename(directory / "keeper.sock")


DAMAGE = {
    "directory": shutil.rmtree,
    "lock": lambda directory: (directory / "lock").unlink(),
    "socket": replace_the_socket,
}


@pytest.mark.parametrize("part", DAMAGE)
def test_it_makes_its_files_again_and_keeps_the_pool(host, peer, part):
    keeper, client = host.start_keeper(), peer().join()
    client.offer(1)
    DAMAGE[part](host.directory)
    keeper.wait_line("made them again")
    assert host.pool()["pool_bytes"] == PAGE and client.ask(PING) == Status.OK
    assert host.cli("keep", check=False).returncode == 1


def test_it_gives_way_to_a_keeper_that_came_meanwhile(host):
    first = host.start_keeper()
    first.signal(signal.SIGSTOP)
    first.wait_stopped()
    shutil.rmtree(host.directory)
    second = host.start_keeper()
    first.signal(signal.SIGCONT)
    assert first.wait() == 1 and "another keeper" in first.stderr
    assert host.status()["keeper"]["pid"] == second.pid


def test_of_keepers_that_clients_start_one_wins_and_leaves_when_empty(host, peer):
    keepers = [host.start_cli("keep", "--auto") for _ in range(8)]

    def join():
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return peer().join()

    client = wait_until(join, "a keeper")
    wait_until(lambda: sum(keeper.alive for keeper in keepers) == 1, "the losers to leave")
    assert {(k.returncode, k.stderr) for k in keepers if not k.alive} == {(0, "")}
    (winner,) = (keeper for keeper in keepers if keeper.alive)
    client.socket.close()
    assert_stays(lambda: winner.alive, 2.5)
    assert winner.alive
    client.end()
    assert winner.wait() == 0


def test_a_directory_whose_path_is_too_long_for_a_socket(host):
    directory = host.root / ("x" * 200)
    keeper = host.start_keeper(dir=directory)
    assert host.status(dir=directory)["keeper"]["pid"] == keeper.pid
