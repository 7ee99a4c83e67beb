"""Makes a random program from a seed.

Processes load the same few models, each in its own way, and then read, overwrite and free them.
The guard's stated limits are left out unless the process is alone: no pointer is stored, and a
kernel that writes changes the very bytes that it points to.
"""

import itertools
import random
from typing import NamedTuple

from harness import EXTENT, KIB, MIB
from harness.weights import spans

from .work import Copy, Fill, Mix, Rows, Store, Stray, Upload

PROCESSES, LANES = 3, 2
LARGEST_COPY = 8 * MIB
# The GPUs of a process's lanes. Seeds take them in turn.
PLACES = [(1, 0), (1, 1), (0, 0)]


class Step(NamedTuple):
    """With a lane, the action is a method of lane.Lane. Without, it is one of runner.Run."""

    process: int | None
    lane: int | None
    action: str
    arguments: tuple = ()

    def __str__(self):
        who = "" if self.lane is None else f"process {self.process} lane {self.lane}: "
        return f"{who}{self.action}({', '.join(map(repr, self.arguments))})"


class Model(NamedTuple):
    size: int
    seed: int
    tensors: list  # (offset, size)


def generate(seed, page, card):
    """`card` is "roomy", "full" at times because of an outsider, "swapping" too, or "exact"."""
    if card == "exact":
        return _ExactGenerator(seed, page).program()
    if card == "swapping":
        return _SwappingGenerator(seed, page, full=True).program()
    return _Generator(seed, page, card == "full").program()


def generate_alone(seed, page):
    return _LoneGenerator(seed, page).program()


def generate_racing(seed, page):
    return _RacingGenerator(seed, page).program()


def generate_with_tensors(seed, page):
    return _TensorGenerator(seed, page, full=False).program()


def generate_with_everything(seed, page):
    return _EverythingGenerator(seed, page, full=True).program()


class _Generator:
    most_buffers = 3  # of a lane

    def __init__(self, seed, page, full):
        self.random = random.Random(f"{seed} {page} {full}")
        self.page, self.full = page, full
        self.reworks = ["grant", "export", "renew", *["map again"] * (not full)]
        self.mapped = set()  # the names of buffers that their lane maps itself
        self.steps = []
        self.devices = PLACES[seed % len(PLACES)]
        self.event("place_lanes", *self.devices)
        self.names = itertools.count()
        lanes = list(itertools.product(range(PROCESSES), range(LANES)))
        self.buffers = {lane: {} for lane in lanes}  # name: Model
        self.graphs = {lane: [] for lane in lanes}
        self.lane = lanes[0]
        first = self.model()
        self.models = [first, first, first._replace(seed=first.seed + 1), self.model()]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def stream(self):
        return self.random.randrange(3)

    def step(self, action, *arguments):
        self.steps.append(Step(*self.lane, action, arguments))

    def event(self, action, *arguments):
        self.steps.append(Step(None, None, action, arguments))

    # Shapes

    def length(self):
        """Sizes near the product's thresholds, and sizes of every magnitude."""
        edge = self.pick(4 * KIB, 64 * KIB, self.page, 2 * self.page) + self.pick(-8, -1, 0, 0, 1)
        return edge if self.chance(0.4) else int(2 ** self.random.uniform(0, 22.5))

    def span(self, size, align=1, most=LARGEST_COPY):
        """(offset, size) within a buffer, often at the edge of a page or of the buffer."""
        length = max(align, min(self.length(), size, most) // align * align)
        edge = self.random.randrange(0, size, self.page)
        anywhere = self.random.randrange(size)
        offset = self.pick(0, size, edge, edge, edge - length, edge - 8, anywhere, anywhere)
        return max(0, min(offset, size - length)) // align * align, length

    def model(self):
        size = self.random.randrange(4, 13) * MIB + self.pick(0, 0, 8, 4 * KIB, 70001)
        size += EXTENT if self.chance(0.06) else 0
        gaps = self.pick([0], [0], [0, 8, 255], [0, 0, 4095, 4096], [0, 0, 0, 512, 70000])
        tensors, offset = [], 0
        while offset < size:
            length = self.pick(self.length(), self.length(), 3 * self.page, LARGEST_COPY // 2)
            tensors.append((offset, min(length, size - offset)))
            offset += length + self.pick(*gaps)
        return Model(size, self.random.getrandbits(32), tensors)

    def buffer(self):
        return self.pick(*self.buffers[self.lane].items())

    # Work

    def upload(self, name, model, offset, size, how, flips):
        flip = offset + self.random.randrange(size) if self.chance(flips) else None
        return Upload(name, offset, size, model.seed, how, flip)

    def how(self):
        return self.weighted({"pageable": 4, "pinned": 3, "unified": 1, "callback": 1})

    def rows(self, name, model):
        offset, size = self.span(model.size, most=MIB // 4)
        pitch = size + self.pick(0, 1, 512, self.page)
        height = min(self.random.randint(1, 12), (model.size - offset - size) // pitch + 1)
        how = self.pick("fill", "copy", "batch")
        return Rows(name, offset, size, pitch, height, how, self.pick(model.seed, 7))

    def with_source(self, name, model, align, in_place):
        """(offset, size, source, start), where the two ranges do not partly overlap."""
        source, other = self.buffer()
        start, size = self.span(other.size, align, most=model.size // 3)
        offset = self.pick(start, self.span(model.size, align)[0])
        offset = min(offset, model.size - size) // align * align
        if source == name and abs(offset - start) < size:
            if in_place:
                return start, size, source, start
            offset = start - size if start >= size else start + size
        return offset, size, source, start

    def work(self, name, model, kinds):
        kind, number = self.pick(*kinds), self.random.getrandbits(63) | 1 << 63
        if kind is Upload:
            return self.upload(name, model, *self.span(model.size), self.how(), flips=0.5)
        if kind is Fill:
            width = self.pick(1, 2, 4)
            return Fill(name, *self.span(model.size, width), width, self.pick(0, number % 2**32))
        if kind is Rows:
            return self.rows(name, model)
        if kind is Copy:
            return Copy(name, *self.with_source(name, model, 1, False), self.chance(0.3))
        if kind is Store:
            return Store(name, *self.span(model.size, 8), number)
        return Mix(name, *self.with_source(name, model, 8, True), number)

    # What a lane does

    def is_ordered(self):
        return self.chance(0.1)

    def allocate(self, model):
        if len(self.buffers[self.lane]) >= self.most_buffers:
            self.free()
        name = next(self.names)
        self.buffers[self.lane][name] = model
        if self.chance(0.3):
            size = -(-model.size // self.page) * self.page
            self.step("allocate_mapped", name, model.size, size, self.pick(4 * MIB, 4 * MIB, size))
            self.mapped.add(name)
        else:
            self.step("allocate", name, model.size, self.is_ordered())
        return name

    def scratch(self):
        self.allocate(Model(self.pick(MIB, 5 * MIB, self.models[0].size), 0, []))

    def load(self):
        model = self.pick(*self.models)
        name, pieces = self.allocate(model), list(model.tensors)
        if self.chance(0.3):
            self.random.shuffle(pieces)
        if self.chance(0.15):
            pieces.insert(self.random.randrange(len(pieces)), self.span(model.size))
        if self.chance(0.15):
            pieces.pop(self.random.randrange(len(pieces)))
        how, stream, mixed = self.how(), self.stream(), self.chance(0.2)
        flips, meddling = self.pick(0, 0, 0, 0.15), self.pick(0, 0, 0.1, 0.3)
        padding = self.pick(None, None, 0, 0, 0x5A)
        gaps = {a + size: b - a - size for (a, size), (b, _) in itertools.pairwise(model.tensors)}
        for offset, size in pieces:
            if mixed:
                how, stream = self.how(), self.stream()
            self.step("submit", self.upload(name, model, offset, size, how, flips), stream)
            if padding is not None and (gap := gaps.get(offset + size)):
                self.step("submit", Fill(name, offset + size, gap, 1, padding), stream)
            if self.chance(meddling):
                self.pick(self.write, self.read, self.checksum, self.settle, self.rework)()
        if self.chance(0.15):
            self.write()
        if self.chance(0.85):
            self.step("commit")

    def write(self):
        work = self.work(*self.buffer(), [Upload, Upload, Fill, Rows, Copy, Store, Mix, Mix])
        self.step("submit", work, self.stream())

    def read(self):
        name, model = self.buffer()
        span = (0, model.size) if self.chance(0.3) else self.span(model.size)
        self.step("read", name, *span, self.stream())

    def checksum(self):
        name, model = self.buffer()
        self.step("checksum", name, *self.span(model.size, 8), self.stream())

    def graph(self):
        graphs = self.graphs[self.lane]
        if not graphs or self.chance(0.5):
            works = []
            while len(works) < self.pick(1, 2, 3):
                # Not Store: launched again, it would change nothing.
                work = self.work(*self.buffer(), [Upload, Fill, Rows, Copy, Mix, Mix])
                if getattr(work, "how", "pinned") in ("pinned", "fill", "copy"):
                    works.append(work)
            graphs.append(next(self.names))
            self.step("record", graphs[-1], tuple(works))
            if self.chance(0.5):
                self.step("commit")
        self.step("replay", self.pick(graphs[-1], *graphs), self.stream())

    def settle(self):
        self.step(self.pick("commit", "commit", "memory_info"))

    def advise(self):
        name, model = self.buffer()
        action = self.pick("exclude", "mark_weights", "mark_weights")
        whole = action == "mark_weights" and self.chance(0.5)
        self.step(action, name, *((0, model.size) if whole else self.span(model.size)))

    def rework(self):
        if names := sorted(self.mapped & self.buffers[self.lane].keys()):
            chunk = self.random.randrange(3)
            self.step("rework_chunk", self.pick(*names), chunk, self.pick(*self.reworks))

    def free(self):
        name, model = self.buffer()
        self.step("read", name, 0, model.size, 0)
        self.step("free", name)
        del self.buffers[self.lane][name]

    # What happens between processes

    def lend(self):
        borrower = (self.lane[0] + self.random.randrange(1, PROCESSES)) % PROCESSES
        work = self.work(*self.buffer(), [Upload, Fill, Store])
        self.event("lend", self.lane, (borrower, 0), work)

    def kill(self):
        self.event("kill", self.lane[0], self.random.random())
        for lane in range(LANES):
            self.buffers[self.lane[0], lane].clear()

    def disturb(self):
        self.event(self.weighted({"kill_keeper": 3, "evict": 2, "rest": 1}))

    def squeeze(self):
        self.event("squeeze", self.pick(0, 0, 2, 4, 8, 14, 30) * MIB)

    def program(self):
        actions = {
            self.load: 14,
            self.scratch: 2,
            self.write: 26,
            self.read: 8,
            self.checksum: 8,
            self.graph: 8,
            self.settle: 12,
            self.advise: 3,
            self.rework: 6,
            self.free: 3,
            self.lend: 2,
            self.kill: 1.5,
            self.disturb: 2,
        }
        if self.full:
            actions |= {self.squeeze: 6, lambda: self.event("relax"): 2}
        for _ in range(self.random.randrange(30, 90)):
            if self.chance(0.45):
                self.lane = (self.random.randrange(PROCESSES), int(self.chance(0.25)))
                # Otherwise this lane runs side by side with the last.
                if self.chance(0.6):
                    self.event("join")
            (self.weighted(actions) if self.buffers[self.lane] else self.load)()
        return self.steps


class _SwappingGenerator(_Generator):
    """Processes are put to sleep, mostly while they and the keeper work and die."""

    def step(self, action, *arguments):
        super().step(action, *arguments)
        if self.chance(0.12):
            self.event("swap", self.pick("sleep", "sleep", "sleep", "wake"), self.chance(0.5))

    def program(self):
        self.event("allow_swapping")
        return super().program()


class _LoneGenerator(_Generator):
    """One process and its restarts. Once a buffer is uploaded, kernels write anywhere in it."""

    def __init__(self, seed, page):
        super().__init__(seed, page, full=False)
        sizes = [self.random.randrange(33, 44) * MIB for _ in range(2)]
        self.models = [
            Model(size, self.random.getrandbits(32), spans(0, size, 3 * MIB + 512))
            for size in sizes
        ]

    def step(self, action, *arguments):
        # A commit asks for a seal.
        super().step("memory_info" if action == "commit" else action, *arguments)

    def stray(self):
        name, model = self.buffer()
        work = Stray(name, *self.span(model.size, 8), self.random.getrandbits(63) | 1 << 63)
        self.step("submit", work, self.stream())

    def restart(self):
        self.event("rest")
        self.event("kill", 0, 1)
        self.buffers[self.lane].clear()

    def program(self):
        actions = {self.stray: 12, self.write: 4, self.checksum: 4, self.read: 3, self.graph: 2}
        actions |= {self.settle: 3, self.load: 2, self.free: 1}
        for _ in range(2):
            for _ in range(self.random.randrange(10, 20)):
                (self.weighted(actions) if self.buffers[self.lane] else self.load)()
            self.restart()
        self.models = self.models[:1]
        self.load()
        self.restart()
        self.load()
        return self.steps


class _RacingGenerator(_LoneGenerator):
    """Processes load the same models at once and in different orders, and some die halfway."""

    def program(self):
        actions = {self.write: 3, self.checksum: 3, self.read: 2, self.settle: 1, self.kill: 2}
        for _ in range(3):
            for process in range(PROCESSES):
                self.lane = (process, 0)
                self.load()
                if self.chance(0.7):
                    self.weighted(actions)()
            self.event(self.pick("join", "rest"))
        return self.steps


class _ExactGenerator(_Generator):
    """Each lane has one buffer, all of one size, and the card holds exactly those.

    So a lane frees before it allocates, and without the preload no byte is to spare.
    """

    most_buffers = 1

    def __init__(self, seed, page):
        super().__init__(seed, page, full=False)
        self.reworks.remove("renew")  # which creates before it releases
        first = self.models[0]
        self.models = [first._replace(seed=first.seed + offset) for offset in (0, 0, 1, 2, 3)]

    def is_ordered(self):
        return False  # a pool keeps what is freed

    def scratch(self):
        self.allocate(Model(self.models[0].size, 0, []))

    def free(self):
        super().free()
        if not self.swapping:
            self.load()

    def allocate(self, model):
        self.swapping = True
        name = super().allocate(model)
        self.swapping = False
        return name

    def program(self):
        pages = -(-self.models[0].size // self.page)
        lanes_on_a_card = PROCESSES * self.devices.count(self.devices[0])
        self.event("fit_card", lanes_on_a_card * pages * self.page)
        for self.lane in self.buffers:  # noqa: B020
            self.load()
        return super().program()


class _TensorGenerator(_Generator):
    """Buffers are tensors in one block. A kernel makes the same weights in each process, which then
    serves while it overwrites, frees and replaces them."""

    most_buffers = 8
    quiet_periods, periods = 7, 14

    def __init__(self, seed, page, full):
        super().__init__(seed, page, full)
        self.models = [self.tensor() for _ in range(6)]

    def tensor(self):
        size = self.random.randrange(6, 9) * MIB + self.pick(0, 512, 70144)
        return Model(size, self.random.getrandbits(32), [(0, size)])

    def allocate(self, model):
        if len(self.buffers[self.lane]) >= self.most_buffers:
            self.free()
        name = next(self.names)
        self.buffers[self.lane][name] = model
        self.step("carve", name, model.size)
        return name

    def make(self, model):
        name = self.allocate(model)
        self.step("submit", Upload(name, 0, model.size, model.seed, "pageable", None), 0)
        self.step("submit", Mix(name, 0, model.size, name, 0, model.seed | 1 << 63), self.stream())

    def actions(self):
        return {
            self.write: 10,
            self.graph: 4,
            self.checksum: 2,
            self.free: 2,
            self.load: 1,
            lambda: self.make(self.pick(*self.models)): 2,
            self.read: 2,
            self.disturb: 1,
        }

    def program(self):
        for process in range(PROCESSES):
            self.lane = (process, 0)
            for model in self.models:
                self.make(model)
        for period in range(self.periods):
            self.event("serve")
            # The first process is left alone until its weights are found.
            is_quiet = period < self.quiet_periods
            for _ in range(self.random.randrange(2 if is_quiet else 8)):
                self.lane = (self.random.randrange(is_quiet, PROCESSES), 0)
                (self.weighted(self.actions()) if self.buffers[self.lane] else self.load)()
        return self.steps


class _EverythingGenerator(_SwappingGenerator, _TensorGenerator):
    """Those processes also map memory themselves, are swapped, and meet a full card. The library's
    own kernel runs as PTX."""

    def allocate(self, model):
        is_tensor = len(self.buffers[self.lane]) < len(self.models) or self.chance(0.3)
        return (_TensorGenerator if is_tensor else _Generator).allocate(self, model)

    def actions(self):
        more = {self.load: 8, self.rework: 3, self.settle: 2, self.squeeze: 3}
        return super().actions() | more | {lambda: self.event("relax"): 2}

    def program(self):
        self.event("execute_ptx")
        return super().program()
