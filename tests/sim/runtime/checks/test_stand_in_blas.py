"""The stand-in cuBLAS: its products against plain Python, and its awkward kernels."""

import ctypes
import itertools
import math
import random
import struct

import pytest
from blas_calls import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    blas,
    decode,
    encode,
    gemm,
    lt_matmul,
    matrix,
    new_handle,
    put,
    reference,
    rounded,
    transpose_scaled,
)
from harness import MIB, PAGE, Result, fails_with
from stand_ins import call, launches, start

INVALID_VALUE, NOT_SUPPORTED = 7, 15
RELU, BIAS, GELU, AUXILIARY = 2, 4, 32, 128
ONE, ZERO = encode(F32, [1]), encode(F32, [0])
HALF, SINGLE, DOUBLE = (F16, F16, F16), (F32, F32, F32), (F64, F64, F64)


@pytest.fixture
def worker(host):
    random.seed(1)
    return start(host, execute=1)


def batch(count, m, n, k):
    return [[matrix(*shape) for _ in range(count)] for shape in ((m, k), (k, n), (m, n))]


def check_gemm(worker, symbol, kinds, transposes, shape, on_device=False):
    a, b, c = batch(3 if "Batched" in symbol else 1, *shape)
    expected = [rounded(kinds[1], reference(*each, 0.5, -2)) for each in zip(a, b, c, strict=True)]
    assert worker.run(gemm, symbol, kinds, transposes, a, b, c, 0.5, -2, on_device) == expected


def sgemm(worker, handle, a, b, c, m=4, n=1, k=4):
    arguments = (0, 0, m, n, k, ONE, a, m, b, k, ZERO, c, m)
    return worker.run(blas, "cublasSgemm_v2", handle, *arguments)


@pytest.mark.parametrize(
    "kinds",
    [HALF, SINGLE, DOUBLE, (F16, F16, F32), (F16, F32, F32), (BF16, BF16, F32), (BF16, F32, F32)],
)
def test_a_product_is_right_in_every_shape_and_transposition(worker, kinds):
    shapes = (1, 1, 1), (35, 1, 24), (19, 67, 13), (5, 3, 515)
    for shape, *transposes in itertools.product(shapes, (0, 1), (0, 1)):
        check_gemm(worker, "cublasGemmEx", kinds, transposes, shape)


@pytest.mark.parametrize(("symbol", "kind"), [("cublasSgeam", F32), ("cublasDgeam", F64)])
def test_geam_transposes(worker, symbol, kind):
    result = worker.run(transpose_scaled, symbol, kind, [[1, 2, 3], [4, 5, 6]], 2)
    assert result == [[2, 8], [4, 10], [6, 12]]


@pytest.mark.parametrize("on_device", [False, True])
def test_every_form_of_gemm_is_right_in_both_pointer_modes(worker, on_device):
    forms = {"cublasSgemmEx": (F16, F32, F32)}
    forms |= {f"cublasGemm{form}Ex": (BF16, BF16, F32) for form in ("Batched", "StridedBatched")}
    for letter, kinds, plain in (("H", HALF, ""), ("S", SINGLE, "_v2"), ("D", DOUBLE, "_v2")):
        forms |= {f"cublas{letter}gemm{end}": kinds for end in (plain, "Batched", "StridedBatched")}
    for (symbol, kinds), k in itertools.product(forms.items(), (9, 512)):
        check_gemm(worker, symbol, kinds, (1, 0), (3, 2, k), on_device)


def test_a_zero_scalar_leaves_its_operands_unread(worker):
    def scalar_product(a, c, alpha, beta):
        operands = [[[a]]], [[[1]]], [[[c]]]
        return worker.run(gemm, "cublasSgemm_v2", SINGLE, (0, 0), *operands, alpha, beta)

    assert scalar_product(3, math.nan, 1, 0) == [[[3]]]
    assert scalar_product(math.nan, 3, 0, 2) == [[[6]]]


@pytest.mark.parametrize("transpose", [0, 1])
def test_every_half_is_read_exactly_and_rounded_to_nearest_even(worker, transpose):
    halves = [x for x in decode(F16, struct.pack("65536H", *range(65536))) if not math.isnan(x)]
    column = [[x] for x in halves]
    operands = [column], [[[0.75]]], [[[0]] * len(halves)]
    result = worker.run(gemm, "cublasHgemm", HALF, (transpose, 0), *operands, 1, 0)
    assert result == [rounded(F16, [[0.75 * x] for x in halves])]


def test_a_column_has_the_same_bits_alone_and_in_a_batch(worker):
    a, b = (
        [[random.random() for _ in range(n)] for _ in range(m)] for m, n in ((5, 600), (600, 9))
    )

    def first_column(n):
        operands = [a], [[row[:n] for row in b]], [[[0] * n] * 5]
        (c,) = worker.run(gemm, "cublasSgemm_v2", SINGLE, (1, 0), *operands, 1, 0)
        return [row[0] for row in c]

    assert first_column(1) == first_column(9)
    assert first_column(1) == pytest.approx(
        [x for x, *_ in reference(a, b, [[0] * 9] * 5, 1, 0)], 1e-5
    )


def dot_to_host(gpu, handle, x, y):
    result = ctypes.c_float()
    assert call("cublasSdot_v2", handle, 2, x, 2, y, -1, ctypes.byref(result)) == 0
    return result.value


def test_vectors_may_have_any_step(worker):
    handle = worker.run(new_handle)
    a, x, y = (worker.run(put, encode(F32, row)) for row in ([1, 2, 3, 4], [10, 100], [1, 2, 3]))
    assert worker.run(dot_to_host, handle, a, x) == 1 * 100 + 3 * 10
    assert worker.run(blas, "cublasSgemv_v2", handle, 1, 2, 2, ONE, a, 2, x, -1, ONE, y, 2) == 0
    assert decode(F32, worker.read(y, 12)) == [1 + 120, 2, 3 + 340]
    assert worker.run(blas, "cublasSetPointerMode_v2", handle, 1) == 0
    assert worker.run(blas, "cublasDotEx", handle, 2, a, F32, 1, x, F32, 1, y, F32, F32) == 0
    assert decode(F32, worker.read(y, 4)) == [210]


@pytest.mark.parametrize("epilogue", [1, BIAS, RELU, RELU | BIAS, GELU, GELU | BIAS])
def test_an_epilogue_adds_the_bias_and_then_activates(worker, epilogue):
    def finish(x, bias):
        x += bias if epilogue & BIAS else 0
        if epilogue & GELU:
            return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return max(x, 0) if epilogue & RELU else x

    for k in (9, 512):
        (a, b, c), (bias,) = batch(2, 5, 3, k), matrix(1, 5)
        status, results = worker.run(lt_matmul, F32, epilogue, a, b, c, bias)
        assert status == 0
        for d, *operands in zip(results, a, b, c, strict=True):
            for row, sums, added in zip(d, reference(*operands, 1 / 8, 2), bias, strict=True):
                assert row == pytest.approx([finish(x, added) for x in sums])


def test_what_is_not_implemented_or_wrong_is_refused_by_name(worker):
    status, _ = worker.run(lt_matmul, F16, GELU | AUXILIARY, *batch(1, 1, 1, 1), [0])
    assert status == NOT_SUPPORTED
    assert "cublasLtMatmul with epilogue 160 is not implemented" in worker.stderr
    handle, at = worker.run(new_handle), worker.allocate(64)
    for leading, status in ((4, NOT_SUPPORTED), (3, INVALID_VALUE)):
        operands = (ONE, at, I8, leading, at, I8, 4, ZERO, at, F32, 4)
        assert worker.run(blas, "cublasSgemmEx", handle, 0, 0, 4, 4, 4, *operands) == status
    assert "cublasSgemmEx with the types A 3, B 3" in worker.stderr
    assert "cublasSgemmEx was given a bad operation or leading dimension" in worker.stderr


def test_a_captured_product_runs_at_each_replay(worker):
    handle, stream = worker.run(new_handle), worker.stream()
    a, b, c = (worker.run(put, encode(F32, [value] * 512)) for value in (1, 2, 0))
    assert worker.run(blas, "cublasSetStream_v2", handle, stream) == 0
    worker.begin_capture(stream)
    assert sgemm(worker, handle, a, b, c, 1, 1, 512) == 0
    executable = worker.instantiate(worker.end_capture(stream))
    assert decode(F32, worker.read(c, 4)) == [0]
    for value in (3, 5):
        worker.write(a, encode(F32, [value] * 512))
        worker.synchronize()
        worker.replay(executable, stream)
        worker.synchronize()
        assert decode(F32, worker.read(c, 4)) == [1024 * value]


def test_read_only_memory_may_be_an_input_but_no_output(worker):
    fixed = worker.get("cuMemAddressReserve", PAGE, 0, 0, 0)
    memory = worker.get("cuMemCreate", PAGE, struct.pack("iiiiQQ", 1, 0, 1, 0, 0, 0), 0)
    worker.call("cuMemMap", fixed, PAGE, 0, memory, 0)
    worker.call("cuMemSetAccess", fixed, PAGE, struct.pack("iii", 1, 0, 1), 1)
    handle, free = worker.run(new_handle), worker.allocate(64)
    assert sgemm(worker, handle, fixed, fixed, free) == 0
    worker.synchronize()
    assert sgemm(worker, handle, free, free, fixed) == 0
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.synchronize()


@pytest.mark.parametrize("execute", [0, 1])
def test_the_kernels_are_hard_to_judge_from_their_arguments(host, execute):
    worker = start(host, execute=execute)
    handle = worker.run(new_handle)
    earlier, a, b, c, workspace = (worker.allocate(MIB) for _ in range(5))
    assert worker.run(blas, "cublasSetWorkspace_v2", handle, workspace, MIB) == 0
    assert sgemm(worker, handle, earlier, b, c) == 0
    for n, k in ((4, 4), (16, 4), (16, 512)):
        assert sgemm(worker, handle, a, b, c, 4, n, k) == 0
    worker.synchronize()
    names = [line["name"] for line in launches(host)]
    assert len(names) == 5
    assert len(set(names)) == 4
    _, second, direct, *staged = ([at["address"] for at in x["pointers"]] for x in launches(host))
    assert second.count(a) > 1
    assert earlier in second
    assert workspace not in direct
    assert all(workspace in pointers for pointers in staged)
