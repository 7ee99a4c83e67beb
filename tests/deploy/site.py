"""What a user's machine has: no checkout, a server and its model."""

import os
import re
import shutil

from harness import BUILD, MIB, ROOT
from harness.paths import SIMULATOR

TOOLS = ROOT / "build/deploy-tools"
DEPLOY = ROOT / "scripts/deploy"
PYTHON_TOOLS = {"preload": False, "env": {"PYTHONPATH": TOOLS / "python"}}
WEIGHTS = 258 * MIB  # in whole pages
VERSION = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]


def release_file(ending):
    (path,) = (BUILD / "dist").glob(f"weightpool[-_]{VERSION}*{ending}")
    return path


def make(host, folder, *arguments, env=None, **options):
    clean = dict.fromkeys(["MAKEFLAGS", "MAKELEVEL", "BUILD"]) | (env or {})
    return host.run("make", "-C", folder, *arguments, env=clean, preload=False, **options)


class Demo:
    def __init__(self, host):
        self.host = host
        self.program = shutil.copy(BUILD / "tests/demo-replica", host.root)
        self.model, self.variables = host.root / "demo.model", {}
        if not host.real_gpu:
            driver = host.root / "driver"
            driver.mkdir()
            shutil.copy(SIMULATOR / "libcuda.so.1", driver)
            self.variables["LD_LIBRARY_PATH"] = driver
        host.run(self.program, "generate", self.model, 1, preload=False)
        ask = 'echo question | "$0" serve-on-cpu "$1"'
        self.answer = host.run("sh", "-c", ask, self.program, self.model, preload=False).stdout

    def serve(self, *wrapper):
        """Starts a server that answers one question and then stays. Checks the answer."""
        # It holds its own input open, so that it is the only process and never sees the end.
        script = 'rm -f "$2" && mkfifo "$2" && exec 0<>"$2" && echo question >&0'
        script += ' && exec "$0" serve "$1" >&2'
        command = ["sh", "-c", script, self.program, self.model, "questions"]
        server = self.host.spawn(*wrapper, *command, preload=False, env=self.variables)
        assert server.wait_line("^tokens") == self.answer.strip()
        return server

    def assert_shares(self, *wrapper):
        """Two servers hold one copy, through a keeper that the first one starts."""
        for _ in range(2):
            self.serve(*wrapper)
        self.host.wait_pool(saved_bytes=WEIGHTS)

    def assert_installed(self, prefix):
        self.assert_shares(prefix / "bin/weightpool-entrypoint")
        assert os.readlink(f"/proc/{self.host.keeper().pid}/exe") == str(prefix / "bin/weightpool")
        version = self.host.run(prefix / "bin/weightpool", "--version", preload=False)
        assert version.stdout == f"weightpool {VERSION}\n"
