"""`dimfuse shapes`: numbers beside the symbols, plain constraints, and shapes that stay short."""

import json
from pathlib import Path

import numpy as np
import pytest

SKIP = "input x: f32[C, H]; down = x[:, ::4]; up = reshape(broadcast(reshape(down, [C, (H + 3) // 4, 1]), "
SKIP += "[C, (H + 3) // 4, 4]), [C, 4 * ((H + 3) // 4)]); output joined = concat([x, up], 0)"


def graph(text):
    Path("g.df").write_text(text)
    return "g.df"


def chain(step, count, inputs="input x0: f32[P], new: f32[S]"):
    steps = (f"x{i + 1} = {step.replace('$', f'x{i}')}" for i in range(count))
    return graph("\n".join([inputs, *steps, f"output y = x{count} + 1"]))


def test_dims_stand_beside_the_symbols(command):
    report = command("shapes", graph(SKIP), "--dims", "H=16")
    assert "down  f32[C, H // 4] = [C, 4]\n" in report and report.endswith("constraints:\n  H % 4 == 0\n")
    values = json.loads(command("shapes", "g.df", "--dims", "H=16,C=3", "--json"))["values"]
    assert values["joined"] == {"dtype": "f32", "shape": ["2*C", "H"], "sizes": [6, 16]}


@pytest.mark.parametrize("how", [["shapes"], ["run", "--device", "cpu"]])
def test_sizes_that_break_a_constraint_get_the_node_and_the_nearest(command, how):
    message = command(*how, graph(SKIP), "--dims", "C=1,H=30", status=2)
    assert "break the constraint H % 4 == 0, where H is 30" in message
    assert 'node "joined" needs it; the nearest sizes that work are H=28 and H=32' in message


@pytest.mark.parametrize(
    ("step", "size"),
    [
        ("concat([$, new], 0)[-512:]", "min(P + 40*S, 512)"),
        ("concat([new, $], 0)[:512]", "min(P + 40*S, 512)"),
        ("concat([$[-511:], new[:1]], 0)", None),
        ("concat([$[-512:], new], 0)", "S + min(P + 39*S, 512)"),
        ("concat([$, new], 0)[max(dim($, 0) + S - 512, 0):]", "min(P + 40*S, 512)"),
        ("pad($, 0, 0, max(512 - dim($, 0), 0), 0)[1:]", "max(P - 40, 511)"),
        ("$[1::2]", None),
    ],
)
def test_a_sliding_cache_has_a_short_shape(command, step, size):
    (got,) = json.loads(command("shapes", chain(step, 40), "--json"))["values"]["y"]["shape"]
    assert got == size if size else len(got) < 80


def test_a_size_that_no_rule_shortens_is_written_with_names(command):
    """A cache that keeps its first entries too."""
    text = command(
        "shapes",
        chain("concat([$[:4], concat([$, new], 0)[-W:]], 0)", 24, "input x0: f32[P], new: f32[S], w: f32[W]"),
        "--json",
    )
    report, sizes, length = json.loads(text), {"P": 2, "S": 3, "W": 40}, 2
    for name, meaning in report["where"].items():
        sizes[name] = eval(meaning, {}, sizes)
    for _ in range(24):
        length = min(length, 4) + min(length + 3, 40)
    assert len(text) < 30_000 and eval(report["values"]["y"]["shape"][0], {}, sizes) == length


@pytest.mark.parametrize("step", ["$[::2]", "$[::-2]", "-$[::1000]", "transpose(transpose($)[:, ::3] * 2)"])
def test_a_long_chain_of_strided_slices_runs(command, step):
    command("run", chain(step, 70, "input x0: f32[N, 5000]"), "--dims", "N=9", "--check", "--outputs", "y.npy")
    assert np.load("y.npy").shape == (1, 5000)
