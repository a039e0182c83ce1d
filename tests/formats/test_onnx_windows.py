"""Pools, resizing and sampling with random attributes and symbolic sizes, against ONNX Runtime.

$WINDOW_SEEDS sets how many of each there are.
"""

import os
import random

import numpy as np
import pytest
from onnx_models import dimfuse, model, outputs_of, saved, session, steps

SEEDS = range(int(os.environ.get("WINDOW_SEEDS", 25)))
MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def node(op, operands, results="y", **attributes):
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    return f"{results} = {op}<{listed}>({operands})"


def image(rank):
    return f"float[{','.join('NCDHW'[:2] + 'DHW'[-rank:])}] x"


def pool(draw):
    rank, op = draw.randint(1, 3), draw.choice(["MaxPool", "AveragePool", "LpPool"])
    kernel = [draw.randint(1, 4) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [draw.randint(1, 3) for _ in kernel]}
    if draw.random() < 0.3:
        attributes["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        attributes["strides"] = list(map(min, attributes["strides"], kernel))  # or ONNX Runtime pads by less than 0
    else:
        attributes["pads"] = [draw.randrange(size) for size in kernel * 2]
        attributes |= {"dilations": [draw.randint(1, 2) for _ in kernel], "ceil_mode": draw.randint(0, 1)}
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op]
    attributes[own] = draw.randint(0, 1) + (op == "LpPool") * draw.randint(1, 2)
    return image(rank), node(op, "x", "y, y1" if op == "MaxPool" else "y", **attributes)


def resize(draw):
    mode = draw.choice(["nearest", "linear", "cubic"])
    attributes = {"mode": mode, "coordinate_transformation_mode": draw.choice([*MAPPINGS, "tf_crop_and_resize"])}
    crops = attributes["coordinate_transformation_mode"] not in MAPPINGS
    if mode == "nearest":
        attributes["nearest_mode"] = draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    else:
        attributes["antialias"] = 0 if crops else draw.randint(0, 1)
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": draw.choice([-0.5, -0.75]), "exclude_outside": draw.randint(0, 1)}
    sizes = [draw.choice([1, 2, 3, 5, 17, 19, 24]) for _ in "HW"]
    if crops:
        crop = [round(draw.uniform(-0.2, 0.5) + 0.7 * (i > 1), 3) for i in range(4)]
        operands, attributes["extrapolation_value"] = f"x, {crop}, , {sizes}", 7.0
    elif draw.random() < 0.5:
        operands = f"x, , {[draw.choice([0.25, 0.5, 0.6, 1.5, 2.0, 2.0, 3.0]) for _ in 'HW']}"
    else:
        operands = f"x, , , {sizes}"
        attributes["keep_aspect_ratio_policy"] = draw.choice(["stretch", "stretch", "not_smaller"])
    return image(2), node("Resize", operands, axes=[2, 3], **attributes)


def grid_sample(draw):
    mode = draw.choice(["nearest", "linear", "cubic"])
    rank = 2 if mode == "cubic" else draw.randint(2, 3)
    grid = f"float[N,{'P,' * (rank - 1)}Q,{rank}] grid"
    outside = draw.choice(["zeros", "border", "reflection"])
    attributes = {"mode": mode, "padding_mode": outside, "align_corners": draw.randint(0, 1)}
    return f"{image(rank)}, {grid}", node("GridSample", "x, grid", **attributes)


@pytest.mark.parametrize("make", [pool, resize, grid_sample])
def test_random_attributes(make, tmp_path):
    failures = []
    for seed in SEEDS:
        draw, generator = random.Random(seed), np.random.default_rng(seed)
        inputs, body = make(draw)
        proto = model(inputs, body, opset=22)
        path = saved(tmp_path, proto)
        sizes = {name: draw.randint(7, 13) for name in "DHW"} | {name: draw.randint(1, 3) for name in "NCPQ"}
        feeds = {}
        for each in proto.graph.input:
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in each.type.tensor_type.shape.dim]
            numbers = generator.normal(size=shape).astype(np.float32)
            feeds[each.name] = numbers.round(1) if each.name == "x" else numbers  # so that maxima tie
        for ours, theirs in zip(outputs_of(path, feeds).values(), session(proto).run(None, feeds), strict=True):
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-4, atol=1e-4):
                failures.append(f"seed {seed}: {body} at {feeds['x'].shape}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    "body",
    [
        "h = Relu(x); p = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(h); y = Neg(p)",
        "y, y1 = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)",
        "y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)",
        "h = Relu(x); y = LRN<size=5>(h)",
        "h = Relu(x); r = Resize(h, , [1., 1., 2., 2.]); y = Concat<axis=1>(r, r)",
        "h = Relu(x); r = Resize(h, , [1., 1., 1.5, 0.5]); y = Neg(r)",
        'h = Relu(x); r = Resize<mode="linear">(h, , [1., 1., 2., 2.]); y = Neg(r)',
    ],
)
def test_they_fuse_with_what_is_around_them(body, tmp_path):
    """A small table of positions or weights may have a step of its own."""
    proto = model(image(2), body)
    *tables, work = steps(saved(tmp_path, proto))
    assert len(work["nodes"]) == len(proto.graph.node)
    assert all(each["nodes"] == ["r"] for each in tables)
    dimfuse("run", tmp_path / "model.onnx", "--dims", "N=2,C=3,H=9,W=14", "--check")


def test_an_average_whose_divisor_is_disputed_is_left_to_the_host(tmp_path):
    body = "y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)"
    assert "runtimes differ" in dimfuse("fuse", saved(tmp_path, model("float[1,1,5] x", body)))
    assert "opaque" not in dimfuse("fuse", saved(tmp_path, model("float[1,1,6] x", body)), "--json")


def test_sizes_that_break_a_window_are_named_before_any_work(tmp_path):
    path = saved(tmp_path, model(image(2), "y = MaxPool<kernel_shape=[3, 5], pads=[0, 1, 0, 0]>(x)"))
    assert "W >= 4" in dimfuse("run", path, "--dims", "N=1,C=1,H=3,W=3", "--device", "cpu", status=2)
    path = saved(tmp_path, model("float[1,1,2] x", "y = AveragePool<kernel_shape=[2], dilations=[2]>(x)"))
    assert "the window is larger than the padded input" in dimfuse("shapes", path, status=2)
