"""Where the build puts things. The makefile passes BUILD on."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
LIBRARY = BUILD / "lib/libweightpool.so"
CHECKED_LIBRARY = BUILD / "checked/libweightpool.so"  # see scenarios/programs/invariants.c
COMMAND = BUILD / "bin/weightpool"
SIMULATOR = BUILD / "sim"
PROGRAMS = BUILD / "tests/scenarios"
KERNELS = ROOT / "tests/harness/kernels.ptx"
