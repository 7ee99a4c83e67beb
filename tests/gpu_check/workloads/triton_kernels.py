"""Matrix kernels in Triton, and layers that are made of one."""

import torch
import triton
import triton.language as tl
from torch import nn

from .pytorch import TorchModel, noise, require_c_compiler, tensor_bytes

TILE = 64


# Each program makes one tile of result = state @ weight. All sides are multiples of the tile.
@triton.jit
def multiply_by_pointer(state, weight, result, WIDTH: tl.constexpr, TILE: tl.constexpr):
    inner = tl.arange(0, TILE)
    rows, columns = tl.program_id(0) * TILE + inner, tl.program_id(1) * TILE + inner
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, WIDTH, TILE):
        left = tl.load(state + rows[:, None] * WIDTH + (start + inner)[None, :])
        right = tl.load(weight + (start + inner)[:, None] * WIDTH + columns[None, :])
        total += tl.dot(left, right)
    tl.store(result + rows[:, None] * WIDTH + columns[None, :], total.to(tl.float16))


# Copies the first tile of a weight that comes as a descriptor of the tensor memory accelerator.
@triton.jit
def copy_by_descriptor(weight, result, TILE: tl.constexpr):
    inner = tl.arange(0, TILE)
    tl.store(result + inner[:, None] * TILE + inner[None, :], weight.load([0, 0]))


def multiply(state, weight):
    result, (rows, width) = torch.empty_like(state), state.shape
    multiply_by_pointer[(rows // TILE, width // TILE)](state, weight, result, width, TILE)
    return result


class Layers(TorchModel):
    def __init__(self, options):
        require_c_compiler()
        super().__init__(options)
        self.device = "cpu" if options.simulated else "cuda"
        self.width, depth = (128, 2) if options.simulated else (4096, 8)
        shape, scale = (self.width, self.width), self.width**-0.5
        self.network = nn.ParameterList(
            noise(seed, *shape, scale=scale, dtype=torch.float16) for seed in range(depth)
        )

    def answers(self):
        for rows in (TILE, 2 * TILE):
            state = noise(rows, rows, self.width, dtype=torch.float16).to(self.device)
            for weight in self.network:
                state = multiply(state, weight.data)
            yield tensor_bytes(state)
