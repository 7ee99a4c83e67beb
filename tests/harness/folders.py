"""The roots of paths.py as plain text, since pathlib takes a quarter of a worker's start."""

import os

ROOT = os.path.realpath(f"{__file__}/../../..")
BUILD = os.path.join(ROOT, os.environ.get("BUILD", "build"))
PROGRAMS = f"{BUILD}/tests/scenarios"
KERNELS = f"{ROOT}/tests/harness/kernels.ptx"
