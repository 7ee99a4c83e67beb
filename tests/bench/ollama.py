"""Ollama with two models and room for one, beside the same without the preload."""

import contextlib
import statistics
import time

from engines.host import EngineHost
from engines.paths import OLLAMA, OTHER_SHORT_GGUF, SHORT_GGUF
from harness import MIB
from harness.spares import spares

from .probes import best, machine
from .swapping import seconds_of
from .table import Table

# One model with its buffers, and what Ollama keeps free.
ROOM = 1066 * MIB
SWITCHES = 6
PAUSE = 1.2  # seconds, in which a load ends
# So that a plain allocation of a model or of its buffers finds one too.
LARGE_SPARES = [size * MIB for size in (128, 256, 512)]


def mean_switch(options, **settings):
    """Ollama looks at its runner every 250 ms, so a median would show only those steps."""
    with machine(options, EngineHost) as host:
        if host.real_gpu:
            filler = host.worker(preload=False)
            filler.allocate(filler.memory_info()[0] - ROOM)
        else:
            host.configure(memory=ROOM)
        daemon = host.ollama(**settings).create("0", SHORT_GGUF).create("1", OTHER_SHORT_GGUF)
        times = []
        for turn in range(1 + SWITCHES):
            times.append(seconds_of(lambda name=str(turn % 2): daemon.generate(name)))
            time.sleep(PAUSE)
    return {"seconds": statistics.mean(times[1:])}


def switches(options):
    table = Table("A switch of models in Ollama, with SWAP")
    if not all(path.exists() for path in (OLLAMA, SHORT_GGUF, OTHER_SHORT_GGUF)):
        table.absent("up to the first answer", "needs Ollama")
        return
    # A virtual machine is slow to give pages that nobody has just freed, and idle weights stay.
    with contextlib.nullcontext() if options.real_gpu else spares(LARGE_SPARES):
        for what, own in {"llama.cpp's runner": False, "its own runner": True}.items():
            times = best(
                options,
                plain=lambda own=own: mean_switch(options, own_runner=own, preload=False),
                ours=lambda own=own: mean_switch(options, own_runner=own, swap="2s"),
            )
            table.ratio(what, times["plain"]["seconds"], times["ours"]["seconds"], limit=1)
