"""Where what PyTorch traces is not what eager PyTorch does, or not what later arrives."""

import dimfuse
import dimfuse.torch
import pytest
import torch
from compiling import compiled, traced
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("fresh")


def agree(function, use, dynamic=True):
    """`use` gets the same from the function whether or not it is compiled, and some of it was ours."""
    results = []
    for each in (compiled(function, dynamic=dynamic, fullgraph=True), function):
        torch.manual_seed(0)
        results.append(use(each))
    assert_close(*results, check_stride=True)
    assert dimfuse.torch.report().fused


def test_scatters_into_an_expanded_tensor_and_their_gradients():
    def function(x, part):
        rows = x[0].expand_as(x)
        scattered = [
            torch.diagonal_scatter(rows, part),
            torch.select_scatter(rows, part, 0, 1),
            torch.slice_scatter(rows, x[2:] * 3, 0, 1, 3),
        ]
        return *scattered, sum(each.sum() for each in scattered) + torch.diagonal_scatter(x * 2, part).sum()

    def use(run):
        inputs = torch.randn(4, 4, requires_grad=True), torch.randn(4, requires_grad=True)
        results = run(*inputs)
        return results, torch.autograd.grad(results[-1], inputs)

    agree(function, use)


def test_a_scatter_into_overlapping_windows_shows_in_each_that_holds_it():
    def function(x, part):
        return torch.select_scatter(x.unfold(0, 3, 1), part, 0, 1) * 2

    agree(function, lambda run: run(torch.randn(6), torch.randn(3)), dynamic=False)


def test_a_fake_kernel_whose_strides_would_lose_data_is_an_error():
    @torch.library.custom_op("dimfuse_tests::noise", mutates_args=())
    def noise(x: torch.Tensor) -> torch.Tensor:
        return torch.arange(6.0).view(2, 3)

    noise.register_fake(lambda x: x.new_empty(3).expand(2, 3))
    with pytest.raises(dimfuse.ShapeError, match="fake kernel"):
        compiled(lambda x: noise(x) * 2, dynamic=True, fullgraph=True)(torch.ones(1))


@pytest.mark.parametrize("dynamic", [True, False])
def test_an_op_that_is_traced_as_a_formula_keeps_eagers_strides(dynamic):
    def function(a, b):
        results = [a // b, a.div(b, rounding_mode="floor"), a.xlogy(b) * 2, a.logaddexp(b) * 2]
        return results, (a // b).as_strided((3, 3), (4, 1)) * 1.5, (a // b).t().reshape(-1)

    agree(function, lambda run: run(torch.randn(7, 4).t() * 9, torch.rand(4, 7) + 1), dynamic=dynamic)


def test_lazy_tensors_as_inputs_and_gradients():
    def use(run):
        x = torch.randn(3, 5, requires_grad=True)
        lazy = [torch._neg_view(torch.randn(3, 5)), torch._efficientzerotensor(3, 5)]
        return [run(each) for each in lazy], [torch.autograd.grad(run(x), x, each)[0].clone() + 1 for each in lazy]

    agree(lambda x: (x * 3 + 1).tanh(), use, dynamic=False)


def test_inputs_are_checked_again_after_calls_that_were_as_traced():
    ours = traced(lambda x, y: x * 2 + y)
    x, y = torch.randn(2, 3, 3)
    for given in (x, x, torch._neg_view(x), x.t(), torch._efficientzerotensor(3, 3), y, x):
        assert_close(ours(given, y), given * 2 + y)


def test_a_batch_of_gradients():
    def use(run):
        x = torch.randn(5, requires_grad=True)
        return torch.autograd.grad(run(x), x, torch.eye(5), is_grads_batched=True)

    agree(lambda x: x.softmax(0), use)


@pytest.mark.parametrize("training", [False, True])
def test_forward_mode_tangents_are_kept(training):
    def use(run):
        x, direction = torch.randn(5, requires_grad=training), torch.randn(5)
        y = run(x)
        with forward_ad.dual_level():
            duals = [run(forward_ad.make_dual(x, direction))]
            duals += torch.autograd.grad(y, x, forward_ad.make_dual(direction, direction)) if training else []
            return [forward_ad.unpack_dual(each).tangent for each in duals]

    agree(lambda x: (x * x).sin(), use)


def test_tangents_pass_through_the_gradients_that_are_ops_of_our_own():
    def use(run):
        x, direction = torch.randn(1, 2, 4, 4, requires_grad=True), torch.randn(1, 2, 2, 2)
        y = run(x)
        with forward_ad.dual_level():
            (dual,) = torch.autograd.grad(y, x, forward_ad.make_dual(direction, direction))
            return forward_ad.unpack_dual(dual).tangent

    def function(x):
        return functional.max_pool2d(x, 2) + functional.interpolate(x, size=2, mode="bilinear") + x[..., :2, :2]

    agree(function, use, dynamic=False)


def test_jagged_tensors():
    def use(run):
        results = []
        for lengths in ([2, 5, 1], [3, 1, 4, 2]):
            x = torch.nested.nested_tensor([torch.randn(each, 6) for each in lengths], layout=torch.jagged)
            y = run(x.requires_grad_())
            results += [y.values(), y.offsets(), torch.autograd.grad(y.values().sum(), x)[0].values()]
        return results

    agree(lambda x: (x * 2).sin() + 1, use)


def test_an_unbacked_batch_is_fused_at_every_size():
    def use(run):
        batches = [torch.randn(rows, 4) for rows in (6, 1, 0, 3)]
        for batch in batches:
            torch._dynamo.decorators.mark_unbacked(batch, 0)
        return [run(batch) for batch in batches]

    agree(lambda x: functional.layer_norm(x * 2, (4,)).relu() - x.sum(0), use)
    (graph,) = dimfuse.torch.report().graphs
    assert {each.reason for each in graph.left} <= {"a check of a size"}


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("first", [0, 1], ids=["traced apart", "traced overlapping"])
def test_a_mutated_input_may_come_to_overlap_another(first, dynamic):
    def function(a, b):
        a.mul_(2)
        return a + b

    def use(run):
        results = []
        for start, other in [(0, None), (0, 2), (1, 3), (0, 0), (3, 1), (0, None)][first:]:
            memory = torch.arange(12.0)
            b = torch.ones(5) if other is None else memory[other : other + 5]
            results += [run(memory[start : start + 5], b), memory]
        return results

    agree(function, use, dynamic=dynamic)


def test_clamp_passes_over_a_lone_bound_that_is_nan():
    def function(x):
        nan = float("nan")
        return x.clamp(min=nan), x.clamp(max=nan), x.clamp(nan, 1), x.clamp_min(nan), x.clamp(min=x * nan)

    x = torch.randn(3)
    assert_close(compiled(function, dynamic=True, fullgraph=True)(x), function(x), equal_nan=True)
    assert not dimfuse.torch.report().left


def test_the_logarithm_of_a_power_of_ten_is_whole():
    agree(lambda x: x.log10().long(), lambda run: run((10 ** torch.arange(19)).double()))


def test_the_backend_takes_the_name_of_a_compile():
    def named(module, inputs):
        return dimfuse.torch.backend(module, inputs, options={"cpu": "reference"}, name="block")

    assert torch.compile(lambda x: x * 2, backend=named)(torch.ones(2)).tolist() == [2, 2]
