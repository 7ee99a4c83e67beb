"""Prints figures as the rows of a Markdown table, each as soon as it is known."""

WIDTHS = (48, 11, 11, 11, 22)


class Table:
    def __init__(self, title, baseline="baseline", peer=None):
        self._widths = WIDTHS + (20,) * bool(peer)
        print(f"\n## {title}\n")
        self._print("", baseline, "weightpool", "difference", "target", peer)
        print("|" + "|".join("-" * (width + 2) for width in self._widths) + "|")

    def _print(self, *cells):
        padded = (f"{cell or '':{width}}" for cell, width in zip(cells, self._widths, strict=False))
        print("| " + " | ".join(padded) + " |", flush=True)

    def _row(self, what, baseline, ours, difference, target, met, peer=None):
        verdict = target and f"{target}: {'met' if met else 'MISSED'}"
        self._print(what, baseline, ours, difference, verdict, peer)

    def added(self, what, baseline, ours, unit, limit=None, peer=None, digits=0):
        """The target is on what weightpool adds."""
        if baseline is None or ours is None:
            self.absent(what, "no sample")
            return

        def show(value, sign=""):
            return f"{value:{sign},.{digits}f} {unit}"

        met = limit is None or ours - baseline <= limit
        cells = (show(baseline), show(ours), show(ours - baseline, "+"))
        theirs = None if peer is None else show(peer - baseline, "+")
        self._row(what, *cells, limit and f"+{limit} {unit}", met, theirs)

    def ratio(self, what, baseline, ours, limit=None):
        """Of two times in seconds."""
        cells = (f"{1000 * seconds:,.1f} ms" for seconds in (baseline, ours))
        met = limit is None or ours <= limit * baseline
        self._row(what, *cells, f"{ours / baseline:.2f} x", limit and f"{limit} x", met)

    def amount(self, what, baseline, ours, unit="", limit=None, digits=0):
        """The target is on weightpool's own figure. `baseline` may be None."""

        def show(value):
            return None if value is None else f"{value:,.{digits}f} {unit}".strip()

        target = None if limit is None else f"{limit} {unit}".strip()
        self._row(what, show(baseline), show(ours), None, target, limit is None or ours <= limit)

    def absent(self, what, why):
        self._print(what, None, None, None, why, None)
