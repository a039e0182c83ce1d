"""Repeat the comparisons with the peers and the sweep on this machine's GPU, and draw them.

    python bench/reproduce.py results               # measures, then draws
    python bench/reproduce.py results --only-draw   # from the JSON that is there, without a GPU

It leaves wild, workloads, more_workloads and sweep in that folder, each as .json and as .svg.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
SUITES = ("workloads", "more_workloads")
WILD = ["wild.py", "--seeds", "500:600", "--contenders", "inductor-static,dimfuse"]
OURS = "#d1495b"
CONTENDERS = {  # label, colour and marker
    "eager": ("PyTorch, eager", "#b0b0b0", "x"),
    "inductor-dynamic": ("Inductor, one compile", "#edae49", "v"),
    "xla": ("XLA, a compile for each shape", "#66a182", "s"),
    "inductor-static": ("Inductor, a compile for each shape", "#00798c", "^"),
    "dimfuse": ("dimfuse, one compile", OURS, "o"),
}
SHARE = "share of memory speed"

Rows = list[dict[str, Any]]


def draw_comparison(rows: Rows) -> Any:
    """The geometric means as bars, above every point."""
    names = [name for name in CONTENDERS if name in rows[0]]
    shares = {name: [row["floor"] / row[name]["us"] for row in rows] for name in names}
    figure = plt.figure(figsize=(11, 7), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1, 2.8))
    summary, detail = top.subplots(), bottom.subplots()
    labels, colours, _ = zip(*(CONTENDERS[name] for name in names), strict=True)
    bars = summary.barh(labels, [statistics.geometric_mean(shares[name]) for name in names], color=colours)
    summary.bar_label(bars, fmt="%.2f", padding=4)
    summary.set(xlim=(0, 1.05), xlabel=f"{SHARE}, geometric mean of {len(rows)} points")
    for name in names:
        _, colour, marker = CONTENDERS[name]
        detail.plot(shares[name], marker, color=colour, markersize=7 if colour == OURS else 5)
    points = [f"{row['workload']} {'x'.join(map(str, row['point'].values()))}" for row in rows]
    detail.set_xticks(range(len(rows)), points, rotation=60, ha="right", rotation_mode="anchor", fontsize=7)
    detail.axhline(1, color="black", linewidth=0.6)
    detail.set(ylabel=SHARE, ylim=(0, None), xlim=(-0.7, len(rows) - 0.3))
    detail.grid(axis="x", alpha=0.2)
    return figure


def draw_wild(rows: Rows) -> Any:
    """Each contender's shares, from its slowest case to its quickest."""
    rows = [row for row in rows if "error" not in row]
    figure, panel = plt.subplots(figsize=(9, 4), layout="constrained")
    for name in reversed([name for name in CONTENDERS if name in rows[0]]):
        label, colour, marker = CONTENDERS[name]
        shares = sorted(row["floor"] / row[name]["us"] for row in rows)
        label = f"{label}: geometric mean {statistics.geometric_mean(shares):.2f}"
        panel.plot(range(1, len(rows) + 1), shares, marker, color=colour, markersize=4, label=label)
    panel.axhline(1, color="black", linewidth=0.6)
    panel.set(xlabel="random formulas and layouts, from the slowest", ylabel=SHARE, ylim=(0, None))
    panel.legend(loc="lower right", frameon=False)
    return figure


def draw_sweep(rows: Rows) -> Any:
    rows = [row for row in rows if row["part"] == "lengths"]
    graphs = list(dict.fromkeys(row["graph"] for row in rows))
    figure, panels = plt.subplots(len(graphs), figsize=(10, 7), sharex=True, squeeze=False, layout="constrained")
    for graph, (panel,) in zip(graphs, panels, strict=True):
        for dtype, colour in (("bf16", OURS), ("f32", "#00798c")):
            if series := [row for row in rows if (row["graph"], row["dtype"]) == (graph, dtype)]:
                label = f"{dtype}, {len({row['variant'] for row in series})} variants"
                lengths, shares = [row["length"] for row in series], [row["share"] for row in series]
                panel.plot(lengths, shares, ".-", color=colour, linewidth=0.6, label=label)
        panel.axhline(0.7, color="black", linewidth=0.6, linestyle=":")
        panel.set(xscale="log", ylim=(0, 1.15), ylabel=SHARE)
        panel.legend(title=graph.replace("_", " "), loc="lower center", ncols=2, frameon=False)
    panels[-1][0].set_xlabel("elements in a row")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--contenders", default=",".join(CONTENDERS))
    parser.add_argument("--only-draw", action="store_true")
    parser.add_argument("--format", default="svg", help="of the pictures")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "dimfuse"})
    commands = {suite: ["compare.py", "--suite", suite, "--contenders", args.contenders] for suite in SUITES}
    failed = False
    for name, (script, *arguments) in ({"wild": WILD} | commands | {"sweep": ["sweep.py"]}).items():
        figures = args.folder / f"{name}.json"
        if not args.only_draw:
            figures.unlink(missing_ok=True)
            failed |= subprocess.call([sys.executable, str(HERE / script), *arguments, "--json", str(figures)]) != 0
        if figures.exists():
            draw = {"wild": draw_wild, "sweep": draw_sweep}.get(name, draw_comparison)
            draw(json.loads(figures.read_text())).savefig(figures.with_suffix(f".{args.format}"))
    sys.exit(failed)


if __name__ == "__main__":
    main()
