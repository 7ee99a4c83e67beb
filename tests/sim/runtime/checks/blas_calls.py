"""Calls cuBLAS in a worker, on matrices given as lists of rows."""

import ctypes
import random
import struct

from stand_ins import call

F32, F64, F16, I8, BF16 = 0, 1, 2, 3, 14  # cudaDataType
COMPUTE = {F16: 64, F32: 68, F64: 70}
FORMATS = {F16: "e", F32: "f", F64: "d"}
GAP = 99.0  # fills what lies between columns


def encode(kind, values):
    if kind != BF16:
        return struct.pack(f"{len(values)}{FORMATS[kind]}", *values)
    words = struct.unpack(f"{len(values)}I", encode(F32, values))
    return struct.pack(f"{len(values)}H", *(round(word / 65536) for word in words))


def decode(kind, data):
    if kind == BF16:
        return decode(F32, b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)))
    return [value for (value,) in struct.iter_unpack(FORMATS[kind], data)]


def transposed(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def rounded(kind, rows):
    return [decode(kind, encode(kind, row)) for row in rows]


def matrix(rows, columns):
    """Quarters, whose sums are exact in f32 in any order."""
    return [[random.randint(-8, 8) / 4 for _ in range(columns)] for _ in range(rows)]


def reference(a, b, c, alpha, beta):
    columns = transposed(b)
    return [
        [
            alpha * sum(x * y for x, y in zip(row, column, strict=True)) + beta * old
            for column, old in zip(columns, old_row, strict=True)
        ]
        for row, old_row in zip(a, c, strict=True)
    ]


def put(gpu, data):
    address = gpu.allocate(len(data))
    gpu.write(address, data)
    gpu.synchronize()
    return address


class Stored:
    """Matrices of one shape on the device, by columns, with a gap after each column."""

    def __init__(self, gpu, kind, matrices, transpose=False):
        sets = [rows if transpose else transposed(rows) for rows in matrices]
        self.gpu, self.kind, self.count = gpu, kind, len(sets)
        self.rows, self.columns = len(sets[0][0]), len(sets[0])
        self.leading = self.rows + 1
        self.stride = self.leading * self.columns
        data = encode(kind, [x for columns in sets for column in columns for x in (*column, GAP)])
        self.address, self.size = put(gpu, data), len(data)

    def arguments(self, symbol):
        address = self.address
        if "Batched" in symbol and "Strided" not in symbol:
            addresses = range(address, address + self.size, self.size // self.count)
            address = put(self.gpu, struct.pack(f"{self.count}Q", *addresses))
        kind = [self.kind] if symbol.endswith("Ex") else []
        return [address, *kind, self.leading, *([self.stride] if "Strided" in symbol else [])]

    def fetch(self):
        self.gpu.synchronize()
        values = decode(self.kind, self.gpu.read(self.address, self.size))
        columns = [values[at : at + self.leading] for at in range(0, len(values), self.leading)]
        assert all(column.pop() == GAP for column in columns)
        starts = range(0, len(columns), self.columns)
        return [transposed(columns[at : at + self.columns]) for at in starts]


def create(symbol, *arguments):
    made = ctypes.c_uint64()
    assert call(symbol, ctypes.byref(made), *arguments) == 0
    return made.value


def blas(gpu, symbol, *arguments):
    return call(symbol, *arguments)


def new_handle(gpu):
    return create("cublasCreate_v2")


def gemm(gpu, symbol, kinds, transposes, a, b, c, alpha, beta, on_device=False):
    """`kinds` are those of the inputs, the output and the scalars. Returns C's matrices."""
    inputs, output, scale = kinds
    handle = new_handle(gpu)
    scalars = [encode(scale, [value]) for value in (alpha, beta)]
    if on_device:
        assert call("cublasSetPointerMode_v2", handle, 1) == 0
        scalars = [put(gpu, scalar) for scalar in scalars]
    shape = len(c[0]), len(c[0][0]), len(b[0])
    a, b = (Stored(gpu, inputs, *given) for given in zip((a, b), transposes, strict=True))
    c = Stored(gpu, output, c)
    arguments = [scalars[0], *a.arguments(symbol), *b.arguments(symbol), scalars[1]]
    arguments += c.arguments(symbol) + ([c.count] if "Batched" in symbol else [])
    arguments += [COMPUTE[scale], 0] if symbol.startswith("cublasGemm") else []
    assert call(symbol, handle, *transposes, *shape, *arguments) == 0
    return c.fetch()


def transpose_scaled(gpu, symbol, kind, a, alpha):
    """Through geam, which gets its output as B too."""
    a, c = Stored(gpu, kind, [a]), Stored(gpu, kind, [transposed(a)])
    arguments = [encode(kind, [alpha]), *a.arguments(symbol), encode(kind, [0])]
    arguments += 2 * c.arguments(symbol)
    assert call(symbol, new_handle(gpu), 1, 0, c.rows, c.columns, *arguments) == 0
    return c.fetch()[0]


def set_attribute(kind, target, attribute, form, value):
    data = struct.pack(form, value)
    assert call(f"cublasLt{kind}SetAttribute", target, attribute, data, len(data)) == 0


def lt_layout(stored, by_rows):
    shape = (stored.columns, stored.rows) if by_rows else (stored.rows, stored.columns)
    layout = create("cublasLtMatrixLayoutCreate", stored.kind, *shape, stored.leading)
    for attribute in ((1, "i", by_rows), (5, "i", stored.count), (6, "q", stored.stride)):
        set_attribute("MatrixLayout", layout, *attribute)
    return layout


def lt_matmul(gpu, kind, epilogue, a, b, c, bias):
    """D = epilogue(A B / 8 + 2 C), with A stored transposed and B by rows. Returns (status, D)."""
    matmul = create("cublasLtMatmulDescCreate", COMPUTE[F32], F32)
    for attribute in ((3, "i", 1), (7, "I", epilogue), (8, "Q", put(gpu, encode(kind, bias)))):
        set_attribute("MatmulDesc", matmul, *attribute)
    stored = [Stored(gpu, kind, sets, sets is not c) for sets in (a, b, c, c)]
    a, b, c, d = ((each.address, lt_layout(each, each is stored[1])) for each in stored)
    operands = (encode(F32, [1 / 8]), *a, *b, encode(F32, [2]), *c, *d)
    workspace = gpu.allocate(1 << 16), 1 << 16
    status = call("cublasLtMatmul", create("cublasLtCreate"), matmul, *operands, 0, *workspace, 0)
    return status, stored[3].fetch()
