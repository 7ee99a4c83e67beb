"""Three llama-servers answer from one copy of SmolLM2, beside a lone one without weightpool.

Uses the first real GPU, or the simulated one if there is none. `make demo-llama` runs it.
"""

import argparse
import sys

from harness import MIB
from harness.card import real_gpu_name

from .llama_runs import Job, serve
from .paths import SMOLLM2_GGUF

SERVERS = 3


def parse_options():
    parser = argparse.ArgumentParser(prog="demo-llama", description=__doc__)
    parser.add_argument("--prompt", default="The capital of France is", help="the text to continue")
    parser.add_argument("--tokens", type=int, help="by default 32 on a GPU and 6 on the simulator")
    parser.add_argument("--simulate", action="store_true", help="ignore any real GPU")
    options = parser.parse_args()
    if not options.prompt or (options.tokens is not None and options.tokens < 1):
        parser.error("--prompt must not be empty, and --tokens must be positive")
    return options


def show(title, job, count, **options):
    print(f"\n{title}", flush=True)
    run = serve(job, count, **options)
    for number, (answer,) in enumerate(run.answers, 1):
        print(f"  server {number}: {answer.text!r}", flush=True)
    return run


def show_memory(title, served, peak):
    print(f"  {title:38}{served / MIB:6.0f} MiB" + (f", peak {peak / MIB:.0f}" if peak else ""))


def demonstrate(options):
    gpu = None if options.simulate else real_gpu_name()
    job = Job(SMOLLM2_GGUF, [options.prompt], options.tokens or (32 if gpu else 6))
    print(f"GPU:    {gpu or 'simulated. Kernels run on the CPU, so this takes a minute.'}")
    print("Model:  SmolLM2-135M-Instruct, Q8_0, in unmodified llama-servers with default flags")
    print(f"Prompt: {options.prompt!r}")
    lone = show("Without weightpool", job, 1, preload=False, real_gpu=bool(gpu))
    run = show("With LD_PRELOAD=libweightpool.so", job, SERVERS, preload=True, real_gpu=bool(gpu))

    print(f"\nMemory of the {'real' if gpu else 'simulated'} GPU after serving, caches included")
    show_memory("1 server without weightpool", lone.served, lone.peak)
    show_memory(f"{SERVERS} times that", SERVERS * lone.served, None)
    show_memory(f"{SERVERS} servers with weightpool", run.served, run.peak)
    share = min(1, run.shared / run.weights)  # whole pages are shared, padding and all
    print(f"  Of {run.weights / MIB:.0f} MiB of weights, {share:.0%} are held once.\n")
    if run.answers != SERVERS * lone.answers:
        raise RuntimeError("the tokens or probabilities differ from the lone server's")
    print("Each server's tokens and probabilities equal the lone server's exactly.", flush=True)
    if SERVERS * lone.served - run.served < run.weights:
        raise RuntimeError("weightpool did not save even one copy of the weights")


if __name__ == "__main__":
    try:
        demonstrate(parse_options())
    except RuntimeError as error:
        sys.exit(f"demo-llama: {error}")
