"""Workloads that need no package, so that every machine runs them."""

import ctypes

from harness import MIB, CudaError, Weights
from harness.driver import words
from harness.gpu import Gpu
from harness.mappings import load_segment
from harness.paths import KERNELS

from . import Missing, Model

TENSORS = 8
MAP_SIZE, MAP_ALIGNMENT = 128, 64


class Checksums(Model):
    def open(self):
        size = (8 if self.options.simulated else 128) * MIB
        self.tensors = [Weights(size, seed) for seed in range(TENSORS)]
        self.gpu = Gpu()
        self.gpu.use(0)
        self.stream, self.sum = self.gpu.stream(), self.gpu.allocate_pinned(8)

    def load(self):
        self.addresses = list(map(self.place, self.tensors))
        self.gpu.synchronize()
        return [tensor.size for tensor in self.tensors]

    def place(self, tensor):
        return self.gpu.load(tensor)

    def add_up(self, address, count):
        self.gpu.launch("checksum", address, count, self.sum, stream=self.stream)

    def request(self, count):
        for address in self.addresses:
            self.add_up(address, count)

    def answers(self):
        for count in (self.tensors[0].size // 8, 1000):
            self.gpu.poke(self.sum, 0)
            self.request(count)
            self.gpu.synchronize(self.stream)
            yield words(self.gpu.peek(self.sum))


class Graphed(Checksums):
    def open(self):
        super().open()
        text, self.graphs = KERNELS.read_bytes(), {}
        library = self.gpu.get("cuLibraryLoadData", text, None, None, 0, None, None, 0)
        kernel = self.gpu.get("cuLibraryGetKernel", library, b"checksum")
        self.gpu.function = lambda *_: kernel  # by its own handle, as the runtime of CUDA 13 does

    def request(self, count):
        if count not in self.graphs:
            self.add_up(self.addresses[0], 0)
            self.gpu.begin_capture(self.stream)
            super().request(count)
            self.graphs[count] = self.gpu.instantiate(self.gpu.end_capture(self.stream))
        self.gpu.replay(self.graphs[count], self.stream)


class Mapped(Checksums):
    """The kernel reads through a plain pointer. The experiment `tensor-map` loads through a map."""

    MAPS = f".param .align {MAP_ALIGNMENT} .b8 maps[{2 * MAP_SIZE}]"
    MODULE = KERNELS.read_text().replace(".entry checksum(", f".entry checksum_mapped({MAPS}, ")

    def add_up(self, address, count):
        maps = -(-self.gpu.keep(bytes(3 * MAP_SIZE)) // MAP_ALIGNMENT) * MAP_ALIGNMENT
        for at, tile in ((maps, 64), (maps + MAP_SIZE, 128)):
            shape = (words(self.tensors[0].size), words(0), words(tile), words(1))
            try:
                self.gpu.call("cuTensorMapEncodeTiled", at, 0, 1, address, *shape, 0, 0, 0, 0)
            except (AttributeError, CudaError) as error:
                raise Missing(f"it needs a GPU that makes tensor maps ({error})") from None
        arguments = (ctypes.string_at(maps, 2 * MAP_SIZE), address, count, self.sum)
        self.gpu.launch("checksum_mapped", *arguments, stream=self.stream, ptx=self.MODULE)


class OwnMappings(Checksums):
    def place(self, tensor):
        return load_segment(self.gpu, tensor, chunk=tensor.size // 2)[0]


class Written(Checksums):
    def open(self):
        super().open()
        self.gpu.launch("store", self.sum, 1, 0)  # the driver could not load it on a full card
        self.gpu.synchronize()

    def change(self):
        if self.options.replica != 2:  # the neighbour, whose output must stay as it was
            self.gpu.launch("store", self.addresses[0], 1, self.options.replica)
            self.gpu.synchronize()
