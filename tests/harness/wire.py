"""The keeper's protocol, version 2, written out a second time so that a change to it shows."""

import enum
import mmap
import os
import socket
import struct
from typing import NamedTuple

from .waiting import DEADLINE

MAGIC, VERSION = 0x6C6F6F70, 2
HEADER = struct.Struct("IHHII")
LARGEST_MESSAGE = 1 << 16


class Kind(enum.IntEnum):
    HELLO = 1
    PING = 2
    FIND = 4
    COMMIT = 6
    LIST_HOLDERS = 19


class Status(enum.IntEnum):
    OK = 0
    ABSENT = 1
    WRONG_VERSION = 3
    MALFORMED = 5
    EXHAUSTED = 6


class Message(NamedTuple):
    kind: int
    body: bytes = b""
    count: int = 0
    status: int = Status.OK
    version: int = VERSION
    magic: int = MAGIC

    def __bytes__(self):
        return HEADER.pack(self.magic, self.version, self.kind, self.status, self.count) + self.body

    @staticmethod
    def parse(data):
        magic, version, kind, status, count = HEADER.unpack_from(data)
        return Message(kind, data[HEADER.size :], count, status, version, magic)


def new_socket():
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(DEADLINE)
    return connection


def hello():
    linger = 600_000  # milliseconds
    return Message(Kind.HELLO, os.urandom(32) + struct.pack("Qq256s", True, linger, b"by hand"))


def place(allocation_size, page_size, first, end):
    return struct.pack("16sQQII", b"\x01" * 16, allocation_size, page_size, first, end)


class Client:
    """A connection to the keeper of a test's directory."""

    def __init__(self, directory):
        self._socket = new_socket()
        self._socket.connect(str(directory / "keeper.sock"))
        self._life = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._socket.close()
        if self._life:
            self._life.close()

    def receive(self):
        """The next message, or None once the keeper has hung up."""
        try:
            data = self._socket.recv(LARGEST_MESSAGE)
        except ConnectionResetError:
            return None
        return Message.parse(data) if data else None

    def ask(self, message, *descriptors):
        socket.send_fds(self._socket, [bytes(message)], descriptors)
        return self.receive()

    def introduce(self):
        """Says hello with a token, without which a client can hold nothing."""
        token = os.memfd_create("token", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(token, 1)
        self._life = mmap.mmap(token, 1)
        assert self.ask(hello(), token).status == Status.OK
        os.close(token)
