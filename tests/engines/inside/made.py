"""A small Llama whose final weights are made on the GPU, and what it keeps beside them."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from .layers import noise
from .model import digest, read_only_bytes, tokens

CONFIG = LlamaConfig(
    vocab_size=2048,
    hidden_size=1280,
    intermediate_size=3456,
    num_hidden_layers=2,
    num_attention_heads=10,
    tie_word_embeddings=False,
)


class Int8Linear(torch.nn.Module):
    """Weights in 8 bits with one scale, which are widened for each product."""

    def __init__(self, linear):
        super().__init__()
        self.scale = linear.weight.abs().max().item() / 127
        quantised = (linear.weight.cuda() / self.scale).to(torch.int8)
        self.weight = torch.nn.Parameter(quantised, requires_grad=False)

    def forward(self, inputs):
        return torch.nn.functional.linear(inputs, self.weight.to(inputs.dtype)) * self.scale


def by_cast(model):
    return model.cuda().half()


def by_quantising(model):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(parent, name, Int8Linear(child))
    return model.cuda()


def by_merging(model):
    import peft  # takes seconds

    adapter = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model.half(), adapter).cuda().merge_and_unload()


@torch.no_grad()
def load(session, how):
    """`how` ends the name of one of the functions above."""
    torch.manual_seed(1)
    session.model = globals()[f"by_{how}"](AutoModelForCausalLM.from_config(CONFIG).eval())
    torch.cuda.empty_cache()


@torch.no_grad()
def make_buffers(session):
    """A KV cache in use, an idle one and a graph's input. They are full, and equal everywhere."""
    session.cache, session.idle_cache, session.static_input = (
        noise(seed, 1024, 1024).cuda().half().neg() for seed in range(3)
    )
    session.row = torch.ones(1, 1024, dtype=torch.half, device="cuda")
    session.static_input[:1] @ session.cache.T
    session.graph = torch.cuda.CUDAGraph()
    # In other modes the simulator forbids the mapping calls of expandable segments.
    with torch.cuda.graph(session.graph, capture_error_mode="relaxed"):
        session.static_input[:1] @ session.cache.T


def shared_in_buffers(session):
    return sum(map(read_only_bytes, (session.cache, session.idle_cache, session.static_input)))


@torch.no_grad()
def answer(session):
    """Always the same request, so what it writes to the buffers is there already."""
    if hasattr(session, "graph"):
        session.cache.index_copy_(0, tokens(1)[0], session.row)
        session.static_input[:1].copy_(session.row)
        session.graph.replay()
    many_rows = session.model.get_input_embeddings()(tokens(32))
    return digest(many_rows), digest(session.model(tokens(1)).logits)


@torch.no_grad()
def negate_head(session):
    """In place. Returns the bytes of it that were shared, and whether the result is right."""
    weight = session.model.lm_head.weight
    expected, shared = -weight.cpu(), read_only_bytes(weight)
    weight.neg_()
    return shared, torch.equal(weight.cpu(), expected)
