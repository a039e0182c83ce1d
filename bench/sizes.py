"""What a new size, and a start from a saved file, cost BERT-base in float16.

    python bench/sizes.py [--folder FOLDER] [--calls 100000]

The export is bert.py's. Times are wall-clock, with a wait for the GPU at each call. The start is timed in a process of
its own, from a ready CUDA context, with no cache of kernels; it says whether dimfuse loaded NVRTC. The last part calls
a small graph at sizes that all differ, and reports the process's memory and the GPU's.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import bert
import dimfuse
import torch

LENGTHS = range(33, 129)  # more than a call remembers
REPEATS = 5
LAYERS, WIDTH = 8, 8  # of the small graph, so that it is launched as a CUDA graph


def inputs_of(size: tuple[int, int]) -> tuple[Any, Any]:
    return bert.token_ids(size), torch.ones(size, dtype=torch.int64, device="cuda")


def nvrtc_mappings() -> set[str]:
    return {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libnvrtc" in line}


def start(folder: Path) -> None:
    os.environ["DIMFUSE_CACHE"] = ""
    inputs, before = inputs_of(bert.SIZES[0]), nvrtc_mappings()
    torch.cuda.synchronize()
    begun = time.perf_counter()
    graph = dimfuse.load(folder / "bert.dfx")
    loaded = time.perf_counter()
    model = graph.plan().compile()
    planned = time.perf_counter()
    hidden = model(*inputs)[0]
    torch.cuda.synchronize()
    ended = time.perf_counter()
    expected = torch.load(folder / "expected.pt")[bert.SIZES[0]]
    error = (hidden.float().cpu() - expected).norm() / expected.norm()
    print(
        f"first result from its file {ended - begun:.3f} s: load {loaded - begun:.3f}, plan {planned - loaded:.3f},",
        f"run {ended - planned:.3f}; error {error:.4f}; NVRTC loaded: {bool(nvrtc_mappings() - before)}",
    )


def new_sizes(folder: Path) -> None:
    model = dimfuse.load(folder / "bert.onnx").plan().compile()
    model.prepare_range(batch=2, length=LENGTHS)
    every = [inputs_of((2, length)) for length in LENGTHS]
    for name in ("never seen", "seen, and forgotten"):  # the host's speed drifts, so each size recurs straight away
        times = [[1e6 * bert.seconds(model, *each) for _ in range(1 + REPEATS)] for each in every]
        first, again = statistics.mean(t[0] for t in times), statistics.mean(statistics.median(t[1:]) for t in times)
        print(f"2x33 to 2x128, {name}: {first:.0f} us, recurring {again:.0f}, ratio {first / again:.2f}", flush=True)


def memory(calls: int) -> None:
    steps = "".join(f"x{i + 1} = cumsum(x{i}, axis=2);" for i in range(LAYERS))
    model = dimfuse.parse(f"input x0: f32[M, N, {WIDTH}]; {steps} output x{LAYERS}").plan().compile()
    side = int(calls**0.5) + 1
    model.prepare_range(M=range(1, side + 1), N=range(1, side + 1))
    source, target = torch.zeros(2, side * side, WIDTH, device="cuda")
    for i in range(calls):
        rows, columns = (each + 1 for each in divmod(i * 7919 % side**2, side))
        model(
            source[: rows * columns].view(rows, columns, WIDTH), out=target[: rows * columns].view(rows, columns, WIDTH)
        )
        if (i + 1) % (calls // 5) == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            free, total = torch.cuda.mem_get_info()
            print(f"after {i + 1:7} sizes: {resident / 1e6:.1f} MB resident, {(total - free) / 1e6:.1f} MB of the GPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="keep the export here, or use the one that bert.py left")
    parser.add_argument("--calls", type=int, default=100_000, help="of the last part")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "expected.pt").exists():
            bert.export(folder)
        batch, length = bert.SIZES[0]
        dimfuse.load(folder / "bert.onnx").save(folder / "bert.dfx", dims={"batch": batch, "length": length})
        starter = multiprocessing.get_context("spawn").Process(target=start, args=(folder,))
        starter.start()
        starter.join()
        new_sizes(folder)
    memory(options.calls)


if __name__ == "__main__":
    main()
