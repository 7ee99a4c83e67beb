"""A pre-forking web server whose workers all load the model at the same moment."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import LLAMA_HF
from .web import request

pytestmark = pytest.mark.timeout(TEST_LIMIT)

WORKERS = 8


def test_eight_workers_come_up_on_a_card_that_fits_two_copies(host, record_property):
    weights = (LLAMA_HF / "model.safetensors").stat().st_size
    if not host.real_gpu:
        host.configure(memory=int(2.5 * weights) // (2 * MIB) * (2 * MIB))
    address = host.root / "web.sock"
    master = host.gunicorn(
        LLAMA_HF,
        *("--workers", WORKERS, "--bind", f"unix:{address}", "--no-control-socket"),
        *("--config", "python:engines.inside.gunicorn_config", "engines.inside.app:application"),
    )

    def pids(pattern):
        return {int(pid) for pid in re.findall(pattern, master.stderr)}

    def all_loaded():
        assert master.alive
        booted = pids(r"Booting worker with pid: (\d+)")
        assert len(booted) <= WORKERS, "gunicorn replaced a worker"
        return len(booted) == WORKERS and pids(r"worker (\d+) has loaded") == booted and booted

    try:
        workers = [host.adopt(pid) for pid in wait_until(all_loaded, "the workers", PATIENCE)]
        for worker in workers:
            assert host.wait_settled(worker)["shared_bytes"] >= 0.97 * weights
        used = host.used()

        answers = {}

        def all_answered():
            for status, answer in pool.map(request, WORKERS * [address], WORKERS * ["/"]):
                assert status == 200 and answer["wrong"] == []
                answers[answer["pid"]] = tuple(answer["logits"])
            return len(answers) == WORKERS

        with ThreadPoolExecutor(WORKERS) as pool:
            wait_until(all_answered, "an answer from each worker", PATIENCE)
        assert all_loaded()
        assert "WORKER TIMEOUT" not in master.stderr
    finally:
        master.signal(signal.SIGTERM)  # it ends its workers, which a kill would orphan
        master.wait(PATIENCE)

    if host.real_gpu:
        assert len(set(answers.values())) == 1
    else:
        record_property(
            "figure",
            f"{WORKERS} gunicorn workers: weights {weights >> 20} MiB, card {used >> 20} MiB",
        )
