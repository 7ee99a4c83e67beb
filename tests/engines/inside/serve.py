"""The harness's worker, with the twins of PyTorch's kernels where there is no GPU to run them."""

import ctypes
import os

from harness import serve

# At import, so that a child that multiprocessing spawns has them too.
if twins := os.environ.get("TORCH_TWINS"):
    ctypes.CDLL(twins, ctypes.RTLD_GLOBAL)

if __name__ == "__main__":
    serve.main()
