class Ranges:
    """A set of offsets, as sorted (start, end) pairs that do not touch."""

    def __init__(self):
        self.pairs = []

    def within(self, start, end):
        return [(max(a, start), min(b, end)) for a, b in self.pairs if a < end and b > start]

    def covers(self, start, end):
        return self.within(start, end) == [(start, end)]

    def remove(self, start, end):
        parts = (part for a, b in self.pairs for part in ((a, min(b, start)), (max(a, end), b)))
        self.pairs = [(a, b) for a, b in parts if a < b]

    def add(self, start, end):
        for a, b in self.pairs:
            if a <= end and b >= start:
                start, end = min(a, start), max(b, end)
        self.remove(start, end)
        self.pairs = sorted([*self.pairs, (start, end)])
