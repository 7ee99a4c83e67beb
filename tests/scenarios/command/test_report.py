"""`weightpool report` on traces that are written here. test_trace.py has the library's own."""

import gzip
import json
import re

import pytest
from harness import COMMAND, GIB, KIB, MIB, PAGE

BASE = 1 << 40
SECOND = 1_000_000


class Trace:
    def __init__(self, pid=7, model="chat", **more):
        self.lines, self.pid, self.time = [], pid, 10 * SECOND
        fields = {"process": "0", "mode": "trace", "model": model, "command": "serve"}
        self.add("start", version=1, **fields, **more)
        self.add("gpu", gpu=0, uuid="GPU-0", total_bytes=GIB, page_size=PAGE)

    def add(self, event, **fields):
        self.time += 1
        common = {"time": self.time, "pid": self.pid, "thread": self.pid, "event": event}
        self.lines.append(json.dumps(common | fields) + "\n")
        return self

    def alloc(self, size, at=0, kind="device", **more):
        return self.add("alloc", gpu=0, address=BASE + at, size=size, kind=kind, **more)

    def copy(self, size, at=0, kind="upload", **more):
        return self.add("copy", gpu=0, address=BASE + at, size=size, kind=kind, **more)

    def load(self, size, at=0):
        return self.alloc(size, at).copy(size, at)

    def __str__(self):
        return "".join(self.lines)


def report(host, content, *flags, **options):
    path = host.root / "trace.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else str(content).encode())
    return host.cli("report", path, *flags, **options)


def predicted(host, trace):
    """(shareable MiB, MiB by reason)"""
    (row,) = json.loads(report(host, trace, "--json").stdout)["processes"]
    assert row["shareable_bytes"] + sum(row["unshared"].values()) == row["allocated_bytes"]
    return row["shareable_bytes"] / MIB, {k: size / MIB for k, size in row["unshared"].items()}


def test_each_kind_of_memory_gets_its_reason(host):
    trace = Trace().alloc(64 * MIB).copy(41 * MIB).copy(64 * MIB, kind="read")
    trace.copy(8, at=PAGE).copy(8, at=2 * PAGE, kind="write").copy(4 * MIB, 60 * MIB, "fill")
    trace.alloc(MIB, GIB).alloc(8 * MIB, 2 * GIB, "managed").alloc(2 * MIB, 3 * GIB, "vmm")
    trace.alloc(GIB, 4 * GIB, error="CUDA_ERROR_OUT_OF_MEMORY").copy(8, error="CUDA_ERROR_UNKNOWN")
    reasons = {"not_uploaded": 18, "partly_uploaded": 2, "rewritten": 8, "own_mappings": 2}
    assert predicted(host, trace) == (36, reasons | {"managed": 8, "small_allocations": 1})


@pytest.mark.parametrize(
    ("gap", "fill", "shareable"),
    [(4 * KIB - 1, False, 64), (4 * KIB, False, 62), (4 * KIB, True, 64), (64 * KIB, True, 62)],
)
def test_gaps_and_padding(host, gap, fill, shareable):
    size = 62 * MIB + 100
    trace = Trace().alloc(size).copy(size - MIB - gap, at=MIB + gap)
    if fill:
        trace.copy(gap, MIB, "fill")
    assert predicted(host, trace.copy(MIB))[0] == shareable


@pytest.mark.parametrize(
    ("bursts", "expected"),
    [([20], (0, {"small": 20})), ([20, 20], (40, {})), ([40, 20], (40, {"small": 20}))],
)
def test_small_bursts_are_shared_only_once_they_add_up(host, bursts, expected):
    trace = Trace()
    for index, size in enumerate(bursts):
        trace.load(size * MIB, index * GIB).time += 10 * SECOND
    assert predicted(host, trace) == expected


def test_stream_ordered_memory_counts_in_a_later_load_too(host):
    trace = Trace()
    for at in (0, GIB):
        trace.alloc(32 * MIB, at, "stream_ordered").copy(32 * MIB, at).time += 10 * SECOND
    trace.alloc(8 * MIB, 2 * GIB, "stream_ordered", backing="driver").copy(8 * MIB, 2 * GIB)
    assert predicted(host, trace) == (64, {"stream_ordered": 8})


@pytest.mark.parametrize(
    ("count", "pieces", "expected"),
    [(50, 1, (48, {})), (20, 1, (0, {"small": 18})), (50, 2, (0, {"small_allocations": 50}))],
)
def test_small_allocations_count_once_single_uploads_have_filled_a_series(
    host, count, pieces, expected
):
    trace = Trace()
    for at in range(0, count * GIB, GIB):
        trace.alloc(MIB, at)
        for piece in range(pieces):
            trace.copy(MIB // pieces, at + piece * MIB // pieces)
    shareable, reasons = expected
    assert predicted(host, trace) == (shareable, {"small_allocations": 2} | reasons)


def test_own_mappings_count_by_their_pages_and_their_handles_not_again(host):
    trace, piece = Trace(), 20 * MIB
    for index, size in enumerate([piece, piece, piece, 2 * MIB]):
        trace.alloc(size, GIB + index, "vmm")
        trace.add("map", gpu=0, address=BASE + index * piece, size=size)
    trace.copy(50 * MIB, at=2 * MIB)
    trace.add("unmap", address=BASE, size=3 * piece).copy(60 * MIB)
    assert predicted(host, trace) == (50, {"not_uploaded": 10, "own_mappings": 2})


def test_weights_that_kernels_made_count_where_the_trace_has_found_them(host):
    trace = Trace().alloc(64 * MIB).copy(8 * MIB, kind="fill")
    assert predicted(host, trace) == (0, {"not_uploaded": 56, "rewritten": 8})
    assert "Not predicted:" in report(host, trace).stdout
    trace.add("found", gpu=0, address=BASE + 4 * MIB, size=40 * MIB)
    assert predicted(host, trace) == (40, {"not_uploaded": 20, "rewritten": 4})
    assert "It found 40 MiB of weights that kernels made" in report(host, trace).stdout


def test_a_cache_beside_uploaded_weights_gets_no_advice(host):
    trace = Trace().load(64 * MIB).alloc(256 * MIB, GIB).alloc(256 * MIB, 2 * GIB)
    text = report(host, trace.copy(256 * MIB, 2 * GIB, "fill")).stdout
    assert "256 MiB was never uploaded" in text and "256 MiB was filled" in text
    assert "if these are weights" not in text and "went on" not in text


@pytest.mark.parametrize(
    ("pytorch", "advice"), [(True, "a few requests will show"), (False, "weightpool_mark_weights")]
)
def test_memory_that_can_only_hold_the_weights_gets_its_engines_advice(host, pytorch, advice):
    assert advice in report(host, Trace(pytorch=pytorch).alloc(64 * MIB)).stdout


def test_uploads_that_kernels_converted_give_way_to_the_weights_that_were_found(host):
    trace = Trace().load(128 * MIB).alloc(64 * MIB, GIB).add("free", address=BASE).alloc(MIB)
    assert "the saving is not predicted" in report(host, trace).stdout
    trace.add("found", gpu=0, address=BASE + GIB, size=64 * MIB)
    assert predicted(host, trace) == (64, {"small_allocations": 1})
    assert "the saving is not predicted" not in report(host, trace).stdout
    trace.load(32 * MIB, 2 * GIB).add("settle", gpu=0, shared_bytes=64 * MIB, duration=1)
    assert predicted(host, trace) == (64, {"reused": 32, "small_allocations": 1})


def test_the_moment_with_the_most_to_share_counts(host):
    trace = Trace().load(32 * MIB).add("free", address=BASE).load(64 * MIB).alloc(8 * MIB, GIB)
    trace.add("free", address=BASE + GIB).add("free", address=BASE).alloc(GIB)
    assert predicted(host, trace) == (64, {"not_uploaded": 8})


def test_the_summary_fits_a_screen_however_many_replicas_were_traced(host):
    traces = [Trace(pid, "chat\x1b[2J").alloc(400 * MIB).copy(300 * MIB) for pid in range(1, 9)]
    for trace in traces:
        for index in range(1, 21):
            trace.alloc(4 * MIB, index * GIB)
    mixed = "".join("".join(lines) for lines in zip(*(t.lines for t in traces), strict=True))
    text = report(host, mixed).stdout
    assert len(text.splitlines()) <= 24
    assert "chat\\x1b[2J on GPU 0, process 1 and 7 more" in text
    assert "300 MiB of 480 MiB is shareable (62.5%)" in text
    assert f"400 MiB [{'#' * 30}{'.' * 10}]  75%" in text
    assert re.search(r"\n +2 +960 MiB +660 MiB +300 MiB\n", text)
    assert re.search(r"\n +5 .*over the GPU's 1.00 GiB", report(host, mixed, "--replicas=5").stdout)


def test_a_pid_may_come_again_in_one_file_or_in_another(host):
    (host.root / "other").write_text(str(Trace().load(96 * MIB)))
    restarted = f"{Trace().load(32 * MIB)}{Trace().load(64 * MIB)}"
    rows = json.loads(report(host, restarted, "other", "--json").stdout)["processes"]
    assert [row["shareable_bytes"] // MIB for row in rows] == [32, 64, 96]


def test_a_trace_that_went_through_windows_reads_the_same(host):
    text = str(Trace().load(32 * MIB).add("event_of_a_later_version", novel=[1]))
    assert predicted(host, "\ufeff" + text.replace("\n", " \r\n\r\n").rstrip()) == (32, {})


def test_a_cut_trace_names_the_line_and_uses_the_rest(host):
    process = report(host, str(Trace().load(32 * MIB).alloc(GIB, GIB))[:-20], check=False)
    assert process.returncode == 1 and "trace.jsonl:5: the trace is cut" in process.stderr
    assert "32 MiB of 32 MiB" in process.stdout


@pytest.mark.parametrize("missing", [1, 2, 5, 20, 60])
@pytest.mark.parametrize("between", ["", "\r\n"])
def test_a_cut_line_costs_nothing_of_the_run_that_was_appended_to_it(host, missing, between):
    cut = str(Trace().load(32 * MIB).alloc(GIB, GIB))[:-missing]
    process = report(host, f"{cut}{between}{Trace(8).load(64 * MIB)}", "--json", check=False)
    rows = json.loads(process.stdout)["processes"]
    assert [row["shareable_bytes"] // MIB for row in rows] == [32, 64]
    assert process.returncode == ("trace.jsonl:5: the trace is cut" in process.stderr)
    assert process.returncode == (missing > 1)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", " is empty"),
        ("time,pid\n1,2\n", ":1: this is not"),
        ('{"level": "info"}\n', ":1: this is not"),
        (b"\0" * 100_000, ":1: this is not"),
        (gzip.compress(b"{}", mtime=0), ":1: the file is compressed"),
        (str(Trace()).encode("utf-16"), ":1: the file is in UTF-16"),
        (f"{Trace()}loading model...\n", ":3: this is not"),
        (str(Trace()).replace('"version": 1', '"version": 2'), ":1: the trace has version 2"),
        ("".join(Trace().load(GIB).lines[2:]), ":1: process 7 has no start"),
        (Trace().alloc("64"), ':3: the alloc event needs "size"'),
        (Trace().alloc(-1), ':3: the alloc event needs "size"'),
        (Trace().copy(8, kind="Upload"), ':3: "Upload" is no kind of copy'),
        (str(Trace()).replace("\n", "\r"), ":1: this is not"),
        (Trace().alloc(1 << 62), ":3: no GPU has room"),
        (Trace().add("gpu", gpu=0, total_bytes=1, page_size=3), ":3: 3 is no page size"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith((":", " ")) else "",
)
def test_a_foreign_file_is_refused_with_its_line(host, content, said):
    process = report(host, content, check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "trace.jsonl" + said in process.stderr


def test_the_timeline_has_spans_instants_and_names(host):
    trace = Trace(model='"chat"').load(32 * MIB)
    trace.add("settle", gpu=0, shared_bytes=32 * MIB, private_bytes=0, duration=500)
    events = json.loads(report(host, trace, "--chrome").stdout)["traceEvents"]
    phases = {event["name"]: event["ph"] for event in events}
    assert (
        phases.items() >= {"process_name": "M", "upload": "i", "settle": "X", "GPU 0": "C"}.items()
    )
    assert events[0]["args"]["name"] == '"chat" (pid 7)'
    (span,) = (event for event in events if event["ph"] == "X")
    assert (span["ts"] + span["dur"], span["dur"], span["pid"]) == (trace.time, 500, 7)


@pytest.mark.slow
def test_a_trace_much_larger_than_the_memory_allowed(host):
    head, churn = Trace().load(64 * MIB), Trace()
    churn.alloc(8 * MIB, GIB).copy(100, GIB).add("lookup", symbol="x" * 900)
    churn.add("free", address=BASE + GIB)
    path, block = host.root / "large.jsonl", "".join(churn.lines[2:])
    path.write_text(str(head) + block * (96 * MIB // len(block)))
    limited = ["prlimit", f"--as={24 * MIB}", COMMAND, "report", "--json", path]
    (row,) = json.loads(host.run(*limited, preload=False, timeout=100).stdout)["processes"]
    assert (row["shareable_bytes"], row["allocated_bytes"]) == (64 * MIB, 72 * MIB)
