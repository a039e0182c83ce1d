"""Products of a few rows with constant weights, from ONNX files, beside a plain copy and cuBLAS on the same GPU.

    python bench/rows.py [--rows 1,2,4,8] [--shape 4096x14336] [--cases f16,nbits32] [--json out.json] [--tiny]

A time is the sum of a call's kernel durations, as CUPTI reports them, over copies of the weights that together exceed
the L2 cache. `copy` is a streaming kernel that moves as many bytes as the stored weights have, and `share` is its time
over ours. `cublas` is PyTorch's product with the weights in f16. `fused` is forced, and `chosen` says what a call takes
when left to itself. Each result is held against float64. `--tiny` tries the program on the CPU.
"""

import argparse
import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dimfuse
import onnx
import torch
from compare import copy_time, gpu_time
from onnx import TensorProto, helper

ROTATED_BYTES = 200e6
TOLERANCE = 2e-3  # of the error's norm, as a share of the result's


@dataclass
class Case:
    nodes: list[onnx.NodeProto]
    constants: list[TensorProto]
    weights: torch.Tensor  # [K, N] in f16, in the layout of the file


def constant(name: str, values: torch.Tensor, dtype: int, shape: list[int] | None = None) -> TensorProto:
    return TensorProto(name=name, data_type=dtype, dims=shape or values.shape, raw_data=values.cpu().numpy().tobytes())


def packed(codes: torch.Tensor) -> torch.Tensor:
    return codes[..., ::2] | codes[..., 1::2] << 4


def plain(depth: int, width: int, transposed: bool) -> Case:
    stored = (torch.randn((width, depth) if transposed else (depth, width)) / math.sqrt(depth)).half()
    node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=int(transposed))
    return Case([node], [constant("w", stored, TensorProto.FLOAT16)], stored.T if transposed else stored)


def nbits(depth: int, width: int, block: int, has_zeros: bool = False) -> Case:
    codes = torch.randint(16, (width, depth // block, block), dtype=torch.uint8)
    scales = (torch.rand(width, depth // block, 1) / math.sqrt(depth)).half()
    zeros = torch.randint(16, scales.shape, dtype=torch.uint8)
    constants = [constant("w", packed(codes), TensorProto.UINT8), constant("s", scales.flatten(), TensorProto.FLOAT16)]
    if has_zeros:
        constants.append(constant("z", packed(zeros.flatten()), TensorProto.UINT8))
    names = ["x", *(tensor.name for tensor in constants)]
    node = helper.make_node("MatMulNBits", names, ["y"], domain="com.microsoft", K=depth, N=width, block_size=block)
    return Case([node], constants, ((codes.half() - (zeros if has_zeros else 8)) * scales).flatten(1).T)


def dequantized(depth: int, width: int, block: int) -> Case:
    codes = torch.randint(-8, 8, (depth // block, block, width), dtype=torch.int8)
    scales = (torch.rand(depth // block, 1, width) / math.sqrt(depth)).half()
    constants = [
        constant("w", packed(codes.view(torch.uint8) & 15), TensorProto.INT4, [depth, width]),
        constant("s", scales[:, 0], TensorProto.FLOAT16),
    ]
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s"], ["d"], axis=0, block_size=block),
        helper.make_node("MatMul", ["x", "d"], ["y"]),
    ]
    return Case(nodes, constants, (codes.half() * scales).flatten(0, 1))


CASES: dict[str, Callable[[int, int], Case]] = {
    "f16": lambda k, n: plain(k, n, False),
    "f16_transposed": lambda k, n: plain(k, n, True),
    "nbits32": lambda k, n: nbits(k, n, 32),
    "dequantize32": lambda k, n: dequantized(k, n, 32),
    "nbits128_zeros": lambda k, n: nbits(k, n, 128, True),
    "dequantize128": lambda k, n: dequantized(k, n, 128),
}


def plan_of(case: Case) -> dimfuse.Plan:
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT16, ["T", size])
        for name, size in zip("xy", case.weights.shape, strict=True)
    )
    graph = helper.make_graph(case.nodes, "rows", [x], [y], case.constants)
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return dimfuse.load(helper.make_model(graph, opset_imports=versions)).plan()


def measure(case: Case, counts: list[int]) -> list[dict[str, Any]]:
    plan, device = plan_of(case), case.weights.device.type
    stored_bytes = sum(len(tensor.raw_data) for tensor in case.constants)
    copies = max(3, min(64, math.ceil(ROTATED_BYTES / stored_bytes))) if device == "cuda" else 1
    ours = [plan.compile(device, most_fused_rows=max(counts)) for _ in range(copies)]
    theirs = [case.weights.clone() for _ in range(copies)]
    floor = copy_time(stored_bytes, copies) if device == "cuda" else 0
    rows = []
    for count in counts:
        x = torch.randn(count, len(case.weights)).half()
        expected = x.double() @ case.weights.double()
        error = (ours[0](x) - expected).norm() / expected.norm()
        row: dict[str, Any] = {"rows": count, "right": bool(error <= TOLERANCE)}
        if device == "cuda":
            fused = gpu_time(lambda run, x: run(x), [(run, x) for run in ours])[0]
            row |= {"fused": fused, "cublas": gpu_time(torch.mm, [(x, w) for w in theirs])[0]}
            row |= {"copy": floor, "share": floor / fused}
            row["chosen"] = "fused" if plan.compile(device).kernels(T=count) else "cublas"
            row["variant"] = ours[0].kernels(T=count)[0].variant.partition(" index")[0]
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", default="1,2,4,8")
    parser.add_argument("--shape", default="4096x14336", help="the weights', as K x N")
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--json")
    args = parser.parse_args()
    depth, width = (256, 32) if args.tiny else map(int, args.shape.split("x"))
    results = {}
    with torch.device("cpu" if args.tiny else "cuda"):
        for name in args.cases.split(","):
            results[name] = measure(CASES[name](depth, width), [int(count) for count in args.rows.split(",")])
            for row in results[name]:
                words = (f"{key} {round(it, 2) if isinstance(it, float) else it}" for key, it in row.items())
                print(f"{name:15}", *words, sep="  ", flush=True)
    if args.json:
        Path(args.json).write_text(json.dumps(results))
    sys.exit(not all(row["right"] for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
