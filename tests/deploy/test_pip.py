"""What pip installs: the command, the library and the module, outside the checkout."""

import platform
import shlex
import sys

import pytest
from harness import BUILD, ROOT

from . import manual
from .site import VERSION, release_file

NO_CHECKOUT = {"preload": False, "env": {"PYTHONPATH": None}}

# A tensor, as far as the module looks at one. PyTorch's own are in tests/engines.
PROGRAM = """
import ctypes, os, sys, types
import weightpool

SIZE = 8 << 20
cuda = ctypes.CDLL("libcuda.so.1")
context, address = ctypes.c_void_p(), ctypes.c_uint64()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(8 * SIZE))
assert not cuda.cuMemcpyHtoD_v2(address, os.urandom(8 * SIZE), ctypes.c_size_t(8 * SIZE))

def tensor(size):
    return types.SimpleNamespace(is_cuda=True, data_ptr=lambda: address.value, shape=[size],
        numel=lambda: size, stride=lambda: [1], element_size=lambda: 1)

weightpool.mark_weights(tensor(SIZE))
print(weightpool.present(), weightpool.commit() // SIZE, weightpool.counters().shared_bytes // SIZE)
weightpool.exclude(tensor(8 * SIZE))
print(weightpool.counters().shared_bytes, weightpool.counters().uploaded_bytes // SIZE)
try:
    weightpool.exclude(tensor(9 * SIZE))
except OSError as error:
    print(error)
"""


def install(host, script, **options):
    """Runs it in a new virtual environment, which it returns."""
    host.run(sys.executable, "-m", "venv", "venv", **NO_CHECKOUT)
    host.run("sh", "-ec", f". venv/bin/activate\n{script}", **NO_CHECKOUT, **options)
    return host.root / "venv"


def assert_the_module_works(host, prefix):
    python = [prefix / "bin/python", "-c", PROGRAM]
    assert host.run(*python, **NO_CHECKOUT).stdout == "False 0 0\n0 0\n"
    assert host.run(prefix / "bin/weightpool", "run", *python, **NO_CHECKOUT).stdout == (
        "True 8 8\n0 8\n[Errno 22] weightpool_exclude: Invalid argument\n"
    )


def test_the_wheel(host, demo):
    wheel = release_file(".whl")
    assert wheel.name == f"weightpool-{VERSION}-py3-none-manylinux_2_28_{platform.machine()}.whl"
    (host.root / "build").symlink_to(BUILD)
    prefix = install(host, manual.script("Installing"))
    (host.root / "build").unlink()
    demo.assert_installed(prefix)
    assert_the_module_works(host, prefix)
    assert list(prefix.glob("lib/*/site-packages/weightpool/py.typed"))

    host.run(prefix / "bin/pip", "uninstall", "--yes", "weightpool", **NO_CHECKOUT)
    assert not [path for path in prefix.rglob("*weightpool*") if path.is_file()]


@pytest.mark.timeout(900)
def test_a_git_url(host, demo):
    url = shlex.quote(f"git+{ROOT.as_uri()}")
    prefix = install(host, f"pip install --no-cache-dir {url}", timeout=800)
    demo.assert_installed(prefix)
    assert_the_module_works(host, prefix)
