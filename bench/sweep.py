"""Look for cliffs: time one compile of each graph over all row lengths, and on awkward tensors.

    python sweep.py --parts lengths --graphs softmax --dtypes bf16 --json sweep.json

`lengths` holds the bytes fixed, and takes powers of two, their neighbours, primes, and both sides of each length at
which the variant changes. `misaligned` starts tensors one element off a 16-byte boundary, and `huge` has more than
2^31 elements. A share is the time of a plain streaming kernel on as many bytes, over ours. Each result is checked.
"""

import argparse
import functools
import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import dimfuse
import torch

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
TOLERANCE = {"bf16": 1e-2, "f32": 1e-4}
PRIMES = (3, 11, 23, 37, 53, 97, 197, 389, 769, 1543, 3079, 6151, 12289, 24593, 49157, 98317, 196613, 393241, 786433)
LONGEST = 2**20
GRAIN = 8  # lengths that are multiples of this have whole vectors, so only thresholds tell them apart
HUGE_ELEMENTS = 2**31 + 2**24
CALLS, REPEATS = 4, 2
MOST_VARIANTS = 40
ONCE_READ_BYTES = 3.5e6  # a longer row must be read twice


@dataclass(frozen=True)
class Subject:
    """`inputs` and `output` name each tensor's axes: M rows of N."""

    inputs: tuple[str, ...]
    output: str
    build: Callable[..., dimfuse.Value]
    reference: Callable[..., Any]


SUBJECTS = {
    "softmax": Subject(("MN",), "MN", lambda x: x.softmax(), lambda x: x.softmax(-1)),
    "layer_norm": Subject(
        ("MN", "N", "N"),
        "MN",
        lambda x, w, b: x.layer_norm(-1, w, b),
        lambda x, w, b: torch.layer_norm(x, w.shape, w, b),
    ),
    "column_sum": Subject(("MN",), "N", lambda x: x.sum(0), lambda x: x.sum(0)),
    "row_sum": Subject(("MN",), "M", lambda x: x.sum(1), lambda x: x.sum(1)),
    "add": Subject(("MN", "MN"), "MN", lambda x, y: x + y, torch.add),
}
PARTS = {
    "lengths": ("softmax", "layer_norm", "column_sum"),
    "misaligned": ("add", "row_sum", "softmax"),
    "huge": ("add", "row_sum", "softmax"),
}


@dataclass(frozen=True)
class Point:
    part: str
    graph: str
    dtype: str
    rows: int
    length: int
    input_offset: int = 0
    output_offset: int = 0


@functools.cache
def executable(graph: str, dtype: str) -> dimfuse.Executable:
    built = dimfuse.Graph()
    inputs = [built.input(f"x{i}", dtype, list(axes)) for i, axes in enumerate(SUBJECTS[graph].inputs)]
    built.output("y", SUBJECTS[graph].build(*inputs))
    return built.plan().compile("cuda")


def variant(point: Point) -> str:
    kernels = executable(point.graph, point.dtype).kernels(M=point.rows, N=point.length)
    return " | ".join(dict.fromkeys(kernel.variant for kernel in kernels))


def sized(part: str, graph: str, dtype: str, total_bytes: float, length: int, *offsets: int) -> Point:
    matrices = [*SUBJECTS[graph].inputs, SUBJECTS[graph].output].count("MN")
    rows = max(1, round(total_bytes / (matrices * length * DTYPES[dtype].itemsize)))
    return Point(part, graph, dtype, rows, length, *offsets)


def thresholds(variant_at: Callable[[int], str], low: int, high: int) -> Iterator[int]:
    """Lengths on both sides of each change of variant between two multiples of GRAIN."""
    if variant_at(low) == variant_at(high):
        return
    if high - low == GRAIN:
        yield from (low, low + 1, high)
        return
    middle = (low + high) // (2 * GRAIN) * GRAIN
    yield from thresholds(variant_at, low, middle)
    yield from thresholds(variant_at, middle, high)


def points(part: str, graph: str, dtype: str, total_bytes: float) -> list[Point]:
    at = functools.partial(sized, part, graph, dtype, total_bytes)
    if part == "misaligned":
        return [at(4096, 1, 0), at(4096, 1, 1)]
    if part == "huge":
        return [Point(part, graph, dtype, HUGE_ELEMENTS // 4096, 4096)]
    powers = [2**exponent for exponent in range(LONGEST.bit_length())]
    lengths = {*PRIMES, *(power + step for power in powers for step in (-1, 0, 1))} - {0}
    variant_at = functools.cache(lambda length: variant(at(length)))
    for low, high in itertools.pairwise(power for power in powers if power >= GRAIN):
        found = sorted(set(thresholds(variant_at, low, high)))
        lengths.update(found[:: math.ceil(len(found) / 16) or 1])  # a choice that flickers is only sampled
    return [at(length) for length in sorted(lengths)]


@functools.cache
def memory(dtype: str, slot: int, capacity: int) -> Any:
    return torch.randn(capacity, dtype=DTYPES[dtype], device="cuda")


def tensors(point: Point) -> list[Any]:
    """The inputs and then the output, as views of memory that all points of about that size share."""
    subject, views = SUBJECTS[point.graph], []
    for slot, axes in enumerate([*subject.inputs, subject.output]):
        shape = [{"M": point.rows, "N": point.length}[axis] for axis in axes]
        is_output = slot == len(subject.inputs)
        start = point.output_offset if is_output else point.input_offset
        end = start + math.prod(shape)
        capacity = math.ceil(end / 2**26) * 2**26
        views.append(memory(point.dtype, -1 if is_output else slot, capacity)[start:end].view(shape))
    return views


def microseconds(call: Callable[[], Any]) -> float:
    """Each run starts behind a call, so that the GPU does not wait for the host."""
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / CALLS)
    return min(times)


@functools.cache
def floor_per_byte(megabytes: int) -> float:
    source, target = (torch.ones(megabytes * 10**6 // 8, device="cuda") for _ in range(2))
    return microseconds(lambda: torch.neg(source, out=target)) / (megabytes * 1e6)


def is_right(point: Point, inputs: list[Any], output: Any) -> bool:
    """Against float64, on the first and the last rows, or columns."""
    subject = SUBJECTS[point.graph]
    axis = subject.output[0]
    size = point.rows if axis == "M" else point.length
    picked = torch.tensor([*range(min(size, 8)), *range(max(size - 8, 0), size)], device=output.device)
    samples = [
        (tensor.index_select(axes.index(axis), picked) if axis in axes else tensor).double()
        for tensor, axes in zip([*inputs, output], [*subject.inputs, subject.output], strict=True)
    ]
    expected = subject.reference(*samples[:-1])
    return bool((samples[-1] - expected).norm() <= TOLERANCE[point.dtype] * expected.norm())


def target(point: Point) -> float:
    if point.length < 32:
        return 0
    return 0.6 if point.length * DTYPES[point.dtype].itemsize > ONCE_READ_BYTES else 0.7


def prepare(point: Point, views: list[Any]) -> None:
    executable(point.graph, point.dtype).prepare(*views[:-1], out=views[-1:])


def measure(point: Point) -> dict[str, Any]:
    *inputs, output = views = tensors(point)
    output.fill_(math.nan)
    us = microseconds(functools.partial(executable(point.graph, point.dtype), *inputs, out=[output]))
    total_bytes = sum(view.nbytes for view in views)
    share = total_bytes * floor_per_byte(max(1, round(total_bytes / 16e6)) * 16) / us
    right = is_right(point, inputs, output)
    aligned = not (point.input_offset or point.output_offset)
    figures = {"us": us, "share": share, "target": target(point), "right": right}
    return vars(point) | figures | {"variant": variant(point) if aligned else "misaligned"}


def summarise(rows: list[dict[str, Any]]) -> bool:
    """Prints one graph and type of one part, with each point that falls short, and says whether none does."""
    variants = len({row["variant"] for row in rows})
    shares = sorted(row["share"] for row in rows if row["target"])
    print(
        f"{rows[0]['part']:11}{rows[0]['graph']:11}{rows[0]['dtype']:5}{len(rows):4} points{variants:4} variants"
        f"   least {shares[0]:.2f}   median {shares[len(shares) // 2]:.2f}",
        flush=True,
    )
    short = [row for row in rows if not row["right"] or row["share"] < row["target"]]
    for row in short:
        verdict = f"{row['share']:.2f}" if row["right"] else "WRONG"
        print("    {rows}x{length} +{input_offset} +{output_offset}:".format(**row), verdict, row["variant"])
    return not short and variants <= MOST_VARIANTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--graphs", default=",".join(SUBJECTS))
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    parser.add_argument("--megabytes", type=float, default=256, help="read and written by each call")
    parser.add_argument("--json", help="file for every figure")
    args = parser.parse_args()
    series = [
        points(part, graph, dtype, args.megabytes * 2**20)
        for part in args.parts.split(",")
        for dtype in args.dtypes.split(",")
        for graph in PARTS[part]
        if graph in args.graphs.split(",")
    ]
    distinct = {
        (each.graph, each.dtype, variant(each), each.input_offset, each.output_offset): each
        for each in itertools.chain(*series)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(prepare, distinct.values(), map(tensors, distinct.values())))
    rows: list[dict[str, Any]] = []
    passed = True
    for group in series:
        rows += map(measure, group)
        passed &= summarise(rows[-len(group) :])
        if args.json:
            with open(args.json, "w") as file:
                json.dump(rows, file)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
