"""Makes programs whose models lie in small allocations, or shifted, or are uploaded late."""

from harness import EXTENT, KIB, MIB

from .program import Model, _Generator
from .work import Upload


def generate(seed, page, card):
    """`card` is "roomy", or "full" at times."""
    return _PlacedGenerator(seed, page, card == "full").program()


class _PlacedGenerator(_Generator):
    most_buffers = 24

    def __init__(self, seed, page, full):
        super().__init__(seed, page, full)
        sizes = [self.pick(2304 * KIB, 2 * MIB, 3 * MIB + 8), self.pick(MIB, 700 * KIB + 1)]
        self.small = [Model(self.pick(*sizes), number, []) for number in range(10)]
        self.large = self.pick(12, 12, 12, EXTENT // MIB + 6) * MIB

    def upload_whole(self, name, model, how, shift=0):
        for offset in range(0, model.size, 4 * MIB):
            size = min(4 * MIB, model.size - offset)
            flip = offset + self.random.randrange(size) if self.chance(0.02) else None
            work = Upload(name, offset, size, model.seed, how, flip, shift)
            self.step("submit", work, self.stream())

    def meddle(self):
        self.pick(self.write, self.read, self.checksum, self.settle, self.free, self.lend)()

    def load_small(self):
        while len(self.buffers[self.lane]) > self.most_buffers - len(self.small):
            self.free()
        how, meddling, ordered = self.how(), self.pick(0, 0, 0.2), self.chance(0.4)
        for model in self.small:
            name = next(self.names)
            self.buffers[self.lane][name] = model
            self.step("allocate", name, model.size, ordered)
            self.upload_whole(name, model, how)
            if self.chance(meddling):
                self.meddle()

    def load_shifted(self):
        shift = self.pick(0, 0, 1, 2) * 2 * MIB
        model = Model(self.large - self.pick(0, shift), 1, [])
        name = self.allocate(model)
        if self.chance(0.4):
            self.step("commit")
            self.pick(self.checksum, self.write)()
        self.upload_whole(name, model, self.how(), shift)

    def load(self):
        self.pick(self.load_small, self.load_small, self.load_shifted)()
        if self.chance(0.85):
            self.step("commit")
