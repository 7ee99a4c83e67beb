"""A model of this worker's own, behind a captured graph."""

import torch
from transformers import AutoModelForCausalLM

from .model import folder, same_bytes


def weights_of(model):
    layer = model.model.layers[0].mlp
    return layer.gate_proj.weight, layer.down_proj.weight.view_as(layer.gate_proj.weight)


@torch.no_grad()
def load_and_capture(session, number):
    """Each number gives other bytes in every parameter. The graph adds two of them."""
    model = AutoModelForCausalLM.from_pretrained(folder())
    for parameter in model.parameters():
        parameter.mul_(1 + number)
    session.stored = [parameter.detach().clone() for parameter in model.parameters()]
    session.expected = torch.add(*weights_of(model))
    session.model = model.to("cuda")
    session.graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(session.graph):
        session.sum = torch.add(*weights_of(session.model))


@torch.no_grad()
def replay(session):
    """Returns whether the sum and all parameters are right. The replay is what wakes it."""
    session.graph.replay()
    right = same_bytes(session.sum, session.expected)
    session.sum.zero_()
    return right and all(map(same_bytes, session.model.parameters(), session.stored))


def save_pipeline(session, path):
    """Most of its weights embed the time step, which costs little to compute."""
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel  # takes seconds

    torch.manual_seed(0)
    unet = UNet2DModel(
        sample_size=4,
        block_out_channels=(32,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        add_attention=False,
        time_embedding_dim=4096,
    )
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(path)
