"""BERT-base in float16, from an ONNX file, beside PyTorch on the same GPU.

    python bench/bert.py [--contenders dimfuse,graphs-sdpa] [--profile]

Each contender has a process of its own, and empty caches unless --folder names one from an earlier run. The first call
is timed from a model on the GPU for PyTorch, and from the file for dimfuse. The others are wall-clock medians, each
with a wait for the GPU. The weights are random. The export has unfused attention, and takes an attention mask, which
the peers are spared. Each result is held against PyTorch in float32.
"""

import argparse
import collections
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

SIZES = [(8, 128), (2, 48), (32, 384)]
WARM_UP_CALLS, TIMED_CALLS = 8, 31
TOLERANCE = 0.01  # of the root mean square error, as a share of the result's
CONTENDERS = ["dimfuse", "eager-sdpa", "compile-eager", "graphs-sdpa"]  # a peer is how it runs, then its attention


def bert(attention: str) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.BertModel(transformers.BertConfig(attn_implementation=attention)).half().eval()


def token_ids(size: tuple[int, int]) -> Any:
    import torch

    return torch.randint(1000, size, generator=torch.Generator().manual_seed(0)).cuda()


def export(folder: Path) -> None:
    """Writes the ONNX file and the expected results."""
    import torch

    class Exported(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = bert("eager")

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
            return self.model(input_ids=ids, attention_mask=mask).to_tuple()

    model, ids = Exported().eval(), token_ids(SIZES[0])
    mask = torch.ones_like(ids)
    mask[0, -1] = 0  # or the trace could leave the mask out
    with torch.no_grad():
        axes = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}
        names: dict[str, Any] = {"input_names": list(axes), "output_names": ["hidden", "pooled"]}
        torch.onnx.export(model, (ids, mask), folder / "bert.onnx", dynamic_axes=axes, dynamo=False, **names)
        model.float()
        torch.save({size: model.model(token_ids(size))[0].cpu() for size in SIZES}, folder / "expected.pt")


def starter(contender: str, folder: Path) -> Callable[[], Callable[[Any, Any], Any]]:
    """Does what the first call's time leaves out, and returns the function that does the rest."""
    import torch

    if contender == "dimfuse":
        import dimfuse

        return lambda: dimfuse.load(folder / "bert.onnx").plan().compile(allow_capture=True)
    how, attention = contender.split("-")
    model = bert(attention)
    if how != "eager":
        model = torch.compile(model, dynamic=True, mode="reduce-overhead" if how == "graphs" else None)

    def forward(ids: Any, _mask: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return model(ids)

    return lambda: forward


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    work(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def profile(model: Callable[[Any, Any], Any], inputs: tuple[Any, Any]) -> str:
    """Where the GPU's time goes in one call, by kernel name."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        seconds(model, *inputs)
    times = collections.defaultdict(list)
    for event in profiler.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name[:70]].append(event.device_time)
    ordered = sorted(times.items(), key=lambda item: -sum(item[1]))
    return "".join(f"\n    {sum(each):8.0f} us {len(each):4} x {name}" for name, each in ordered)


def contend(contender: str, folder: Path, with_profile: bool, parent: Connection) -> None:
    """Compiles and warms up, waits for its turn, then measures."""
    for variable in ("DIMFUSE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = str(folder / contender / variable.lower())
    import torch

    torch.set_grad_enabled(False)
    inputs = {size: (token_ids(size), torch.ones(size, dtype=torch.int64, device="cuda")) for size in SIZES}
    start, started = starter(contender, folder), []

    def first_call() -> None:
        started.append(start())
        started[0](*inputs[SIZES[0]])

    first_seconds = seconds(first_call)
    model = started[0]
    for size in SIZES * WARM_UP_CALLS:
        seconds(model, *inputs[size])
    expected = torch.load(folder / "expected.pt")
    parent.send("ready")
    parent.recv()

    row, profiles = f"{contender:14}{first_seconds:9.2f} s", ""
    for size in sorted(SIZES):
        median = statistics.median(seconds(model, *inputs[size]) for _ in range(TIMED_CALLS))
        error = (model(*inputs[size])[0].float().cpu() - expected[size]).norm() / expected[size].norm()
        row += f"{1e3 * median:9.2f} ms{' ' if error < TOLERANCE else '!'}"
    for size in sorted(SIZES) if with_profile else []:
        profiles += f"\n  {size[0]}x{size[1]}{profile(model, inputs[size])}"
    parent.send(row + profiles)


def compare(contenders: list[str], folder: Path, together: bool, with_profile: bool) -> bool:
    spawn = multiprocessing.get_context("spawn")
    if not (folder / "expected.pt").exists():
        exporter = spawn.Process(target=export, args=(folder,))
        exporter.start()
        exporter.join()
    print(f"{'':14}{'first call':>11}", *(f"{batch:>8}x{length:<3}" for batch, length in sorted(SIZES)), flush=True)
    right = True
    for batch in [contenders] if together else [[contender] for contender in contenders]:
        pipes = []
        for contender in batch:
            pipe, theirs = spawn.Pipe()
            spawn.Process(target=contend, args=(contender, folder, with_profile, theirs)).start()
            theirs.close()
            pipes.append(pipe)
        for pipe in pipes:
            pipe.recv()
        for pipe in pipes:
            pipe.send("go")
            report = pipe.recv()
            print(report, flush=True)
            right &= "ms!" not in report
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contenders", default=",".join(CONTENDERS))
    parser.add_argument("--folder", type=Path, help="keep the export and the caches here, and use what is there")
    parser.add_argument("--together", action="store_true", help="compile all at once, which slows the first calls")
    parser.add_argument("--profile", action="store_true", help="list each contender's kernels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if not compare(options.contenders.split(","), folder, options.together, options.profile):
            raise SystemExit("a result marked ! is wrong")


if __name__ == "__main__":
    main()
