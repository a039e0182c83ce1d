"""What is done to a convolution before PyTorch runs it."""

import random

import dimfuse.torch
import pytest
import torch
from compiling import Calls, compiled, traced, whole_numbers
from dimfuse.torch._lowerings.site import LOWERINGS
from dimfuse.torch._partition import first_layers
from torch.nn import functional
from torch.testing import assert_close

aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("fresh")


def step(function, x, *weights):
    y = function(x, *weights)
    return y, torch.autograd.grad(y, weights, (torch.arange(y.numel()) % 3 - 1).view(y.shape).to(y))


def in_order(order, *shape):
    return whole_numbers(*shape).detach().to(memory_format=order)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "order", "seen"),
    [
        ((7, 7), 2, 3, torch.channels_last, (32, 7, 1)),
        ((4, 4), 4, 0, torch.contiguous_format, (48, 1, 1)),
        ((3, 2), (1, 3), (2, 1), torch.channels_last, (32, 1, 1)),
    ],
)
def test_a_first_layer_gets_its_taps_as_channels(monkeypatch, size, stride, padding, order, seen):
    def function(x, weight, bias):
        return functional.conv2d(x, weight, bias, stride, padding)

    monkeypatch.setattr(first_layers, "LEAST_WORK", 1)
    weights = in_order(order, 5, 3, *size).requires_grad_(), whole_numbers(5)
    ours = compiled(function, "emulator")
    for shape in ((2, 3, 17, 22), (4, 3, 12, 15)):
        x = in_order(order, *shape)
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
        assert_close(step(ours, x, *weights), step(function, x, *weights), rtol=0, atol=0, check_stride=True)
    assert [each.op for each in dimfuse.torch.report().left] == ["convolution", "convolution_backward"]

    monkeypatch.delitem(LOWERINGS, torch.ops.dimfuse.patches.default)
    ours, x[0, 1, 6, 7] = traced(function), torch.inf
    step(ours, x, *weights)
    with Calls(aten.convolution) as calls:
        y = ours(x, *weights)
    assert calls.seen[1].shape[1:] == seen
    assert_close(y, function(x.double(), *(each.double() for each in weights)).half(), equal_nan=True)


@pytest.mark.parametrize("convolve", [functional.conv1d, functional.conv_transpose2d])
def test_a_bias_and_its_gradient_fuse_with_their_neighbours(convolve):
    def function(x, weight, bias):
        return convolve(x, weight, bias).tanh()

    more = [5] * (convolve is functional.conv_transpose2d)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 4, 6, *more), (4, 4, 3, *more), 4)]
    assert_close(step(traced(function), *inputs), step(function, *inputs), rtol=1e-4, atol=1e-4)
    forward, backward = dimfuse.torch.report().fused
    assert {"add", "tanh"} <= set(forward.ops) and {"tanh_backward", "sum"} <= set(backward.ops)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_norms_that_are_traced_by_example_serve_other_sizes(order):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(4), torch.nn.ReLU(), torch.nn.GroupNorm(2, 4))
    ours = compiled(model)
    for shape in ((2, 4, 4, 4), (3, 4, 7, 5)):
        x = torch.randn(shape).to(memory_format=order).requires_grad_()
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
        results = [step(lambda x, *_, run=run: run(x), x, x, *model.parameters()) for run in (ours, model)]
        assert_close(*results, rtol=1e-4, atol=1e-4)
        assert results[0][0].stride() == results[1][0].stride()
    assert len(dimfuse.torch.report().graphs) == 2


def test_a_wide_depthwise_convolution_and_its_inputs_gradient_are_ours():
    def function(x, weight, bias):
        return functional.conv2d(x, weight, bias, padding=(2, 1), groups=8)

    weights = whole_numbers(8, 1, 5, 7), whole_numbers(8)
    ours = compiled(function, "emulator")
    for shape in ((2, 8, 9, 11), (3, 8, 4, 6)):
        x = in_order(torch.channels_last, *shape).requires_grad_()
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
        results = [step(lambda x, _, *rest, run=run: run(x, *rest), x, x, *weights) for run in (ours, function)]
        assert_close(*results, rtol=0, atol=0)
        assert results[0][0].stride() == results[1][0].stride()
    report = dimfuse.torch.report()
    assert [each.op for each in report.left] == ["convolution_backward"]
    assert [region.ops.count("depthwise") for region in report.fused] == [1, 1]


@pytest.mark.parametrize("seed", range(10))
def test_random_first_layers_and_depthwise_convolutions(monkeypatch, seed):
    def function(x, weight, bias):
        return functional.conv2d(x, weight, bias, stride, padding, groups=groups)

    monkeypatch.setattr(first_layers, "LEAST_WORK", 1)
    pick = random.Random(seed)
    groups, channels, filters = (1, pick.randint(1, 4), pick.choice([1, 5])) if seed % 3 else (4, 1, 4)
    size = pick.choices([1, 2, 3, 7, 9] if groups == 1 else [5, 6, 9], k=2)
    stride, padding = pick.choices([1, 2, 4] if groups == 1 else [1], k=2), pick.choices(range(5), k=2)
    sides = [side + pick.choice([0, 1, 6]) for side in size]
    order = pick.choice([torch.channels_last, torch.contiguous_format]) if groups == 1 else torch.channels_last
    x = in_order(order, 2, groups * channels, sides[0], sides[1] + 1)[..., 1:].requires_grad_(groups > 1)
    weights = in_order(order, filters, channels, *size).requires_grad_(), whole_numbers(filters)
    results = []
    for run in (traced(function), function):
        y = run(x, *weights)
        results.append((y, torch.autograd.grad(y, [x] * (groups > 1) + list(weights), y.detach() % 3 - 1)))
    assert_close(*results, rtol=0, atol=0)
    assert {"patches", "depthwise"} & set(dimfuse.torch.report().fused[0].ops)
