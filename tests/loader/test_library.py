"""What the library's file offers and needs, and what it does to a process without CUDA."""

import re
import subprocess
import sys

import pytest

from .probes import EMULATED, EXPORTS, LIBRARIES

each_build = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)

# A compiler that hardens may add __stack_chk_fail and the like, which end only a corrupt process.
FORBIDDEN_IMPORTS = {
    "ends the process": "abort exit _exit _Exit quick_exit __assert_fail err errx raise kill",
    "takes signals": "signal sigaction sigaltstack alarm setitimer timer_create",
    "changes the process": "umask chdir fchdir setrlimit setrlimit64 prlimit setlocale srand dup2",
    "uses the program's streams": "stdout stderr printf puts putchar fprintf fputs fwrite perror",
    "fails on high descriptors": "select pselect",
    "runs the program's fork handlers": "fork system popen",
}


def readelf(option, library):
    return subprocess.check_output(["readelf", "--wide", option, library], text=True, timeout=30)


def symbols(library, defined):
    rows = [line.split() for line in readelf("--dyn-syms", library).splitlines()]
    # On aarch64, some symbols have a note in brackets after their visibility.
    rows = [
        [word for word in row if word[0] != "["] for row in rows if "GLOBAL" in row or "WEAK" in row
    ]
    return sorted(row[7] for row in rows if (row[6] != "UND") == defined)


@each_build
def test_the_exports_are_the_listed_ones_and_have_no_version(library):
    assert symbols(library, defined=True) == sorted(EXPORTS)


@each_build
def test_no_import_could_end_or_disturb_the_host(library):
    imports = {symbol.partition("@")[0] for symbol in symbols(library, defined=False)}
    assert "malloc" in imports
    found = {why: imports & set(names.split()) for why, names in FORBIDDEN_IMPORTS.items()}
    assert {why: names for why, names in found.items() if names} == {}


@each_build
def test_only_public_parts_of_libc_are_needed(library):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", readelf("--dynamic", library))
    assert "libc.so.6" in needed
    assert all(re.match(r"lib(c|dl|pthread)\.so|ld-linux", name) for name in needed), needed
    assert "GLIBC_PRIVATE" not in readelf("--version-info", library)


def test_a_program_that_only_loads_the_driver_gets_no_file_or_output(host, probe):
    process = probe.start("lookups", "dlsym-versions")
    assert (process.wait(), process.stderr) == (0, "")
    assert not host.directory.exists()


LIST_ONESELF = "import os; print([len(os.listdir(f'/proc/self/{d}')) for d in ('task', 'fd')])"
START_NVML = "import ctypes; assert ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2() == 0"
WITHOUT_CUDA = {
    "true": ["true"],
    "sh": ["sh", "-c", 'echo "$(ls /proc/$$/task | wc -l)" $(ls /proc/self/fd); exit 7'],
    "bash": ["bash", "-c", 'echo "$(umask)" "$(trap)" $(ls /proc/self/fd); exit 7'],
    "python": [sys.executable, "-S", "-c", LIST_ONESELF],
    "NVML": [
        *(sys.executable, "-S", "-c"),
        f"{START_NVML}; {LIST_ONESELF}",
    ],
}


@pytest.mark.skipif(EMULATED, reason="these programs are this processor's")
@pytest.mark.parametrize("program", WITHOUT_CUDA)
def test_a_program_without_cuda_gets_no_thread_file_or_output(host, program):
    options = {"check": False, "log": "debug", "trace": host.root / "trace", "linger": "bad"}
    variables = {} if program == "NVML" else {"LD_LIBRARY_PATH": None}
    bare, ours = (
        host.run(*WITHOUT_CUDA[program], preload=preload, env=variables, **options)
        for preload in (False, True)
    )
    assert bare.returncode in (0, 7)
    assert (ours.returncode, ours.stdout, ours.stderr) == (bare.returncode, bare.stdout, "")
    assert {path.name for path in host.root.iterdir()} <= {"logs", "sim"}
    assert not host.orphans()
