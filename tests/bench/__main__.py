"""Measures weightpool on the first real GPU, or on the simulator if there is none."""

import argparse
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from engines.paths import GGUF, LLAMA_HF, LLAMA_SERVER
from harness import EXTENT, MIB
from harness.card import real_gpu_name

from . import calls, digests, engine_joins, engine_loads, loads, ollama, settling, swapping
from .probes import PATIENCE, PROBE


def failover(options):
    print("\n## Failover\n", flush=True)
    if not (LLAMA_SERVER.exists() and GGUF.exists()):
        print("Not measured: it needs llama-server, which `make engine-llama` installs.")
        return
    command = [sys.executable, Path(__file__).with_name("failover.py"), "--rounds"]
    command += [str(max(2, options.rounds)), *["--real-gpu"] * options.real_gpu]
    assert subprocess.run(command, timeout=PATIENCE).returncode == 0, "failover.py failed"


PARTS = {
    "hooks": calls.hooks,
    "calls": calls.calls,
    "start": calls.start,
    "loads": loads.loads,
    "digests": digests.digests,
    "stalls": settling.stalls,
    "memory": settling.memory,
    "failover": failover,
    "swapping": swapping.swapping,
    "switching": swapping.switching,
    "turns": swapping.fairness,
    "engines": engine_loads.engines,
    "joins": engine_joins.joins,
    "ollama": ollama.switches,
}
WITH_MODELS = {"engines", "joins", "ollama"}


def parse_options():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, help="by default, all that need no models")
    add("--peer", type=Path, help="another preload to measure")
    add("--rounds", type=int, default=5, help="each figure is the best of this many")
    add("--mib", type=int, default=1024, help="the size of the model for loads")
    add(
        "--model", type=Path, action="append", help="a GGUF file or a folder, for engines and joins"
    )
    add("--simulate", action="store_true", help="ignore any real GPU")
    options = parser.parse_args()
    options.only = options.only or [part for part in PARTS if part not in WITH_MODELS]
    options.size = options.mib * MIB
    options.models = [path.absolute() for path in options.model or (GGUF, LLAMA_HF)]
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.size < EXTENT or options.size % EXTENT:
        parser.error("--mib must be a positive multiple of 64")
    if options.peer:
        options.peer = options.peer.absolute()
        if not options.peer.is_file() or re.search("[ :]", str(options.peer)):
            parser.error(f"{options.peer} is no file, or has a space or a colon in its path")
    for model in options.models if WITH_MODELS & set(options.only) else ():
        if not model.exists():
            parser.error(f"{model} is missing")
    if not PROBE.exists():
        parser.error("nothing is built. Run 'make setup bench-programs' where there is a network")
    return options


def introduce(gpu, rounds):
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    print(f"# weightpool on {gpu or 'the simulator'}\n")
    if not gpu:
        print("Bytes and call counts carry over to a GPU. Times do not.")
    print(
        f"{named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"load average {os.getloadavg()[0]:.1f}. Each time is the best of {rounds} rounds.",
        flush=True,
    )


def main():
    options = parse_options()
    gpu = None if options.simulate else real_gpu_name()
    options.real_gpu = bool(gpu)
    introduce(gpu, options.rounds)
    failed = []
    for part in options.only:
        try:
            PARTS[part](options)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            print(f"\nbench: {part}: {error}", file=sys.stderr, flush=True)
            failed.append(part)
    if failed:
        sys.exit(f"bench: could not measure {', '.join(failed)}")


main()
