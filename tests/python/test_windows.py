"""Pools and interpolation through torch.compile, with their gradients. PyTorch's own samples are in test_opinfo.py."""

import itertools

import dimfuse.torch
import pytest
import torch
from compiling import compiled
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("fresh")


def agree(function, inputs, dynamic, cpu="reference"):
    ours = torch.compile(function, backend="dimfuse", dynamic=dynamic, options={"cpu": cpu} if cpu else None)
    for x in inputs:
        results = [run(x.requires_grad_()) for run in (ours, function)]
        weights = [torch.randn_like(y) for y in results[1]]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4, equal_nan=True, check_stride=True)
        gradients = [torch.autograd.grad(each, x, weights) for each in results]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    return dimfuse.torch.report()


@pytest.mark.parametrize("cpu", ["reference", None], ids=["ours", "left to PyTorch"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_the_gradient_of_an_interpolation_is_gathered(mode, cpu):
    targets = [{"scale_factor": 2}, {"scale_factor": (2.7, 0.4)}, {"size": (1, 23)}]
    alignments = [None] if "nearest" in mode else [False, True]

    def function(x):
        settings = itertools.product(targets, alignments)
        return [functional.interpolate(x, **target, mode=mode, align_corners=corners) for target, corners in settings]

    report = agree(function, [torch.randn(1, 2, 1 if mode == "bilinear" else 5, 7)], dynamic=False, cpu=cpu)
    assert (report.left == []) if cpu else "interpolate_backward" in [each.op for each in report.left]


def test_a_size_that_passes_through_a_float_is_fused():
    def function(x):
        return [functional.interpolate(x.sin(), scale_factor=1 / 3, mode="linear")]

    report = agree(function, [torch.randn(2, 3, length) for length in (9, 14, 24)], dynamic=True)
    assert (len(report.graphs), report.left) == (2, [])


def test_a_max_pool_is_one_kernel_each_way_in_channels_last():
    inputs = [torch.randn(2, 4, *size).round().to(memory_format=torch.channels_last) for size in ((11, 13), (15, 21))]
    report = agree(lambda x: [functional.max_pool2d(x + 1, 3, 2, 1) * 2], inputs, dynamic=True, cpu="emulator")
    assert (len(report.graphs), report.left) == (2, [])
    assert len(report.graphs[1].fused[0].plan.steps) == 1


def test_the_gradient_of_a_max_pool_finds_each_maximum_from_a_byte():
    settings = [((3, 2), (2, 1), (1, 0)), (2, 3, 1), ((1, 5), (1, 4), (0, 2)), (16, 1, 8)]

    def function(x):
        return [functional.max_pool2d(x, *each, ceil_mode=ceil) for each in settings for ceil in (False, True)]

    assert agree(function, [torch.randn(2, 17, 18).round()], dynamic=False).left == []


def test_a_max_pool_picks_as_eager_does_among_nans_and_infinities():
    x = torch.tensor([[[float("nan"), 1, float("nan"), 2, *[-float("inf")] * 5]]])
    assert agree(lambda x: [functional.max_pool2d(x, (1, 3), (1, 2), (0, 1))], [x], dynamic=False).left == []


@pytest.mark.parametrize("pool", [torch.nn.AdaptiveAvgPool2d(1), torch.nn.AdaptiveAvgPool3d((1, 1, 1))], ids=repr)
def test_a_pool_over_a_whole_channels_last_image_is_fused_and_has_eagers_strides(pool):
    more = [2] * isinstance(pool, torch.nn.AdaptiveAvgPool3d)
    inputs = [torch.randn(batch, *more, 5, 6, 4).movedim(-1, 1) for batch in (3, 7)]
    report = agree(lambda x: [pool(x.sin())], inputs, dynamic=True)
    assert (len(report.graphs), report.left) == (2, [])
    assert torch.compile(pool, backend="dimfuse")(inputs[0]).stride() == pool(inputs[0]).stride()


FOLDS = [  # size, dilation, padding, stride
    (3, 1, 1, 1),
    (4, 1, 0, 4),
    ((2, 5), 1, (3, 0), (3, 2)),
    ((3, 2), (3, 2), (0, 4), (1, 4)),
    ((4, 3), (2, 3), (1, 2), (3, 5)),
]


@pytest.mark.parametrize("cpu", ["reference", "emulator"])
def test_an_image_is_unfolded_and_folded_at_any_size(cpu):
    def function(x):
        unfolded = [functional.unfold(x, *each) for each in FOLDS]
        pairs = zip(unfolded, FOLDS, strict=True)
        return unfolded + [functional.fold(y.sin(), x.shape[-2:], *each) for y, each in pairs]

    report = agree(function, [torch.randn(2, 6, 13, 17), torch.randn(3, 6, 15, 22)], dynamic=True, cpu=cpu)
    assert (len(report.graphs), report.left) == (2, [])


CHANNELS_LAST = {
    "batch norm": lambda x: (
        functional.batch_norm(x, None, None, x[0, :, 0, 0], x[1, :, 0, 0], training=True).relu() + x
    ),
    "group norm": lambda x: functional.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]) * x[:1, :1, :, :1],
    "group norm with no weight": lambda x: functional.group_norm(x.contiguous(), 3),
    "sums": lambda x: x.sum((0, 3)).sum(1)[:, None, None] + x.mean(2)[:, :, None] + x.sum(1, keepdim=True) + x.sum(),
    "variance": lambda x: torch.stack(torch.var_mean(x, (1, 2))).sum(0)[:, None, None] * x.std((0, 2), keepdim=True),
    "max pool": lambda x: functional.max_pool2d(x, (3, 2), (2, 3), (1, 0), ceil_mode=True),
    "max pool of one stride": lambda x: functional.max_pool2d(x.round(), 3, 1, 1),
    "wide max pool": lambda x: functional.max_pool2d(x, 4, 1, 2),
    "folds": lambda x: functional.fold(functional.unfold(x * 2, 3, stride=2).sin(), (7, 8), 3, stride=2) + x,
    "average pool": lambda x: functional.avg_pool2d(x, 3, 2, 1).addcmul(x[0, 0, 0, 0], x[0, :, :1, :1]),
}


@pytest.mark.parametrize("name", CHANNELS_LAST)
def test_work_on_channels_last_images(name):
    x = torch.randn(2, 6, 7, 8).to(memory_format=torch.channels_last)
    assert agree(lambda x: [CHANNELS_LAST[name](x)], [x], dynamic=False).left == []


def test_a_written_out_norm_walks_a_channels_last_image_in_one_order(monkeypatch):
    def norm(x):
        centred = x - x.mean((0, 1, 3), keepdim=True)
        return centred * (centred * centred).mean((0, 1, 3), keepdim=True).rsqrt()

    texts, plan = [], dimfuse.Graph.plan
    monkeypatch.setattr(dimfuse.Graph, "plan", lambda graph: texts.append(str(graph)) or plan(graph))
    x = torch.randn(2, 6, 7, 8).to(memory_format=torch.channels_last)
    torch.testing.assert_close(compiled(norm)(x), norm(x))
    assert len(texts) == 1
    assert "transpose" not in texts[0]


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_max_pool_finds_the_first_of_equals_and_the_last_nan(order):
    x = torch.tensor([-torch.inf, -torch.inf, -torch.inf, 1, torch.nan])[torch.randint(5, (2, 3, 6, 5))]
    x[0, 0] = -torch.inf
    pool = torch.nn.MaxPool2d(3, 2, 1, return_indices=True)
    ours = compiled(pool)
    torch.testing.assert_close(ours(x.contiguous(memory_format=order)), pool(x), equal_nan=True)
