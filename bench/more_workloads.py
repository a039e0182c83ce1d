"""Ten more subgraphs of real models, of the same kinds as `workloads.py` and at other sizes.

They were written before the kernels were tuned, to show how that tuning carries over to work that it has not seen.
"""

import functools
from typing import Any

from workloads import Workload
from workloads import workload as any_workload

WORKLOADS: list[Workload] = []

workload = functools.partial(any_workload, suite=WORKLOADS)


@workload("bf16[B,S,N] bf16[N]", "B S N", (16, 1024, 10240), (96, 257, 5632))
def geglu_split(m: Any, projected: Any, bias: Any) -> Any:
    """Stable Diffusion's feed-forward: one projection, whose second half gates the first."""
    x = m.f32(projected) + m.f32(bias)
    half = x.shape[-1] // 2
    value, gate = x[..., :half], x[..., half:]
    return m.like(value * gate * m.sigmoid(1.702 * gate), projected)


@workload("bf16[B,S,H] bf16[B,S,H] bf16[B,1,H] bf16[B,1,H] bf16[B,1,H]", "B S H", (64, 256, 1152), (4, 4096, 3072))
def adaptive_layernorm(m: Any, x: Any, branch: Any, gate: Any, scale: Any, shift: Any) -> Any:
    """DiT: a gated residual, then a layer norm that each sample modulates."""
    h = m.f32(x) + m.f32(gate) * m.f32(branch)
    centred = h - m.mean(h, (2,), keep=True)
    unit = centred * m.rsqrt(m.mean(centred * centred, (2,), keep=True) + 1e-6)
    return m.like(h, x), m.like(unit * (1 + m.f32(scale)) + m.f32(shift), x)


@workload("bf16[B,S,H,D] bf16[D]", "B S H D", (6, 2048, 40, 128), (16, 1500, 24, 64))
def head_rmsnorm_transposed(m: Any, q: Any, weight: Any) -> Any:
    """Qwen3: an RMS norm of each head, laid out for attention."""
    x = m.f32(q)
    y = x * m.rsqrt(m.mean(x * x, (3,), keep=True) + 1e-6) * m.f32(weight)
    return m.dense(m.permute(m.like(y, q), (0, 2, 1, 3)))


@workload("f16[W,H,S,T] f32[H,S,T]", "W H S T", (4096, 6, 49, 49), (192, 16, 144, 144))
def window_softmax(m: Any, scores: Any, position_bias: Any) -> Any:
    """Swin: attention within small windows, with a relative position bias."""
    return m.like(m.softmax(m.f32(scores) * 0.1767767 + position_bias, -1), scores)


@workload("bf16[M,V]", "M V", (384, 256000), (1536, 51865))
def capped_log_softmax(m: Any, logits: Any) -> Any:
    """Gemma 2: logits squashed by tanh, then log-probabilities."""
    x = 30.0 * m.tanh(m.f32(logits) / 30.0)
    shifted = x - m.max(x, (1,), keep=True)
    return m.like(shifted - m.log(m.sum(m.exp(shifted), (1,), keep=True)), logits)


@workload("bf16[B,H,S,T] bf16[B,H,S,T]", "B H S T", (8, 16, 577, 577), (2, 8, 2048, 2048))
def softmax_backward(m: Any, dy: Any, y: Any) -> Any:
    """The gradient of attention's probabilities, as in ViT."""
    weighted = m.f32(dy) * m.f32(y)
    return m.like((weighted - m.f32(y) * m.sum(weighted, (3,), keep=True)) * 0.125, y)


@workload("bf16[M,N] bf16[M,N] f32[M,1] bf16[N]", "M N", (12288, 5120), (49152, 896))
def rmsnorm_backward(m: Any, dy: Any, x: Any, rstd: Any, weight: Any) -> Any:
    """Llama's norm in training, with its weight's gradient."""
    unit, g = m.f32(x) * rstd, m.f32(dy) * m.f32(weight)
    dx = (g - unit * m.mean(g * unit, (1,), keep=True)) * rstd
    return m.like(dx, x), m.sum(m.f32(dy) * unit, (0,))


@workload("f16[N,C,H,W] f16[C,1,1] f16[C,1,1]", "N C H W", (96, 192, 56, 56), (256, 768, 14, 14))
def channel_layernorm(m: Any, x: Any, weight: Any, bias: Any) -> Any:
    """ConvNeXt: a layer norm over the channels of each pixel."""
    centred = m.f32(x) - m.mean(m.f32(x), (1,), keep=True)
    unit = centred * m.rsqrt(m.mean(centred * centred, (1,), keep=True) + 1e-6)
    return m.like(unit * m.f32(weight) + m.f32(bias), x)


@workload("f16[N,C,H,W] f32[C,1,1] f32[C,1,1]", "N C H W", (128, 144, 56, 56), (384, 672, 15, 15))
def silu_and_squeeze(m: Any, x: Any, scale: Any, shift: Any) -> Any:
    """EfficientNet: a folded batch norm and SiLU, with each channel's mean for squeeze-and-excitation."""
    h = m.f32(x) * scale + shift
    y = h * m.sigmoid(h)
    return m.like(y, x), m.mean(y, (2, 3))


@workload("f32[M,N] f32[M,N] f32[M,N] bf16[M,N]", "M N", (3072, 8192), (30522, 768))
def adam_step(m: Any, weight: Any, first: Any, second: Any, gradient: Any) -> Any:
    """AdamW on one matrix. The second moment is squared here only since the inputs are random."""
    g = m.f32(gradient)
    first, second = 0.9 * first + 0.1 * g, 0.999 * second * second + 0.001 * g * g
    return weight * 0.9999 - 1e-3 * first / (m.sqrt(second) + 1e-8), first, second
