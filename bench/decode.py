"""Generates tokens one by one from an ONNX decoder whose cache grows, so that no call has the sizes of an earlier one.

    python bench/decode.py [--model other] [--batch 1,8] [--contenders eager,dimfuse] [--steady] [--profile]

`dimfuse` runs the export by direct calls, which copy the cache. `in-place` keeps it with `stateful`, in spare room,
and allows capture, which counts where a batch is large enough for cuBLAS.
`inductor-graphs` is the usual way round dynamic shapes: the model rewritten for a cache of fixed length, with fused
attention, compiled for that shape and replayed as a CUDA graph.

Times are wall-clock microseconds a token in float16, from a cache of 500 on, with the same tokens for all. Each
contender's last logits are held against the first one's. `--model tiny --device cpu` tries the program.
"""

import argparse
import collections
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dimfuse
import torch
from decoder import MODELS, Decoder
from torch import Tensor

PROMPT, WARM_UP, TOKENS, PROFILED, ROOM = 500, 20, 300, 8, 1024
STEADY_TOKENS, NEIGHBOURS = 4096, 8  # on each side
TOLERANCE = 0.02  # of the error's norm, as a share of the logits'

Step = Callable[[Tensor], Tensor]


def growing(model: Callable[..., Any], past: list[Tensor]) -> Step:
    def step(ids: Tensor) -> Tensor:
        logits, *past[:] = model(ids, *past)
        return logits

    return step


def compiled(path: Path, past: list[Tensor], end: int, room: int = 0) -> dimfuse.Executable:
    executable = dimfuse.load(path, cache_room=room).plan().compile(past[0].device.type, allow_capture=room > 0)
    executable.prepare_range(batch=past[0].shape[0], length=1, past=range(past[0].shape[2], end))
    return executable


def in_place(model: Decoder, path: Path, past: list[Tensor], room: int = ROOM) -> Step:
    return compiled(path, past, room, room).stateful(model.feed, dict(zip(model.feed.values(), past, strict=True)))


def replayed(model: Decoder, _path: Path, past: list[Tensor]) -> Step:
    cache = [torch.nn.functional.pad(each, (0, 0, 0, ROOM - PROMPT)) for each in past]
    token = torch.zeros(past[0].shape[0], 1, dtype=torch.long, device=past[0].device)
    position = token.new_tensor([PROMPT])
    call = torch.compile(model.fixed, dynamic=False, fullgraph=True, options={"coordinate_descent_tuning": True})
    call(token, position, cache)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = call(token, position, cache)

    def step(ids: Tensor) -> Tensor:
        token.copy_(ids)
        graph.replay()
        position.add_(1)
        return logits

    return step


CONTENDERS: dict[str, Callable[[Decoder, Path, list[Tensor]], Step]] = {
    "eager": lambda model, path, past: growing(model, past),
    "dimfuse": lambda model, path, past: growing(compiled(path, past, ROOM), past),
    "in-place": in_place,
    "inductor-graphs": replayed,
}


def generate(step: Step, tokens: Tensor) -> tuple[float, Tensor]:
    """Microseconds a token, and the last logits."""
    wait, each = torch.cuda.synchronize if tokens.is_cuda else torch.cpu.synchronize, list(tokens)
    wait()
    start = time.perf_counter()
    for ids in each:
        logits = step(ids)
    wait()
    return (time.perf_counter() - start) * 1e6 / len(each), logits


def profile(step: Step, tokens: Tensor) -> str:
    """Kernels may overlap, so each counts from the end of the one before, or from its own start if that is later."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        generate(step, tokens)
    kernels = [event for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    times, last_end = collections.defaultdict(list), 0.0
    for kernel in sorted(kernels, key=lambda event: event.time_range.end):
        times[kernel.name[:70]].append(kernel.time_range.end - max(kernel.time_range.start, last_end))
        last_end = kernel.time_range.end
    ordered = sorted(times.items(), key=lambda item: -sum(item[1]))
    count = len(tokens)
    return "\n".join(f"    {sum(each) / count:8.0f} us {len(each) / count:5.0f} x {name}" for name, each in ordered)


def compare(model: Decoder, path: Path, batch: int, contenders: list[str], with_profile: bool) -> bool:
    past, right, expected = model.caches(batch, PROMPT), True, None
    tokens = torch.randint(model.table.num_embeddings, (WARM_UP + TOKENS + PROFILED, batch, 1)).to(past[0].device)
    for name in contenders:
        step = CONTENDERS[name](model, path, list(past))
        generate(step, tokens[:WARM_UP])
        us, logits = generate(step, tokens[WARM_UP:-PROFILED])
        expected = logits.float().clone() if expected is None else expected
        error = float((logits - expected).norm() / expected.norm())
        right &= error <= TOLERANCE
        print(f"batch {batch:<3}{name:16}{us:8.0f} us   error {error:.4f}", flush=True)
        if with_profile:
            print(profile(step, tokens[-PROFILED:]), flush=True)
    return right


def report_steadiness(step: Step, tokens: Tensor) -> None:
    """Waits for each token, and names those that take over twice the median of their neighbours."""
    times = [generate(step, tokens[i : i + 1])[0] for i in range(len(tokens))]
    usual = [statistics.median(times[max(i - NEIGHBOURS, 0) : i + NEIGHBOURS + 1]) for i in range(len(times))]
    slow = {i: f"{times[i]:.0f} us" for i in range(len(times)) if times[i] > 2 * usual[i]}
    print(f"{len(times)} tokens, each waited for: from {usual[0]:.0f} to {usual[-1]:.0f} us; slow ones: {slow or None}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=MODELS, default="small")
    parser.add_argument("--batch", default="1", help="one size, or several with commas")
    parser.add_argument("--contenders", default=",".join(CONTENDERS))
    parser.add_argument("--steady", action="store_true", help=f"also look for stalls, up to {STEADY_TOKENS} tokens")
    parser.add_argument("--profile", action="store_true", help="list each contender's kernels")
    parser.add_argument("--export", type=Path, help="keep the ONNX file here")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    with torch.device(options.device):
        model = Decoder(**MODELS[options.model]).half().eval()
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := options.export or Path(folder) / "decoder.onnx")
        contenders, batches = options.contenders.split(","), map(int, options.batch.split(","))
        results = [compare(model, path, batch, contenders, options.profile) for batch in batches]
        if options.steady:
            tokens = torch.randint(model.table.num_embeddings, (STEADY_TOKENS, 1, 1), device=options.device)
            report_steadiness(in_place(model, path, model.caches(1, 0), STEADY_TOKENS), tokens)
    if not all(results):
        raise SystemExit(f"an error is over {TOLERANCE}")


if __name__ == "__main__":
    main()
