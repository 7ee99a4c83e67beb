"""Trained models answer real text, on the GPU or the CPU."""

from types import SimpleNamespace

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from .model import digest, folder

NEW_TOKENS, CANDIDATES = 3, 5


def load(session, device):
    """Returns the bytes of the parameters. With "auto" they are split over all GPUs."""
    masks = AutoConfig.from_pretrained(folder()).model_type == "bert"
    kind = AutoModelForMaskedLM if masks else AutoModelForCausalLM
    if device == "auto":
        session.model = kind.from_pretrained(folder(), device_map=device)
    else:
        session.model = kind.from_pretrained(folder()).to(device)
    session.tokenizer = AutoTokenizer.from_pretrained(folder())
    return sum(parameter.nbytes for parameter in session.model.parameters())


def tensor_sizes(session):
    """For each GPU, the bytes of its parameters."""
    sizes = {}
    for parameter in session.model.parameters():
        sizes.setdefault(parameter.device.index, []).append(parameter.nbytes)
    return sizes


@torch.no_grad()
def next_word(session, text, by_graph):
    """The word, and the logits' bits. A graph is captured at first, for texts of that length."""
    tokens = session.tokenizer(text, return_tensors="pt").input_ids.to(session.model.device)

    def forward(request):
        return session.model(request, use_cache=False, logits_to_keep=1).logits

    if by_graph and not hasattr(session, "graph"):
        session.graph, session.request = torch.cuda.CUDAGraph(), torch.zeros_like(tokens)
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            forward(session.request)
        with torch.cuda.graph(session.graph, stream=side):
            session.logits = forward(session.request)
    if by_graph:
        session.request.copy_(tokens)
        session.graph.replay()
    logits = session.logits if by_graph else forward(tokens)
    return session.tokenizer.decode(logits.cpu().argmax()), digest(logits)


def logits_for(session, texts):
    """A row for each token that the model chooses: those that it adds, or those that are masked."""
    inputs = session.tokenizer(texts, return_tensors="pt", padding=len(texts) > 1)
    inputs = inputs.to(session.model.device)
    if session.tokenizer.mask_token_id is not None:
        return session.model(**inputs).logits[inputs.input_ids == session.tokenizer.mask_token_id]
    generated = session.model.generate(
        **inputs,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(generated.logits)


@torch.no_grad()
def answer(session, texts):
    """The chosen `words`, the log-probabilities of their `candidates`, and all logits' `bits`."""
    logits = logits_for(session, texts)
    best = logits.float().log_softmax(-1).cpu().topk(CANDIDATES)
    return SimpleNamespace(
        words=[session.tokenizer.decode(token) for token in best.indices[:, 0]],
        candidates=best.values.tolist(),
        bits=digest(logits),
    )
