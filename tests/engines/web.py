"""HTTP and JSON over a Unix socket, so that no test needs a free port."""

import contextlib
import http.client
import json
import socket

from harness.waiting import PATIENCE


def request(address, path, body=None):
    """Returns the status and the decoded answer. With a body the request is a POST."""
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE)
        connection.sock.connect(str(address))
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.load(response)
