"""Dropout and other random numbers. Each statistic is held to five standard deviations, from a fixed seed."""

import itertools
import math

import dimfuse.torch
import pytest
import torch
from compiling import saving_to
from dimfuse.torch._lowerings.random import random_bits
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("fresh")


def compiled(function, dynamic=False, cpu="reference"):
    return torch.compile(function, backend="dimfuse", dynamic=dynamic, fullgraph=True, options={"cpu": cpu})


def assert_uncorrelated(a, b):
    assert abs(torch.corrcoef(torch.stack([a.flatten(), b.flatten()]).double())[0, 1]) < 5 / math.sqrt(a.numel())


def test_the_bits_are_those_of_splitmix64():
    """The first numbers from the seed 1234567, whose top 63 bits both forms of the op must give."""
    expected = [each >> 1 for each in (6457827717110365317, 3203168211198807973, 9817491932198370423)]
    for run in (random_bits, compiled(random_bits)):
        assert run([3], torch.tensor(1234567), 63, [0]).tolist() == expected
    assert dimfuse.torch.report().left == []


def test_dropout_has_its_rate_and_no_correlation_between_sites_steps_or_neighbours():
    chances = [0.1, 0.1, 0.5, 0.99]
    run, x = compiled(lambda x: [functional.dropout(x, chance) for chance in chances]), torch.ones(256, 512)
    results = run(x) + run(x)
    for y, chance in zip(results, chances * 2, strict=True):
        assert_close(y.unique(), torch.tensor([0, 1 / (1 - chance)]))
        assert abs((y == 0).double().mean() - chance) < 5 * math.sqrt(chance * (1 - chance) / y.numel())
        for lag in (1, 2, 3, 4, 8, 32, 512, 2**16):
            assert_uncorrelated(y.flatten()[lag:], y.flatten()[:-lag])
    for a, b in itertools.combinations(results, 2):
        assert_uncorrelated(a, b)
    (graph,) = dimfuse.torch.report().graphs
    assert (graph.left, graph.source.count("draw_seeds(")) == ((), 1)


def test_uniform_and_normal_numbers_have_their_distributions():
    def function(x):
        shares = [torch.rand_like(x), torch.rand(x.shape, dtype=torch.float64), (x.clone().uniform_(-3, 5) + 3) / 8]
        normals = [torch.randn_like(x), torch.randn(x.shape, dtype=torch.float64), (x.clone().normal_(2, 3) - 2) / 3]
        return shares, normals, torch.rand_like(x, dtype=torch.bfloat16), x.clone().bernoulli_(0.25)

    count = 2**16
    shares, normals, coarse, coins = compiled(function)(torch.zeros(count))
    shares += map(torch.special.ndtr, normals)
    for each in shares:  # by Kolmogorov's test
        assert (each.sort().values - torch.arange(count) / count).abs().max() < 2.7 / math.sqrt(count)
    for a, b in itertools.combinations([*shares, coins], 2):
        assert_uncorrelated(a, b)
    assert (coarse.min().item(), coarse.max().item()) == (0, 1 - 2**-8)
    assert abs(coins.mean() - 0.25) < 5 * math.sqrt(0.25 * 0.75 / count)
    assert dimfuse.torch.report().left == []


def test_the_numbers_follow_the_seed_and_neither_the_layout_nor_the_kernel():
    def function(x):
        y = functional.dropout(x, 0.3)
        return y, y.sum(1)

    def draw(run, x, seed):
        torch.manual_seed(seed)
        y, sums = run(x)
        assert y.stride() == x.stride()
        assert_close(sums, y.sum(1))
        return y

    x, reference = torch.ones(6, 40), compiled(function)
    first = draw(reference, x, 1)
    assert torch.equal(first, draw(reference, x, 1))
    assert not torch.equal(first, draw(reference, x, 2))
    assert torch.equal(first, draw(compiled(function, cpu="emulator"), x.t().contiguous().t(), 1))
    assert dimfuse.torch.report().left == []


@pytest.mark.parametrize("checkpointed", [False, True], ids=["plain", "checkpointed"])
def test_the_backward_pass_makes_the_same_masks_again_from_their_seeds(checkpointed):
    def block(x):
        return functional.dropout2d(functional.dropout(x, 0.4), 0.3) * torch.rand_like(x)

    run = compiled(lambda x: checkpoint(block, x, use_reentrant=False) if checkpointed else block(x), not checkpointed)
    saved = []
    for size in (5, 6):
        x = torch.ones(3, 4, size, 7, requires_grad=True)
        with saving_to(saved):
            y = run(x)
        assert 0.2 < (y == 0).float().mean() < 0.9
        assert_close(torch.autograd.grad(y, x, torch.ones_like(y), retain_graph=True)[0], y)
        batched = torch.autograd.grad(y, x, torch.ones(2, *y.shape), is_grads_batched=True)  # which PyTorch runs
        assert_close(batched[0][1], y)
    assert [(each.dtype, each.shape) for each in saved] == [(torch.int64, ())] * 6
    assert dimfuse.torch.report().left == []


def test_dropout_between_a_bias_and_a_norm_is_one_step():
    def function(x, bias, stream):
        return functional.layer_norm(functional.dropout(x + bias, 0.1) + stream, bias.shape)

    compiled(function, dynamic=True)(torch.randn(3, 5, 8), torch.randn(8), torch.randn(3, 5, 8))
    assert [len(region.plan.steps) for region in dimfuse.torch.report().fused] == [1]


def test_chances_of_0_and_1_are_certain():
    def function(x):
        return [*torch.native_dropout(x, 0.0, True), *torch.native_dropout(x, 1.0, True), x.clone().bernoulli_(1.0)]

    x = torch.randn(50, 40).half()
    assert_close(compiled(function)(x), function(x))
