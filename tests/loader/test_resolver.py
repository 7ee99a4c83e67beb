"""cuGetProcAddress gives the hook of the very variant that the driver gives."""

import re

import pytest

from .probes import DRIVER, EXPORTS, OURS, PROBES

HOOKED = sorted({re.sub(r"_.*", "", symbol) for symbol in EXPORTS if symbol.startswith("cu")})
OTHERS = ["cuInit", "cuCtxGetDevice", "cuStreamGetCtx", "cuNothing", "cudaMalloc", ""]
# Each release that added a variant, and one on either side of them all.
VERSIONS = [0, 2000, 2010, 3020, 4000, 4010, 5000, 6000, 7000, 8000, 9000, 10000, 10010, 10020]
VERSIONS += [11000, 11020, 11030, 11040, 11060, 11070, 11080, 12000, 12010, 12020, 12030, 12050]
VERSIONS += [12060, 12080, 13000, 13010, 13020, 13030, 13040, 13050, 14000]


@pytest.mark.parametrize("driver_version", [11080, 12000, 12080, 13000, 13050])
def test_every_name_version_and_flag(probe, driver_version):
    command = ("lookups", "variants", ",".join(map(str, VERSIONS)), *HOOKED, *OTHERS)
    options = {"sim": {"driver_version": driver_version}, "driver": PROBES / "odd"}
    bare = probe.observe(*command, preload=[], **options)
    process = probe.start(*command, **options)
    assert process.wait() == 0 and process.stderr == ""

    def hooked(answer):
        result, status, symbol, owner = answer.split()
        return answer.replace(DRIVER, OURS) if symbol in EXPORTS else answer

    expected = [f"{request}={hooked(answer)}" for request, answer in bare.items()]
    lines = process.stdout.splitlines()
    assert [pair for pair in zip(lines, expected, strict=True) if pair[0] != pair[1]] == []
    assert sum(line.endswith(OURS) for line in lines) > 10 * len(HOOKED)


def test_the_per_thread_flag_and_the_version_decide_what_a_call_means(probe):
    probe.start_keeper()
    bare, ours = probe.both("process", "forms")
    assert bare == {
        "shared": "0",
        "recorded per thread": "1",
        "recorded in legacy form": "0",
        "bytes are right": "1",
        "with a context": "0",
        "without": "201",
    }
    assert ours == bare | {"shared": "1"}
