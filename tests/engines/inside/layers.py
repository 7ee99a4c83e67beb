"""A stack of small layers, on which kernels compute quickly, and what programs do to one."""

import torch

from .model import read_only_bytes

WIDTH, RANK, DEPTH = 1024, 4, 10


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)) / 32


def load(session, hole=0):
    """With `hole`, the weights lie in one block, behind a tensor of that size which is freed."""
    if hole:
        torch.empty(hole + DEPTH * WIDTH * WIDTH * 4, dtype=torch.uint8, device="cuda")
        session.front = torch.empty(hole, dtype=torch.uint8, device="cuda")
    session.weights = [noise(seed, WIDTH, WIDTH).cuda() for seed in range(DEPTH)]
    session.front = None


def shared(session):
    return sum(map(read_only_bytes, session.weights))


def wrong(session):
    weights = enumerate(session.weights)
    return [seed for seed, w in weights if not torch.equal(w.cpu(), noise(seed, WIDTH, WIDTH))]


def forward(session):
    """Returns the largest difference from the CPU."""
    expected = noise(100, 1, WIDTH)
    result = expected.cuda()
    for seed, weight in enumerate(session.weights):
        result, expected = result @ weight, expected @ noise(seed, WIDTH, WIDTH)
    return (result.cpu() - expected).abs().max().item()


def make_activation(session):
    """Returns whether it lay in front of the weights."""
    activation = torch.ones(WIDTH, WIDTH // 2, device="cuda") * 2
    assert activation.cpu().eq(2).all()
    return activation.data_ptr() < session.weights[0].data_ptr()


def hold_batch(session, seed):
    """A batch of images, or with None no more."""
    session.batch = None
    torch.cuda.empty_cache()
    if seed is not None:
        session.batch = noise(seed, 12, WIDTH, WIDTH).cuda()


def lora_merge(weight, down, up):
    weight += up @ down


def transposed_merge(weight, down, up):
    """As for layers that store their weights transposed. It takes PyTorch's strided kernel."""
    weight += (up @ down).T


def product_into(weight, down, up):
    weight.addmm_(up, down)


def optimiser_step(weight, down, up):
    weight.grad = up @ down
    torch.optim.SGD([weight], lr=0.5, foreach=True).step()


@torch.no_grad()
def update_by_zero_and_for_real(session, name, layer, in_graph):
    """Returns the bytes that were shared before each, and the largest difference from the CPU."""
    update, weight = globals()[name], session.weights[layer]
    expected, down, up = weight.cpu(), noise(200, RANK, WIDTH), noise(201, WIDTH, RANK)
    update(expected, down, up)
    factors = down.cuda(), torch.zeros_like(up).cuda()
    if in_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            update(weight, *factors)
    shared_before = []
    for values in (torch.zeros_like(up), up):
        factors[1].copy_(values)
        session.commit()
        shared_before.append(read_only_bytes(weight))
        graph.replay() if in_graph else update(weight, *factors)
    return shared_before, (weight.cpu() - expected).abs().max().item()
