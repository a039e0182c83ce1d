"""Scatters, and the gradients that are scatters. PyTorch's own samples are in test_opinfo.py."""

import dimfuse.torch
import pytest
import torch
from compiling import compiled
from torch.nn import functional
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("fresh")


def left_by(function, x, *indices, cpu="reference"):
    """Compares the results and the gradients."""
    ours = compiled(function, cpu, dynamic=True)
    results = [run(x.requires_grad_(), *indices) for run in (ours, function)]
    weights = torch.randn_like(results[1])
    assert_close(*((y, torch.autograd.grad(y, x, weights)) for y in results), rtol=1e-4, atol=1e-4)
    return [(each.op, each.reason) for each in dimfuse.torch.report().left if each.reason != "an allocation"]


@pytest.mark.parametrize("settings", [{}, {"padding_idx": 0, "scale_grad_by_freq": True}], ids=str)
def test_an_embeddings_gradient_where_most_tokens_are_one(settings):
    ids = torch.randint(11, (3, 90)) * (torch.rand(3, 90) < 0.3)
    embed = lambda table, ids: functional.embedding(ids, table, **settings).sin()  # noqa: E731
    assert left_by(embed, torch.randn(13, 12), ids, cpu="reference" if settings else "emulator") == []


def test_a_gathers_gradient_sorts_its_indices_once_for_all_that_share_them():
    def function(x, places):
        return x.gather(2, places.expand(len(x), -1, -1)).tanh()

    assert left_by(function, torch.randn(40, 9, 7), torch.randint(7, (9, 10))) == []


def test_indices_that_are_apart_or_counted_from_the_end():
    def function(x, rows, columns):
        copy = x.clone()
        copy[:, columns] = x[:, :3] * 2
        return x[rows, :, columns[:, None]].sum() + x[:, rows, rows].sum() + copy

    assert left_by(function, torch.randn(4, 5, 6), torch.tensor([1, -1]), torch.tensor([-2, 0, 2])) == []


@pytest.mark.parametrize("deterministic", [False, True])
def test_many_single_elements_are_left_to_atomic_sums_unless_the_bits_must_repeat(deterministic):
    torch.use_deterministic_algorithms(deterministic)
    try:
        left = left_by(lambda x, places: x.gather(0, places), torch.randn(900), torch.randint(900, (5000,)))
    finally:
        torch.use_deterministic_algorithms(False)
    assert left == ([] if deterministic else [("scatter_add", "a scatter of single elements")])
