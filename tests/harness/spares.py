"""Memory files that the simulated GPUs of a whole run use again and again: see CUSIM_SPARES."""

import contextlib
import fcntl
import os
import tempfile

from .weights import MIB

VARIABLE = "HARNESS_SPARES"
SIZES = [size * MIB for size in (2, 4, 8, 16, 32, 64)]
MOST_OF_A_SIZE = 32


def new_spare(folder, size, number):
    """Returns its descriptor, which is all that keeps it."""
    file = os.memfd_create("cusim", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(file, size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    os.symlink(f"/proc/{os.getpid()}/fd/{file}", f"{folder}/{size}-{number}")
    return file


@contextlib.contextmanager
def spares(larger_sizes=()):
    """Names their folder in VARIABLE. They start empty, and can grow to a quarter of the memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with tempfile.TemporaryDirectory(prefix="weightpool-spares-") as folder:
        for size in SIZES:
            for number in range(min(MOST_OF_A_SIZE, memory // 4 // sum(SIZES))):
                new_spare(folder, size, number)
        for size in larger_sizes:
            for number in range(2):
                new_spare(folder, size, number)
        os.environ[VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[VARIABLE]
