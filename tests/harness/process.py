"""One child process, with its output in files."""

import contextlib
import ctypes
import os
import re
import select
import signal
import subprocess
from pathlib import Path

from .waiting import DEADLINE, wait_until

PREFIX = re.compile(r"weightpool\[\d+\]: ")


class Process:
    def __init__(self, command, environment, log_stem, **options):
        self.command = [str(word) for word in command]
        self.name = log_stem.name
        self._out, self._err = Path(f"{log_stem}.out"), Path(f"{log_stem}.err")
        with self._out.open("ab") as out, self._err.open("ab") as err:
            self._child = subprocess.Popen(
                self.command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                **options,
            )
        self.pid = self._child.pid

    def __repr__(self):
        return f"<{self.name}, pid {self.pid}>"

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def returncode(self):
        """None while it runs; minus the signal's number if one ended it."""
        return self._child.poll()

    @property
    def alive(self):
        return self.returncode is None

    def lines(self, pattern=""):
        """The product's lines on stderr that match a regular expression, less their prefix."""
        texts = (PREFIX.split(line, maxsplit=1) for line in self.stderr.splitlines())
        return [parts[1] for parts in texts if len(parts) == 2 and re.search(pattern, parts[1])]

    def wait_line(self, pattern, timeout=DEADLINE):
        """Returns the first line on stderr, whoever wrote it, that matches."""

        def found():
            alive = self.alive
            match = re.search(f"^.*(?:{pattern}).*$", self.stderr, re.MULTILINE)
            assert match or alive, f"{self} ended with {self.returncode} before saying {pattern!r}"
            return match

        return wait_until(found, f"{self} to say {pattern!r}", timeout)[0]

    def wait(self, timeout=DEADLINE):
        return self._child.wait(timeout)

    def signal(self, number):
        self._child.send_signal(number)

    def wait_stopped(self):
        wait_until(lambda: is_stopped(self.pid), f"{self} to stop")

    def kill(self):
        self._child.kill()
        self.wait()


class Descendant:
    """A process that one of ours started. A descriptor names it, so its pid cannot be reused."""

    def __init__(self, pid):
        self.pid = pid
        self._descriptor = os.pidfd_open(pid)

    def _ended(self, timeout):
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(1000 * timeout))

    @property
    def alive(self):
        return not self._ended(0)

    def wait(self, timeout=DEADLINE):
        assert self._ended(timeout), f"process {self.pid} still runs after {timeout} s"

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._descriptor, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def close(self):
        self.kill()
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PIDFD, self._descriptor, os.WEXITED)
        os.close(self._descriptor)


class PolledDescendant(Descendant):
    """For a kernel without pidfd_open, as older gVisor is. Its start time names it."""

    def __init__(self, pid):
        self.pid, self._started = pid, _statistics(pid)[19]

    def _has_ended(self):
        try:
            fields = _statistics(self.pid)
        except OSError:
            return True
        return fields[19] != self._started or (fields[0] == "Z" and int(fields[17]) <= 1)

    def _ended(self, timeout):
        with contextlib.suppress(AssertionError):
            wait_until(self._has_ended, "its end", timeout)
        return self._has_ended()

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, number)

    def close(self):
        self.kill()
        with contextlib.suppress(OSError):
            if _statistics(self.pid)[19] == self._started:
                os.waitpid(self.pid, os.WNOHANG)


def descendant_of(pid):
    try:
        return Descendant(pid)
    except (AttributeError, OSError):  # for a process that is gone, this raises OSError too
        return PolledDescendant(pid)


def _statistics(pid):
    """The fields of /proc/PID/stat from the state on."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].decode().split()


def inherit_orphans():
    """Makes this process the parent of what its children leave behind, such as a keeper."""
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def children():
    """The pids of this process's children, dead ones included."""
    pids = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, int(name), os.WEXITED | os.WNOHANG | os.WNOWAIT)
            pids.append(int(name))
    return pids


def reap_children():
    """Nobody waits for an orphan that has ended by itself, and each would slow children() down."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def identity(pid):
    """The command line and the environment. They are empty for a moment during an exec."""

    def read():
        command, variables = (Path(f"/proc/{pid}/{f}").read_bytes() for f in ("cmdline", "environ"))
        if (command and variables) or process_status(pid, "State")[0] == "Z":
            return b" " + command + variables

    return wait_until(read, f"process {pid} to start or end", timeout=5)


def processor_time(pid):
    """Seconds that a process has computed for, in the kernel too."""
    fields = _statistics(pid)
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def process_status(pid, field):
    """A line of /proc/PID/status, such as "VmHWM", as its words."""
    return re.search(rf"^{field}:(.*)$", Path(f"/proc/{pid}/status").read_text(), re.M)[1].split()


def is_stopped(pid):
    return process_status(pid, "State")[0] == "T"


def descriptors(pid):
    """What each open descriptor of a process refers to."""
    targets = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets[int(link.name)] = os.readlink(link)
    return targets
