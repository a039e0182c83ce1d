"""Functions that change their inputs: in place, through a cache, and by the _foreach ops of an optimizer."""

import copy
import ctypes
import random
import re
import sys

import dimfuse.torch
import pytest
import torch
from compiling import compiled, traced
from torch.testing import assert_close
from torch.testing._internal import common_methods_invocations as samples
from torch.utils import _pytree as pytree

pytestmark = pytest.mark.usefixtures("fresh")


def agree(function, *inputs, calls=2, dynamic=False, **options):
    """The results, and the inputs afterwards. Returns the ops that were left."""
    seen = []
    for run in (compiled(function, dynamic=dynamic, **options), function):
        own = copy.deepcopy(inputs)
        seen.append(([copy.deepcopy(run(*own)) for _ in range(calls)], own))
    assert_close(*seen)
    return [each.op for each in dimfuse.torch.report().left]


def test_inputs_of_any_layout_are_updated_by_our_kernels():
    def function(turned, gapped, half, count):
        turned.add_(gapped.sum())
        gapped.mul_(turned.t() - count)
        half.copy_(gapped[0])
        count += 1
        return turned * 2

    memory = torch.randn(5, 12)
    inputs = torch.randn(4, 6).t(), memory[1:, ::2], torch.zeros(6).half(), torch.tensor(3)
    assert agree(lambda memory, *each: function(*each), memory, *inputs, dynamic=True, cpu="emulator") == []


def allocations():
    return sum(graph.source.count("empty(") for graph in dimfuse.torch.report().graphs)


def test_an_update_is_stored_by_the_kernel_that_computes_it():
    def function(x, mean, y):
        mean.lerp_(y.mean(0), 0.1)
        x.mul_(0.5).add_(y)

    agree(function, torch.randn(4, 6).t(), torch.randn(4), torch.randn(6, 4), cpu="emulator")
    assert (len(dimfuse.torch.report().fused), allocations()) == (1, 0)


@pytest.mark.parametrize("cpu", ["reference", "emulator"])
def test_an_update_that_reads_other_elements_goes_through_other_memory(cpu):
    def function(a, b):
        a.copy_(a.flip(0) + 1)
        b.add_(2)

    agree(function, torch.randn(70, 64), torch.randn(70, 64), cpu=cpu)
    assert allocations() == (cpu == "emulator")


def test_an_update_waits_for_later_readers_of_the_old_value():
    def function(a, b):
        new = a + 1
        product = (new @ b) @ a
        a.copy_(new)
        return product

    agree(function, torch.randn(3, 3), torch.randn(3, 3))


def test_inputs_that_share_memory_unknown_to_pytorch_are_updated_as_in_eager():
    def function(a, b):
        a.add_(b.flip(0))
        return b * 2

    results = []
    for run in (compiled(function, dynamic=False), function):
        memory = torch.arange(6.0).numpy()
        results.append((run(torch.from_numpy(memory[:4]), torch.from_numpy(memory[2:])), memory))
    assert_close(*results)


def test_inputs_that_come_to_overlap_at_a_later_call_are_updated_as_in_eager():
    def function(a, b):
        a.add_(b.flip(0))
        return b * 2

    results = []
    for run in (compiled(function), function):
        memory = torch.arange(12.0).numpy()
        starts = (8, 8, 2, 2, 8)
        sums = [run(torch.from_numpy(memory[:4]), torch.from_numpy(memory[at : at + 4])) for at in starts]
        results.append((sums, memory))
    assert_close(*results)


def kernels_run():
    return ctypes.CDLL("libcuda.so.1").emulator_kernels_run()


def test_adamw_reads_and_writes_each_tensor_once(monkeypatch):
    """Its counts of steps are tensors beside the weights, as when it is compiled for a GPU."""
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_get_capturable_supported_devices", lambda **_: ["cpu"])
    weights = [torch.randn(8, 4, requires_grad=True) for _ in range(12)]
    theirs, before = copy.deepcopy(weights), kernels_run()
    for own, wrap in ((weights, lambda step: compiled(step, "emulator", dynamic=False)), (theirs, lambda step: step)):
        optimizer = torch.optim.AdamW(own, foreach=True, capturable=True)
        for step in (optimizer.step, wrap(optimizer.step)):
            for weight in own:
                weight.grad = weight.detach().cos()
            step()
    assert kernels_run() - before == 3  # the counts' arithmetic, the weights, and the counts' updates
    assert_close(weights, theirs)
    (graph,) = dimfuse.torch.report().graphs
    assert "empty((8, 4" not in graph.source
    plans = [region.plan for region in graph.fused if "addcdiv" in region.ops]
    assert len(plans) == 12 and len(plans[0].steps) == 1 and all(plan is plans[0] for plan in plans)
    assert sum(region.ops.count("pow") for region in graph.fused) == 2  # for all the counts at once


@pytest.mark.parametrize("cpu", ["reference", "emulator"])
def test_equal_updates_with_other_numbers_or_layouts_keep_their_own(cpu):
    def function(tensors, rates):
        for i, tensor in enumerate(tensors):
            tensor.mul_(rates[i // 8].sum()).add_(tensor.shape[0] + i // 12)

    tensors = [torch.randn(3 + i % 2, 6)[:, 1:] if i % 5 else torch.randn(3, 5) for i in range(24)]
    assert agree(function, tensors, list(torch.randn(3, 2)), dynamic=True, cpu=cpu) == []


def test_equal_updates_are_one_batch_in_whatever_order_they_come():
    def function(tensors):
        for i, tensor in enumerate(tensors):
            tensor.sin_() if i % 2 else tensor.mul_(3)

    before = kernels_run()
    agree(function, [torch.randn(5) for _ in range(20)], calls=1, cpu="emulator")
    assert kernels_run() - before == 2


def test_stacked_counters_reach_our_kernels_and_pytorchs():
    def function(counts, weights):
        rates = [(count.add_(1) * 0.5).sin() for count in counts]
        return [
            torch.dot(weight * rate, weight) + torch.special.i0(rate)
            for weight, rate in zip(weights, rates, strict=True)
        ]

    counts = [torch.tensor(float(i)) for i in range(9)]
    assert set(agree(function, counts, [torch.randn(4) for _ in counts], cpu="emulator")) == {"dot", "i0"}
    assert sum(region.ops.count("sin") for region in dimfuse.torch.report().fused) == 1


def parts_of_one_buffer(size):
    return [part.detach() for part in torch.randn(24 * size).split(size)]


def apart():
    return [torch.randn(4, 4) for _ in range(24)]


def some_turned():
    return [each.t() if i % 2 else each for i, each in enumerate(apart())]


@pytest.mark.parametrize(
    ("change", "make", "kernels"),
    [
        (lambda x, y, i: x.add_(y), lambda: (parts_of_one_buffer(8), parts_of_one_buffer(8)), 1),
        (lambda x, y, i: x.copy_(y), lambda: (parts_of_one_buffer(7), parts_of_one_buffer(7)), 4),
        (lambda x, y, i: x.add_(y), lambda: (apart(), some_turned()), 2),
        (lambda x, y, i: x.add_(y * (2 + i % 2)), lambda: (apart(), apart()), 2),
        (lambda x, y, i: x.add_(y * (2 + i)), lambda: (apart(), apart()), 3),
        (lambda x, y, i: x.copy_(torch.cat([x[1:], y[:1]])), lambda: (apart(), apart()), 5),
    ],
    ids=["one buffer", "odd offsets", "two layouts", "two rates", "a rate each", "through other memory"],
)
def test_updates_that_differ_do_not_take_a_launch_each(change, make, kernels):
    def function(targets, others):
        for i, (x, y) in enumerate(zip(targets, others, strict=True)):
            change(x, y, i)

    seen, before = [], kernels_run()
    for run in (compiled(function, "emulator", dynamic=False), function):
        torch.manual_seed(0)
        seen.append(make())
        run(*seen[-1])
    assert_close(*seen)
    assert kernels_run() - before == kernels


def test_two_inputs_change_places():
    def function(a, b):
        kept = a.clone()
        a.copy_(b.t())
        b.copy_(kept)
        return kept

    assert agree(function, torch.randn(3, 3), torch.randn(3, 3)) == []


def test_an_update_reaches_an_input_that_comes_with_other_strides():
    ours = traced(lambda x: x.mul_(2).sum())
    for x in (torch.ones(3, 4), torch.ones(4, 3).t()):
        assert (ours(x).item(), x.unique().tolist()) == (24, [2])


def test_an_update_is_a_change_to_autograd():
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    y = (x * weight).sum()
    compiled(lambda x: x.add_(1), dynamic=False)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_the_backward_pass_sees_what_an_input_held_before_its_update():
    def function(x, scale):
        y = x * (scale * 2)
        scale.add_(1)
        return y

    x, scale = torch.ones(3, 4, requires_grad=True), torch.full([4], 5.0)
    compiled(function, dynamic=False)(x, scale).sum().backward()
    assert (x.grad.unique().tolist(), scale.unique().tolist()) == ([10], [6])


WRITES = {
    "index_copy": lambda cache, new, at: cache.index_copy_(1, at, new),
    "index_put": lambda cache, new, at: cache.__setitem__((slice(None), at), new),
    "slice_scatter": lambda cache, new, at: cache.__setitem__((slice(None), slice(3, 5)), new),
    "select_scatter": lambda cache, new, at: cache[:, 1].add_(new[:, 0]),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_cache_is_written_where_it_lies(name):
    def function(cache, x, at):
        WRITES[name](cache, x.tanh(), at)
        at += 1
        return cache.sum(1)

    left = agree(function, torch.randn(3, 8, 4), torch.randn(3, 2, 4), torch.tensor([2, 5]), dynamic=True)
    (graph,) = dimfuse.torch.report().graphs
    assert (left, graph.left[0].reason) == ([name], "a scatter in place")
    assert not re.search(r"t_(index|slice|select)_\w+ = empty|t_copy_? = empty", graph.source), graph.source


@pytest.mark.parametrize("read", [lambda x: x * 2, lambda x: x.double(), lambda x: x.clone().diagonal()])
def test_a_cache_is_not_written_while_its_old_values_are_wanted(read):
    def function(cache, at):
        old = read(cache)
        cache.index_copy_(0, at, old.sum(-1).float().expand(1, 4))
        return old + cache

    agree(function, torch.randn(4, 4), torch.tensor([2]))


CHANGES = [
    lambda a, b: a.add_(b.t() * 0.5),
    lambda a, b: a.copy_(b.flip(0)),
    lambda a, b: a.copy_(a @ b / 4),
    lambda a, b: a.zero_(),
    lambda a, b: a[1].copy_(b[:, 2].clone()),
    lambda a, b: a[:, 1:3].mul_(b.mean()),
    lambda a, b: a.diagonal().sub_(b.diagonal().sin()),
    lambda a, b: a.index_copy_(1, torch.arange(2), b[:, 2:].clone()),
    lambda a, b: a.index_add_(0, torch.arange(2), b.double()[2:].float()),
    lambda a, b: torch._foreach_add_([a, b], [b.cos(), a.sin()]),
]
READS = [lambda a: a.clone(), lambda a: a.double(), lambda a: a.t(), lambda a: a.sum(0), lambda a: a @ a]


def test_random_programs_of_updates(request):
    first = request.config.getoption("sample_seed") * 1000
    for seed in range(first, first + (300 if request.config.getoption("all_samples") else 12)):
        draw, count = random.Random(seed), 30 if seed % 6 == 0 else 3
        steps = [(draw.choice(CHANGES), draw.choice(READS), *draw.sample(range(count), 2)) for _ in range(count + 1)]

        def function(*tensors, steps=steps):
            results = []
            for change, read, i, j in steps:
                results.append(read(tensors[j]))
                change(tensors[i], tensors[j])
            return results[::3]

        inputs = [torch.randn(4, 4).t() if draw.random() < 0.3 else torch.randn(4, 4) for _ in range(count)]
        ours, theirs = copy.deepcopy(inputs), inputs
        run = traced(function)
        assert_close((run(*ours), ours), (function(*theirs), theirs), rtol=1e-4, atol=1e-4, msg=f"seed {seed}")


FOREACH = [
    *samples.foreach_unary_op_db,
    *samples.foreach_binary_op_db,
    *samples.foreach_pointwise_op_db,
    *samples.foreach_reduce_op_db,
    *samples.foreach_other_op_db,
]


def is_valid(op, sample):
    """PyTorch cannot trace numbers that come in a tensor, and subtracts no bool."""
    arguments = [*sample.args, *sample.kwargs.values()]
    has_bool = any(isinstance(each, bool) for each in pytree.tree_leaves(sample.args))
    return not any(map(torch.is_tensor, arguments)) and not (op.name == "_foreach_sub" and has_bool)


def test_pytorchs_samples_of_the_foreach_ops(request):
    draw = random.Random(request.config.getoption("sample_seed"))
    for op in (each for each in FOREACH if each.name != "_foreach_lgamma"):
        found = list(op.sample_inputs("cpu", torch.float32, num_input_tensors=[2], allow_higher_dtype_scalars=False))
        found = [each for each in found if is_valid(op, each)]
        for sample in found if request.config.getoption("all_samples") else [draw.choice(found)]:
            named = {name: value for name, value in sample.kwargs.items() if name != "disable_fastpath"}

            def function(tensors, others, op=op, named=named):
                if op.method_variant:
                    return op.method_variant(tensors, *others, **named)
                op.inplace_variant(tensors, *others, **named)
                return [each + 1 for each in tensors]

            dimfuse.torch.backend.reset()
            ours = traced(function)
            results = [run(copy.deepcopy(sample.input), sample.args) for run in (ours, function)]
            assert_close(*results, equal_nan=True, rtol=1e-4, atol=1e-4, msg=f"{op.name} {sample.summary()}")
            assert not dimfuse.torch.report().left, (op.name, dimfuse.torch.report())


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, lr=0.1, foreach=True),
        lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=0.01, foreach=True),
    ],
    ids=["AdamW", "SGD"],
)
def test_clipping_and_an_optimizers_step_are_fused(make, monkeypatch):
    def as_one_group(lists):
        return {(lists[0][0].device, lists[0][0].dtype): (lists, [])}

    if torch.__version__ < "2.11":  # whose Dynamo cannot trace PyTorch's own grouping
        monkeypatch.setattr(torch.nn.utils.clip_grad, "_group_tensors_by_device_and_dtype", as_one_group)

    def train(compile_):
        torch.manual_seed(0)
        weights = [torch.randn(shape, requires_grad=True) for shape in [(5,)] * 8 + [(4, 3)] * 2]
        optimizer = make(weights)
        clip = compile_(lambda: torch.nn.utils.clip_grad_norm_(weights, 2.0, foreach=True))
        steps = [optimizer.step, *[compile_(optimizer.step)] * 2]
        for step in steps:
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            clip()
            step()
        return weights, [each.grad for each in weights], optimizer.state_dict()["state"]

    assert_close(train(lambda function: compiled(function, dynamic=False)), train(lambda function: function))
    report = dimfuse.torch.report()
    assert {each.reason for each in report.left} <= {"a scalar on the host"}, report
    assert any("linalg_vector_norm" in region.ops for region in report.fused), report
    assert len({region.plan for region in report.fused}) < 16, report
