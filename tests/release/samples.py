#!/usr/bin/env python3
"""How dimfuse reads each file of samples/. Run this to record that, for each sample that has no record yet."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.df"))
SIZES = {"B": 2, "S": 3, "H": 4}


def make_input(dtype, shape):
    sizes = [SIZES.get(size, size) for size in shape]
    numbers = np.arange(1, np.prod(sizes) + 1).reshape(sizes)
    return np.asarray(np.sin(numbers) if dtype[0] == "f" else numbers % 4, f"{dtype[0]}{int(dtype[1:]) // 8}")


def reading(command, sample):
    def dimfuse(*arguments):
        return subprocess.run([command, *arguments, sample], stdout=subprocess.PIPE, check=True).stdout

    record = {"shapes": json.loads(dimfuse("shapes", "--json")), "fuse": json.loads(dimfuse("fuse", "--json"))}
    if len(record["shapes"]["outputs"]) > 1:  # how unrelated work is grouped is free to improve
        del record["fuse"]
    if "opaque" not in sample.read_text():
        values = {
            name: record["shapes"]["values"][name] for name in re.findall(r"^input (\w+)", sample.read_text(), re.M)
        }
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/in.npz", **{name: make_input(v["dtype"], v["shape"]) for name, v in values.items()})
            dimfuse("run", "--device=cpu", f"--inputs={folder}/in.npz", f"--outputs={folder}/out.npz")
            outputs = np.load(f"{folder}/out.npz").items()
            record["run"] = {name: [round(number, 6) for number in array.ravel().tolist()] for name, array in outputs}
    return record


if __name__ == "__main__":
    for sample in SAMPLES:
        if not sample.with_suffix(".json").exists():
            record = reading(Path(__file__).resolve().parents[2] / "build/dimfuse", sample)
            lines = (f"{json.dumps(key)}: {json.dumps(part)}" for key, part in record.items())
            sample.with_suffix(".json").write_text("{" + ",\n ".join(lines) + "}\n")
