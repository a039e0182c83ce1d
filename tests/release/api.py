#!/usr/bin/env python3
"""Lists what the public headers promise, a line for each function, enum value, struct field, type and constant.

Run it to make that list the baseline, api.txt.
"""

import re
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
HEADERS = sorted(INCLUDE.glob("dimfuse/*.h"))
BASELINE = Path(__file__).with_name("api.txt")


def functions():
    """As gcc writes their prototypes, which is without the parameters' names."""
    with tempfile.NamedTemporaryFile("r") as listing:
        source = "".join(f'#include "{header}"\n' for header in HEADERS)
        command = ["gcc", "-fsyntax-only", f"-I{INCLUDE}", "-aux-info", listing.name, "-xc", "-"]
        subprocess.run(command, input=source, text=True, check=True)
        return [line.split("*/ extern ")[1].strip() for line in listing if str(INCLUDE) in line and "extern" in line]


def enum_values(name, body):
    value = -1
    for item in filter(str.strip, body.split(",")):
        constant, _, given = item.partition("=")
        value = int(given, 0) if given else value + 1
        yield f"enum {name}: {constant.strip()} = {value}"


def types(text):
    for name, value in re.findall(r"^#define (DF_\w+) (.+)", text, re.M):
        yield f"#define {name} {value.strip()}"
    text = " ".join(text.split())
    for name, body in re.findall(r"enum (\w*) ?\{(.*?)\}", text):
        yield from enum_values(name, body)
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", text):
        yield from (f"struct {name}, line {i}: {field.strip()}" for i, field in enumerate(body.split(";")[:-1], 1))
    yield from re.findall(r"typedef [^{;]*;", text)


def promises():
    texts = (re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S) for header in HEADERS)
    return sorted({*functions(), *(line for text in texts for line in types(text))})


if __name__ == "__main__":
    BASELINE.write_text("\n".join(promises()) + "\n")
