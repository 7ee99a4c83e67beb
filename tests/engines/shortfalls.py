"""Marks for the tests that the product is known to fail."""

import pytest

MISREADS_CUBLAS = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="the guard keeps weights private for repeated and stale pointers in cuBLAS's kernels",
)
