"""Imports take as long as the rounds, so comparisons may do them at once, and then take turns.

The locks are the kernel's, so a comparison that dies holds up no other.
"""

import fcntl
import itertools
import signal

from .workloads import WORKLOADS


class Turn:
    """Made before the imports begin, and held as long as the object lives.

    The imports and then the rounds each get `seconds`, after which KeyboardInterrupt is raised.
    """

    def __init__(self, folder, name, seconds):
        self._folder, self._name, self._seconds = folder, name, seconds
        self._place = self._locked(name, fcntl.LOCK_EX)
        self._machine = self._locked("machine", fcntl.LOCK_SH)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(seconds)

    def _locked(self, name, how):
        file = open(self._folder / f"{name}.turn", "w")
        fcntl.flock(file, how)
        return file

    def take(self):
        """Waits until the earlier workloads have ended and none is importing."""
        signal.alarm(0)
        fcntl.flock(self._machine, fcntl.LOCK_UN)
        for earlier in itertools.takewhile(lambda name: name != self._name, WORKLOADS):
            self._locked(earlier, fcntl.LOCK_SH).close()
        fcntl.flock(self._machine, fcntl.LOCK_EX)
        signal.alarm(self._seconds)
