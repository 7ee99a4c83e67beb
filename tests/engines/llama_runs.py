"""llama-servers whose kernels compute: what they answer, and what the card holds meanwhile."""

import contextlib
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import wait_until
from harness.waiting import PATIENCE

from .host import EngineHost

CANDIDATES = 5
STATUS_LAG = 0.25  # seconds, by docs/commands.md


@dataclass
class Job:
    model: object
    prompts: list  # each a text, or a list of tokens
    new_tokens: int
    flags: tuple = ()


@dataclass
class Run:
    """Sizes are in bytes. Those of the card include caches, buffers and, on a GPU, contexts."""

    answers: list  # for each server, its answer to each prompt
    weights: int  # what one server puts on the GPU
    all_layers_on_gpu: bool
    loaded: int  # the card before the first request
    served: int  # the card after the last
    peak: int | None  # the card's most in between, which only the simulator knows
    shared: int  # the least that a server shares after the last request
    trials: int  # in all servers, during the requests
    tolerance: int


@contextlib.contextmanager
def machine(real_gpu):
    """A failure carries what the processes said, as a test's report does for its `host`."""
    with EngineHost(real_gpu=real_gpu) as host:
        try:
            yield host
        except (AssertionError, OSError) as error:
            said = "".join(f"\n--- {title}\n{text}" for title, text in host.transcripts())
            raise RuntimeError(f"{error}{said}") from error


def tokens_of(server, prompt):
    return server.tokenize(prompt) if isinstance(prompt, str) else prompt


def rows_at_rest(host, servers):
    """Their rows of `status`, once no memory waits for a settle. Nothing asks for one."""
    last_pending = time.monotonic()

    def at_rest():
        nonlocal last_pending
        rows = [host.row(server) for server in servers]
        if any("pending" in row["gpus"][0]["unshared"] for row in rows):
            last_pending = time.monotonic()
        return time.monotonic() - last_pending > 2 * STATUS_LAG and rows

    return wait_until(at_rest, lambda: f"the servers to settle: {host.status()}", PATIENCE)


def serve(job, count, *, preload, real_gpu):
    """Starts that many servers together on an empty card, and gives each prompt to all at once."""
    with machine(real_gpu) as host, ThreadPoolExecutor() as pool:
        options = {"model": job.model, "preload": preload, "env": {"CUSIM_EXECUTE": 1}}
        servers = [host.llama_server(*job.flags, **options) for _ in range(count)]
        for server in servers:
            server.wait_healthy()
            if preload:
                host.wait_settled(server)
        before = rows = rows_at_rest(host, servers) if preload else []
        loaded = host.used()
        if not real_gpu:
            host.reset_peak()

        rounds = []
        for prompt in job.prompts:
            arguments = tokens_of(servers[0], prompt), job.new_tokens, CANDIDATES
            calls = [pool.submit(server.answer, *arguments) for server in servers]
            rounds.append([call.result() for call in calls])
            if preload:
                rows = rows_at_rest(host, servers)

        return Run(
            answers=[list(answers) for answers in zip(*rounds, strict=True)],
            weights=servers[0].buffer_size("model"),
            all_layers_on_gpu=all(server.all_layers_on_gpu for server in servers),
            loaded=loaded,
            served=host.used(),
            peak=None if real_gpu else host.gpu_statistics()["peak"],
            shared=min((row["gpus"][0]["shared_bytes"] for row in rows), default=0),
            trials=sum(row["trials"] for row in rows) - sum(row["trials"] for row in before),
            tolerance=host.card.tolerance,
        )


def distance_from_cpu(job, answers, *, real_gpu):
    """The largest difference of a candidate's log-probability from the CPU backend's.

    At each step the CPU continues the answer's own tokens, so a near tie cannot part the two.
    """
    differences = []
    with machine(real_gpu) as host:
        flags = [*job.flags, "--device", "none", "--threads", 1]
        cpu = host.llama_server(*flags, model=job.model, preload=False).wait_healthy()
        for prompt, answer in zip(job.prompts, answers, strict=True):
            assert list(map(len, answer.candidates)) == job.new_tokens * [CANDIDATES]
            for step, candidates in enumerate(answer.candidates):
                so_far = tokens_of(cpu, prompt) + answer.tokens[:step]
                (expected,) = cpu.answer(so_far, 1, 10 * CANDIDATES).candidates
                differences += [abs(p - expected.get(t, -math.inf)) for t, p in candidates.items()]
    return max(differences)
