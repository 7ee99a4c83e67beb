"""Code that runs under the engine's Python, which has PyTorch and no pytest.

A step is a function whose first argument is the worker's session: the harness's Gpu, on which the
steps keep `model` and whatever else must outlive one call.
"""
