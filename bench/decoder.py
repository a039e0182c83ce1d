"""A decoder with the shape of Qwen2.5, random weights and attention written out, for decode.py."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

MODELS = {
    "small": {"layers": 24, "width": 896, "inner": 4864, "heads": 14, "key_heads": 2, "vocabulary": 151936},
    "other": {"layers": 16, "width": 2048, "inner": 5632, "heads": 16, "key_heads": 4, "vocabulary": 32000},
    "tiny": {"layers": 2, "width": 32, "inner": 48, "heads": 4, "key_heads": 2, "vocabulary": 100},
}

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # of a layer's number, queries, keys and values


def normalised(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotated(x: Tensor, angles: Tensor) -> Tensor:
    half = angles.shape[-1] // 2
    return x * angles.cos().to(x.dtype) + torch.cat([-x[..., half:], x[..., :half]], -1) * angles.sin().to(x.dtype)


class Layer(nn.Module):
    def __init__(self, number: int, width: int, inner: int, heads: int, key_heads: int) -> None:
        super().__init__()
        self.number, self.head = number, width // heads
        self.q, self.k, self.v = (nn.Linear(width, n * self.head) for n in (heads, key_heads, key_heads))
        self.o, self.down = nn.Linear(width, width, bias=False), nn.Linear(inner, width, bias=False)
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.before, self.between = (nn.Parameter(1 + 0.1 * torch.randn(width)) for _ in range(2))

    def forward(self, x: Tensor, angles: Tensor, attend: Attend) -> Tensor:
        h = normalised(x, self.before)
        q, k, v = (
            f(h).view(x.shape[0], x.shape[1], f.out_features // self.head, self.head).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        x = x + self.o(attend(self.number, rotated(q, angles), rotated(k, angles), v).transpose(1, 2).flatten(2))
        h = normalised(x, self.between)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Decoder(nn.Module):
    def __init__(self, layers: int, width: int, inner: int, heads: int, key_heads: int, vocabulary: int) -> None:
        super().__init__()
        self.head, self.key_heads, self.group = width // heads, key_heads, heads // key_heads
        self.layers = nn.ModuleList(Layer(i, width, inner, heads, key_heads) for i in range(layers))
        self.table, self.last = nn.Embedding(vocabulary, width), nn.Parameter(torch.ones(width))
        self.logits = nn.Linear(width, vocabulary, bias=False)
        self.feed = {f"present{i}": f"past{i}" for i in range(2 * layers)}

    def through(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        rates = 1e6 ** (torch.arange(0, self.head, 2, device=ids.device) / -self.head)
        angles, x = positions[:, None].float() * rates.repeat(2), self.table(ids)
        for layer in self.layers:
            x = layer(x, angles, attend)
        return self.logits(normalised(x, self.last))

    def forward(self, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        """The logits, then each layer's keys and values, which grow."""
        keys = torch.arange(past[0].shape[2] + ids.shape[1], device=ids.device)
        positions, present = keys[past[0].shape[2] :], []

        def attend(i: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            present.extend([torch.cat([past[2 * i], k], 2), torch.cat([past[2 * i + 1], v], 2)])
            k, v = (t[:, :, None].expand(-1, -1, self.group, -1, -1).flatten(1, 2) for t in present[-2:])
            scores = (q @ k.transpose(2, 3) * self.head**-0.5).masked_fill(keys > positions[:, None], -torch.inf)
            return scores.float().softmax(-1).to(v.dtype) @ v

        return self.through(ids, positions, attend), *present

    def fixed(self, ids: Tensor, position: Tensor, cache: list[Tensor]) -> Tensor:
        """The same for one token, with caches of a fixed length and fused attention."""
        visible = (torch.arange(cache[0].shape[2], device=ids.device) <= position).view(1, 1, 1, -1)

        def attend(i: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            k, v = cache[2 * i].index_copy_(2, position, k), cache[2 * i + 1].index_copy_(2, position, v)
            grouped = q.view(-1, self.key_heads, self.group, self.head)
            return functional.scaled_dot_product_attention(grouped, k, v, visible).reshape(q.shape)

        return self.through(ids, position, attend)

    def caches(self, batch: int, length: int) -> list[Tensor]:
        like = self.last
        return [torch.randn(batch, self.key_heads, length, self.head).to(like) for _ in self.feed]

    def export(self, path: Path) -> None:
        """Its symbols are batch, length and past."""
        axes = {"ids": {0: "batch", 1: "length"}} | {name: {0: "batch", 2: "past"} for name in self.feed.values()}
        example = torch.zeros(1, 2, dtype=torch.long, device=self.last.device), *self.caches(1, 3)
        outputs = ["logits", *self.feed]
        torch.onnx.export(
            self, example, path, input_names=list(axes), output_names=outputs, dynamic_axes=axes, dynamo=False
        )
