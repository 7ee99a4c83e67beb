"""The test's handle of a scriptable CUDA process.

    address = worker.load(weights)           any public method of gpu.Gpu
    call = worker.start.load(weights)        the same, collected later with call.result()
    worker.on("loader").load(weights)        on the worker's thread of that name; has .start too
    worker.run(function, 1, 2)               calls function(gpu, 1, 2) in the worker

`function` is any top-level function, of the test's own module for instance. Arguments, results and
exceptions are pickled. A thread runs its calls in order.
"""

import contextlib
import itertools
import pickle
import select
import socket
import sys
import time

from .gpu import Gpu
from .process import Process
from .serve import CHANNEL_VARIABLE
from .waiting import DEADLINE, wait_until

# No argument differs between workers, so that they all derive the same model.
WORKER_COMMAND = (sys.executable, "-S", "-m", "harness.serve")
LAUNCHER_COMMAND = (sys.executable, "-S", "-m", "harness.launcher")


class WorkerDied(Exception):
    pass


class WorkerTraceback(Exception):
    pass


class Call:
    def __init__(self, worker, method):
        self._worker, self._method = worker, method
        self.reply = None

    def done(self, timeout=0):
        """Whether the call returned or raised within that time. Raises WorkerDied."""
        deadline = time.monotonic() + timeout
        while not self.reply and self._worker.receive(max(0, deadline - time.monotonic())):
            pass
        return bool(self.reply)

    def result(self, timeout=DEADLINE):
        assert self.done(timeout), f"{self._worker} is still in {self._method} after {timeout} s"
        value, error, trace = self.reply
        if error:
            raise error from WorkerTraceback(trace)
        return value


class Caller:
    """Turns a method's name into a request to one thread of a worker."""

    def __init__(self, worker, thread, blocking):
        self._worker, self._thread, self._blocking = worker, thread, blocking

    @property
    def start(self):
        return Caller(self._worker, self._thread, blocking=False)

    def __getattr__(self, method):
        if method.startswith("_") or not (method == "run" or hasattr(Gpu, method)):
            raise AttributeError(f"a worker has no method {method}")

        def request(*arguments, **keywords):
            if method == "run":
                function, *rest = arguments
                arguments = ((sys.path, function.__module__, function.__name__), *rest)
            call = self._worker.send(self._thread, method, arguments, keywords)
            return call.result() if self._blocking else call

        return request


class Channel:
    """The calls of one scriptable process."""

    def open_channel(self):
        """Returns the process's end."""
        self._channel, theirs = socket.socketpair()
        self._calls = {}
        self._numbers = itertools.count()
        return theirs

    def __getattr__(self, name):
        return getattr(self.on("main"), name)

    def on(self, thread):
        return Caller(self, thread, blocking=True)

    def wait_shared(self, size):
        """Waits until the process shares exactly that many bytes."""
        wait_until(
            lambda: self.counters().shared_bytes == size,
            lambda: f"{self} to share {size} bytes: {self.counters()}",
        )

    def wait_settle(self, action):
        """Calls `action`, and waits for the settle that it causes."""
        before = self.counters().settles
        action()
        wait_until(lambda: self.counters().settles > before, f"{self} to settle")

    def send(self, thread, method, arguments, keywords):
        number = next(self._numbers)
        try:
            self._channel.sendall(pickle.dumps((thread, (number, method, arguments, keywords))))
        except ConnectionError:
            raise self._death() from None
        self._calls[number] = Call(self, method)
        return self._calls[number]

    def receive(self, timeout):
        """Files one reply with its call. Returns whether one came in time."""
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        if not poller.poll(1000 * timeout):
            return False
        number, *reply = pickle.loads(self._read(int.from_bytes(self._read(8), "little")))
        self._calls.pop(number).reply = reply
        return True

    def _read(self, size):
        try:
            data = self._channel.recv(size, socket.MSG_WAITALL)
        except ConnectionError:
            data = b""
        if len(data) < size:
            raise self._death()
        return data

    def _death(self):
        return WorkerDied(f"{self} has ended")


class Worker(Channel, Process):
    def __init__(self, command, environment, log_stem, **options):
        with self.open_channel() as theirs:
            environment = {**environment, CHANNEL_VARIABLE: str(theirs.fileno())}
            super().__init__(command, environment, log_stem, pass_fds=[theirs.fileno()], **options)

    def exit(self, status=0):
        self.start.exit(status)
        assert self.wait() == status

    def kill(self):
        super().kill()
        self._channel.close()

    def _death(self):
        return WorkerDied(f"{self} ended with status {self.wait()}")


class Rank(Channel):
    """A worker that a Launcher has started. Its lines are in the launcher's stderr."""

    pid = None


class Launcher(Process):
    def __init__(self, command, environment, log_stem, *, count, **options):
        self.ranks = [Rank() for _ in range(count)]
        with contextlib.ExitStack() as stack:
            channels = [stack.enter_context(rank.open_channel()).fileno() for rank in self.ranks]
            command = [*LAUNCHER_COMMAND, *channels, "--", *command]
            super().__init__(command, environment, log_stem, pass_fds=channels, **options)
        for rank in self.ranks:
            rank.pid = rank.on("main").pid()

    def kill(self):
        """A rank ends when its channel closes."""
        super().kill()
        for rank in self.ranks:
            rank._channel.close()
