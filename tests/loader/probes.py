"""Runs the probes of this folder, on this processor or, with EMULATED_BUILD, under qemu-user."""

import os
from pathlib import Path

from harness import BUILD, GIB, ROOT

EMULATED = "EMULATED_BUILD" in os.environ
TARGET = ROOT / os.environ["EMULATED_BUILD"] if EMULATED else BUILD
PROBES = TARGET / "tests/loader"
OURS, DRIVER = "libweightpool.so", "libcuda.so.1"
LIBRARIES = {"optimised": TARGET / "lib" / OURS, "O0": PROBES / "unoptimised/lib" / OURS}
EXPORTS = (Path(__file__).parent / "exports.txt").read_text().split()

# qemu keeps a record of every page, so the address space is too small for a large reservation.
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-R", 32 * GIB]


def observations(process):
    return dict(line.split("=", 1) for line in process.stdout.splitlines())


class Prober:
    def __init__(self, host, library):
        self.host, self.library = host, library

    def start_keeper(self):
        """Only one of the libraries has the command beside it, and that only on this processor."""
        self.host.start_keeper(env={"LD_LIBRARY_PATH": None})

    def start(self, program, *arguments, preload=None, driver=TARGET / "sim", **options):
        """`preload` lists the libraries, by default ours alone."""
        libraries = ":".join(map(str, [self.library] if preload is None else preload))
        loader = {"LD_PRELOAD": libraries, "LD_LIBRARY_PATH": driver}
        command = [PROBES / program, *arguments]
        if EMULATED:  # these must not reach the emulator's own loader
            words = [word for name, value in loader.items() for word in ("-E", f"{name}={value}")]
            command, loader = [*QEMU, *words, *command], {"LD_LIBRARY_PATH": None}
        return self.host.spawn(*command, preload=False, env=loader, keeper="external", **options)

    def observe(self, *command, **options):
        process = self.start(*command, **options)
        assert process.wait() == 0
        return observations(process)

    def both(self, *command, **options):
        """What a probe sees without the preload, and with it."""
        return self.observe(*command, preload=[], **options), self.observe(*command, **options)

    def same(self, *command, **options):
        bare, ours = self.both(*command, **options)
        assert ours == bare
        return ours
