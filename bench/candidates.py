"""Hold the cost model against a GPU: time every candidate kernel of many graphs, and see how good the first choice is.

    python candidates.py write FOLDER --seeds 0:120 --suites workloads,more_workloads    # needs no GPU
    python candidates.py time FOLDER build/bench/candidates > times.tsv
    python candidates.py judge times.tsv

The graphs are those that the PyTorch backend makes of wild.py's cases and of the workloads, with their sizes fixed.
"""

import argparse
import collections
import contextlib
import functools
import importlib
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import wild

NEAR = 1.1  # a first choice within this factor of the best candidate is a good one
TOLERANCE = 1e-2  # of the norm, between two candidates' half-precision outputs


class Captured(Exception):
    pass


def graph_of(function: Callable[..., Any], inputs: list[Any]) -> str:
    """Stops the backend as it plans its first region, so nothing runs."""
    import dimfuse.torch
    import torch

    texts = []

    def capture(graph: dimfuse.Graph) -> None:
        texts.append(str(graph))
        raise Captured

    torch.compiler.reset()
    with (
        mock.patch.object(dimfuse.Graph, "plan", capture),
        contextlib.suppress(torch._dynamo.exc.BackendCompilerFailed),
    ):
        torch.compile(function, backend="dimfuse", dynamic=False, options={"cpu": "reference"})(*inputs)
    return texts[0]


def cases(seeds: list[int], suites: list[str]) -> Iterator[tuple[str, Callable[..., Any], list[Any]]]:
    import torch
    from ops import torch_ops

    for seed in seeds:
        case = wild.draw_case(seed)
        dtype = getattr(torch, case.dtype)
        yield f"wild_{seed}", wild.function(case), [wild.empty(t, dtype, "cpu") for t in case.inputs.values()]
    dtypes = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i64": torch.int64}
    for suite in suites:
        for load in importlib.import_module(suite).WORKLOADS:
            for point in load.points:
                inputs = [
                    torch.empty([point[d] if d in point else int(d) for d in dims.split(",")], dtype=dtypes[dtype])
                    for dtype, dims in re.findall(r"(\w+)(?:<\w+)?\[(.*?)\]", load.signature)
                ]
                name = f"{suite}_{load.name}_{'x'.join(map(str, point.values()))}"
                yield name, functools.partial(load.fn, torch_ops()), inputs


def write(args: argparse.Namespace) -> None:
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, function, inputs in cases(wild.parse_seeds(args.seeds), args.suites.split(",") if args.suites else []):
        (args.folder / f"{name}.df").write_text(graph_of(function, inputs))


def time(args: argparse.Namespace) -> None:
    files, workers = sorted(map(str, args.folder.glob("*.df"))), os.cpu_count() or 1
    shares = [files[i :: 2 * workers] for i in range(min(len(files), 2 * workers))]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda share: subprocess.run([args.program, str(args.most), "compile", *share]), shares))
    sys.exit(subprocess.run([args.program, str(args.most), "time", *files]).returncode)


def judge(args: argparse.Namespace) -> None:
    graphs = collections.defaultdict(list)
    wrong = 0
    for line in args.times.read_text().splitlines():
        if line.startswith("#"):
            continue
        path, _step, _place, us, floor, _registers, _spilled, distance, _ranking = line.split("\t")
        graphs[Path(path).stem].append((float(us), float(floor)))
        if not float(distance) <= TOLERANCE:
            wrong += 1
            print("differs from the first choice:", line)
    for kind in sorted({name.split("_")[0] for name in graphs}):
        rows = [(times[0][0], *min(times)) for name, times in graphs.items() if name.split("_")[0] == kind]
        near = sum(first <= NEAR * best for first, best, _ in rows)
        firsts = statistics.geometric_mean(floor / first for first, _, floor in rows)
        bests = statistics.geometric_mean(floor / best for _, best, floor in rows)
        print(
            f"{kind}: the first choice is near the best in {near} of {len(rows)}; shares {firsts:.3f} and {bests:.3f}"
        )
    sys.exit(wrong > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    writing, timing, judging = (commands.add_parser(run.__name__) for run in (write, time, judge))
    writing.add_argument("folder", type=Path)
    writing.add_argument("--seeds", default="0:120")
    writing.add_argument("--suites", help="modules that hold WORKLOADS, comma-separated")
    writing.set_defaults(run=write)
    timing.add_argument("folder", type=Path)
    timing.add_argument("program")
    timing.add_argument("--most", type=int, default=1000, help="candidates of each step")
    timing.set_defaults(run=time)
    judging.add_argument("times", type=Path)
    judging.set_defaults(run=judge)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
