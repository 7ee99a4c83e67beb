"""The forms of `weightpool status`, and how the other commands pick a model or a GPU."""

import json
import os
import re
import signal
import struct

import pytest
from harness import EXTENT, MIB, Weights, wait_until, wire

WEIGHTS = Weights(EXTENT)
HOSTILE = 'a"b\\c\n\x1b[2J%s\x9b$(x)é'


def check(host, *flags):
    return host.cli("status", "--check", *flags, check=False)


def rewrite_half(host, worker):
    """Doubles the worker's model, with pages that then become private."""
    address = worker.share(Weights(EXTENT, seed=2))
    worker.fill(address, EXTENT, 1)
    wait_until(lambda: host.row(worker)["gpus"][0]["unshared"].get("rewritten"), "the ledger")


def test_the_text_says_why_memory_is_not_shared(host):
    first, _ = host.replica(WEIGHTS, model="chat"), host.replica(WEIGHTS, model="chat")
    rewrite_half(host, first)
    text = host.cli("status").stdout
    assert f"{first.device_uuid()}: 0.06 GiB in the pool, 0.00 GiB idle, 0.06 GiB saved" in text
    assert re.search(rf"{first.pid} +\w+ +0.06 GiB +0.06 GiB +0.06 GiB +0.00 GiB +chat", text)
    assert "64 MiB was filled" in text


def test_labels_and_command_lines_stay_text(host):
    worker = host.replica(WEIGHTS, model=HOSTILE, arguments=[HOSTILE, os.fsdecode(b"\xff")])
    row = host.wait_row(worker, model=HOSTILE)
    assert row["command"].endswith(HOSTILE + " \ufffd")
    assert host.pool()["models"][0]["model"] == HOSTILE
    for form in ([], ["--prometheus"], ["--json"]):
        assert not re.search(
            "[\x00-\x09\x0b-\x1f\x7f-\x9f\ufffd]", host.cli("status", *form).stdout
        )
    assert 'a"b\\c\\x0a\\x1b[2J%s\\x9b$(x)é' in host.cli("status").stdout
    host.cli("wait", "--model", HOSTILE)


def test_a_label_cannot_turn_or_break_the_line(host):
    label = "a\u202eb\u2028c\u2066\u05d0"
    worker = host.replica(WEIGHTS, model=label)
    assert host.wait_row(worker, state="ready")["model"] == label
    assert "a\\u202eb\\u2028c\\u2066\u05d0" in host.cli("status").stdout


def test_check_needs_a_keeper_and_no_trouble(host):
    assert "no keeper" in check(host).stderr
    host.start_keeper()
    assert check(host).returncode == 0
    assert check(host, "--expect-shared", "1%").returncode == 1
    worker = host.worker(sim={"no_vmm": 1}, model="odd")
    worker.share(WEIGHTS)
    host.wait_row(worker, state="private")
    probe = check(host)
    assert probe.returncode == 1 and "VMM" in probe.stderr and str(worker.pid) in probe.stderr
    assert "VMM" in host.cli("status").stdout
    commit = host.cli("commit", check=False)
    assert commit.returncode == 1 and "VMM" in commit.stderr


def test_expect_shared_counts_weights_and_not_caches(host):
    worker = host.replica(WEIGHTS, model="chat")
    worker.fill(worker.allocate(2 * EXTENT), EXTENT, 0)
    wait_until(lambda: host.row(worker)["gpus"][0]["private_bytes"] == 2 * EXTENT, "the ledger")
    assert check(host, "--expect-shared", "100%").returncode == 0
    other = host.replica(Weights(EXTENT, seed=3), model="other")
    rewrite_half(host, other)
    assert "50.0% and not 90%" in check(host, "--expect-shared", "90%").stderr
    assert check(host, "--expect-shared", "0.5").returncode == 0
    assert check(host, "--expect-shared", "90%", "--model", "chat").returncode == 0
    assert check(host, "--model", "absent").returncode == 1


def test_watch_goes_on_through_a_keepers_start(host):
    watch = host.start_cli("status", "--json", "--watch=50ms")

    def keepers_seen():
        lines = watch.stdout.split("\n")[:-1]
        return {json.loads(line)["keeper"]["running"] for line in lines}

    wait_until(keepers_seen, "the first line")
    host.start_keeper()
    wait_until(lambda: keepers_seen() == {False, True}, "the keeper to show")


def test_a_keeper_that_hangs_is_reported_along_with_the_ledger(host):
    host.start_keeper()
    worker = host.replica(WEIGHTS)
    host.keeper().signal(signal.SIGSTOP)
    status = host.cli("status", check=False)
    assert status.returncode == 1 and "did not answer" in status.stderr
    assert "keeper: no answer" in status.stdout and str(worker.pid) in status.stdout


def test_commit_shares_a_model_that_is_too_small_to_be_shared_by_itself(host):
    worker = host.worker()
    worker.load(Weights(8 * MIB))
    host.wait_row(worker, state="private", trouble=None)
    assert (check(host).returncode, check(host, "--expect-shared", "1%").returncode) == (0, 1)
    assert host.cli("commit").stdout == f"process {worker.pid} shares 0.01 GiB\n"


def test_commit_gives_up_on_a_process_that_is_stopped(host):
    worker = host.replica(WEIGHTS)
    host.wait_row(worker, state="ready")
    worker.signal(signal.SIGSTOP)
    worker.wait_stopped()
    commit = host.cli("commit", "--timeout", 0.3, check=False)
    assert commit.returncode == 1 and str(worker.pid) in commit.stderr


def test_a_model_is_picked_by_its_path_or_its_listed_name(host):
    file, link = host.root / "chat.gguf", host.root / "latest"
    waiting = host.start_cli("wait", "--model", link)
    file.touch()
    os.truncate(file, 16 * MIB)
    link.symlink_to(file)
    host.leave_idle(WEIGHTS, arguments=["-m", file])
    assert waiting.wait() == 0
    host.cli("wait", "--model", "chat.gguf", "--timeout", 0)
    assert "no model other.gguf" in host.cli("evict", "--model", "other.gguf").stdout
    elsewhere = host.cli("evict", "--model", link, "--gpu", "GPU-11111111" + "-1111" * 4 + "1" * 8)
    assert "on that GPU" in elsewhere.stdout
    assert host.cli("evict", "--model", link).stdout == "evicted 0.06 GiB\n"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("status --json --prometheus", 2),
        ("status --expect-shared 90%", 2),
        ("status --check --expect-shared 90", 2),
        ("status extra", 2),
        ("wait --timeout soon", 2),
        ("evict --gpu first", 2),
        ("evict --gpu GPU-00000000-0000-0000-0000-000000000000", 2),
        ("evict --gpu 99", 1),
        ("evict --model=", 2),
        ("keep --max-idle lots", 2),
        ("keep --max-idle 40", 2),
        ("keep --min-free 8", 2),
        ("keep --group no-such-group", 2),
        ("commit", 1),
        ("evict", 0),
    ],
)
def test_bad_input_is_refused_and_nothing_is_created(host, words, status):
    process = host.cli(*words.split(), check=False)
    assert process.returncode == status and bool(process.stderr) == bool(status)
    assert not host.directory.exists()


def test_keep_does_not_open_a_directory_of_other_files_to_a_group(host):
    before = host.root.stat().st_mode
    process = host.cli("keep", "--group", os.getegid(), dir=host.root, check=False)
    assert process.returncode == 1 and "holds other files" in process.stderr
    assert host.root.stat().st_mode == before and not (host.root / "lock").exists()


def test_a_check_fails_if_the_keeper_does_not_say_who_holds_what(host):
    welcome = struct.pack("QQqQ32s", 1, 1, 1, 0, b"0.0.0")
    host.directory.mkdir(0o700)
    with wire.new_socket() as listener:
        listener.bind(str(host.directory / "keeper.sock"))
        listener.listen()
        check = host.start_cli("status", "--check")
        with listener.accept()[0] as connection:
            while data := connection.recv(wire.LARGEST_MESSAGE):
                kind = wire.Message.parse(data).kind
                status = wire.Status.EXHAUSTED if kind == wire.Kind.LIST_HOLDERS else wire.Status.OK
                body = welcome if kind == wire.Kind.HELLO else b""
                connection.send(bytes(wire.Message(kind, body, status=status)))
    assert check.wait() == 1 and "out of memory" in check.stderr
