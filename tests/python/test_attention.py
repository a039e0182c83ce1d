"""Attention that is written out, through torch.compile."""

import re

import dimfuse.torch
import pytest
import torch
from compiling import compiled
from dimfuse.torch._decompositions import products
from torch.nn.functional import embedding, scaled_dot_product_attention
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("fresh")


def causal(q, k, v):
    k, v = (t[:, :, None].expand(-1, -1, q.shape[1] // t.shape[1], -1, -1).flatten(1, 2) for t in (k, v))
    scores = (q @ k.mT).float() * q.shape[3] ** -0.5
    i, j = torch.arange(q.shape[2])[:, None] + (k.shape[2] - q.shape[2]), torch.arange(k.shape[2])
    return torch.where(j <= i, scores, -torch.inf).softmax(-1).to(v.dtype) @ v


def scaled_first(q, k, v):
    weights = ((q * 0.25) @ k.repeat_interleave(2, 1).mT).softmax(-1)
    return (weights @ v.repeat_interleave(2, 1)).transpose(1, 2).flatten(2)


def biased(q, k, v):
    q, k, v = (t[:, :2].flatten(0, 1) for t in (q, k, v))
    return torch.baddbmm(k[:, None, :, 0], q, k.mT, beta=0.5, alpha=0.25).softmax(-1, torch.float32).to(v.dtype) @ v


def by_einsum(q, k, v):
    weights = (torch.einsum("bhqd,bhkd->bhqk", q[:, :2], k) * 0.25).softmax(-1)
    return torch.einsum("bhqk,bhkd->bqhd", weights, v)


def biased_by_a_table(q, k, v):
    bias = (q[0, 0, :, None, :2] * k[0, 0, :, :2]).permute(2, 0, 1)[None]
    return (q[:, :2] @ k.mT * 0.25 + bias).softmax(-1) @ v


def operands(queries, keys):
    return [torch.randn(4, heads, rows, 16).half() for heads, rows in ((4, queries), (2, keys), (2, keys))]


@pytest.mark.parametrize("function", [causal, scaled_first, biased, by_einsum, biased_by_a_table])
def test_it_is_one_chain_for_all_lengths(function):
    ours = compiled(function, "emulator", dynamic=True)
    for inputs in (operands(70, 90), operands(5, 33)):
        assert_close(ours(*inputs).float(), function(*(t.float() for t in inputs)), rtol=0.01, atol=0.005)
    (graph,) = dimfuse.torch.report().graphs
    (region,) = graph.fused
    assert not graph.left
    assert [step.kind for step in region.plan.steps][-1:] == ["chain"]
    assert function not in (causal, scaled_first) or len(region.plan.steps) == 1


def test_scores_that_are_saved_or_returned_leave_the_products_to_pytorch():
    def returning(q, k, v):
        weights = (q[:, :2] @ k.mT).softmax(-1)
        return weights @ v, weights

    for function, learns in ((causal, True), (returning, False)):
        inputs = [t.float().requires_grad_(learns) for t in operands(5, 7)]
        assert_close(compiled(function)(*inputs), function(*inputs))
    assert [each.op for each in dimfuse.torch.report().left] == ["bmm"] * 4


def padded(q, k, v, seen):
    i = torch.arange(q.shape[2])
    mask = (i[:, None] >= i) & seen[:, None, None, :].bool()
    for _ in range(2):
        q = scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    return q


def with_heads_inside(q, k, v, _seen):
    q = q.transpose(1, 2).contiguous().transpose(1, 2)
    return scaled_dot_product_attention(q, k[:, :, 2:], v[:, :, 2:], is_causal=True, scale=0.3, enable_gqa=True)


@pytest.mark.parametrize("function", [padded, with_heads_inside])
def test_fused_attention_is_taken_where_it_needs_no_gradient(function):
    ours = compiled(function, "emulator", dynamic=True)
    for length in (70, 9):
        inputs, seen = operands(length, length), (torch.arange(length) >= torch.arange(4)[:, None]).long()
        result = ours(*inputs, seen)
        assert_close(result.float(), function(*(t.float() for t in inputs), seen), rtol=0.01, atol=0.005)
        assert result.stride() == function(*inputs, seen).stride()
    (graph,) = dimfuse.torch.report().graphs
    assert not graph.left
    assert graph.fused[-1].plan.steps[-1].kind == "chain"


def test_fused_attention_stays_pytorchs_in_training_and_in_single_precision():
    def function(q):
        return scaled_dot_product_attention(q, q, q)

    for dtype, learns in ((torch.float16, True), (torch.float32, False)):
        q = torch.randn(2, 3, 5, 8, dtype=dtype, requires_grad=learns)
        assert_close(compiled(function)(q), function(q))
    assert [each.reason for each in dimfuse.torch.report().left] == ["fused attention"] * 2


@pytest.mark.parametrize("learns", [False, True])
def test_a_bias_with_its_heads_last_is_made_dense_along_the_keys(learns):
    def function(q, table):
        i = torch.arange(q.shape[2])
        bias = embedding((i[:, None] - i).abs(), table).permute(2, 0, 1)[None]
        return scaled_dot_product_attention(q, q, q, bias + q[:, :1, None, :, 0])

    inputs = [torch.randn(shape).half().requires_grad_(learns) for shape in ((2, 3, 9, 8), (9, 3))]
    results = [compiled(function)(*inputs), function(*inputs)]
    assert_close(*results, rtol=0.01, atol=0.005, check_stride=True)
    assert any({"embedding", "clone"} <= set(region.ops) for region in dimfuse.torch.report().fused)
    if learns:
        assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in results), rtol=0.01, atol=0.02)
    else:
        assert "map [3, 9, 9]" in repr(dimfuse.torch.report().fused[0].plan)  # once for the batch, along the keys


@pytest.mark.parametrize(
    ("sees", "is_causal"),
    [
        (lambda i: i[None, None, None, :] + 2 <= (i + 2).view(-1, 1), True),
        (lambda i: torch.ones(len(i), len(i), dtype=torch.bool).tril(), True),
        (lambda i: i[:, None] + 1 >= i, False),
        (lambda i: i[:, None] <= i, False),
        (lambda i: (i[:, None] >= i) | (i < 3), False),
        (lambda i: (i[:, None] >= i).t(), False),
    ],
    ids=["positions", "triangle", "one ahead", "reversed", "prefix", "transposed"],
)
def test_pytorchs_attention_is_told_of_a_mask_that_hides_later_keys(sees, is_causal):
    def function(q, seen):
        return scaled_dot_product_attention(q, q, q, sees(torch.arange(q.shape[2])) & seen[:, None, None, :])

    q, seen = torch.randn(3, 2, 7, 8, requires_grad=True), torch.arange(7) >= torch.arange(3)[:, None]
    results = [compiled(function)(q, seen), function(q, seen)]
    assert_close(*[(y, torch.autograd.grad(y, q, q)) for y in results])
    for graph in dimfuse.torch.report().graphs:
        (call,) = re.findall(r"attention_for_cpu\w*\(.*", graph.source)
        assert ("True" in call) == is_causal


@pytest.mark.parametrize("lengths", [[19], [19, 24, 5]], ids=["fixed", "symbolic"])
def test_attention_whose_scores_are_saved_gets_aligned_products(monkeypatch, lengths):
    def function(q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    def step(run, dtype):
        tensors = [each.to(dtype).detach().requires_grad_() for each in inputs]
        for each in tensors if lengths[1:] else ():
            torch._dynamo.mark_dynamic(each, 1)
        y = run(*tensors)
        return [each.float() for each in (y, *torch.autograd.grad(y, tensors, tensors[0].detach()))]

    monkeypatch.setattr(products, "LEAST_BATCHED_WORK", 1)
    ours = compiled(function, "emulator")
    for length in lengths:
        inputs = (torch.randn(3, 2, length, 16) / 2).half()
        assert_close(step(ours, torch.float16), step(function, torch.float64), rtol=0.01, atol=0.003)
    assert len(dimfuse.torch.report().graphs) == 2
    for graph in dimfuse.torch.report().graphs:
        assert any("constant_pad_nd" in region.ops for region in graph.fused)
    assert_close(ours(*inputs).float(), function(*inputs.float()), rtol=0.01, atol=0.003)
    assert not dimfuse.torch.report().graphs[-1].left
