"""Single layers that are library ops, in float16, beside eager PyTorch's cuDNN and cuBLAS on the same GPU.

    python bench/layers.py

Times are microseconds of kernel time, as in compare.py. dimfuse has the batch and the image's size symbolic. Each
result is held against PyTorch's.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dimfuse
import torch
from compare import gpu_time
from torch.nn import functional

BATCH, SETS = 64, 8
TOLERANCE = 2e-3  # of the difference's norm, as a share of the result's


@dataclass
class Layer:
    name: str
    text: str
    shapes: list[tuple[int, ...]]
    peer: Callable[..., Any]


def depthwise(taps: int, channels: int, side: int, stride: int = 1) -> Layer:
    def peer(x: Any, w: Any) -> Any:
        y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), None, stride, taps // 2, groups=channels)
        return y.permute(0, 2, 3, 1)

    return Layer(
        f"depthwise {taps}x{taps}, {channels} channels, {side}x{side}, stride {stride}",
        f"input x: f16[N, H, W, {channels}], w: f16[{channels}, {taps}, {taps}, 1]\n"
        f"output y = convolution(x, w, strides=[{stride}, {stride}], before=[{taps // 2}, {taps // 2}], "
        f"groups={channels}, channels_last=true)",
        [(BATCH, side, side, channels), (channels, taps, taps, 1)],
        peer,
    )


def perceptron(rows: int, width: int) -> Layer:
    return Layer(
        f"two products with a bias and GELU between, {rows} rows of {width}",
        f"input x: f16[M, {width}], w: f16[{width}, {4 * width}], b: f16[{4 * width}], v: f16[{4 * width}, {width}]\n"
        "output y = gelu(x @ w + b, approximate=true) @ v",
        [(rows, width), (width, 4 * width), (4 * width,), (4 * width, width)],
        lambda x, w, b, v: functional.gelu(torch.addmm(b, x, w), approximate="tanh") @ v,
    )


LAYERS = [
    depthwise(7, 96, 56),
    depthwise(7, 768, 7),
    depthwise(3, 144, 56),
    depthwise(3, 144, 56, stride=2),
    perceptron(12288, 768),
]


def measure(layer: Layer) -> bool:
    run = dimfuse.parse(layer.text).plan().compile("cuda")
    sets = [[torch.randn(shape, device="cuda").half() / 4 for shape in layer.shapes] for _ in range(SETS)]
    expected = layer.peer(*sets[0]).float()
    is_right = bool((run(*sets[0]) - expected).norm() <= TOLERANCE * expected.norm())
    ours, theirs = (gpu_time(call, sets)[0] for call in (run, layer.peer))
    print(f"{layer.name:64} dimfuse {ours:6.1f}  PyTorch {theirs:6.1f}{'' if is_right else '  WRONG'}", flush=True)
    return is_right


if __name__ == "__main__":
    verdicts = [measure(layer) for layer in LAYERS]
    sys.exit(not all(verdicts))
