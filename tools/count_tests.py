#!/usr/bin/env python3
"""Says what was skipped and what failed in the named logs of `meson test`, and counts the tests inside its programs.

A log that is missing, or a program that fails without naming a test, counts as one failure. So does each argument of
the form failed:STEP.
"""

import json
import re
import sys
from pathlib import Path


def count(name: str, result: str, output: str) -> tuple[int, int]:
    """Check programs report in TAP, and pytest in its last line; any other program is one test."""
    reasons = re.findall(r"(?:^SKIPPED \[\d+\] \S+|^1\.\.0 # SKIP|\bskipped:) (.*?)[ !]*$", output, re.M)
    for reason in dict.fromkeys(reasons):
        print(f"skipped in {name}: {reason}")
    for test in re.findall(r"^(?:not ok \d+|FAILED|ERROR) (.*)", output, re.M):
        print(f"failed in {name}: {test[:200]}")
    summary = "".join(re.findall(r"^=* ?(\d+ \w+.*) in [\d.]+s", output, re.M)[-1:])
    passed = len(re.findall(r"^ok \d+", output, re.M)) + sum(map(int, re.findall(r"(\d+) passed", summary)))
    failed = len(re.findall(r"^not ok", output, re.M)) + sum(map(int, re.findall(r"(\d+) (?:failed|error)", summary)))
    if result in ("OK", "SKIP"):
        return max(passed, result == "OK"), failed
    if not failed:
        print(f"failed in {name}: {result}")
    return passed, max(failed, 1)


counts = []
for argument in sys.argv[1:]:
    if Path(argument).exists():
        for entry in map(json.loads, Path(argument).read_text().splitlines()):
            counts.append(count(entry["name"], entry["result"], entry["stdout"] + entry.get("stderr", "")))
    else:
        print(argument.replace(":", ": ") if argument.startswith("failed:") else f"failed: there is no {argument}")
        counts.append((0, 1))
failures = sum(failed for _, failed in counts)
print(f"{sum(passed for passed, _ in counts)} passed, {failures} failed")
sys.exit(failures > 0)
