"""One stack of layers in two array libraries. Each class imports its own."""

import numpy

from . import Missing, Model, bytes_of


def noise(seed, *shape, scale=1.0):
    return (numpy.random.default_rng(seed).random(shape, numpy.float32) - 0.5) * scale


def forward(library, layers, state):
    for weight, bias in layers:
        state = library.tanh(state @ weight + bias)
    return state


class Layers(Model):
    def __init__(self, options):
        super().__init__(options)
        self.width, depth = (256, 2) if options.simulated else (4096, 8)
        scale = 4 * self.width**-0.5
        self.layers = [
            (noise(seed, self.width, self.width, scale=scale), noise(seed, self.width))
            for seed in range(depth)
        ]

    def load(self):
        self.layers = [tuple(map(self.upload, layer)) for layer in self.layers]
        return [array.nbytes for layer in self.layers for array in layer]

    def answers(self):
        for rows in (1, 17, 300):
            yield bytes_of(self.run(self.upload(noise(rows, rows, self.width))))


class CupyLayers(Layers):
    def __init__(self, options):
        import cupy

        if options.simulated:
            raise Missing("the simulator lacks CuPy's static runtime, and CuPy has no CPU backend")
        super().__init__(options)
        self.cupy = cupy

    def open(self):
        self.cupy.cuda.Device(0).synchronize()

    def upload(self, array):
        uploaded = self.cupy.asarray(array)
        self.cupy.cuda.Device(0).synchronize()
        return uploaded

    def run(self, state):
        return self.cupy.asnumpy(forward(self.cupy, self.layers, state))


class JaxLayers(Layers):
    def __init__(self, options):
        import jax

        super().__init__(options)
        self.jax, self.compiled = jax, jax.jit(lambda *arguments: forward(jax.numpy, *arguments))

    def open(self):
        try:
            self.device = self.jax.devices("cpu" if self.options.simulated else "cuda")[0]
        except RuntimeError as error:
            if "Unknown backend" in str(error):
                raise Missing("it needs JAX's CUDA plug-in, which this Python lacks") from None
            raise

    def upload(self, array):
        return self.jax.device_put(array, self.device).block_until_ready()

    def run(self, state):
        return numpy.asarray(self.compiled(self.layers, state))
