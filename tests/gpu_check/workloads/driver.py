"""A workload that needs no package, so that every machine runs one."""

from harness import MIB, Weights
from harness.gpu import Gpu

from . import Model


class Checksums(Model):
    def open(self):
        self.weights = Weights((64 if self.options.simulated else 1024) * MIB)
        self.gpu = Gpu()
        self.gpu.use(0)

    def load(self):
        self.address = self.gpu.load(self.weights)
        self.gpu.synchronize()
        return self.weights.size

    def answers(self):
        for size in (self.weights.size, self.weights.size // 2):
            yield self.gpu.checksum(self.address, size).to_bytes(8, "little")
