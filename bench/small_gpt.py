"""Trains a small GPT with dropout for 300 steps, eagerly and through dimfuse, and compares the losses that it ends at.

    python small_gpt.py [--seeds 4] [--steps 300]

The weights and the data are the same in every run, and a seed changes only dropout. The text is a Markov chain in which
each token has four successors, so no loss can go much below log 4 = 1.386. dimfuse compiles the loss and AdamW's step,
with mode="reduce-overhead" for odd seeds. A run's figure is the mean of its last 20 losses.
"""

import argparse
from typing import Any

import dimfuse.torch  # noqa: F401 (registers the backend)
import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, LENGTH, BATCH, DROPOUT = 1001, 256, 4, 128, 64, 0.1


def block(layers: Any, x: Any) -> Any:
    norm, project, merge, second_norm, up, down = layers
    query, key, value = project(norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    x = x + functional.dropout(merge(attended.transpose(1, 2).flatten(2)), DROPOUT)
    return x + functional.dropout(down(functional.gelu(up(second_norm(x)))), DROPOUT)


def block_layers() -> Any:
    attention = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)]
    return nn.ModuleList([*attention, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)])


def markov_text(steps: int) -> Any:
    successors, tokens = torch.randint(VOCABULARY, (VOCABULARY, 4)), [torch.randint(VOCABULARY, (steps, BATCH))]
    for _ in range(LENGTH):
        tokens.append(successors[tokens[-1], torch.randint(4, (steps, BATCH))])
    return torch.stack(tokens, -1)


def train(contender: str, seed: int, steps: int, device: str) -> float:
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device(device):
        words, places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        first, second = block_layers(), block_layers()
        head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
        text = markov_text(steps)

    def loss(tokens: Any) -> Any:
        with torch.autocast(device, torch.bfloat16):
            x = functional.dropout(words(tokens[:, :-1]) + places.weight, DROPOUT)
            logits = head(block(second, block(first, x)))
        return functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())

    optimizer = torch.optim.AdamW(nn.ModuleList([words, places, first, second, head]).parameters(), foreach=True)
    functions: list[Any] = [loss, optimizer.step]
    if contender == "dimfuse":
        on_gpu = {"mode": "reduce-overhead" if seed % 2 else "default"}
        settings: Any = on_gpu if device == "cuda" else {"options": {"cpu": "reference"}}
        functions = [torch.compile(each, backend="dimfuse", **settings) for each in functions]
    forward, step = functions
    torch.manual_seed(seed)
    losses = []
    for tokens in text:
        optimizer.zero_grad()
        value = forward(tokens)
        value.backward()
        step()
        losses.append(value.detach().clone())
    return float(torch.stack(losses[-20:]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    args = parser.parse_args()
    for contender in ("eager", "dimfuse"):
        losses = [train(contender, seed, args.steps, args.device) for seed in range(args.seeds)]
        print(f"{contender:10}" + "".join(f"{each:8.4f}" for each in losses), flush=True)


if __name__ == "__main__":
    main()
