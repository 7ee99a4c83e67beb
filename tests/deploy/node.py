"""A throw-away machine for podman: this one's files, with no network and no lasting change.

The manual's commands write to /etc, /usr and /run, so they run in namespaces of their own.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, DEADLINE, ROOT

from . import manual
from .site import TOOLS

FILES = Path(__file__).with_name("node_files")
BASE_ARCHIVE = TOOLS / "debian-12.tar"
BASE_NOTE = (
    "containers: they get no network, so debian:12-slim cannot be pulled. Debian 12 from "
    "mmdebstrap stands in for it, and the demo's program for llama.cpp's image"
)
NAMESPACES = "--mount --net --ipc --pid --fork --mount-proc --kill-child".split()
PROBE = "mount -t overlay -o lowerdir=/etc:/usr none /run"
SERVER_IMAGE = "ghcr.io/ggml-org/llama.cpp:server-cuda"


def skip_unless_containers_run():
    if os.geteuid() != 0:
        pytest.skip("containers: only root can start them as several users")
    for tool in ("podman", "runc", "catatonit", "mmdebstrap"):
        if not shutil.which(tool):
            pytest.skip(f"containers: {tool} is missing; run scripts/setup.sh deploy")
    probe = ["unshare", *NAMESPACES, "sh", "-c", PROBE]
    if subprocess.run(probe, timeout=DEADLINE).returncode:
        pytest.skip("containers: this machine forbids namespaces or overlay mounts")


def provide_base_archive():
    if not BASE_ARCHIVE.exists():
        partial = BASE_ARCHIVE.with_suffix(".partial.tar")
        options = "--quiet --variant=essential --include=systemd --dpkgopt=force-unsafe-io".split()
        mirror = "http://deb.debian.org/debian"
        subprocess.run(["mmdebstrap", *options, "bookworm", partial, mirror], check=True)
        partial.rename(BASE_ARCHIVE)


class Node:
    def __init__(self, scratch):
        """`scratch` is an empty folder. Everything ends when this process closes the pipe."""
        self._first = subprocess.Popen(
            ["unshare", *NAMESPACES, FILES / "boot.sh", scratch, ROOT, BUILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._first.stdout.readline() == "booted\n"
        pid = int(Path(f"/proc/{self._first.pid}/task/{self._first.pid}/children").read_text())
        self.root = Path(f"/proc/{pid}/root")
        self._enter = ["nsenter", f"--target={pid}", "--mount", "--net", "--ipc", "--pid", "--wd"]

    def close(self):
        self._first.communicate(timeout=DEADLINE)

    def command(self, *words):
        path = f"PATH={FILES}/bin:{TOOLS}/conda/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        return [*self._enter, "env", "-i", path, "HOME=/run/home", *map(str, words)]

    def run(self, *words, check=True, input=""):
        process = subprocess.run(
            self.command(*words), input=input, capture_output=True, text=True, timeout=2 * DEADLINE
        )
        assert not check or process.returncode == 0, f"{words}: {process.stdout}{process.stderr}"
        return process

    def shell(self, script):
        return self.run("sh", "-ec", script).stdout

    def start(self, command):
        """Runs it in the background, and returns the function that stops it."""
        pid = int(self.shell(f"{command} >/dev/null 2>&1 & echo $!"))
        return lambda: self.shell(f"kill {pid}")

    def podman(self, *arguments, **options):
        return self.run("podman", *arguments, **options).stdout.strip()

    def build_images(self):
        self.podman("import", BASE_ARCHIVE, "docker.io/library/debian:12-slim")
        probe = self.run("podman", "run", "--rm", "debian:12-slim", "true", check=False)
        if probe.returncode and re.search("OCI|cgroup", probe.stderr):
            pytest.skip(f"containers: runc cannot start one here: {probe.stderr.strip()}")
        shutil.copy(BUILD / "tests/demo-replica", self.root / "run/server-image")
        self.podman("build", "--tag", SERVER_IMAGE, "/run/server-image")
        self.shell(manual.script("The image"))
