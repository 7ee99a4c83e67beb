"""`weightpool metrics`, with clients that behave and clients that do not."""

import contextlib
import http.client
import re
import signal
import socket

import pytest
from harness import DEADLINE, EXTENT, MIB, Weights, wait_until, wire
from harness.process import process_status, processor_time

# Seconds. Less than the server allows a silent client, so an answer has waited for none.
PROMPTLY = 4


def start(host, listen="0", **options):
    server = host.start_cli("metrics", "--listen", listen, **options)
    name, port = re.search(
        r"http://\[?(.*?)\]?:(\d+)/metrics", server.wait_line("serving")
    ).groups()
    server.address = (name, int(port))
    return server


def fetch(server, path="/metrics", method="GET", timeout=PROMPTLY, **request):
    with contextlib.closing(http.client.HTTPConnection(*server.address, timeout=timeout)) as client:
        client.request(method, path, **request)
        response = client.getresponse()
        return response.status, response.getheader("Content-Type"), response.read().decode()


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(socket.create_connection(server.address, DEADLINE))


def test_it_serves_what_status_prints_as_the_pool_changes(host):
    server = start(host)
    status, kind, text = fetch(server)
    assert (status, kind) == (200, "text/plain; version=0.0.4; charset=utf-8")
    assert "\nweightpool_keeper_up 0\n" in text and not host.directory.exists()

    host.replica(Weights(EXTENT), model='caf\u00e9 "1"')
    host.wait_pool(pool_bytes=EXTENT)
    wait_until(
        lambda: fetch(server)[2] == host.cli("status", "--prometheus").stdout, "the same text"
    )
    assert 'model="caf\u00e9 \\"1\\""' in fetch(server, "/metrics?ignored=1")[2]
    assert fetch(server, "/")[0] == 404
    assert fetch(server, method="POST")[0] in (405, 501)
    server.signal(signal.SIGTERM)
    assert server.wait() == 0


def test_slow_and_silent_clients_hold_up_nobody_and_are_dropped(host, connect):
    server = start(host, prefix=["prlimit", "--nofile=32:1024"])
    silent = [connect(server) for _ in range(100)]
    slow = connect(server)
    for byte in b"GET /metrics HTTP/1.0\r\n\r\n":
        assert fetch(server)[0] == 200
        slow.sendall(bytes([byte]))
    assert slow.recv(12) == b"HTTP/1.0 200"
    assert [client.recv(1) for client in silent] == [b""] * len(silent)


@pytest.mark.parametrize(
    "opening",
    [
        b"GET /",
        b"GET /metrics HTTP/1.1\r\nLong: ",
        b"GET /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\n\r\n",
    ],
    ids=["path", "header", "body", "chunk", "after the request"],
)
def test_an_oversized_request_is_cut_off(host, connect, opening):
    server = start(host)
    fetch(server)
    before = int(process_status(server.pid, "VmHWM")[0])
    client = connect(server)
    client.sendall(opening)
    with pytest.raises(ConnectionError):
        for _ in range(64):
            client.sendall(b"1" * MIB)
    assert fetch(server)[0] == 200
    assert int(process_status(server.pid, "VmHWM")[0]) - before < 4096  # KiB


@pytest.mark.extra
def test_out_of_descriptors_it_waits_for_silent_clients_to_be_dropped(host, connect):
    server = start(host, prefix=["prlimit", "--nofile=32"])
    for _ in range(32):
        connect(server)
    server.wait_line("cannot accept a connection: Too many open files")
    assert fetch(server, timeout=DEADLINE)[0] == 200
    assert processor_time(server.pid) < 1


def test_a_keeper_that_does_not_answer_is_down(host):
    keeper, server = host.start_keeper(), start(host)
    keeper.signal(signal.SIGSTOP)
    keeper.wait_stopped()
    assert "weightpool_keeper_up 0" in fetch(server, timeout=DEADLINE)[2]
    server.wait_line("did not answer")
    keeper.signal(signal.SIGCONT)
    assert "weightpool_keeper_up 1" in fetch(server)[2]


def test_a_keeper_that_stalls_in_the_middle_of_a_scrape_is_down(host):
    host.start_keeper()
    (path,) = [path for path in host.directory.iterdir() if path.is_socket()]
    stalling = host.root / "stalling"
    stalling.mkdir(0o700)
    with wire.new_socket() as listener, wire.new_socket() as keeper:
        listener.bind(str(stalling / path.name))
        listener.listen()
        keeper.connect(str(path))
        with socket.create_connection(start(host, dir=stalling).address, DEADLINE) as scraper:
            scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            with listener.accept()[0] as client:
                keeper.send(client.recv(wire.LARGEST_MESSAGE))  # only the greeting gets through
                client.send(keeper.recv(wire.LARGEST_MESSAGE))
                assert b"\nweightpool_keeper_up 0\n" in scraper.makefile("rb").read()


def test_a_process_keeps_its_labels_when_another_with_its_pid_ends(host):
    def series():
        text = host.cli("status", "--prometheus").stdout
        return re.findall(r"^weightpool_process_trouble(.*) ", text, re.MULTILINE)

    host.start_keeper()
    prefix = host.require_namespaces("--pid", "--fork", "--kill-child")
    first, _ = (host.replica(Weights(8 * MIB), model="m", prefix=prefix) for _ in range(2))
    before = series()
    assert len(set(before)) == 2
    first.kill()
    wait_until(lambda: len(series()) == 1, "its row to go")
    assert series() == before[1:]


@pytest.mark.parametrize(
    ("listen", "bound"),
    [("0", "127.0.0.1"), (":0", "127.0.0.1"), (" 127.0.0.2:0", "127.0.0.2"), ("[::1]:0", "::1")],
)
def test_the_address_is_loopback_unless_one_is_given(host, listen, bound):
    if bound == "::1":
        try:
            socket.create_server((bound, 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6")
    server = start(host, listen)
    assert server.address[0] == bound and fetch(server)[0] == 200


@pytest.mark.parametrize(
    "listen", ["", "localhost", "::1", "1:65536", "http://a:1", ":80x", "[]:1"]
)
def test_a_wrong_address_is_refused(host, listen):
    process = host.cli("metrics", "--listen", listen, check=False)
    assert process.returncode == 2 and "ADDRESS:PORT" in process.stderr


def test_a_port_that_is_taken_is_named(host):
    port = start(host).address[1]
    process = host.cli("metrics", "--listen", port, check=False)
    assert process.returncode == 1
    assert f"port {port} of 127.0.0.1: Address already in use" in process.stderr
