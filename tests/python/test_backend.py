"""The backend through torch.compile: on the emulator where kernels matter, and else on the reference evaluator."""

import re

import dimfuse
import dimfuse.torch
import more_workloads
import pytest
import torch
import workloads
from compiling import traced
from dimfuse.torch._backend import compilers
from dimfuse.torch._run.arrivals import conform
from dimfuse.torch._versions import check_pytorch
from ops import torch_ops
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
SMALL = {"A": 5, "B": 3, "C": 64, "D": 12, "H": 6, "M": 7, "N": 40, "P": 9, "S": 11, "T": 13, "V": 37, "W": 10}


pytestmark = pytest.mark.usefixtures("fresh")


def compiled(function, cpu="reference", **more):
    return torch.compile(function, backend="dimfuse", dynamic=True, fullgraph=True, options={"cpu": cpu}, **more)


def agree(function, *calls, left=(), cpu="reference"):
    """Results and strides match eager PyTorch's at each call, from one trace, and only `left` is left."""
    ours = compiled(function, cpu)
    for inputs in calls:
        torch.testing.assert_close(ours(*inputs), function(*inputs), check_stride=True, equal_nan=True)
    report = dimfuse.torch.report()
    assert counters["stats"]["unique_graphs"] == 1
    assert [each.op for each in report.left] == list(left), report
    return report


def step_counts(report):
    return [len(region.plan.steps) for region in report.fused]


@pytest.mark.parametrize("load", workloads.WORKLOADS + more_workloads.WORKLOADS, ids=lambda load: load.name)
def test_a_workload_is_one_trace_and_one_step_on_the_emulator(load):
    ops, ours = torch_ops(), compiled(load.fn, "emulator")
    for growth in (0, 1):
        sizes = {name: size + growth * (32 if name == "C" else 4) for name, size in SMALL.items()}
        inputs = []
        for dtype, bound, names in re.findall(r"(\w+)(?:<(\w+))?\[(.*?)\]", load.signature):
            shape = [sizes.get(name, 1) for name in names.split(",")]
            inputs.append(torch.randint(sizes[bound], shape) if bound else torch.randn(shape).to(DTYPES[dtype]))
        exact = load.fn(ops, *[each.double() if each.is_floating_point() else each for each in inputs])
        for result, expected in zip(*map(pytree.tree_leaves, (ours(ops, *inputs), exact)), strict=True):
            assert result.shape == expected.shape
            assert (result.double() - expected).norm() <= TOLERANCE[result.dtype] * expected.norm()
    report = dimfuse.torch.report()
    assert (counters["stats"]["unique_graphs"], report.left) == (1, [])
    assert step_counts(report) == [2 if load.name == "pool_normalise" else 1], report.fused[0].plan.explain()


def test_the_backend_adds_no_guard():
    def function(x, y):
        pooled = torch.max_pool2d(torch.dropout(x[None] * weight, 0.1, True), 2).relu().log_softmax(-1)
        return (x[:, 1:].t().reshape(-1, 2).softmax(0) * y.sum()).cumsum(1), pooled

    weight = torch.ones((), requires_grad=True)

    def guards(backend):
        found = []

        def spy(module, inputs):
            result = backend(module, inputs)
            found.extend(guard.expr for guard in torch._guards.TracingContext.get().fake_mode.shape_env.guards)
            return result

        torch.compiler.reset()
        torch.compile(function, backend=spy, dynamic=True)(torch.randn(6, 9), torch.randn(5))
        return found

    ours = guards(lambda module, inputs: dimfuse.torch.backend(module, inputs, options={"cpu": "reference"}))
    assert not dimfuse.torch.report().left
    assert ours == guards(torch._dynamo.lookup_backend("aot_eager"))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.permute(3, 1, 0, 2),
        lambda x: x[1:, :, ::2, 3:],
        lambda x: x[:, :1].expand_as(x),
    ],
    ids=["channels last", "permuted", "sliced", "expanded"],
)
def test_real_strides_come_in_and_go_out(arrange):
    calls = [(arrange(torch.randn(shape)),) for shape in ((5, 6, 14, 12), (4, 5, 18, 13))]
    report = agree(lambda x: (x.sigmoid() * 2, x.sum(1)), *calls, cpu="emulator")
    assert len(report.fused) == 1


def test_views_around_a_product_cost_no_kernel():
    def function(x, w):
        return (x.relu().reshape(-1, x.shape[-1]) @ w.t()).view(x.shape[0], -1)[:, 1:]

    report = agree(function, (torch.randn(3, 5, 8), torch.randn(6, 8)), left=["mm"])
    assert [region.ops for region in report.fused] == [("relu",)]


def test_results_alias_exactly_where_eager_ones_do():
    def function(x):
        y = x + 1
        return x.t(), x.clone(), y, y[1:], x + 1, y.clone()

    def sharing(run):
        x = torch.randn(4, 5)
        tensors = [x, *run(x)]
        return [[a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() for a in tensors] for b in tensors]

    assert sharing(compiled(function)) == sharing(function)
    assert not dimfuse.torch.report().left


def test_an_input_is_mutated_after_its_reads():
    def function(x):
        before = x.float() * 2
        x[1:].add_(1)
        return before + x

    ours, theirs = (torch.ones(4, 3, dtype=torch.float16) for _ in range(2))
    torch.testing.assert_close(compiled(function)(ours), function(theirs))
    torch.testing.assert_close(ours, theirs)


def test_assignments_to_slices_are_one_step():
    def function(x, value):
        y = x * 2
        y[0] = 3
        y[1:, ::2] = value
        y[:, -1].zero_()
        return y

    report = agree(function, *((torch.randn(rows, 6), torch.tensor(rows)) for rows in (4, 7)))
    assert step_counts(report) == [1]


def test_a_mutation_in_the_backward_pass_comes_after_our_reads():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(context, x, count):
            context.save_for_backward(count)
            return x * 2

        @staticmethod
        def backward(context, dy):
            (count,) = context.saved_tensors
            dx = dy * count
            count.add_(1)
            return dx, None

    x, count = torch.ones(3, requires_grad=True), torch.full([3], 5.0)
    compiled(lambda x, count: Counted.apply(x, count))(x, count).backward(torch.ones(3))
    assert (x.grad.tolist(), count.tolist()) == ([5] * 3, [6] * 3)
    assert dimfuse.torch.report().left == []


def test_a_node_without_a_lowering_splits_its_region():
    calls = [(torch.randn(4, 12), 3)]
    report = agree(lambda x, step: x.exp()[:, ::step].sin(), *calls, left=["slice"])
    assert [region.ops[-1] for region in report.fused] == ["exp", "sin"]
    assert report.left[0].reason == "a slice's step is symbolic"


def test_an_integer_that_may_be_negative_is_fused_where_it_has_a_bound():
    agree(lambda x, start: x.sin()[:, start:].exp(), *((torch.randn(4, 9), start) for start in (-3, -5)))


def test_python_numbers_are_passed_by_value():
    def function(x, scale, shift):
        return x * scale + shift + x / x.shape[1] ** 0.5

    x = torch.randn(4, 6)
    report = agree(function, (x, 0.3, 5), (x, 1.7, -9), (torch.randn(3, 8), 0.1, 7), cpu="emulator")
    assert step_counts(report) == [1]


def test_a_region_takes_work_that_comes_after_a_product_and_equal_regions_share_a_plan():
    def function(x, w):
        sums = []
        for _ in range(3):
            h = x.tanh()
            x = h @ w
            sums.append(h.sum(1))
        return x, sums

    report = agree(function, (torch.randn(4, 6), torch.randn(6, 6)), left=["mm"] * 3)
    assert [region.ops for region in report.fused] == [("tanh", "sum")] * 3
    assert len({region.plan for region in report.fused}) == 1
    assert "fused 3 times as reduce: tanh sum" in repr(report)
    assert "left 3 times: mm (a matrix product)" in repr(report)


@pytest.mark.parametrize(("keys", "masked_kernel"), [(1, False), (7, True)], ids=["same for each key", "dense"])
def test_a_mask_of_whole_queries_is_moved_out_of_attention(keys, masked_kernel):
    def function(q, k, v, sees):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, sees.expand(2, 1, 5, 7), scale=0.3)

    tensors = [torch.randn(2, 3, length, 8, requires_grad=True) for length in (5, 7, 7)]
    sees, weights = (torch.arange(5 * keys) % 3 > 0).view(5, keys), torch.randn(2, 3, 5, 8)
    ours, theirs = (run(*tensors, sees) for run in (compiled(function), function))
    torch.testing.assert_close(ours, theirs, check_stride=True)
    torch.testing.assert_close(*(torch.autograd.grad(each, tensors, weights) for each in (ours, theirs)))
    (call,) = re.findall(r"attention_for_cpu_default\(.*", dimfuse.torch.report().graphs[0].source)
    assert ("attn_mask" in call) == masked_kernel


def test_random_numbers_that_are_left_to_pytorch_keep_their_order():
    def function(x):
        first, second = torch.rand_like(x), torch.rand_like(x)
        return second.exp() - first

    x = torch.ones(3, 4)
    ours = torch.compile(function, backend="dimfuse", options={"cpu": "reference", "fallback_random": True})
    results = [(torch.manual_seed(1), run(x))[1] for run in (ours, function)]
    torch.testing.assert_close(*results)
    assert {each.reason for each in dimfuse.torch.report().left} == {"random numbers"}


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_that_depend_on_data_stay_with_pytorch():
    def function(x):
        picked = x[x.exp() > 1]
        return (picked * 2).sum() + x * x.amax().item() + picked.shape[0]

    x = torch.randn(5, 6)
    torch.testing.assert_close(compiled(function)(x), function(x))
    report = dimfuse.torch.report()
    assert report.fused
    assert "a size depends on data" in {each.reason for each in report.left}


def test_cpu_tensors_stay_with_pytorch_unless_asked():
    x = torch.randn(3, 4)
    result = torch.compile(lambda x: x.t().exp(), backend="dimfuse", mode="reduce-overhead")(x)
    torch.testing.assert_close(result, x.t().exp())
    report = dimfuse.torch.report()
    assert (report.fused, {each.reason for each in report.left}) == ([], {"a tensor is on the CPU"})


def test_an_index_out_of_range_raises():
    ours = compiled(torch.nn.functional.embedding)
    for bad in (5, -1):
        with pytest.raises(IndexError):
            ours(torch.tensor([0, bad]), torch.randn(5, 3))
    assert not dimfuse.torch.report().left


def test_a_saved_tensor_may_come_back_with_other_strides():
    def gradient(run):
        x = torch.arange(12.0).view(3, 4).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.t().contiguous().t(), lambda saved: saved):
            y = run(x)
        return torch.autograd.grad(y, x, torch.ones(3, 4))

    torch.testing.assert_close(gradient(compiled(lambda x: x.sin())), gradient(torch.sin))
    assert [graph.kind for graph in dimfuse.torch.report().graphs] == ["forward", "backward"]


def test_an_input_may_come_with_other_strides_where_dynamo_does_not_guard_it():
    ours = traced(lambda x: x.sin())
    ours(torch.randn(3, 4))
    x = torch.randn(4, 3).t()
    torch.testing.assert_close(ours(x), x.sin())
    assert len(dimfuse.torch.report().fused) == 1


def test_no_work_moves_across_an_op_on_streams():
    def function(x):
        y = x.exp()
        torch.ops.streams.record_event(0, 0)
        return y + x.sum()

    with FakeTensorMode():
        module = make_fx(function)(torch.ones(3))
    compilers(cpu_device="cpu", record=False)["inference_compiler"](module, [])
    (graph,) = dimfuse.torch.report().graphs
    assert [region.ops for region in graph.fused] == [("exp",)]
    assert graph.source.index("launch") < graph.source.index("record_event")


def test_a_custom_op_may_have_any_keyword():
    @torch.library.custom_op("dimfuse_tests::cap", mutates_args=())
    def cap(x: torch.Tensor, *, t_max: float) -> torch.Tensor:
        return x.clamp(max=t_max)

    cap.register_fake(lambda x, t_max: torch.empty_like(x))
    agree(lambda x: cap(x + 1, t_max=2.0) * 2, (torch.randn(3, 4),), left=["cap"])


def test_a_number_is_rounded_to_half_precision_where_eager_rounds_it():
    def function(x):
        return x % 0.7, x.fmod(0.7), 0.7**x, x.abs() ** 2.1, x * 1e-3 * 1e5, x.div(0.1, rounding_mode="trunc")

    agree(function, (torch.tensor([-7, 0.1, 0.7, 3, 100, 127], dtype=torch.float16),))


def test_atan2_at_zeros_and_infinities():
    x = torch.tensor([0, 1e-30, 1, 3, 1e30, torch.inf, torch.nan])
    x = torch.cat([x, -x])
    ours, theirs = (run(x[:, None], x) for run in (compiled(lambda y, x: y.atan2(x)), torch.atan2))
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=0, equal_nan=True)
    assert torch.equal(ours.signbit()[theirs == 0], theirs.signbit()[theirs == 0])


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_casts_to_and_from_8_bit_floats_have_eagers_bits(dtype):
    def function(x, codes):
        return x.t().to(dtype), codes.float(), torch.cat([codes, codes]).half()

    halves = torch.arange(-(2**15), 2**15).short()
    x = torch.stack([halves.view(torch.float16).float(), halves.view(torch.bfloat16).float()])
    x = torch.cat([x, x.nextafter(x * 2), x.nextafter(x * 0)])
    codes = torch.arange(256).byte().view(dtype)
    ours = torch.compile(
        function, backend="dimfuse", options={"cpu": "emulator" if "e4" in str(dtype) else "reference"}
    )
    for pair in zip(ours(x, codes), function(x, codes), strict=True):
        assert pair[0].dtype == pair[1].dtype
        assert torch.equal(*(each.float().nan_to_num(7e7, torch.inf, -torch.inf).view(torch.int32) for each in pair))
    assert [each.reason for each in dimfuse.torch.report().left] == ["dimfuse only casts 8-bit floats"]


def test_what_is_left_to_pytorch_obeys_its_rule_of_determinism():
    def function(x, at):
        return x.exp().put(at, x[:2]).cumsum(0)

    ours, inputs = compiled(function), (torch.randn(5), torch.tensor([1, 3]))
    torch.testing.assert_close(ours(*inputs), function(*inputs))
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
            ours(*inputs)
    finally:
        torch.use_deterministic_algorithms(False)


def test_conform_restores_a_broadcast():
    dense = torch.arange(3.0).expand(2, 3).contiguous()
    restored = conform(dense, (2, 3), (0, 1), torch.float32)
    assert (restored.stride(), restored.tolist()) == ((0, 1), dense.tolist())


def test_the_report_has_a_total_and_the_users_line_for_each_op_that_is_left():
    layer = torch.nn.Linear(4, 4, bias=False)

    def function(x):
        return layer(x).sin()

    compiled(function)(torch.randn(3, 4)).sum().backward()
    report = dimfuse.torch.report()
    assert [each.line for each in report.left] == [f"{__file__}:{function.__code__.co_firstlineno + 1}"] * 2
    assert f"left: mm (a matrix product) at {__file__}:" in repr(report)
    assert re.search(r"total of 2 graphs: \d ops fused into 2 steps, 2 left\n  2 left: a matrix product$", repr(report))


def test_another_pytorch_is_warned_of_or_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0+cu140")
    with pytest.warns(UserWarning, match=r"tested with PyTorch 2\.10 and 2\.11, not with 2\.99"):
        check_pytorch()
    monkeypatch.delattr(torch._C, "_has_storage")
    with pytest.raises(dimfuse.UnsupportedError, match=r"lacks torch\._C\._has_storage"):
        check_pytorch()


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="takes the options"):
        torch.compile(lambda x: x + 1, backend="dimfuse", options={"triton.cudagraphs": True})(torch.ones(2))


def test_rotary_tables_are_not_recomputed_for_each_head():
    def function(angles, q, k, v, scale):
        angles = torch.cat([angles.transpose(1, 2)] * 2, -1)
        cos, sin = (angles.cos() * scale).half(), (angles.sin() * scale).half()
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        q, k = (x * cos[:, None] + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin[:, None] for x in (q, k))
        return cos, sin, q, *(x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (k, v))

    inputs = torch.randn(1, 4, 7), *(torch.randn(5, 7, heads, 8).half() for heads in (6, 2, 2)), 0.9
    for x in inputs[1:4]:
        torch._dynamo.mark_static(x, (2, 3))
    torch._dynamo.mark_static(inputs[0], 1)
    (region,) = agree(function, inputs).fused
    steps = [line for line in repr(region.plan).splitlines() if " cos " in line]
    assert steps
    assert not [line for line in steps if " neg " in line], region.plan
