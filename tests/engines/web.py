"""HTTP and JSON over a Unix socket, or a port on loopback for a server that cannot use one."""

import contextlib
import http.client
import json
import socket

from harness import wait_until
from harness.waiting import PATIENCE


def request(address, path, body=None):
    """Returns the status and the decoded answer. With a body the request is a POST."""
    is_port = isinstance(address, int)
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE)
        connection.sock.connect(("127.0.0.1", address) if is_port else str(address))
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def wait_answering(server, path, timeout=PATIENCE):
    """Waits until a process with an `address` answers with 200."""

    def answers():
        assert server.alive, f"{server} ended with {server.returncode}"
        try:
            return request(server.address, path)[0] == 200
        except (FileNotFoundError, ConnectionError, TimeoutError):
            return False

    wait_until(answers, f"{server} to answer {path}", timeout)
    return server
