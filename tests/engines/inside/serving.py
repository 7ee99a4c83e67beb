"""What a loaded worker does for a living."""

import torch
from transformers import DynamicCache, StaticCache

from .model import tokens

PROMPT, NEW_TOKENS, CACHE_LENGTH = 256, 4, 8192
IMAGE_BYTES = 48 << 20  # enough to be shared, if it were taken for weights


@torch.no_grad()
def answer(session, cache_kind, seed):
    """One request: a large input, a prompt given as embeddings, and decoding with a KV cache."""
    model = session.model
    if cache_kind == "dynamic":
        session.cache = DynamicCache(config=model.config)
    elif hasattr(session, "cache"):
        session.cache.reset()
    else:
        session.cache = StaticCache(config=model.config, max_cache_len=CACHE_LENGTH)

    random = torch.Generator().manual_seed(seed)
    image = torch.randint(1 << 62, (IMAGE_BYTES // 8,), generator=random)
    uploaded = image.cuda()
    uploaded.sum()
    prompt = torch.randn(1, PROMPT, model.config.hidden_size, generator=random).to(model.dtype)
    model(inputs_embeds=prompt.cuda(), past_key_values=session.cache, logits_to_keep=1)
    for _ in range(NEW_TOKENS):
        model(tokens(1), past_key_values=session.cache)
    assert torch.equal(uploaded.cpu(), image)


@torch.no_grad()
def read_with_new_kernel(session):
    """A reduction over a weight, which no forward pass does."""
    session.model.get_output_embeddings().weight.max()
    torch.cuda.synchronize()


def launch_anything(session):
    torch.ones(1, device="cuda")
