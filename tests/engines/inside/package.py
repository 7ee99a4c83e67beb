"""The Python package, with PyTorch's own tensors."""

import torch
import weightpool
from torch.testing._internal.two_tensor import TwoTensor

from .api import head
from .model import by_to, read_only_bytes


def load_in_own_pool(session):
    with weightpool.own_pool():
        session.model = by_to()
    return weightpool.commit()


def layout(session):
    """The size of each parameter's block, and its offset there."""
    blocks = [(s["address"], s["total_size"]) for s in torch.cuda.memory_snapshot()]
    return [
        (size, parameter.data_ptr() - start)
        for parameter in session.model.parameters()
        for start, size in blocks
        if 0 <= parameter.data_ptr() - start < size
    ]


def exclude_a_column_of_the_head(session):
    """Its few bytes span the whole tensor."""
    weightpool.exclude({"column": head(session)[:, 0], "on the host": torch.ones(3)})
    return weightpool.commit(), weightpool.counters().shared_bytes


def mark_the_model(session):
    weightpool.mark_weights(session.model)
    return weightpool.commit()


def share_of_marked_wrappers(session):
    """Of tensors that kernels made, none of which fills a page, inside a tensor subclass."""
    with weightpool.own_pool("cuda:0"):
        made = [torch.rand(3 << 18).bfloat16().cuda().half() for _ in range(24)]
    weightpool.mark_weights(map(TwoTensor, made[::2], made[1::2]))
    weightpool.commit()
    return sum(map(read_only_bytes, made)) / sum(tensor.nbytes for tensor in made)
