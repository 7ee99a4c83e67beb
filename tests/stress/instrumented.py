"""A pytest plugin that runs a suite on an instrumented build: `-p stress.instrumented`.

INSTRUMENT names the build. A sanitizer's runtime is preloaded ahead of the library, and a report
from any process, the keeper included, fails the test that started it.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .uninstrumented import LEFT_OUT

INSTRUMENT = os.environ["INSTRUMENT"]
RUNTIMES = {"asan": "libasan.so", "tsan": "libtsan.so"}
OPTIONS = {
    # The simulator handles its own faults. `weightpool run` preloads the library alone. Python
    # leaks by design, so the unit tests and the fuzzers look for leaks instead.
    "ASAN_OPTIONS": "handle_segv=0:handle_sigbus=0:verify_asan_link_order=0:detect_leaks=0"
    ":allocator_may_return_null=1:quarantine_size_mb=16",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "handle_segv=0:handle_sigbus=0:ignore_noninstrumented_modules=1"
    ":die_after_fork=0:atexit_sleep_ms=0:report_thread_leaks=0:allocator_may_return_null=1",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for name, instruments, reason in LEFT_OUT:
            if INSTRUMENT in instruments and name in item.nodeid:
                item.add_marker(pytest.mark.skip(reason=f"{INSTRUMENT}: {reason}"))


@pytest.fixture(scope="session")
def sanitizer_runtime():
    if INSTRUMENT in RUNTIMES:
        query = ["gcc", f"-print-file-name={RUNTIMES[INSTRUMENT]}"]
        return subprocess.check_output(query, text=True).strip()


@pytest.fixture(autouse=True)
def sanitizer_reports(sanitizer_runtime, monkeypatch):
    if not sanitizer_runtime:
        yield
        return
    # Only now, after conftest.py has asked for its assertions to be rewritten.
    from harness.host import Host

    folder = Path(tempfile.mkdtemp(prefix="weightpool-reports-"))
    folder.chmod(0o1777)
    plain = Host.environment

    def environment(host, **options):
        variables = plain(host, **options)
        if options.get("preload", True) and "LD_PRELOAD" in variables:
            variables["LD_PRELOAD"] = f"{sanitizer_runtime}:{variables['LD_PRELOAD']}"
        return variables | {k: f"{v}:log_path={folder}/report" for k, v in OPTIONS.items()}

    monkeypatch.setattr(Host, "environment", environment)
    yield
    reports = [path.read_text(errors="replace") for path in sorted(folder.iterdir())]
    shutil.rmtree(folder)
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)
