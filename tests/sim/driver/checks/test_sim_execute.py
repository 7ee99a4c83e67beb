"""Under CUSIM_EXECUTE a kernel runs its own PTX. tests/sim/ptx/checks has the instructions."""

import ctypes
import struct

import pytest
from harness import PAGE, Result, fails_with
from sim_calls import READ, bare, map_new, set_access

NO_BINARY_FOR_GPU = 209
INVALID_PTX, ASSERT, MISALIGNED_ADDRESS, LAUNCH_FAILED = 218, 710, 716, 719

MODULE = """.version 8.0
.target sm_80
.address_size 64
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d);
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.global .b8 format[9] = {37, 100, 32, 37, 46, 49, 102, 10}; // "%d %.1f\\n"
.global .b8 text[3] = {110, 111};                           // "no"
.visible .entry NAME(.param .u64 target) {
    .reg .b64 %target, %value;
    ld.param.u64 %target, [target];
    BODY
}
"""
INCREMENT = "ld.u64 %value, [%target]; add.u64 %value, %value, 1; st.u64 [%target], %value;"


def cubin_with(section, text):
    """An ELF file with that one section, besides the names."""
    names, start = b"\0" + section + b"\0", 64 + 2 * 64
    header = b"\x7fELF".ljust(40, b"\0") + struct.pack("Q12x2H", 64, 2, 0)
    rows = [(0, start, len(names)), (1, start + len(names), len(text))]
    table = b"".join(struct.pack("I20x2Q24x", *row) for row in rows)
    return header + table + names + text.replace(b"\n", b"\0")


def run_body(gpu, body, target, name="generated", in_section=None):
    """Launches one thread of a module whose text is gone by then, and waits for it."""
    image = MODULE.replace("NAME", name).replace("BODY", body).encode()
    text = ctypes.create_string_buffer(cubin_with(in_section, image) if in_section else image)
    module = gpu.get("cuModuleLoadData", text)
    ctypes.memset(text, 0, len(text))
    function = gpu.get("cuModuleGetFunction", module, name.encode())
    argument = ctypes.c_uint64(target)
    arguments = struct.pack("Q", ctypes.addressof(argument))
    gpu.call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0)
    gpu.synchronize()


def test_a_cubin_runs_only_by_the_ptx_that_it_keeps_for_debuggers(host):
    worker = bare(host, sim={"execute": 1})
    word = worker.allocate_pinned(8)
    worker.poke(word, 41)
    worker.run(run_body, INCREMENT, word, "generated", b".nv_debug_ptx_txt")
    assert worker.peek(word) == 42
    with fails_with(NO_BINARY_FOR_GPU):
        worker.run(run_body, INCREMENT, word, "generated", b".text.generated")


@pytest.mark.parametrize("execute", [0, 1])
def test_a_kernel_without_a_twin_runs_only_with_the_setting(host, execute):
    worker = bare(host, sim={"execute": execute or None})
    word = worker.allocate_pinned(8)
    worker.poke(word, 41)
    worker.run(run_body, INCREMENT, word)
    assert worker.peek(word) == 41 + execute


def test_a_twin_runs_in_place_of_the_ptx(host):
    worker = bare(host, sim={"execute": 1})
    word = worker.allocate_pinned(8)
    worker.poke(word, 1)
    worker.function("spin")  # loads the twins
    worker.run(run_body, "trap;", word, "spin")  # the twin waits for a word that is not zero
    assert host.driver_statistics(worker)["faults"] == 0


def test_a_read_only_page_can_be_read_and_a_store_to_it_is_error_700(host):
    worker = bare(host, sim={"execute": 1})
    address = worker.run(map_new, PAGE)
    worker.run(run_body, INCREMENT, address)
    worker.run(set_access, address, PAGE, READ)
    worker.run(run_body, "ld.u64 %value, [%target];", address)
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.run(run_body, INCREMENT, address)
    assert host.driver_statistics(worker)["faults"] == 1


def test_an_unknown_instruction_fails_the_launch_by_name_and_nothing_runs(host):
    worker = bare(host, sim={"execute": 1})
    word = worker.allocate_pinned(8)
    worker.poke(word, 0)
    with fails_with(INVALID_PTX):
        worker.run(run_body, INCREMENT + "wgmma.fence.sync.aligned;", word)
    assert "wgmma.fence.sync.aligned is not implemented, in kernel generated" in worker.stderr
    worker.run(run_body, INCREMENT, word)
    assert worker.peek(word) == 1


FAILED_ASSERTION = """.param .b64 words; .param .b32 line;
    mov.u64 %value, text; st.param.b64 [words], %value; st.param.b32 [line], 12;
    call __assertfail, (words, words, line, words);"""


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("trap;", LAUNCH_FAILED, "a trap stopped kernel generated"),
        ("ld.u64 %value, [%target+4];", MISALIGNED_ADDRESS, "a misaligned access"),
        (FAILED_ASSERTION, ASSERT, "no:12: no: Assertion `no` failed."),
    ],
    ids=["trap", "misaligned", "assertion"],
)
def test_a_kernel_that_stops_gives_a_sticky_error(host, body, error, message):
    worker = bare(host, sim={"execute": 1})
    with fails_with(error):
        worker.run(run_body, body, worker.allocate(16))
    with fails_with(error):
        worker.allocate(16)
    assert message in worker.stderr


def test_a_kernel_prints(host):
    worker = bare(host, sim={"execute": 1})
    body = """.param .b64 first; .param .b64 second; .param .b32 count;
        st.u32 [%target], -7; st.f64 [%target+8], 2.5;
        mov.u64 %value, format; st.param.b64 [first], %value; st.param.b64 [second], %target;
        call (count), vprintf, (first, second);"""
    worker.run(run_body, body, worker.allocate(16))
    assert "-7 2.5\n" in worker.stdout + worker.stderr
