"""An AdamW step over BERT-base's parameters on a GPU: milliseconds of kernel time by CUPTI, and of the wall clock.

python optimizer.py [--layers 12] [--contenders fused,foreach,dimfuse,inductor]

`error` is the distance of the weights from the first contender's, after the same steps.
"""

import argparse
import time
from typing import Any

import dimfuse.torch  # noqa: F401 (registers the backend)
import torch
from zoo import time_step

WIDTH, INNER = 768, 3072
VECTOR, SQUARE = (WIDTH,), (WIDTH, WIDTH)
OUTSIDE = [(30522, WIDTH), (512, WIDTH), (2, WIDTH), VECTOR, VECTOR, SQUARE, VECTOR]
LAYER = [*[SQUARE] * 4, *[VECTOR] * 9, (INNER, WIDTH), (INNER,), (WIDTH, INNER)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--contenders", default="fused,foreach,dimfuse,inductor")
    args = parser.parse_args()
    expected: Any = None
    for contender in args.contenders.split(","):
        torch.manual_seed(0)
        weights = [torch.randn(shape, device="cuda", requires_grad=True) for shape in OUTSIDE + LAYER * args.layers]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimizer = torch.optim.AdamW(weights, **{"fused" if contender == "fused" else "foreach": True})
        step = optimizer.step if contender in ("fused", "foreach") else torch.compile(optimizer.step, backend=contender)
        start = time.perf_counter()
        step()
        first_call, row = time.perf_counter() - start, time_step(step)
        got = torch.cat([weight.detach().flatten() for weight in weights])
        expected = got if expected is None else expected
        figures = "gpu {gpu:.2f}  wall {wall:.2f}  kernels {kernels}  peak MB {peak_mb:.0f}".format(**row)
        print(
            f"{contender:10}{figures}  first s {first_call:.1f}  error {(got - expected).abs().max():.1e}", flush=True
        )


if __name__ == "__main__":
    main()
