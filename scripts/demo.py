#!/usr/bin/env python3
"""Runs four replicas of a small model without and then with weightpool, and compares them.

Uses the first real GPU, or the simulated one if there is none. `make demo` builds what it needs.
"""

import argparse
import os
import select
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

REPLICAS = 4
PROMPT = "How many copies of the weights does it take?"
TIME_LIMIT = 90  # seconds, for any one step
MIB = 1 << 20

Command = list[str | Path]
Replica = subprocess.Popen[str]


class DemoError(Exception):
    """A failure that its message explains."""


@dataclass
class Gpu:
    """How to start a process on the chosen GPU."""

    build: Path
    prefix: Command
    environment: dict[str, str]

    def run(self, command: Command, stdin: str = "", **settings: str) -> str:
        result = subprocess.run(
            self.prefix + command,
            env=self.environment | settings,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
        if result.returncode != 0:
            words = " ".join(map(str, command))
            raise DemoError(f"{words} ended with {result.returncode}: {result.stderr.strip()}")
        return result.stdout

    def start(self, command: Command, **settings: str) -> Replica:
        return subprocess.Popen(
            self.prefix + command,
            env=self.environment | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def describe(self) -> dict[str, str]:
        """Asks a process of its own, without the preload, so the figures are the driver's."""
        lines = self.run([self.build / "tests/gpu-info"]).splitlines()
        return dict(line.split("=", 1) for line in lines)

    def used_bytes(self) -> int:
        return int(self.describe()["used_bytes"])


@dataclass
class Round:
    used_bytes: int
    answers: list[str]


def choose_gpu(build: Path, scratch: Path, simulate: bool) -> Gpu:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != "LD_PRELOAD" and not name.startswith(("WEIGHTPOOL_", "CUSIM_"))
    }
    (scratch / "host").mkdir()
    environment |= {"CUSIM_DIR": str(scratch / "host"), "CUSIM_MEMORY": str(4096 * MIB)}
    if not simulate:
        gpu = Gpu(build, [], environment)
        try:
            gpu.describe()
            return gpu
        except DemoError as error:
            # Having no driver is the usual case; a driver that does not work deserves a word.
            if "libcuda.so.1: cannot open" not in str(error):
                print(f"The installed driver offers no GPU: {error}")
    return Gpu(build, [build / "sim/run"], environment)


def ask(replicas: list[Replica]) -> list[str]:
    answers = []
    for replica in replicas:
        assert replica.stdin
        os.write(replica.stdin.fileno(), f"{PROMPT}\n".encode())
    for number, replica in enumerate(replicas, 1):
        assert replica.stdout
        if not select.select([replica.stdout], [], [], TIME_LIMIT)[0]:
            raise DemoError(f"replica {number} did not answer in {TIME_LIMIT} s")
        answer = replica.stdout.readline().strip()
        if not answer:
            raise DemoError(f"replica {number} ended without an answer")
        answers.append(answer)
    return answers


def run_round(gpu: Gpu, model: Path, pool: Path | None) -> Round:
    """Runs the replicas side by side, with the preload if there is a directory for the pool."""
    settings = {}
    if pool:
        settings = {
            "LD_PRELOAD": str(gpu.build / "lib/libweightpool.so"),
            "WEIGHTPOOL_DIR": str(pool),
            "WEIGHTPOOL_LINGER": "0",
        }
    used_before = gpu.used_bytes()
    with ExitStack() as cleanup:
        replicas = []
        for _ in range(REPLICAS):
            replica = gpu.start([gpu.build / "tests/demo-replica", "serve", model], **settings)
            replicas.append(cleanup.enter_context(replica))
            cleanup.callback(replica.kill)

        first_answers = ask(replicas)
        if pool:
            wait: Command = [gpu.build / "bin/weightpool", "wait", "--timeout", "60"]
            gpu.run(wait, WEIGHTPOOL_DIR=str(pool))
        used = gpu.used_bytes() - used_before
        # These answers certainly come from the memory as it was measured.
        answers = ask(replicas)
        if answers != first_answers:
            raise DemoError(f"the answers changed from {first_answers} to {answers}")

        for number, replica in enumerate(replicas, 1):
            replica.communicate(timeout=TIME_LIMIT)
            if replica.returncode != 0:
                raise DemoError(f"replica {number} ended with {replica.returncode}")
    return Round(used, answers)


def show_round(title: str, gpu: Gpu, model: Path, pool: Path | None) -> Round:
    print(f"\n{title}", flush=True)
    result = run_round(gpu, model, pool)
    for number, answer in enumerate(result.answers, 1):
        print(f"  replica {number}: {answer}")
    return result


def demonstrate(build: Path, scratch: Path, simulate: bool) -> None:
    gpu = choose_gpu(build, scratch, simulate)
    about = gpu.describe()
    print(f"GPU:   {about['name']} ({about['kind']}, CUDA {about['cuda']})")

    model = scratch / "model.bin"
    replica = build / "tests/demo-replica"
    gpu.run([replica, "generate", model, "1"])
    model_bytes = model.stat().st_size
    print(f"Model: {model_bytes / MIB:.0f} MiB of weights, {REPLICAS} replicas")
    expected = gpu.run([replica, "serve-on-cpu", model], stdin=f"{PROMPT}\n").strip()

    pool = scratch / "pool"
    pool.mkdir(mode=0o700)
    plain = show_round("Without weightpool", gpu, model, None)
    shared = show_round("With LD_PRELOAD=libweightpool.so", gpu, model, pool)

    saved = plain.used_bytes - shared.used_bytes
    print(f"\nDevice memory on the {about['kind']} GPU, contexts included")
    print(f"  without weightpool {plain.used_bytes / MIB:6.0f} MiB")
    print(f"  with weightpool    {shared.used_bytes / MIB:6.0f} MiB")
    print(f"  saved              {saved / MIB:6.0f} MiB\n", flush=True)

    answers = plain.answers + shared.answers
    if any(answer != expected for answer in answers):
        raise DemoError(f"not every output equals the CPU's, which is: {expected}")
    print(f"All {len(answers)} outputs are equal, and equal to the CPU's.", flush=True)
    if saved < model_bytes:
        raise DemoError("weightpool did not save even one copy of the weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_build = Path(__file__).resolve().parent.parent / "build"
    parser.add_argument("--build", type=Path, default=default_build, help="the build directory")
    parser.add_argument("--simulate", action="store_true", help="ignore any real GPU")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="weightpool-demo-") as scratch:
            demonstrate(arguments.build.resolve(), Path(scratch), arguments.simulate)
    except (DemoError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
