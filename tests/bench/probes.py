"""Runs the measuring program."""

import contextlib

from harness import BUILD, GIB, LIBRARY, wait_until
from harness.host import Host

PROBE = BUILD / "tests/bench/probe"
SINK = BUILD / "tests/bench/libsink.so"
PATIENCE = 300  # seconds


@contextlib.contextmanager
def machine(options, kind=Host):
    """An empty pool on the GPU. A simulated one is large, which costs nothing until it is used."""
    with kind(real_gpu=options.real_gpu) as host:
        if not options.real_gpu:
            host.configure(memory=80 * GIB)
        yield host


def spawn(host, *arguments, preloads=(LIBRARY,), **settings):
    variables = {"LD_PRELOAD": ":".join(map(str, preloads)) or None}
    return host.spawn(PROBE, *arguments, env=variables, log="warn", model="bench", **settings)


def figures(process, until="staying"):
    """Once it has ended, or has said that word."""
    wait_until(lambda: not process.alive or until in process.stdout, f"{process}", PATIENCE)
    assert not process.returncode, (
        f"{process} ended with {process.returncode}: {process.stderr.strip()}"
    )
    lines = (line.split() for line in process.stdout.splitlines())
    return {words[0]: float(words[1]) for words in lines if len(words) == 2}


def start(host, *arguments, **keywords):
    process = spawn(host, *arguments, **keywords)
    return process, figures(process)


def probe(host, *arguments, **keywords):
    return start(host, *arguments, **keywords)[1]


def best(options, repeats=1, **measures):
    """Takes each measure in turn, round after round, and keeps the least of each of its figures.

    Whatever else the machine does can only add time.
    """
    least = {name: {} for name in measures}
    for _ in range(repeats * options.rounds):
        for name, measure in measures.items():
            for figure, value in measure().items():
                least[name][figure] = min(value, least[name].get(figure, value))
    return least
