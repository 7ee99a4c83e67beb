"""The `host` fixture with engines, and the figures that are printed after the run."""

import pytest

pytest.register_assert_rewrite("engines.host", "engines.llama", "engines.ollama", "engines.pytorch")

from .host import EngineHost  # noqa: E402


@pytest.fixture
def host(request):
    with EngineHost(real_gpu=request.config.getoption("--real-gpu")) as machine:
        yield machine


def pytest_terminal_summary(terminalreporter, config):
    """Prints what tests gave to record_property("figure", text)."""
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    figures = [text for r in reports for name, text in r.user_properties if name == "figure"]
    if figures:
        gpu = "a real GPU" if config.getoption("--real-gpu") else "the simulator"
        terminalreporter.section(f"figures from {gpu}")
        for text in figures:
            terminalreporter.line(text)
