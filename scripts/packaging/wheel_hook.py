"""Adds the command and the library to the wheel.

They land in the environment's bin/ and lib/, where each finds the other as in any installation.
So `weightpool` is the real command, and starts no Python.
"""

import importlib.metadata
import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMANDS = ["weightpool", "weightpool-entrypoint"]
FILES = [
    "lib/libweightpool.so",
    "include/weightpool.h",
    "share/man/man1/weightpool.1",
    "share/bash-completion/completions/weightpool",
]
LICENCES = "share/doc/weightpool/licences"


class NativeFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # `make wheel` brings a build for glibc 2.28. What pip has built suits this machine only.
        if portable := os.environ.get("PORTABLE_INSTALLATION"):
            prefix, system, files = Path(portable), "manylinux_2_28", [*FILES, LICENCES]
        else:
            prefix, system, files = self.build_here(), "linux", FILES
        build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {str(prefix / "bin" / name): name for name in COMMANDS}
        build_data["shared_data"] = {str(prefix / name): name for name in files}

    def build_here(self) -> Path:
        self.scratch = tempfile.TemporaryDirectory()  # lasts until the wheel is written
        build, prefix = Path(self.scratch.name, "build"), Path(self.scratch.name, "prefix")
        headers = importlib.metadata.distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13")
        environment = os.environ | {"CUDA_HOME": str(headers)}
        make = ["make", f"-j{len(os.sched_getaffinity(0))}", "install", "WERROR=", "DESTDIR="]
        make += [f"BUILD={build}", f"PREFIX={prefix}"]
        for command in (["scripts/setup.sh", "probe"], make):
            if subprocess.call(command, cwd=self.root, env=environment):
                raise SystemExit(f"weightpool: {command[0]} failed, for the reason above")
        return prefix
