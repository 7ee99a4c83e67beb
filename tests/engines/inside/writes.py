"""Ordinary things that PyTorch programs do to loaded weights.

Each returns a function that lists the tensors which do not hold what they should afterwards.
"""

import contextlib
import gc
import os
from types import SimpleNamespace

import torch

from .audit import WriteAudit, span
from .model import checkpoint, read_only_bytes, same_bytes, stored_parameters

# Without a GPU only the kernels of torch_twins.c compute.
KERNELS_COMPUTE = "TORCH_TWINS" not in os.environ
STEP = 0.125


def expect(model, change=lambda name, stored: stored, matches=same_bytes):
    return lambda: [
        name
        for name, parameter, stored in stored_parameters(model)
        if not matches(parameter, change(name, stored))
    ]


def shared_spans(tensors):
    return [span(tensor) for tensor in tensors if read_only_bytes(tensor)]


def close(on_gpu, expected):
    return torch.allclose(on_gpu.cpu().float(), expected.float(), atol=2e-3)


def lora_merge(session):
    import peft

    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(session.model, config)
    deltas = {
        f"{name}.weight": layer.get_delta_weight("default").cpu()
        for name, layer in session.model.named_modules()
        if isinstance(layer, peft.tuners.lora.LoraLayer)
    }
    session.model = adapted.merge_and_unload()
    if not KERNELS_COMPUTE:  # the deltas are products, so only the other parameters are known
        return lambda: sorted(set(expect(session.model)()) - set(deltas))
    return expect(session.model, lambda name, stored: stored + deltas.get(name, 0), close)


def half(session):
    session.model.half()
    return expect(session.model, lambda name, stored: stored.half())


def delete_and_allocate(session):
    shapes = [parameter.shape for parameter in session.model.parameters()]
    session.model = None
    gc.collect()
    tensors = [torch.full(shape, STEP, dtype=torch.bfloat16, device="cuda") for shape in shapes]
    return lambda: [index for index, t in enumerate(tensors) if not (t.cpu() == STEP).all()]


def cpu_and_back(session):
    session.model.cpu()
    # Takes a block that the weights have left, so that they do not return to the same places.
    session.scratch = torch.zeros_like(session.model.get_output_embeddings().weight, device="cuda")
    session.model.cuda()
    return expect(session.model)


def staged_state_dict(session):
    """The staged copy looks like weights, and its blocks are used again without a word."""
    staged = {name: (tensor + STEP).cuda() for name, tensor in checkpoint().items()}
    session.commit()
    session.shared += shared_spans(staged.values())
    session.model.load_state_dict(staged)
    shapes = [tensor.shape for tensor in staged.values()]
    del staged
    session.scratch = [torch.zeros(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]
    return expect(session.model, lambda name, stored: stored + STEP)


def optimiser_step(session):
    """One kernel updates many tensors, whose addresses it gets in a struct of 3 KiB."""
    for parameter in session.model.parameters():
        parameter.grad = torch.full_like(parameter, STEP)
    torch.optim.SGD(session.model.parameters(), lr=1).step()
    if not KERNELS_COMPUTE:
        return expect(session.model)
    return expect(session.model, lambda name, stored: stored - STEP)


@torch.no_grad()
def replayed_graph(session):
    weight = session.model.get_output_embeddings().weight
    step = torch.full_like(weight, STEP)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        weight.add_(step)
    graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    return expect(session.model, lambda name, s: s + STEP + STEP if "lm_head" in name else s)


def perform(session, write):
    """Returns the `wrong` tensors and, if launches are logged, the `writes` into shared weights."""
    session.shared = shared_spans(session.model.parameters())
    audit = WriteAudit() if "CUSIM_LAUNCH_LOG" in os.environ else None
    with audit or contextlib.nullcontext():
        list_wrong = globals()[write](session)
    torch.cuda.synchronize()
    writes = audit.writes if audit else []
    return SimpleNamespace(
        wrong=list_wrong(),
        writes=writes,
        weight_writes=[w for w in writes if any(w.address in weight for weight in session.shared)],
    )
