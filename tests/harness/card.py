"""The GPU as seen from outside the processes under test."""

import json
import subprocess

import pytest

from .paths import SIMULATOR
from .waiting import DEADLINE
from .weights import GIB, MIB


class SimulatedCard:
    # Room for what the driver gives to contexts and small allocations.
    tolerance = 4 * MIB

    def __init__(self, directory):
        directory.mkdir()
        self.environment = {
            "LD_LIBRARY_PATH": str(SIMULATOR),
            "CUSIM_DIR": str(directory),
            "CUSIM_MEMORY": str(4 * GIB),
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

    tolerance = 24 * MIB
    environment = {}
    _context_cost = None

    def calibrate(self, start_bare_worker):
        self._observer = start_bare_worker()
        self._baseline = self._total_used()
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
        return bool(self._observer.get("cuDeviceGetAttribute", mps_enabled, 0))

    def _total_used(self):
        free, total = self._observer.memory_info()
        return total - free

    def used(self, gpu, contexts):
        assert gpu == 0
        return self._total_used() - self._baseline - contexts * self._context_cost
