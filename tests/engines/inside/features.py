"""Parts of PyTorch that look closely at memory, processes or streams."""

import time
from types import SimpleNamespace

import torch
from harness.waiting import PATIENCE
from torch.utils.data import DataLoader, TensorDataset

from .model import by_to, checkpoint, digest, same_bytes, tokens

STEP = 0.125


def receive_and_change(channel):
    tensor = channel.recv()
    seen = digest(tensor)
    tensor.add_(torch.full_like(tensor, STEP))
    torch.cuda.synchronize()
    del tensor
    channel.send(seen)


def send_weight_to_child(session):
    weight = session.model.get_output_embeddings().weight.detach()
    return send_to_child(weight, checkpoint()["lm_head.weight"])


def send_result_to_child(session):
    """It is large enough to lie beside the weights."""
    rows = checkpoint()["lm_head.weight"][:512]
    return send_to_child(rows.cuda(), rows)


def empty_cache(session):
    """Returns how much PyTorch gave back."""
    torch.zeros(64 << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    before = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    return before - torch.cuda.memory_reserved()


def send_to_child(tensor, stored):
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=receive_and_change, args=[theirs], daemon=True)
    child.start()
    theirs.close()
    ours.send(tensor)
    seen = ours.recv()
    child.join(PATIENCE)
    return SimpleNamespace(
        child_saw_weight=seen == digest(stored),
        parent_sees_change=same_bytes(tensor, stored + STEP),
        child_status=child.exitcode,
    )


def move_weight_between_gpus(session):
    there = session.model.get_output_embeddings().weight.detach().to("cuda:1")
    back = there.to("cuda:0")
    return [same_bytes(copy, checkpoint()["lm_head.weight"]) for copy in (there, back)]


@torch.no_grad()
def run_data_loader(session, epochs):
    """Returns whether each batch reached the GPU intact, and the forked workers' exit statuses."""
    rows = torch.arange(8 * 16).reshape(8, 16)
    loader = DataLoader(
        TensorDataset(rows),
        batch_size=2,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
        timeout=PATIENCE,
    )
    intact, children = [], []
    for _ in range(epochs):
        batches = iter(loader)
        children += batches._workers
        for (batch,), expected in zip(batches, rows.split(2), strict=True):
            on_gpu = batch.cuda(non_blocking=True)
            session.model(on_gpu)
            intact.append(same_bytes(on_gpu, expected))
    return intact, [child.exitcode for child in children]


@torch.no_grad()
def load_and_capture(session, mode, hold):
    """Captures straight after the uploads, and keeps the capture open past the quiet time.

    The graph holds the model's first block and, so that there is something to see without a GPU,
    a sum of two weights. Returns how many settles came before the capture.
    """
    ids = tokens(7)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):  # cuBLAS cannot start during a capture
        square = torch.ones(8, 8, dtype=torch.bfloat16, device="cuda")
        torch.mm(square, square)
    session.model = model = by_to()
    layer = model.model.layers[0].mlp
    session.graph, session.ids = torch.cuda.CUDAGraph(), ids
    with torch.cuda.graph(session.graph, stream=side, capture_error_mode=mode):
        settles = session.counters().settles
        session.output = layer(model.get_input_embeddings()(ids))
        time.sleep(hold)
        session.sum = layer.gate_proj.weight + layer.down_proj.weight.view_as(
            layer.gate_proj.weight
        )
    return settles


@torch.no_grad()
def replay(session):
    """Returns whether the sum is right, and whether the block's output equals an eager run's."""
    session.sum.zero_()
    session.graph.replay()
    stored = checkpoint()
    gate, down = (stored[f"model.layers.0.mlp.{name}_proj.weight"] for name in ("gate", "down"))
    eager = session.model.model.layers[0].mlp(session.model.get_input_embeddings()(session.ids))
    return SimpleNamespace(
        sum_is_right=same_bytes(session.sum, gate + down.view_as(gate)),
        equals_eager=same_bytes(session.output, eager.cpu()),
    )
