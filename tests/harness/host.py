"""One test's machine: a pool directory, a GPU, and every process that the test starts."""

import contextlib
import functools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from .card import RealCard, SimulatedCard
from .paths import BUILD, CHECKED_LIBRARY, COMMAND, LIBRARY, ROOT, SIMULATOR
from .process import Process, children, descendant_of, identity, inherit_orphans
from .waiting import DEADLINE, wait_until
from .worker import WORKER_COMMAND, Launcher, Worker

FOREIGN_VARIABLES = ("WEIGHTPOOL_", "CUSIM_", "LD_PRELOAD", "NOTIFY_SOCKET")
TRANSCRIPTS_SHOWN, LINES_SHOWN = 12, 60
# Without it, each worker would compile the test's module and all that it imports.
BYTECODE_CACHE = {"PYTHONPYCACHEPREFIX": BUILD / "tests/bytecode", "PYTHONDONTWRITEBYTECODE": None}
USUAL = object()  # stands for the host's `device`


def _variables(prefix, values):
    return {prefix + name.upper(): value for name, value in values.items()}


class Host:
    """Methods that start a process take these keywords:

    preload=False          without the product
    model="a", strict=1    any other keyword is a WEIGHTPOOL_ setting; None unsets it
    sim={"fail": ...}      CUSIM_ switches for this process; on a real GPU the test is skipped
    env={...}              other variables; None unsets one
    prefix=[...]           a command to start it through, such as unshare
    stand_ins=True         with the simulator's stand-in runtime, as engines need
    """

    def __init__(self, real_gpu, shared_gpu=False, device=0, checked=False):
        """`device` is the GPU that workers use and measurements read, unless told another.

        With `checked`, processes get the library that checks its own invariants.
        """
        self.real_gpu, self.device = real_gpu, device
        self.library = CHECKED_LIBRARY if checked and not real_gpu else LIBRARY
        # Not pytest's own temporary folder, whose path is too long for a socket.
        self.root = Path(tempfile.mkdtemp(prefix="weightpool-test-"))
        self.directory = self.root / "pool"
        self._logs = self.root / "logs"
        self._logs.mkdir()
        self.card = RealCard(shared_gpu) if real_gpu else SimulatedCard(self.root / "sim")
        self.defaults = {}  # WEIGHTPOOL_ settings of every process, unless it is given others
        self._processes = []
        self._descendants = []
        self._with_context = []
        if device:
            self.configure(gpus=device + 1)

    def __enter__(self):
        inherit_orphans()
        if self.real_gpu:
            self.card.calibrate(lambda device=0: self.worker(device, preload=False))
            self._with_context.clear()
        return self

    def __exit__(self, *exception):
        # Clients go first, or they would start another keeper.
        for process in self._processes:
            process.kill()
        while orphans := self.orphans():
            for orphan in orphans:
                orphan.kill()
        for descendant in self._descendants:
            descendant.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def internal_errors(self):
        """The lines in which the product says that it has broken one of its own rules."""
        return [line for process in self._processes for line in process.lines("internal error")]

    def transcripts(self):
        """(title, stderr) of the last processes that said anything."""
        return [
            (
                f"stderr of {process}, status {process.returncode}",
                "\n".join(process.stderr.splitlines()[-LINES_SHOWN:]),
            )
            for process in self._processes
            if process.stderr
        ][-TRANSCRIPTS_SHOWN:]

    # The GPU

    def configure(self, **switches):
        """Sets CUSIM_ variables before any process starts: memory, gpus, granularity and so on."""
        self.require_simulator("sets " + ", ".join(switches))
        assert not self._processes, "the card is already in use"
        self.card.environment |= {k: str(v) for k, v in _variables("CUSIM_", switches).items()}

    def require_simulator(self, reason):
        self.card.require_simulator(reason)

    def _chosen(self, device):
        return self.device if device is USUAL else device

    def used(self, gpu=USUAL):
        """Device memory in use. On a real GPU, the live workers' contexts do not count."""
        return self.card.used(self._chosen(gpu), sum(worker.alive for worker in self._with_context))

    def wait_used(self, size, gpu=USUAL, timeout=DEADLINE):
        """Waits until that much is in use, give or take card.tolerance. Memory comes back late."""
        if self.card.is_shared:
            return
        gpu = self._chosen(gpu)
        wait_until(
            lambda: abs(self.used(gpu) - size) <= self.card.tolerance,
            lambda: f"GPU {gpu} to hold {size >> 20} MiB, not {self.used(gpu) >> 20}",
            timeout,
        )

    def gpu_statistics(self, gpu=USUAL):
        """The simulator's `used`, `peak` and `handles`."""
        return self.card.statistics()["gpus"][self._chosen(gpu)]

    def reset_peak(self):
        self.card.statistics("--reset-peak")

    def driver_statistics(self, process):
        """What reached the simulated driver from one process: `htod_bytes`, `calls` and more."""
        (row,) = (row for row in self.card.statistics()["processes"] if row["pid"] == process.pid)
        return row

    # Processes

    def environment(self, *, preload=True, sim=None, env=None, **settings):
        if sim:
            self.require_simulator("sets " + ", ".join(sim))
        variables = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_VARIABLES)}
        if not self.real_gpu:
            variables.pop("CUDA_VISIBLE_DEVICES", None)
        variables |= {"BUILD": BUILD, "PYTHONPATH": ROOT / "tests"}
        variables |= self.card.environment | _variables("CUSIM_", sim or {})
        variables |= _variables("WEIGHTPOOL_", {"dir": self.directory} | self.defaults | settings)
        if preload:
            assert self.library.exists(), f"{self.library} is missing: run make test"
            variables["LD_PRELOAD"] = self.library
        variables |= env or {}
        return {name: str(value) for name, value in variables.items() if value is not None}

    def _start(self, kind, name, command, *, prefix=(), stand_ins=False, **options):
        if stand_ins and not self.real_gpu:
            command = [SIMULATOR / "run", *command]
        log_stem = self._logs / f"{name}-{len(self._processes)}"
        process = kind([*prefix, *command], self.environment(**options), log_stem, cwd=self.root)
        self._processes.append(process)
        return process

    def spawn(self, *command, **options):
        """Starts any program, by default with the preload."""
        return self._start(Process, Path(command[0]).name, command, **options)

    def run(self, *command, check=True, timeout=DEADLINE, **options):
        """Runs a program to its end. With `check` it must succeed."""
        process = self.spawn(*command, **options)
        status = process.wait(timeout)
        assert not check or status == 0, f"{process.command} ended with {status}: {process.stderr}"
        return process

    def worker(self, device=USUAL, *, arguments=(), **options):
        """Starts a worker with a context on that device. With None it has not touched CUDA.

        `arguments` only appear on its command line, from which the product derives the model.
        """
        options["env"] = BYTECODE_CACHE | (options.get("env") or {})
        worker = self._start(Worker, "worker", [*WORKER_COMMAND, *arguments], **options)
        if device is not None:
            worker.use(self._chosen(device))
            self._with_context.append(worker)
        return worker

    def workers(self, count, device=USUAL, **options):
        """Like `worker`, but they start up side by side."""
        workers = [self.worker(None, **options) for _ in range(count)]
        for call in [worker.start.use(self._chosen(device)) for worker in workers]:
            call.result()
        self._with_context += workers
        return workers

    def launcher(self, devices, **options):
        """A parent of its own for one worker on each of those devices, which are its `ranks`."""
        options["env"] = BYTECODE_CACHE | (options.get("env") or {})
        kind = functools.partial(Launcher, count=len(devices))
        launcher = self._start(kind, "launcher", WORKER_COMMAND, **options)
        for rank, device in zip(launcher.ranks, devices, strict=True):
            rank.use(device)
        return launcher

    def replica(self, weights, **options):
        """A worker that has loaded the weights at its `address`, and shares all of them."""
        worker = self.worker(**options)
        worker.address = worker.share(weights)
        worker.wait_shared(weights.size)
        return worker

    def leave_idle(self, weights, **options):
        """Puts weights into the pool that no process uses."""
        idle = self.pool()["idle_bytes"] + weights.size
        self.replica(weights, **options).kill()
        self.wait_pool(idle_bytes=idle)

    def wait_one_copy(self, weights, *loads):
        """Waits until each (worker, address) shares all of the weights, and checks its bytes."""
        for worker, _ in loads:
            worker.wait_shared(weights.size)
        self.wait_used(weights.size)
        for worker, address in loads:
            worker.verify(address, weights)

    def require_namespaces(self, *options):
        """Returns an `unshare` prefix, or skips where the machine forbids it."""
        prefix = ["unshare", "--user", "--map-root-user", *options]
        probe = self.run(*prefix, "true", check=False, preload=False)
        if probe.returncode:
            pytest.skip(f"this machine forbids namespaces: {probe.stderr.strip()}")
        return prefix

    def adopt(self, pid):
        """Takes charge of a process that one of ours started, so that teardown ends it."""
        for descendant in self._descendants:
            if descendant.pid == pid and descendant.alive:
                return descendant
        assert bytes(self.root) in identity(pid), f"process {pid} does not belong to this test"
        self._descendants.append(descendant_of(pid))
        return self._descendants[-1]

    def orphans(self):
        """The live processes that this test's own have detached or left behind: keepers, mostly."""
        started = {process.pid for process in self._processes if process.alive}
        orphans = []
        for pid in set(children()) - started:
            with contextlib.suppress(AssertionError, OSError):
                orphans.append(self.adopt(pid))
        return orphans

    # The command

    def cli(self, *arguments, **options):
        """Runs `weightpool ARGUMENTS` to its end; takes what `run` takes."""
        return self.run(COMMAND, *arguments, preload=False, **options)

    def start_cli(self, *arguments, **options):
        return self.spawn(COMMAND, *arguments, preload=False, **options)

    def start_keeper(self, *arguments, **options):
        """Runs `weightpool keep` and waits until it serves."""
        keeper = self.start_cli("keep", *arguments, **options)
        keeper.wait_line(r"\bready\b")
        return keeper

    def status(self, **options):
        return json.loads(self.cli("status", "--json", **options).stdout)

    def keeper(self, **options):
        """The keeper that serves the directory now, or None."""
        keeper = self.status(**options)["keeper"]
        return self.adopt(keeper["pid"]) if keeper["running"] else None

    def pool(self, uuid=None):
        """The row of `status` for one GPU, or for the only one. Zeros if it is not listed."""
        rows = [row for row in self.status()["gpus"] if uuid in (None, row["uuid"])]
        assert len(rows) <= 1, rows
        empty = {"pool_bytes": 0, "idle_bytes": 0, "saved_bytes": 0, "extents": 0, "models": []}
        return rows[0] if rows else empty

    def wait_pool(self, uuid=None, **fields):
        """Waits until the pool's row has these values, and returns it."""
        return _wait_fields(lambda: self.pool(uuid), fields, "the pool")

    def row(self, process):
        """The row of `status` for a process, or None. It may lag behind the process."""
        return next((row for row in self.status()["processes"] if row["pid"] == process.pid), None)

    def wait_row(self, process, **fields):
        return _wait_fields(lambda: self.row(process), fields, f"the row of {process}")


def _wait_fields(fetch, fields, what):
    def matching():
        row = fetch()
        return row if row and fields.items() <= row.items() else None

    return wait_until(matching, lambda: f"{what} to have {fields}: {fetch()}")
