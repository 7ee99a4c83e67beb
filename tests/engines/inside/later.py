"""Models that come late, come again, are quantised, are many small tensors, or are fine-tuned."""

import torch

from .model import digest

WIDTH = 2048


def stack(seed, layer=torch.nn.Linear, count=4, width=WIDTH, **options):
    torch.manual_seed(seed)
    return torch.nn.Sequential(*(layer(width, width, **options) for _ in range(count)))


def by_state_from_the_cpu(seed):
    model = stack(seed).cuda()
    model.load_state_dict(stack(0).state_dict())
    return model


def by_state_from_the_gpu(seed):
    model = stack(seed).cuda()
    model.load_state_dict(stack(0).cuda().state_dict())
    return model


def by_cast_with_biases(seed):
    return stack(0, width=3072).cuda().half()


def by_nf4(seed):
    from bitsandbytes.nn import Linear4bit  # it starts CUDA

    options = {"quant_type": "nf4", "compress_statistics": False, "compute_dtype": torch.float32}
    return stack(0, Linear4bit, count=5, width=4096, bias=False, **options).cuda()


@torch.no_grad()
def load(session, how, seed):
    """`how` ends the name of one of the functions above. `seed` is of what gets overwritten."""
    session.model = globals()[f"by_{how}"](seed)
    torch.cuda.empty_cache()


@torch.no_grad()
def answer(session, rows=2):
    first = session.model[0]
    dtype = first.weight.dtype if first.weight.is_floating_point() else torch.float32
    return digest(session.model(torch.ones(rows, first.in_features, dtype=dtype).cuda()))


@torch.no_grad()
def load_pipeline(session):
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel  # takes seconds

    torch.manual_seed(0)
    torch.backends.cudnn.enabled = False  # it does not start on the simulator
    unet = UNet2DModel(sample_size=16, block_out_channels=(128, 256, 384, 512))
    session.pipeline = DDPMPipeline(unet, DDPMScheduler()).to("cuda")
    session.model = unet


@torch.no_grad()
def denoise(session):
    session.model(torch.ones(1, 3, 16, 16).cuda(), 1)


@torch.no_grad()
def scale_a_small_tensor(session):
    """In place. Returns whether the result is right."""
    small = min(session.model.parameters(), key=torch.Tensor.numel)
    expected = small.cpu() * 2
    small.copy_(expected)
    return torch.equal(small.cpu(), expected)


def base_and_batches(session, seed):
    """The names that the manual's recipe for fine-tuning uses."""
    base = stack(0, bias=False)
    torch.manual_seed(seed)
    session.recipe_names = {"base": base, "batches": [torch.randn(2, WIDTH) for _ in range(2)]}


def saved_adapter(session):
    from safetensors.torch import load_file

    return {k: digest(v) for k, v in load_file("adapter/adapter_model.safetensors").items()}
