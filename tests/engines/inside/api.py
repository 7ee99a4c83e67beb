"""weightpool.h, called through ctypes with PyTorch's addresses."""

import torch

from .model import read_only_bytes, same_bytes


def head(session):
    return session.model.get_output_embeddings().weight.detach()


def exclude_head(session):
    return session.exclude(head(session).data_ptr(), head(session).nbytes)


def head_share(session):
    return read_only_bytes(head(session)) / head(session).nbytes


def convert_on_device(session):
    """Leaves parameters that kernels made, and gives the uploaded ones back."""
    session.originals = [parameter.data for parameter in session.model.parameters()]
    session.model.half()
    session.expected = [original.cpu().half() for original in session.originals]
    session.originals = None
    torch.cuda.empty_cache()


def mark_parameters(session):
    """Returns the set of results."""
    return {session.mark_weights(p.data_ptr(), p.nbytes) for p in session.model.parameters()}


def conversion_is_intact(session):
    pairs = zip(session.model.parameters(), session.expected, strict=True)
    return all(same_bytes(parameter.detach(), expected) for parameter, expected in pairs)
