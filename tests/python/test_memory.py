"""What lies in memory, and how: the layouts inside a graph, padded products, and what the backward pass keeps."""

import itertools
import re

import dimfuse.torch
import pytest
import torch
from compiling import Calls, compiled, saving_to, traced, whole_numbers
from dimfuse.torch._decompositions import products
from dimfuse.torch._lowerings.site import BODIES, LOWERINGS, Lowering
from dimfuse.torch._partition import releases, unaligned
from dimfuse.torch._run import reuse
from dimfuse.torch._sizes import Refused
from torch.nn import functional
from torch.testing import assert_close

aten = torch.ops.aten


pytestmark = pytest.mark.usefixtures("fresh")


def step(function, inputs):
    y = function(*inputs)
    return y, torch.autograd.grad(y, inputs, torch.arange(y.numel()).cos().view(y.shape).to(y))


def convolutions(x, first, second):
    """Group norm makes its operand contiguous on a GPU."""
    y = functional.group_norm(functional.conv2d(x, first, padding=1).contiguous(), 2).relu()
    y = functional.max_pool2d(y, 3, 2, 1)
    return functional.group_norm(functional.conv2d(y, second, padding=1).contiguous(), 2) + y


def images(side):
    shapes = (2, 3, side, 13), (4, 3, 3, 3), (4, 4, 3, 3)
    return [torch.randn(shape).to(memory_format=torch.channels_last).requires_grad_() for shape in shapes]


def test_convolutions_get_their_channels_last_and_the_caller_gets_eagers_strides():
    ours = compiled(convolutions)
    for inputs in (images(9), images(11)):
        torch._dynamo.mark_dynamic(inputs[0], 2)
        results = step(ours, inputs), step(convolutions, inputs)
        assert_close(*results, rtol=1e-3, atol=1e-4)
        assert results[0][0].stride() == results[1][0].stride()
    ours = traced(convolutions)
    step(ours, inputs)
    with Calls(aten.convolution, aten.convolution_backward, aten.clone, aten.copy_) as calls:
        torch.autograd.grad(ours(*inputs), inputs, results[0][0])
    assert [each.stride(1) for each in calls.seen] == [1] * 10


def test_pytorch_gets_eagers_layout_where_it_comes_to_run_an_op(monkeypatch):
    def refuse(*_):
        raise Refused("for a test")

    for op in (aten.native_group_norm.default, torch.ops.dimfuse.max_pool_backward.default):
        monkeypatch.setitem(LOWERINGS, op, Lowering(LOWERINGS[op].kind, refuse))
    inputs, ours = images(7), traced(convolutions)
    assert_close(step(ours, inputs), step(convolutions, inputs), rtol=1e-3, atol=1e-4)
    with Calls(aten.native_group_norm) as calls:
        y = ours(*inputs)
    assert [each.is_contiguous() for each in calls.seen] == [True] * 2
    dy = torch.randn(2, *y.shape)
    batched = [torch.autograd.grad(each, inputs, dy, is_grads_batched=True) for each in (y, convolutions(*inputs))]
    assert_close(*batched, rtol=1e-3, atol=1e-4)


@pytest.fixture
def small_products(monkeypatch):
    monkeypatch.setattr(products, "LEAST_SIDE", 1)
    monkeypatch.setattr(products, "LEAST_WORK", 1)
    monkeypatch.setattr(products, "MOST_HEAD_WIDTH", 0)


@pytest.mark.usefixtures("small_products")
def test_products_get_aligned_operands_forward_and_backward():
    def function(a, b, bias, column, left, right):
        return torch.addmm(bias, a, b, beta=2), torch.addmm(column, a, b), left @ right

    for turn_a, turn_b in itertools.product([False, True], repeat=2):
        inputs = [whole_numbers(5, 11, turned=turn_a), whole_numbers(11, 13, turned=turn_b)]
        inputs += [whole_numbers(13), whole_numbers(5, 1)]
        inputs += [whole_numbers(2, 9, 3, turned=turn_a), whole_numbers(2, 3, 7, turned=turn_b)]
        ours, expected = traced(function), function(*inputs)
        weights = [whole_numbers(*each.shape).detach() for each in expected]
        torch.autograd.grad(ours(*inputs), inputs, weights)
        with Calls(aten.mm, aten.addmm, aten.bmm) as calls:
            results = ours(*inputs)
            gradients = torch.autograd.grad(results, inputs, weights)
        assert_close(results, expected, rtol=0, atol=0, check_stride=True)
        assert_close(gradients, torch.autograd.grad(expected, inputs, weights), rtol=0, atol=0)
        assert {max(each.stride()[-2:]) % 8 for each in calls.seen if each.shape[-1] > 1} == {0}


@pytest.mark.usefixtures("small_products")
def test_a_loss_over_a_padded_vocabulary_adds_no_guard_and_keeps_its_logits_in_half_precision():
    layer = torch.nn.Linear(8, 101).half()

    def function(x, targets):
        return functional.cross_entropy(layer(x).float(), targets)

    ours, saved = compiled(function, dynamic=True), []
    for rows in (21, 16, 3):
        x, targets = torch.randn(rows, 8).half(), torch.randint(101, (rows,))
        with saving_to(saved):
            loss = ours(x, targets)
        results = [(each, torch.autograd.grad(each, layer.parameters())) for each in (loss, function(x, targets))]
        assert_close(*results, rtol=2e-3, atol=1e-3)
    assert [(each.shape, each.dtype) for each in saved if each.numel() > 21 * 8] == [
        ((rows, 104), torch.float16) for rows in (21, 16, 3)
    ]
    _, backward = dimfuse.torch.report().graphs
    (loss,) = (region for region in backward.fused if "nll_loss_backward" in region.ops)
    assert "sum" in loss.ops and repr(loss.plan).count(" exp ") == 1, loss.plan  # the bias's gradient shares the pass


def test_a_norm_a_relu_and_a_pool_keep_little_but_their_input():
    def function(x):
        return functional.max_pool2d(functional.group_norm(x.float(), 2).relu(), 2)

    x, saved = torch.randn(2, 4, 16, 16).half().requires_grad_(), []
    with saving_to(saved):
        traced(function)(x)
    large = {each.dtype: each.numel() for each in saved if each.numel() > 4}
    assert large == {torch.float16: 2048, torch.bool: 2048, torch.uint8: 512}


def test_gradients_are_finished_before_they_hold_much(monkeypatch):
    def function(x, *weights):
        for weight in weights:
            x = x @ weight.half()
        return x

    monkeypatch.setattr(releases, "MOST_HELD_BYTES", 2 * 8 * 8 * 2)
    inputs = [whole_numbers(3, 8), *(torch.randn(8, 8, requires_grad=True) for _ in range(5))]
    assert_close(step(traced(function), inputs), step(function, inputs))
    backward = dimfuse.torch.report().graphs[1]
    assert [region.ops.count("_to_copy") for region in backward.fused] == [2, 2, 1]
    assert re.search(r"launch.*_mm\(.*launch.*_mm\(.*launch", backward.source, re.DOTALL)


def test_a_weights_gradient_is_widened_only_once_its_layers_gradient_is_freed(monkeypatch):
    def function(x, first, second):
        return ((x @ first.half()).sin() @ second.half()).cos()

    monkeypatch.setattr(releases, "MOST_HELD_BYTES", 1)
    inputs = [whole_numbers(3, 8), *(torch.randn(8, 8, requires_grad=True) for _ in range(2))]
    assert_close(step(traced(function), inputs), step(function, inputs))
    source = dimfuse.torch.report().graphs[1].source
    assert re.findall(r"_mm(?=\()|_to_copy(?=\w* = empty)", source) == ["_mm", "_mm", "_to_copy"] * 2


def test_a_result_takes_the_memory_of_an_operand_that_is_read_no_more():
    def function(x, weight):
        first = x @ weight
        second = first.tanh() @ weight
        third = second.relu() @ weight
        return (third + third.t()).sin() @ second, x.cos()

    inputs = torch.randn(40, 40), torch.randn(40, 40) / 6
    ours = compiled(function, "emulator", dynamic=True)
    assert_close(ours(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)
    (graph,) = dimfuse.torch.report().graphs
    assert dict(re.findall(r"t_(tanh|relu|sin|cos) = (\w+)", graph.source)) == {
        "tanh": "view",
        "relu": "empty",
        "sin": "empty",
        "cos": "empty",
    }


def test_a_gradient_takes_a_saved_tensors_memory_unless_that_is_still_wanted(monkeypatch):
    def function(x, weight):
        return (x @ weight).sin()

    def gradients(run, **named):
        with Calls(aten.mm) as calls:
            found = torch.autograd.grad(run, inputs, torch.ones(5, 6), **named)
        return found, {each.data_ptr() for each in calls.seen}

    monkeypatch.setattr(reuse, "LEAST_SAVED_BYTES", 1)
    inputs, ours = [torch.randn(5, 4, requires_grad=True), torch.randn(4, 6, requires_grad=True)], traced(function)
    expected, _ = gradients(function(*inputs))
    y = ours(*inputs)
    (address,) = (each.data_ptr() for each in y.grad_fn.saved_tensors if each.shape == y.shape)
    for keep in (True, True, False):
        found, addresses = gradients(y, retain_graph=keep)
        assert_close(found, expected)
        assert (address in addresses) != keep

    kept = []
    with saving_to(kept):
        y = ours(*inputs)
    before = [each.clone() for each in kept]
    assert_close(gradients(y)[0], expected)
    assert_close(kept, before)


@pytest.mark.usefixtures("small_products")
@pytest.mark.parametrize(("length", "bias"), [(41, False), (34, True), (47, True)])
def test_odd_rows_for_the_caller_are_written_by_aligned_products(monkeypatch, length, bias):
    monkeypatch.setattr(unaligned, "LEAST_ROWS", 2)
    monkeypatch.setattr(unaligned, "LEAST_SIDE", 5)
    weights = [whole_numbers(length, 8), *([whole_numbers(length)] if bias else [])]
    ours = compiled(functional.linear)
    for rows in (21, 7, 3):
        inputs = [whole_numbers(rows, 8), *weights]
        torch._dynamo.mark_dynamic(inputs[0], 0)
        assert_close(ours(*inputs), functional.linear(*inputs), rtol=0, atol=0, check_stride=True)
    forward = dimfuse.torch.report().graphs[0]
    assert [each.op for each in forward.left] == ["unaligned_product"]

    with torch.no_grad(), Calls(aten.mm) as calls:
        BODIES[torch.ops.dimfuse.unaligned_product.default](whole_numbers(21, 8), weights[0])
    assert len(calls.seen) > 4 and {(each.data_ptr() % 16, max(each.stride()) % 8) for each in calls.seen} == {(0, 0)}


def spelt_out_gelu(x):
    return 0.5 * x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)))


@pytest.mark.usefixtures("small_products")
@pytest.mark.parametrize("gelu", [spelt_out_gelu, torch.nn.GELU("tanh")], ids=["spelt out", "whole"])
def test_gelus_tanh_form_between_products_needs_no_kernel(gelu):
    def function(x, first, bias, second):
        return functional.linear(gelu(functional.linear(x, first, bias)), second, bias[:8])

    weights = [(torch.randn(shape) / 4).half() for shape in ((32, 16), 32, (8, 32))]
    ours = compiled(function, "emulator")
    for rows in (20, 2):
        x = torch.randn(2, rows, 16).half()
        torch._dynamo.mark_dynamic(x, 1)
        expected = function(x.double(), *(each.double() for each in weights))
        assert_close(ours(x, *weights), expected.half(), rtol=3e-3, atol=3e-3)
    (region,) = dimfuse.torch.report().fused
    assert [step.kind for step in region.plan.steps][:2] == ["matmul", "matmul"]


@pytest.mark.usefixtures("small_products")
def test_products_of_one_matrix_by_small_weights_are_joined_unless_pytorch_reads_them():
    def function(x, weights, biases):
        first, second, returned = (functional.linear(x, *each) for each in zip(weights, biases, strict=True))
        return first.view(len(x), -1, 8).sum(1) * second[:, 0], returned

    weights = [[whole_numbers(rows, *more).detach() for rows in (16, 8, 24)] for more in ([8], [])]
    ours = compiled(function)
    for rows in (5, 2):
        x = whole_numbers(rows, 3, 8).detach()
        torch._dynamo.mark_dynamic(x, 0)
        assert_close(ours(x, *weights), function(x, *weights), rtol=0, atol=0, check_stride=True)
    assert [each.op for each in dimfuse.torch.report().left] == ["addmm"] * 2
