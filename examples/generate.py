"""Generates text with distilgpt2, whose cache grows in place at each token. It needs torch, onnx and transformers.

python examples/generate.py "The meaning of life is" [TOKENS]

The first run exports the model to distilgpt2.onnx. Without a GPU it runs on the reference evaluator, slowly.
"""

import sys
from pathlib import Path

import dimfuse
import torch
import transformers

NAME, FILE, LAYERS, HEADS, HEAD_WIDTH = "distilbert/distilgpt2", Path("distilgpt2.onnx"), 6, 12, 64
FEED = {f"present{i}": f"past{i}" for i in range(2 * LAYERS)}


class NextToken(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")

    def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        keys = torch.arange(past[0].shape[2] + ids.shape[1])
        positions = keys[past[0].shape[2] :]
        mask = torch.where(keys > positions[:, None], -torch.inf, 0.0)[None, None]
        logits = self.model(ids, cache, attention_mask=mask, position_ids=positions[None], logits_to_keep=1).logits
        return logits.argmax(-1), *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


if not FILE.exists():
    example = torch.zeros(1, 2, dtype=torch.long), *(torch.zeros(1, HEADS, 3, HEAD_WIDTH) for _ in FEED)
    axes = {"ids": {1: "length"}} | {name: {2: "past"} for name in FEED.values()}
    names = {"input_names": list(axes), "output_names": ["token", *FEED], "dynamic_axes": axes}
    torch.onnx.export(NextToken().eval(), example, FILE, dynamo=False, **names)

device, count = "cuda" if torch.cuda.is_available() else "cpu", int(sys.argv[2]) if len(sys.argv) > 2 else 30
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
ids = tokenizer(sys.argv[1], return_tensors="pt").input_ids.to(device)

decoder = dimfuse.load(FILE, cache_room=ids.shape[1] + count).plan().compile(device)
decoder.prepare_range(length=1, past=range(ids.shape[1], ids.shape[1] + count))
step = decoder.stateful(FEED, {name: torch.empty(1, HEADS, 0, HEAD_WIDTH, device=device) for name in FEED.values()})

print(sys.argv[1], end="")
for _ in range(count):
    ids = step(ids)
    print(tokenizer.decode(ids[0]), end="", flush=True)
print()
