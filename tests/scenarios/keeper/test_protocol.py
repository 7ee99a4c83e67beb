"""A client and a keeper of different versions never misread each other."""

import contextlib
import re
import socket
import socketserver
import threading

import pytest
from harness import MIB, PAGE, ROOT, Weights
from harness.wire import LARGEST_MESSAGE, VERSION, Client, Kind, Message, Status, hello, place

WEIGHTS = Weights(32 * MIB)


def test_these_tests_speak_the_products_version():
    """When this fails, keep wire.py's old messages: a keeper must serve the version before."""
    header = (ROOT / "shim/arbiter/protocol.h").read_text()
    assert int(re.search(r"#define PROTOCOL_VERSION (\d+)", header)[1]) == VERSION


@pytest.fixture
def serving(host):
    """A keeper that must still serve its weights after the test."""
    keeper = host.start_keeper()
    host.leave_idle(WEIGHTS)
    yield
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
    assert keeper.alive


@pytest.mark.parametrize("version", [0, VERSION + 1, 0xFFFF])
@pytest.mark.parametrize("body", [hello().body, b"", bytes(5000)], ids=["ours", "short", "long"])
def test_the_keeper_answers_another_version_with_its_own(host, serving, version, body):
    with Client(host.directory) as client:
        reply = client.ask(Message(Kind.HELLO, body, version=version))
        assert (reply.status, reply.version, reply.body) == (Status.WRONG_VERSION, VERSION, b"")
        assert client.receive() is None


MALFORMED = {
    "another magic": Message(Kind.PING, bytes(8), magic=1),
    "part of a header": b"pool",
    "an unknown kind": Message(999),
    "a short body": Message(Kind.PING, bytes(4)),
    "missing items": Message(Kind.COMMIT, place(64 * MIB, PAGE, 0, 32) + bytes(24), count=32),
    "pages out of order": Message(Kind.COMMIT, place(64 * MIB, PAGE, 9, 8) + bytes(24)),
    "no page size": Message(Kind.COMMIT, place(64 * MIB, 0, 0, 1) + bytes(40), count=1),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_the_keeper_hangs_up_on_a_malformed_request(host, serving, fault):
    with Client(host.directory) as client:
        client.introduce()
        if reply := client.ask(MALFORMED[fault]):
            assert reply.status in (Status.MALFORMED, Status.WRONG_VERSION)
            assert client.receive() is None


@contextlib.contextmanager
def other_keeper(directory, answer):
    """Gives every request the same answer. Yields the list of requests."""
    requests = []

    class Server(socketserver.ThreadingUnixStreamServer):
        socket_type = socket.SOCK_SEQPACKET
        daemon_threads = True

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                while data := self.request.recv(LARGEST_MESSAGE):
                    requests.append(Message.parse(data))
                    self.request.send(bytes(answer))

    directory.mkdir(0o700)
    with Server(str(directory / "keeper.sock"), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield requests
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "answer",
    [
        Message(Kind.HELLO, status=Status.WRONG_VERSION, version=VERSION + 2),
        Message(Kind.HELLO, b"\x01" * 24, version=VERSION + 2),
    ],
    ids=["refuses", "answers in its own version"],
)
def test_a_keeper_of_another_version_means_private_memory_and_a_line_with_both(host, answer):
    with other_keeper(host.directory, answer) as requests:
        worker = host.worker()
        worker.verify(worker.share(WEIGHTS), WEIGHTS)
        assert worker.counters().shared_bytes == 0
        (line,) = worker.lines()
        assert re.search(rf"version {VERSION + 2}\b.*\b{VERSION}\b", line)
        evict = host.cli("evict", check=False)
        assert evict.returncode == 1 and f"version {VERSION + 2}" in evict.stderr
        assert not host.orphans()
    assert {request.kind for request in requests} == {Kind.HELLO}
