#!/usr/bin/env python3
"""Runs the same claims through dimfuse and z3, once each, and compares their answers and processor time.

A row of the file is a truth, a kind and a claim, with tabs between. dimfuse is timed from text to answer. z3 is timed
in its two `check` calls alone, without building its terms. Needs z3-solver, and `ninja -C build bench/prover`.
"""

import argparse
import ast
import operator
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import z3

HERE = Path(__file__).resolve().parent
LEAST_MEDIAN_RATIO = 100
MOST_MEDIANS_FOR_A_CLAIM = 50

OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Translation:
    """A claim in z3's terms. The language is a subset of Python's, so Python parses it."""

    def __init__(self, text: str) -> None:
        self.premises: list[Any] = []
        claim, _, givens = text.partition(" given ")
        self.claim = self.term(ast.parse(claim, mode="eval").body)
        listed = ast.parse(f"[{givens}]", mode="eval").body
        assert isinstance(listed, ast.List)
        for given in listed.elts:
            self.premises.append(self.term(given))

    def floordiv(self, a: Any, b: Any) -> Any:
        self.premises.append(b != 0)
        return z3.simplify(z3.If(b > 0, a / b, -a / -b))

    def call(self, name: str, a: Any, b: Any) -> Any:
        if name == "ceildiv":
            return -self.floordiv(-a, b)
        if name == "broadcast":
            self.premises.append(z3.Or(a == b, a == 1, b == 1))
        return z3.If({"min": a < b, "max": a > b, "broadcast": b == 1}[name], a, b)

    def term(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return z3.IntVal(value)
            case ast.Name(name):
                self.premises.append(z3.Int(name) >= 0)
                return z3.Int(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.term(operand)
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as sign, right):
                a, b = self.term(left), self.term(right)
                return self.floordiv(a, b) if isinstance(sign, ast.FloorDiv) else a - b * self.floordiv(a, b)
            case ast.BinOp(left, arithmetic, right):
                return OPERATORS[type(arithmetic)](self.term(left), self.term(right))
            case ast.Compare(left, [comparison], [right]):
                return OPERATORS[type(comparison)](self.term(left), self.term(right))
            case ast.BoolOp(join, values):
                return (z3.And if isinstance(join, ast.And) else z3.Or)(*map(self.term, values))
            case ast.Call(ast.Name(name), [left, right]):
                return self.call(name, self.term(left), self.term(right))
        raise ValueError(f"not in the language: {ast.unparse(node)}")


def ask_z3(text: str, timeout: float) -> tuple[float, str]:
    translation = Translation(text)
    seconds, outcomes = 0.0, []
    for condition, answer in (z3.Not(translation.claim), "always"), (translation.claim, "never"):
        solver = z3.Solver()
        solver.set(timeout=int(timeout * 1000))
        solver.add(*translation.premises, condition)
        start = time.process_time()
        outcomes.append(solver.check())
        seconds += time.process_time() - start
        if outcomes[-1] == z3.unsat:
            return seconds * 1e6, answer
    return seconds * 1e6, "sometimes" if outcomes == [z3.sat, z3.sat] else "unknown"


def ask_dimfuse(program: Path, claims: list[str]) -> list[tuple[float, str]]:
    done = subprocess.run([program], input="\n".join(claims), stdout=subprocess.PIPE, text=True, check=True)
    return [(float(line.split()[0]), line.split()[1].rstrip(":")) for line in done.stdout.splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="?", type=Path, default=HERE / "prover_claims.tsv")
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/bench/prover")
    parser.add_argument("--timeout", type=float, default=5, help="seconds for each of z3's checks")
    arguments = parser.parse_args()
    rows = [line.split("\t") for line in arguments.claims.read_text().splitlines()]
    claims = [claim for _, _, claim in rows]
    results = {
        "dimfuse": ask_dimfuse(arguments.program, claims),
        f"z3 {z3.get_version_string()}": [ask_z3(claim, arguments.timeout) for claim in claims],
    }

    wrong = 0
    for name, answers in results.items():
        for (truth, _, claim), (_, answer) in zip(rows, answers, strict=True):
            wrong += answer not in (truth, "unknown")
            if answer != truth:
                print(f"{name} says {answer}, not {truth}: {claim}")
    print(f"\n{len(rows)} claims     decided   median us   slowest us")
    for name, answers in results.items():
        times = [microseconds for microseconds, _ in answers]
        decided = sum(answer != "unknown" for _, answer in answers)
        print(f"{name:<14}{decided:>8}{statistics.median(times):>12.1f}{max(times):>13.0f}")

    ours, theirs = ([microseconds for microseconds, _ in answers] for answers in results.values())
    ratio, slowest = statistics.median(theirs) / statistics.median(ours), max(ours) / statistics.median(theirs)
    print(f"\nz3's median is {ratio:.0f} times ours (target: at least {LEAST_MEDIAN_RATIO})")
    print(f"our slowest claim takes {slowest:.1f} times z3's median (target: at most {MOST_MEDIANS_FOR_A_CLAIM})")
    return int(wrong > 0 or ratio < LEAST_MEDIAN_RATIO or slowest > MOST_MEDIANS_FOR_A_CLAIM)


if __name__ == "__main__":
    sys.exit(main())
