"""The GPU as seen from outside the processes under test."""

import json
import os
import subprocess
import time

import pytest

from . import spares
from .paths import BUILD, PROGRAMS, SIMULATOR
from .waiting import DEADLINE, wait_until
from .weights import GIB, MIB


def real_gpu_name():
    """None if the machine has no GPU of its own."""
    answer = subprocess.run([BUILD / "tests/gpu-info"], capture_output=True, text=True, timeout=60)
    facts = dict(line.split("=", 1) for line in answer.stdout.splitlines() if "=" in line)
    return facts["name"] if facts.get("kind") == "real" else None


class SimulatedCard:
    # Room for what the driver gives to contexts and small allocations.
    tolerance = 4 * MIB
    is_shared = False

    def __init__(self, directory):
        directory.mkdir()
        self.environment = {
            "LD_LIBRARY_PATH": str(SIMULATOR),
            "CUSIM_DIR": str(directory),
            "CUSIM_MEMORY": str(4 * GIB),
            "CUSIM_SPARES": os.environ.get(spares.VARIABLE, ""),
        }

    def require_simulator(self, reason):
        pass

    def shares_faults(self):
        return False

    def statistics(self, *options):
        output = subprocess.check_output(
            [SIMULATOR / "cusim-stat", *options], env=self.environment, timeout=DEADLINE
        )
        return json.loads(output)

    def used(self, gpu, contexts):
        return self.statistics()["gpus"][gpu]["used"]


class RealCard:
    """Measures GPU 0 through a worker without the preload. Nothing else may be using that GPU."""

    # Under one extent. A context's size varies with its modules, streams and page tables.
    tolerance = 48 * MIB
    _context_cost = None

    def __init__(self, is_shared):
        """Other tests use a shared card at the same time, so its memory says nothing."""
        self.is_shared = is_shared
        # A rehearsal of the GPU check lets the simulator play this card.
        self.environment = {k: v for k, v in os.environ.items() if k.startswith("CUSIM_")}
        if is_shared:
            # With NVML, a keeper would clear its pool for each process of another test's.
            folders = [PROGRAMS / "no-nvml", os.environ.get("LD_LIBRARY_PATH")]
            self.environment["LD_LIBRARY_PATH"] = ":".join(map(str, filter(None, folders)))

    def calibrate(self, start_bare_worker):
        self._start_bare_worker = start_bare_worker
        if self.is_shared:
            return
        self._observer = start_bare_worker()
        self._baseline = self._steady_total()
        if RealCard._context_cost is None:
            sample = start_bare_worker()
            sample.checksum(sample.allocate_pinned(8), 8)
            RealCard._context_cost = self._total_used() - self._baseline
            sample.exit()

    def require_simulator(self, reason):
        pytest.skip(f"needs the simulator: {reason}")

    def statistics(self, *options):
        self.require_simulator("the driver's own statistics")

    def shares_faults(self):
        """Whether MPS is on, under which a kernel's fault stops other processes too."""
        mps_enabled = 133  # CUdevice_attribute
        asker = self._start_bare_worker(None)
        return bool(asker.get("cuDeviceGetAttribute", mps_enabled, 0))

    def _total_used(self):
        free, total = self._observer.memory_info()
        return total - free

    def _steady_total(self):
        """The driver may still be freeing what the last test's processes held."""

        def twice_the_same():
            first = self._total_used()
            time.sleep(0.2)
            return [first] if first == self._total_used() else None

        return wait_until(twice_the_same, "the GPU's memory to stop changing")[0]

    def used(self, gpu, contexts):
        assert gpu == 0
        if self.is_shared:
            pytest.skip("needs the card to itself")
        return self._total_used() - self._baseline - contexts * self._context_cost
