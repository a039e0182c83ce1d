#!/usr/bin/env python3
"""Lists the keys and types of the JSON documents whose values are free to change: verdicts, timings and the manifest.

Run it to make that list the baseline, keys.txt.
"""

import json
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASELINE = Path(__file__).with_name("keys.txt")
EVERY_OPERAND = """
input table: f32[V, H]; input ids: i64[B]; input k: scalar f32
scales = exp(constant(f32[2], [1, 2]))
rows = take(table, ids, axis=0) * k * sum(scales)
sorted: f32[B, H] = opaque("Sort", rows)
y = sorted @ transpose(table)
output y
"""


def keys(path, part):
    if isinstance(part, dict):
        return {line for key, inner in part.items() for line in keys(f"{path}.{key}", inner)}
    if isinstance(part, list):
        return {line for inner in part for line in keys(f"{path}[]", inner)}
    return {f"{path}: {'number' if type(part) in (int, float) else type(part).__name__}"}


def promises(command):
    def dimfuse(*arguments):
        return subprocess.run([command, *arguments], stdout=subprocess.PIPE, check=True).stdout

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.df").write_text(EVERY_OPERAND)
        dimfuse("fuse", f"{folder}/graph.df", f"--emit={folder}/emitted")
        documents = {
            "manifest": Path(folder, "emitted/manifest.json").read_bytes(),
            "fuse": dimfuse("fuse", ROOT / "data/needs_assumption.df", "--json", "--explain"),
            "prove": dimfuse("prove", "S // 2 <= S", "--json"),
            "simplify": dimfuse("simplify", "S + S", "--json"),
            "bounds": dimfuse("bounds", "S % 8", "--json"),
            "bench": dimfuse("bench", ROOT / "data/softmax.df", "--json", "--device=cpu"),
        }
    return sorted(line for name, text in documents.items() for line in keys(name, json.loads(text)))


if __name__ == "__main__":
    BASELINE.write_text("\n".join(promises(ROOT / "build/dimfuse")) + "\n")
