"""The main loop of a worker. It ends when the test's end of the channel closes."""

import _pickle as pickle  # the wrapper would import re
import functools
import importlib
import os
import queue
import signal
import sys
import threading
from types import ModuleType

from .gpu import Gpu

CHANNEL_VARIABLE = "HARNESS_CHANNEL"
# Slow to import, and mostly wanted by the parts of a test's module that a worker never runs.
POSTPONED = ("json", "pickle", "random", "re", "shutil", "socket", "subprocess", "tempfile")
IMPORT_LOCK = threading.Lock()


class Declarations:
    """Stands for pytest while a worker imports a test's module, whose marks and fixtures it does
    not need. Importing the real one would triple the time that a worker takes to start."""

    def __getattr__(self, name):
        if name in ("raises", "approx", "fail", "skip"):
            raise RuntimeError(f"a worker has no pytest.{name}")
        return self

    def __call__(self, *arguments, **keywords):
        return arguments[0] if len(arguments) == 1 and callable(arguments[0]) else self


class Postponed(ModuleType):
    """Stands for a module, and imports it at the first use."""

    def __getattr__(self, name):
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)
        return getattr(importlib.import_module(self.__name__), name)


@functools.cache
def import_without_pytest(module):
    stand_ins = {"pytest": Declarations()} | {name: Postponed(name) for name in POSTPONED}
    with IMPORT_LOCK:
        for name, stand_in in stand_ins.items():
            sys.modules.setdefault(name, stand_in)
        try:
            return importlib.import_module(module)
        finally:
            for name, stand_in in stand_ins.items():
                if sys.modules.get(name) is stand_in:
                    del sys.modules[name]


def describe_exception():
    import traceback

    return traceback.format_exc()


class Server:
    def __init__(self, channel):
        self.requests = open(channel, "rb", closefd=False)
        self.replies = open(channel, "wb", closefd=False)
        self.reply_lock = threading.Lock()
        self.queues = {"main": queue.SimpleQueue()}
        self.gpu = Gpu()

    def dispatch(self):
        """Has a thread of its own, so that a blocked call holds up only its own thread's calls."""
        try:
            while True:
                thread, request = pickle.load(self.requests)
                if thread not in self.queues:
                    self.queues[thread] = queue.SimpleQueue()
                    threading.Thread(target=self.work, args=[thread], daemon=True).start()
                self.queues[thread].put(request)
        except (EOFError, ConnectionError):
            os._exit(0)
        except Exception:
            sys.stderr.write(describe_exception())
            os._exit(1)

    def work(self, thread):
        self.gpu.join_context()
        while True:
            number, method, arguments, keywords = self.queues[thread].get()
            try:
                function = self.run if method == "run" else getattr(self.gpu, method)
                reply = pickle.dumps((number, function(*arguments, **keywords), None, None))
            except Exception as error:
                reply = pickle.dumps((number, None, error, describe_exception()))
            with self.reply_lock:
                self.replies.write(len(reply).to_bytes(8, "little") + reply)
                self.replies.flush()

    def run(self, location, *arguments, **keywords):
        search_path, module, name = location
        sys.path.extend(entry for entry in search_path if entry not in sys.path)
        # An engine's own imports would find the stand-in.
        load = import_without_pytest if search_path else importlib.import_module
        return getattr(load(module), name)(self.gpu, *arguments, **keywords)


def main():
    # Python ignores SIGPIPE, which would hide a careless write of the product's.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    channel = int(os.environ.pop(CHANNEL_VARIABLE))
    os.set_inheritable(channel, False)
    server = Server(channel)
    threading.Thread(target=server.dispatch, daemon=True).start()
    server.work("main")


if __name__ == "__main__":
    main()
