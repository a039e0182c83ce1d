"""BERT-base in float16 through the ONNX Runtime plug-in with I/O binding, beside dimfuse's own executable.

    python bench/provider.py [--folder FOLDER]

Both read one file, with random weights, and tensors that are on the GPU already. Times are wall-clock medians of calls
that alternate between the two, each with a wait for the GPU. It fails if the results differ, or if the plug-in takes
more than 1.1 times as long.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bert import export

SIZES = [(8, 128), (32, 384)]
WARM_UP_CALLS, TIMED_CALLS = 8, 61
MOST_RATIO = 1.1
TOLERANCE = 0.01  # of the root mean square difference, as a share of the result's
NVIDIA = 0x10DE


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(executable: Any, session: Any, size: tuple[int, int]) -> bool:
    import onnxruntime

    def on_gpu(array: Any) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, "gpu", 0, NVIDIA)

    feeds = {"ids": np.random.default_rng(0).integers(1000, size=size), "mask": np.ones(size, np.int64)}
    tensors = [torch.from_numpy(array).cuda() for array in feeds.values()]
    expected = [tensor.cpu().numpy() for tensor in executable(*tensors)]
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, on_gpu(array))
    for output, array in zip(session.get_outputs(), expected, strict=True):
        binding.bind_ortvalue_output(output.name, on_gpu(np.zeros_like(array)))

    def alone() -> None:
        executable(*tensors)
        torch.cuda.synchronize()

    def hosted() -> None:
        session.run_with_iobinding(binding)

    pairs = [(seconds(alone), seconds(hosted)) for _ in range(WARM_UP_CALLS + TIMED_CALLS)][WARM_UP_CALLS:]
    own, plugged = (statistics.median(times) for times in zip(*pairs, strict=True))
    got, wanted = binding.copy_outputs_to_cpu()[0].astype(np.float32), expected[0].astype(np.float32)
    difference = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    times = f"own {1e3 * own:7.3f} ms  plug-in {1e3 * plugged:7.3f} ms  ratio {plugged / own:.3f}"
    print(f"  {size[0]:>2}x{size[1]}  {times}  difference {difference:.1e}", flush=True)
    return bool(difference < TOLERANCE and plugged <= MOST_RATIO * own)


def measure(path: Path) -> bool:
    import dimfuse
    import dimfuse.onnxruntime

    plan, holds = dimfuse.load(path).plan(), []
    for allow_capture in (False, True):
        start = time.perf_counter()
        session = dimfuse.onnxruntime.session(path, allow_capture=allow_capture)
        print(f"allow_capture={allow_capture}: the session took {time.perf_counter() - start:.2f} s to make")
        executable = plan.compile(allow_capture=allow_capture)
        holds += [compare(executable, session, size) for size in SIZES]
    return all(holds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="keep the export here, or use the one that bert.py left")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        path = (options.folder or Path(temporary)) / "bert.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            export(path.parent)
        if not measure(path):
            raise SystemExit(f"a result differs, or a ratio is over {MOST_RATIO}")


if __name__ == "__main__":
    main()
