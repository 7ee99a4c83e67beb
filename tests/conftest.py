"""The fixtures of every test that runs real processes. harness/__init__.py is the guide to them."""

import contextlib
import gc
import os

import pytest

pytest.register_assert_rewrite("harness")

from harness.host import Host  # noqa: E402
from harness.process import reap_children  # noqa: E402
from harness.spares import spares  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--real-gpu",
        action="store_true",
        help="use the machine's own driver, and skip the tests that need the simulator",
    )
    parser.addoption(
        "--shared-gpu",
        action="store_true",
        help="with --real-gpu: tests run side by side, so leave out their checks of its memory",
    )
    parser.addoption(
        "--device",
        type=int,
        default=0,
        help="the simulated GPU that tests use unless they name one",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "either_gpu: runs on GPU 0, and again on GPU 1 of two")
    if not hasattr(config, "workerinput") and not config.getoption("--real-gpu"):
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(spares())


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("either_gpu"):
        metafunc.parametrize("host", [0, 1], ids=["gpu0", "gpu1"], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Otherwise the collector walks over all of pytest and every test, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def no_bytecode_from_children():
    """The makefile's cache is for pytest. Workers are given it by name."""
    os.environ.pop("PYTHONPYCACHEPREFIX", None)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"


def pytest_report_header(config):
    return "GPU: " + ("real" if config.getoption("--real-gpu") else "simulated")


@pytest.fixture
def host(request):
    """A machine of the test's own: an empty pool, and an empty simulated GPU."""
    option = request.config.getoption
    device = getattr(request, "param", option("--device"))
    with Host(option("--real-gpu"), option("--shared-gpu"), device, checked=True) as machine:
        yield machine
        assert not machine.internal_errors()
    reap_children()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        machine = getattr(item, "funcargs", {}).get("host")
        if machine:
            report.sections.extend(machine.transcripts())
    return report
