#!/usr/bin/env python3
"""Checks that the named files' includes point one way, as docs/architecture.md lays out."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["base", "shape", "graph", "reference", "fusion", "kernels", "cuda", "libraries", "runtime"]
MAY_USE = {layer: LAYERS[: i + 1] for i, layer in enumerate(LAYERS)}
MAY_USE["formats"] = [*MAY_USE["fusion"], "formats"]
MAY_USE["reports"] = [*MAY_USE["formats"], "reports"]
MAY_USE["saved"] = [*LAYERS, "formats", "saved"]
# The lowest layer that a public header serves, where that is not its name.
LAYER_OF_HEADER = {"context": "base", "dim": "shape", "tensor_map": "kernels", "code": "cuda", "runtime": "cuda"}


def layer_of(path: Path) -> str:
    """The layer that a file or an include belongs to; any other word stands for a user of the public API."""
    if path.parent.name == "dimfuse":
        return LAYER_OF_HEADER.get(path.stem, path.stem)
    return path.parts[1] if path.parts[0] == "src" else path.parts[0]


def faults(path: Path) -> Iterator[str]:
    layer = layer_of(path)
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*["<](.+/.+)[">]', line)
        if not match:
            continue
        header = Path(match[1])
        is_public = header.parts[0] == "dimfuse"
        if ".." in header.parts:
            yield f"{path}:{number}: name {header} from src/, not by a relative path"
        elif layer in MAY_USE and (is_public or header.parts[0] in MAY_USE) and layer_of(header) not in MAY_USE[layer]:
            yield f"{path}:{number}: {layer} must not include {header}"
        elif (layer not in MAY_USE or path.parts[0] == "include") and header.parts[0] in MAY_USE:
            yield f"{path}:{number}: only public headers may be included here, not {header}"


found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
sys.exit("\n".join(found) or None)
