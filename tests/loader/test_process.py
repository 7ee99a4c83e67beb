"""A process that uses CUDA keeps its own state, and may start children and end as it likes."""

import signal

import pytest
from harness import MIB, wait_until

from .probes import observations

SIZE = 8 * MIB


def test_signals_umask_errno_dlerror_and_stdout_are_left_alone(probe_each_build):
    probe_each_build.start_keeper()
    bare, ours = probe_each_build.both("process", "state", log="debug")
    # The driver may change errno itself, in a call that we answer without it.
    bare = {name: seen for name, seen in bare.items() if name in ours or "errno" not in name}
    assert ours == bare | {"shared": "1"}
    kept = ["dlerror is kept", "handlers are kept", "mask is kept", "signal stays pending"]
    assert dict.fromkeys([*kept, "bytes are right"], "1").items() <= ours.items()
    assert (ours["umask"], ours["children"]) == ("27", "0")


@pytest.mark.parametrize("mode", ["auto", "off", "trace"])
def test_the_environment_gains_one_variable_at_most(probe, mode):
    names = []
    for preload in ([], None):
        process = probe.start("process", "environment", preload=preload, mode=mode)
        assert process.wait() == 0
        names.append({line for line in process.stdout.splitlines() if "variable" in line})
    assert names[0] ^ names[1] == (
        {"variable=HF_DEACTIVATE_ASYNC_LOAD"} if mode == "auto" else set()
    )


@pytest.mark.parametrize("way", ["fork", "clone", "spawn", "exec"])
def test_children_come_and_go_while_another_thread_allocates(host, probe, way):
    def run_until_it_pauses(preload):
        process = probe.start("process", "children", way, preload=preload)
        wait_until(lambda: "bytes are right" in process.stdout or not process.alive, "the children")
        assert process.alive
        return process

    probe.start_keeper()
    bare = run_until_it_pauses([])
    bare.kill()
    ours = run_until_it_pauses(None)
    for process, shared in ((bare, "0"), (ours, "1")):
        seen = {name: value for name, value in observations(process).items() if "errno" not in name}
        assert seen == {"shared": shared, "failures": "0", "bytes are right": "1"}
    assert [row["pid"] for row in host.status()["processes"]] == [ours.pid]
    assert host.pool()["pool_bytes"] >= SIZE and host.pool()["idle_bytes"] < SIZE
    assert not ours.lines("keeper|ledger")


ENDINGS = {
    "exit": 3,
    "_exit": 3,
    "late-free": 3,
    "busy-exit": 3,
    "SIGTERM": -signal.SIGTERM,
    "SIGKILL": -signal.SIGKILL,
}


@pytest.mark.parametrize("way", ENDINGS)
def test_the_share_is_reclaimed_however_the_process_ends(host, probe, way):
    probe.start_keeper()
    for preload, shared in (([], "0"), (None, "1")):
        process = probe.start("process", "leave", way, preload=preload, linger=0)
        assert process.wait() == ENDINGS[way]
        assert observations(process)["shared"] == shared
        assert observations(process).get("late free") == ("0" if way == "late-free" else None)
    host.wait_pool(pool_bytes=0)
    assert host.status()["processes"] == []
