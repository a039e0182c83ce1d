"""ResNet-50 and ConvNeXt-T in float16, from ONNX files, beside PyTorch's channels-last models on the same GPU.

    python bench/convnets.py [--models resnet50] [--peers eager,compile] [--batch 64] [--profile]

The exports have the batch and the image's size symbolic, and take their channels second, as exporters write them. The
peers are given theirs last. Times are wall-clock medians, each with a wait for the GPU. The weights are random, and
each result is held against PyTorch in float32. A new size is timed by its first call, less the median of later ones.
Sizes that need a new kernel of ours are listed apart, since NVRTC's time is not part of the target.
"""

import argparse
import io
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import dimfuse
import torch
from torch import Tensor, nn

SIZE, NEW_SIZES = 224, (256, 288, 320, 192, 240, 208, 232, 272)
WARM_UP_CALLS, TIMED_CALLS = 5, 21
TOLERANCE = 0.02  # of the root mean square error, as a share of the result's


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class ChannelsLast(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


def normed(channels: int, filters: int, taps: int, stride: int = 1) -> nn.Module:
    norm = nn.BatchNorm2d(filters)
    nn.init.normal_(norm.bias, std=0.1)
    return nn.Sequential(nn.Conv2d(channels, filters, taps, stride, taps // 2, bias=False), norm)


def resnet50() -> nn.Module:
    layers: list[nn.Module] = [normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for width, depth in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(depth):
            stride = 2 if block == 0 and width > 64 else 1
            narrowing, widening = normed(channels, width, 1), normed(width, 4 * width, 1)
            branch = nn.Sequential(narrowing, nn.ReLU(), normed(width, width, 3, stride), nn.ReLU(), widening)
            layers += [Residual(branch, nn.Identity() if block else normed(channels, 4 * width, 1, stride)), nn.ReLU()]
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def convnext_tiny() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 96, 4, 4), ChannelsLast(nn.LayerNorm(96))]
    for width, depth in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            layers += [ChannelsLast(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(depth):
            mixing = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            window = nn.Conv2d(width, width, 7, padding=3, groups=width)
            layers.append(Residual(nn.Sequential(window, ChannelsLast(*mixing, Scale(width))), nn.Identity()))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(768), nn.Linear(768, 1000))


MODELS = {"resnet50": resnet50, "convnext_tiny": convnext_tiny}
PEERS: dict[str, Callable[[Any], Any]] = {"eager": lambda model: model, "compile": torch.compile}


def exported(model: nn.Module, images: Tensor) -> bytes:
    file: Any = io.BytesIO()
    names: dict[str, Any] = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch", 2: "H", 3: "W"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (images,), file, opset_version=20, dynamo=False, **names)
    return file.getvalue()


def milliseconds(run: Callable[[Tensor], Any], images: Tensor) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    run(images)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def median(run: Callable[[Tensor], Any], images: Tensor) -> float:
    return statistics.median([milliseconds(run, images) for _ in range(WARM_UP_CALLS + TIMED_CALLS)][WARM_UP_CALLS:])


def time_new_sizes(name: str, run: dimfuse.Executable, batch: int) -> None:
    def sources(size: int) -> set[str]:
        return {kernel.source for kernel in run.kernels(batch=batch, H=size, W=size)}

    compiled = sources(SIZE)
    costs: dict[bool, list[str]] = {False: [], True: []}
    for size in NEW_SIZES:
        images = torch.randn(batch, 3, size, size, device="cuda").half()
        cost = milliseconds(run, images) - median(run, images)
        costs[not sources(size) <= compiled].append(f"{cost:.0f} ms at {size}")
        compiled |= sources(size)
    print(f"{name}: a new size costs {', '.join(costs[False])}; with new kernels, {', '.join(costs[True])}", flush=True)


def profile(run: Callable[[Tensor], Any], images: Tensor) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as seen:
        milliseconds(run, images)
    for kernel in sorted(seen.key_averages(), key=lambda each: -each.device_time_total)[:8]:
        print(f"    {kernel.device_time_total:6.0f} us {kernel.count:3} x {kernel.key[:110]}")


def measure(name: str, args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, images = MODELS[name]().half().eval(), torch.randn(args.batch, 3, SIZE, SIZE).half()
    expected = model.float()(images[:4].float())
    run = dimfuse.load(exported(model.half(), images[:2])).plan().compile(allow_capture=True)
    first, ours = milliseconds(run, images), median(run, images)
    error = float((run(images)[:4] - expected).norm() / expected.norm())
    verdict = "" if error <= TOLERANCE else ", WRONG"
    print(f"{name}: dimfuse {ours:.2f} ms, first call {first:.0f} ms, error {error:.1e}{verdict}", flush=True)
    time_new_sizes(name, run, args.batch)
    if args.profile:
        profile(run, images)
    last: dict[str, Any] = {"memory_format": torch.channels_last}
    for peer in filter(None, args.peers.split(",")):
        theirs = PEERS[peer](model.to(**last))
        time_taken = median(theirs, images.to(**last))
        print(f"{name}: {peer} {time_taken:.2f} ms; dimfuse takes {ours / time_taken:.2f} of that", flush=True)
        if args.profile:
            profile(theirs, images.to(**last))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--profile", action="store_true", help="list the kernels that take longest")
    arguments = parser.parse_args()
    with torch.no_grad():
        for model_name in arguments.models.split(","):
            measure(model_name, arguments)
