"""Write an ONNX model of random f32 layers, whose matrices take 1 to 16 MiB each.

It has only matrix products, which the simulator can compute: ONNX Runtime's kernels have no PTX.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTHS = [512] + 3 * [2048, 2048, 1536, 1024, 768, 512, 512]


def row_of(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    random = np.random.default_rng(1)
    nodes, weights = [], []
    for layer, (rows, columns) in enumerate(pairwise(WIDTHS)):
        values = random.normal(0, rows**-0.5, (rows, columns)).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"]))
    ends = [row_of("x0", WIDTHS[0])], [row_of(f"x{len(WIDTHS) - 1}", WIDTHS[-1])]
    graph = helper.make_graph(nodes, "layers", *ends, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, parser.parse_args().output, format="protobuf")


if __name__ == "__main__":
    main()
