"""Models that have one backbone and different heads."""

import torch
import transformers

from .model import digest, folder, tokens

LABELS = 2000  # so that a classifier is larger than the other head


def load(session, head):
    """Returns the bytes of the backbone, without the pooler that only some heads use."""
    kind = getattr(transformers, f"AutoModelFor{head}")
    session.model = kind.from_pretrained(folder(), device_map="cuda", num_labels=LABELS)
    parameters = session.model.base_model.named_parameters()
    return sum(parameter.nbytes for name, parameter in parameters if "pooler" not in name)


@torch.no_grad()
def run_backbone(session):
    return digest(session.model.base_model(tokens(4)).last_hidden_state)


def largest_block(session):
    return max(segment["total_size"] for segment in torch.cuda.memory_snapshot())


def serve_without_a_model(session):
    for megabytes in (1, 6, 12, 6, 12):
        torch.zeros(megabytes << 18, device="cuda")
    torch.cuda.synchronize()
