"""For the benchmarks, and for tests in which a load must begin at once."""

import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from . import model


def import_model(session):
    with torch.device("meta"):
        AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model.folder()))


def load(session, how):
    """The seconds of a load, once the model's code is imported and the GPU has a context."""
    import_model(session)
    torch.cuda.synchronize()
    start = time.perf_counter()
    model.load(session, how)
    return time.perf_counter() - start
