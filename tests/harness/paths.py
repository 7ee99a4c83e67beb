"""Where the build puts things. The makefile passes BUILD on."""

from pathlib import Path

from . import folders

ROOT = Path(folders.ROOT)
BUILD = Path(folders.BUILD)
LIBRARY = BUILD / "lib/libweightpool.so"
CHECKED_LIBRARY = BUILD / "checked/libweightpool.so"  # see scenarios/programs/invariants.c
COMMAND = BUILD / "bin/weightpool"
SIMULATOR = BUILD / "sim"
PROGRAMS = Path(folders.PROGRAMS)
KERNELS = Path(folders.KERNELS)
