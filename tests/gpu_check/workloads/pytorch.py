"""Workloads that need PyTorch and no model library."""

import os
import shutil

import torch
from torch import nn
from torch.nn import functional

from . import Missing, Model, bytes_of

HEAD_SIZE = 128
VOCABULARY = 8192
LORA_RANK = 8


def noise(seed, *shape, scale=1.0, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(seed)
    return (scale * torch.randn(*shape, generator=generator)).to(dtype)


def tokens(length):
    generator = torch.Generator().manual_seed(length)
    return torch.randint(VOCABULARY, (1, length), generator=generator)


def tensor_bytes(tensor):
    return bytes_of(tensor.cpu().float().numpy())


def require_gpu():
    if not torch.cuda.is_available():
        if torch.version.cuda:
            torch.cuda.init()  # raises, and names the cause
        raise Missing("it needs a PyTorch that is built for CUDA")


def require_c_compiler():
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        raise Missing("Triton needs a C compiler, which this machine lacks")


class TorchModel(Model):
    device = "cuda"

    def __init__(self, options):
        super().__init__(options)
        torch.set_grad_enabled(False)
        self.lengths = (1, 5) if options.simulated else (1, 17, 300)

    def open(self):
        if self.device == "cuda":
            require_gpu()
        torch.zeros(1, device=self.device).cpu()

    def load(self):
        self.network.to(self.device)
        return self.loaded_bytes()

    def loaded_bytes(self):
        if self.device == "cuda":
            torch.cuda.synchronize()
        return [tensor.nbytes for tensor in self.network.state_dict().values()]

    def from_file(self, name, build):
        """A network whose weights lie in a mapped file, as a server's do."""

        def make(path):
            torch.manual_seed(0)
            torch.save(build().to(torch.bfloat16).state_dict(), path)

        weights = torch.load(str(self.made_once(name, make)), mmap=True, weights_only=True)
        with torch.device("meta"):
            network = build()
        network.load_state_dict(weights, assign=True)
        return network.eval()

    def forward(self, request):
        return self.network(request)


class Block(nn.Module):
    def __init__(self, width, bias):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attend, self.mix = nn.Linear(width, 3 * width, bias), nn.Linear(width, width, bias)
        self.up, self.down = nn.Linear(width, 4 * width, bias), nn.Linear(4 * width, width, bias)

    def forward(self, state):
        heads = self.attend(self.first_norm(state)).unflatten(-1, (3, -1, HEAD_SIZE))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + self.mix(attended.transpose(1, 2).flatten(2))
        return state + self.down(functional.gelu(self.up(self.second_norm(state))))


class Eager(TorchModel):
    has_biases = True

    def __init__(self, options):
        super().__init__(options)
        width, depth = (1024, 1) if options.simulated else (2048, 6)

        def build():
            blocks = (Block(width, self.has_biases) for _ in range(depth))
            # A product with a bias goes to cuBLASLt, and one without to cuBLAS.
            head = nn.Linear(width, VOCABULARY, bias=False)
            embedding = nn.Embedding(VOCABULARY, width)
            return nn.Sequential(embedding, *blocks, nn.LayerNorm(width), head)

        self.network = self.from_file(f"decoder-{self.has_biases}", build)

    def answers(self):
        for length in self.lengths:
            yield tensor_bytes(self.forward(tokens(length).to(self.device)))


class LoraMerge(Eager):
    def change(self):
        if self.options.replica == 2:  # the neighbour, whose output must stay as it was
            return
        for block in (module for module in self.network if isinstance(module, Block)):
            # Written by an element-wise kernel, as peft does it, and by cuBLAS.
            block.attend.weight.add_(torch.mm(*self.adapter(block.attend)))
            block.mix.weight.addmm_(*self.adapter(block.mix))

    def adapter(self, layer):
        shapes = (layer.out_features, LORA_RANK), (LORA_RANK, layer.in_features)
        return [noise(self.options.replica, *shape, scale=0.05).to(self.device) for shape in shapes]


class Cast(Eager):
    has_biases = False

    def load(self):
        self.network.to(self.device).half()
        torch.cuda.empty_cache()
        return self.loaded_bytes()


class Graphed(TorchModel):
    def __init__(self, options):
        super().__init__(options)
        self.graphs = {}

    def capture(self, request):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.network(request)  # libraries make their handles at first use, which a capture bars
        torch.cuda.current_stream().wait_stream(side)
        graph, slot = torch.cuda.CUDAGraph(), torch.zeros_like(request)
        with torch.cuda.graph(graph, stream=side):
            output = self.network(slot)
        return graph, slot, output

    def forward(self, request):
        if request.shape not in self.graphs:
            self.graphs[request.shape] = self.capture(request)
        graph, slot, output = self.graphs[request.shape]
        slot.copy_(request)
        graph.replay()
        return output


class GraphedDecoder(Graphed, Eager):
    pass


class Compiled(Eager):
    def __init__(self, options):
        require_c_compiler()
        super().__init__(options)
        self.device = "cpu" if options.simulated else "cuda"
        self.lengths = (16, 17)
        # The blocks are alike, so one compilation serves them all, at any length.
        for block in (module for module in self.network if isinstance(module, Block)):
            block.compile(fullgraph=True, dynamic=True)


class Convolution(Graphed):
    def __init__(self, options):
        super().__init__(options)
        channels, depth, self.side = (1024, 2, 2) if options.simulated else (1024, 16, 14)
        torch.backends.cudnn.enabled = not options.simulated  # it has a static runtime

        def layer(inputs):
            convolution = nn.Conv2d(inputs, channels, 3, padding=1)
            nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")
            return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU())

        self.network = self.from_file(
            "convolutions", lambda: nn.Sequential(*map(layer, [3] + [channels] * depth))
        )

    def answers(self):
        for count in (1, 2):
            images = noise(count, count, 3, self.side, self.side)
            yield tensor_bytes(self.forward(images.to(self.device)))
