"""Time attention written out as products and a softmax, as ONNX files and research code have it, beside fused kernels.

    python attention.py [--others] [--json out.json] [--only causal,decode] [--contenders sdpa,dimfuse] [--f32]

`dimfuse` and `inductor` compile the written formula, dimfuse with every size symbolic and Inductor for the very shape.
`sdpa` is PyTorch's fused attention, with whichever back end is fastest here, given a dense mask where the case needs
one, made before the clock starts. `flex` is FlexAttention, compiled for the very shape, with its block mask made
before too. Times are microseconds of GPU time, as in compare.py, and results are checked against float32.
The cases of --others were not tuned on.
"""

import argparse
import contextlib
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from compare import gpu_time
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Function = Callable[..., Any]


@dataclass
class Case:
    sizes: tuple[int, int, int, int, int, int]  # batch, heads, key heads, queries, keys, head width
    keep: Function | None = None  # of (batch, query, key), where the last query is at the last key
    score: Function | None = None  # of (score, head, query, key)
    additive: bool = True  # whether `score` only adds a bias, so that `sdpa` can do it


def causal(b: Any, q: Any, k: Any) -> Any:
    return k <= q


def padded(b: Any, q: Any, k: Any) -> Any:
    return k < 384 - 5 * b


CASES = {
    "encoder": Case((32, 12, 12, 384, 384, 64), padded),
    "patches": Case((64, 12, 12, 197, 197, 64)),
    "windows": Case((3072, 3, 3, 49, 49, 32), score=lambda s, h, q, k: s + 0.01 * (q // 7 - k // 7) * (h + 1)),
    "speech": Case((8, 8, 8, 1500, 1500, 64)),
    "cross": Case((8, 8, 8, 4096, 77, 40)),
    "causal": Case((2, 32, 8, 2048, 2048, 128), causal),
    "sliding": Case((1, 16, 4, 4096, 4096, 128), lambda b, q, k: (k <= q) & (q - k < 512)),
    "alibi": Case((4, 16, 16, 1000, 1000, 64), causal, lambda s, h, q, k: s + (k - q) * torch.exp2(-(h + 1) / 2)),
    "capped": Case((4, 8, 4, 1100, 1100, 256), causal, lambda s, h, q, k: 50 * torch.tanh(s / 50), additive=False),
    "decode": Case((16, 32, 8, 1, 3001, 128)),
    "decode_one": Case((1, 9, 3, 1, 7001, 64)),
}
OTHERS = {
    "prefix": Case((4, 16, 16, 700, 700, 96), lambda b, q, k: (k <= q) | (k < 128)),
    "documents": Case((2, 16, 16, 3000, 3000, 64), lambda b, q, k: q // 500 == k // 500),
    "band": Case((2, 12, 12, 4096, 4096, 64), lambda b, q, k: (q - k).abs() <= 256),
    "large_patches": Case((16, 16, 16, 577, 577, 80)),
    "chunk": Case((2, 32, 8, 512, 3500, 128), causal),
    "streaming": Case((1, 32, 4, 6000, 6000, 64), lambda b, q, k: (k <= q) & ((q - k < 1024) | (k < 4))),
    "diffusion": Case((4, 8, 8, 1024, 1024, 160)),
    "drafts": Case((8, 16, 2, 4, 5000, 128), causal, lambda s, h, q, k: s + 0.001 * (k - q) * (h + 1)),
}


def positions(q: torch.Tensor, k: torch.Tensor) -> list[torch.Tensor]:
    b, h, i, j = (torch.arange(n, device=q.device) for n in (*q.shape[:3], k.shape[2]))
    return [b[:, None, None, None], h[:, None, None], i[:, None] + (k.shape[2] - q.shape[2]), j]


def modified(case: Case, scores: torch.Tensor, b: Any, h: Any, i: Any, j: Any) -> torch.Tensor:
    scores = case.score(scores, h, i, j) if case.score else scores
    return torch.where(case.keep(b, i, j), scores, -torch.inf) if case.keep else scores


def written(case: Case) -> Function:
    def formula(q: Any, k: Any, v: Any) -> Any:
        k, v = (t[:, :, None].expand(-1, -1, q.shape[1] // t.shape[1], -1, -1).flatten(1, 2) for t in (k, v))
        scores = (q @ k.mT).float() * q.shape[3] ** -0.5
        return modified(case, scores, *positions(q, k)).softmax(-1).to(v.dtype) @ v

    return formula


def sdpa(case: Case, q: torch.Tensor, k: torch.Tensor) -> list[Function]:
    def using(backend: SDPBackend) -> Function:
        def call(q: Any, k: Any, v: Any) -> Any:
            with sdpa_kernel(backend):
                return torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options
                )

        return call

    if not case.additive:
        return []
    options: dict[str, Any] = {}
    if getattr(case.keep, "__name__", "") == "causal" and not case.score and q.shape[2] == k.shape[2]:
        options["is_causal"] = True
    elif case.keep or case.score:
        options["attn_mask"] = modified(case, q.new_zeros(1, 1, q.shape[2], k.shape[2]), *positions(q, k)).to(q.dtype)
    return [using(b) for b in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)]


def flex(case: Case, q: torch.Tensor, k: torch.Tensor) -> list[Function]:
    first = k.shape[2] - q.shape[2]
    keep, modify = case.keep, case.score
    mask = keep and create_block_mask(
        lambda b, h, i, j: keep(b, i + first, j), q.shape[0], None, q.shape[2], k.shape[2]
    )
    score = modify and (lambda s, b, h, i, j: modify(s, h, i + first, j))
    call = torch.compile(flex_attention, dynamic=False)
    return [lambda q, k, v: call(q, k, v, score, mask, enable_gqa=q.shape[1] != k.shape[1])]


CONTENDERS: dict[str, Function] = {
    "sdpa": sdpa,
    "flex": flex,
    "inductor": lambda case, q, k: [torch.compile(written(case), dynamic=False, fullgraph=True)],
    "dimfuse": lambda case, q, k: [torch.compile(written(case), dynamic=True, fullgraph=True, backend="dimfuse")],
}


def measure(case: Case, contenders: list[str], dtype: torch.dtype) -> dict[str, Any]:
    batch, heads, key_heads, queries, keys, width = case.sizes
    shapes = [(batch, heads, queries, width)] + [(batch, key_heads, keys, width)] * 2
    sets = [[torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes] for _ in range(8)]
    reference = written(case)(*[t.float() for t in sets[0]])
    row: dict[str, Any] = {}
    for name in contenders:
        torch.compiler.reset()
        for call in CONTENDERS[name](case, *sets[0][:2]):
            with contextlib.suppress(*() if name == "dimfuse" else [Exception]):  # a peer may not take the case
                right = bool((call(*sets[0]).float() - reference).norm() <= 0.015 * reference.norm())
                us, kernels, names = gpu_time(call, sets)
                if (right or name == "dimfuse") and (name not in row or us < row[name]["us"]):
                    row[name] = {"us": us, "kernels": kernels, "right": right, "names": sorted(n[:60] for n in names)}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--others", action="store_true")
    parser.add_argument("--only")
    parser.add_argument("--contenders", default=",".join(CONTENDERS))
    parser.add_argument("--f32", action="store_true", help="in place of bfloat16, and with no TF32")
    parser.add_argument("--json")
    args = parser.parse_args()
    contenders, rows = args.contenders.split(","), {}
    cases = OTHERS if args.others else CASES
    print(f"{'':12}", *(f"{name:>10}" for name in contenders))
    for label in args.only.split(",") if args.only else cases:
        row = rows[label] = measure(cases[label], contenders, torch.float32 if args.f32 else torch.bfloat16)
        cells = [f"{row[n]['us']:.1f}{'' if row[n]['right'] else '!'}" if n in row else "" for n in contenders]
        print(f"{label:12}", *(f"{cell:>10}" for cell in cells), flush=True)
        if args.json:
            Path(args.json).write_text(json.dumps(rows))
    if "dimfuse" in contenders and len(contenders) > 1:
        best = [
            min(r["us"] for n, r in row.items() if n != "dimfuse") / row["dimfuse"]["us"]
            for row in rows.values()
            if len(row) > 1
        ]
        print(
            f"the fastest peer's time / dimfuse's: geomean {statistics.geometric_mean(best):.2f}, least {min(best):.2f}"
        )
    sys.exit(not all(row["dimfuse"]["right"] for row in rows.values() if "dimfuse" in row))


if __name__ == "__main__":
    main()
