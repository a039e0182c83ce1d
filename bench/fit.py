"""Fit the cost model's constants to the times that candidates.py took, and rewrite them in place.

    python fit.py build/bench/libfit.so FOLDER times.tsv

The registers are fitted first, to what the compiler used. The other constants follow, by least squares on logarithms.
What counts most is how a step's quickest candidates compare, and each constant is pulled a little towards where it was.
"""

import argparse
import collections
import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

RATES = Path(__file__).parent.parent / "src/kernels/choose/rates.h"
CONSTANT = re.compile(r"^(DF_FITTED (\w+) = )[^;]+", re.MULTILINE)
LEVEL_WEIGHT = 0.4  # of a step's common error, which changes no choice
SPILL_WEIGHT = 3  # since a spill costs far more than a block too few
PULL = 0.15
ROUNDS = 14

Array: TypeAlias = NDArray[np.float64]


@dataclass
class Timing:
    way: int
    step: int  # counted over all graphs
    share_of_graph: float  # 1 where the graph has no other step
    microseconds: float
    registers: int
    spilled: int  # words


def words(line: str) -> str:
    """A line of a ranking, less what the model says."""
    return re.sub(r"^ *[\d.]+ us +|, \d+ resident, bound by [\w ]+", "", line)


def read_timings(library: ctypes.CDLL, folder: Path, files: list[Path]) -> list[Timing]:
    library.fit_rank.restype, library.fit_way.restype = ctypes.c_char_p, ctypes.c_void_p
    steps = collections.defaultdict(list)
    for file in files:
        header, *lines = file.read_text().splitlines()
        device = tuple(map(int, header.split()[-2:]))
        for line in lines:
            if not line.startswith("#"):
                path, step, _place, us, _floor, registers, spilled, _distance, ranked = line.split("\t")
                measured = float(us), int(registers), int(spilled) // 4
                steps[file, device, Path(path).name, int(step)].append((words(ranked), measured))
    step_counts = collections.Counter(key[:3] for key in steps)
    timings = []
    for number, ((file, device, name, index), rows) in enumerate(steps.items()):
        text = library.fit_rank(bytes(folder / name), index, *device).decode()
        places = {words(line): place for place, line in enumerate(text.splitlines()[1:])}
        share = 1 / step_counts[file, device, name]
        timings += [Timing(library.fit_way(places[w]), number, share, *m) for w, m in rows if w in places]
    return timings


def minimise(library: ctypes.CDLL, names: list[str], errors: Callable[[], Array]) -> None:
    """Levenberg and Marquardt's method, on the constants' logarithms."""
    cells = [ctypes.c_double.in_dll(library, name) for name in names]
    start = np.log([cell.value for cell in cells])

    def residuals(at: Array) -> Array:
        for cell, value in zip(cells, np.exp(at), strict=True):
            cell.value = value
        return np.concatenate([errors(), PULL * (at - start)])

    at, damping = start, 1.0
    for _ in range(ROUNDS):
        now = residuals(at)
        slopes = np.stack([(residuals(at + step) - now) / 0.02 for step in 0.02 * np.eye(len(at))], 1)
        while damping < 1e4:
            moved = at - np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(at)), slopes.T @ now)
            if np.sum(residuals(moved) ** 2) < np.sum(now**2):
                at, damping = moved, damping / 4
                break
            damping *= 4
    residuals(at)


class Fit:
    def __init__(self, library: ctypes.CDLL, timings: list[Timing]) -> None:
        self.library = library
        self.ways = np.array([t.way for t in timings], np.uintp)
        self.steps = np.unique([t.step for t in timings], return_inverse=True)[1]
        self.measured = np.array([t.microseconds for t in timings])
        self.registers = np.array([t.registers + t.spilled for t in timings], float)
        self.spills = np.array([t.spilled > 0 for t in timings])
        self.is_alone = np.array([t.share_of_graph == 1 for t in timings])
        self.best = self.least(self.measured)

    def least(self, values: Array) -> Array:
        """For each timing, the least value of its step."""
        least = np.full(self.steps.max() + 1, np.inf)
        np.minimum.at(least, self.steps, values)
        return least[self.steps]

    def estimate(self) -> tuple[Array, Array]:
        times, registers = np.empty(len(self.ways)), np.empty(len(self.ways))
        self.library.fit_estimate(len(times), *(ctypes.c_void_p(a.ctypes.data) for a in (self.ways, times, registers)))
        return times, registers

    def register_errors(self) -> Array:
        """Under a limit the compiler takes all that it may, so only a spill shows how many were needed."""
        registers = self.estimate()[1]
        weights = np.where(registers > 0, 1, SPILL_WEIGHT * self.spills)
        return np.array(np.log(np.abs(registers) / self.registers) * weights)

    def time_errors(self) -> Array:
        """A slow candidate matters only if the model takes it for a quick one."""
        times = self.estimate()[0]
        errors = np.log(times / self.measured)
        closeness = np.maximum(self.best / self.measured, self.least(times) / times)
        weights = closeness**3 * self.is_alone + 1e-9
        levels = (np.bincount(self.steps, errors * weights) / np.bincount(self.steps, weights))[self.steps]
        errors = (errors - (1 - LEVEL_WEIGHT) * levels) * weights
        return np.array(errors / (1 + (errors / 0.2) ** 2) ** 0.25)

    def report(self) -> str:
        times = self.estimate()[0]
        firsts = np.unique(self.steps[times == self.least(times)], return_index=True)[1]
        losses = (self.measured / self.best)[times == self.least(times)][firsts]
        near, mean = np.sum(losses <= 1.1), np.exp(np.log(losses).mean())
        return f"the first choice is within 10% of the best in {near} of {len(losses)} steps, and {mean:.3f} on average"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("times", type=Path, nargs="+")
    args = parser.parse_args()
    library, text = ctypes.CDLL(str(args.library.resolve())), RATES.read_text()
    fit = Fit(library, read_timings(library, args.folder, args.times))
    names = [name for _, name in CONSTANT.findall(text)]
    print(f"{len(fit.ways)} timings. Before:", fit.report())
    minimise(library, [name for name in names if name.endswith("_REGISTERS")], fit.register_errors)
    minimise(library, [name for name in names if not name.endswith("_REGISTERS")], fit.time_errors)
    print("After:", fit.report())
    RATES.write_text(
        CONSTANT.sub(lambda m: f"{m[1]}{float(f'{ctypes.c_double.in_dll(library, m[2]).value:.3g}'):g}", text)
    )


if __name__ == "__main__":
    main()
