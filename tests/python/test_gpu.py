"""What only a real GPU shows: streams, CUDA graphs, fused attention, and whole models in half precision."""

import copy
import subprocess
import sys

import dimfuse
import dimfuse.torch
import pytest
import torch
from dimfuse.torch._backend import compilers
from torch._dynamo.utils import counters
from torch._functorch.aot_autograd import aot_function

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.usefixtures("fresh"),
]

SMALL = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1, "num_attention_heads": 4}


def assert_near(ours, theirs, tolerance):
    ours, theirs = (torch.cat([tensor.flatten().double() for tensor in tensors]) for tensors in (ours, theirs))
    assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2)], ids=["f32", "f16"])
@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_transformer_at_three_sizes_from_one_compile(name, dtype, tolerance, mode):
    hf = pytest.importorskip("transformers")
    if name == "bert":
        model = hf.BertModel(hf.BertConfig(**SMALL, vocab_size=500), add_pooling_layer=False)
    else:
        model = hf.LlamaModel(hf.LlamaConfig(**SMALL, vocab_size=500, num_key_value_heads=2, use_cache=False))
    model = model.to("cuda", dtype).eval()
    ours = torch.compile(copy.deepcopy(model), backend="dimfuse", dynamic=True, mode=mode)
    for shape in [(8, 64), (2, 48), (5, 136)] * 4:
        ids, results = torch.randint(500, shape, device="cuda"), []
        weights = torch.randn(*shape, SMALL["hidden_size"], device="cuda", dtype=dtype)
        for each in (ours, model):
            each.zero_grad()
            hidden = each(ids).last_hidden_state
            hidden.backward(weights)
            results.append((hidden, [parameter.grad for parameter in each.parameters()]))
        assert_near([results[0][0]], [results[1][0]], tolerance)
        assert_near(results[0][1], results[1][1], tolerance)
    report = dimfuse.torch.report()
    assert counters["stats"]["unique_graphs"] == 1
    assert [graph.not_recorded for graph in report.graphs] == [None, None], report
    reasons = {each.reason for each in report.left}
    assert reasons - {"a scalar on the host"} == {"a matrix product", "fused attention"}, report


def test_dropout_that_is_left_to_pytorch_gives_eagers_gradients():
    hf = pytest.importorskip("transformers")
    model = hf.BertForMaskedLM(hf.BertConfig(**SMALL, vocab_size=500)).cuda().train()
    ours = torch.compile(model, backend="dimfuse", dynamic=True, options={"fallback_random": True})
    for shape in [(8, 64), (5, 77)]:
        ids, gradients = torch.randint(500, shape, device="cuda"), []
        for each in (ours, model):
            torch.manual_seed(1)
            gradients.append(torch.autograd.grad(each(ids, labels=ids).loss, list(model.parameters())))
        assert_near(*gradients, 1e-4)


def test_replays_follow_their_inputs_and_leave_earlier_results_alone():
    def function(x, weight, scale):
        y = (x * scale).softmax(-1) @ weight
        return y, y[1:], x.t()

    ours = torch.compile(function, backend="dimfuse", dynamic=True, mode="reduce-overhead")
    weight, kept = torch.randn(16, 5, device="cuda"), []
    for step in range(16):
        weight = weight.clone() if step == 9 else weight.add_(1)
        inputs = torch.randn(3 + step % 2, 16, device="cuda"), weight, 0.5 if step < 12 else 0.75
        kept.append((ours(*inputs), function(*inputs)))
    torch.testing.assert_close(*zip(*kept, strict=True))
    with torch.profiler.profile() as trace:
        ours(*inputs)
    assert any("cudaGraphLaunch" in event.name for event in trace.events())


def test_replays_follow_sizes_that_only_a_tensor_gives():
    ours = aot_function(lambda x: x.softmax(0), dynamic=True, **compilers(cpu_device=None, record=True))
    for rows in (4, 4, 4, 9, 9, 9, 4):
        x = torch.randn(rows, 6, device="cuda")
        torch.testing.assert_close(ours(x), x.softmax(0))
    assert dimfuse.torch.report().graphs[-1].not_recorded is None


@pytest.mark.parametrize(
    "function",
    [lambda x: x.index_put([x[:, 0] > 0], x[0] * 2), lambda x: x.as_strided((2, 2), (1, 6), 0) * 2],
    ids=["a mask as an index", "as_strided"],
)
def test_what_a_replay_cannot_do_runs_plainly(function):
    ours = torch.compile(function, backend="dimfuse", mode="reduce-overhead")
    for x in [torch.randn(5, 6, device="cuda")[1:] for _ in range(4)]:
        torch.testing.assert_close(ours(x), function(x))
    assert dimfuse.torch.report().graphs[-1].not_recorded


def test_each_replay_has_new_masks_which_the_backward_pass_shares():
    ours = torch.compile(lambda x: torch.dropout(x, 0.25, True), backend="dimfuse", mode="reduce-overhead")
    x, masks = torch.ones(512, 512, device="cuda", requires_grad=True), []
    for seed in (1, None, None, None, None, 1):
        if seed:
            torch.manual_seed(seed)
        y = ours(x)
        assert torch.equal(torch.autograd.grad(y, x, torch.ones_like(y))[0], y)
        masks.append((y == 0).flatten().double())
    assert torch.equal(masks[0], masks.pop())
    assert (torch.stack(masks).mean(1) - 0.25).abs().max() < 5 * (0.25 * 0.75) ** 0.5 / 512
    assert torch.stack(masks).corrcoef().triu(1).abs().max() < 5 / 512
    report = dimfuse.torch.report()
    assert (report.left, [graph.not_recorded for graph in report.graphs]) == ([], [None, None]), report


@pytest.mark.parametrize("moves", [False, True], ids=["in one place", "moving"])
def test_replays_update_their_inputs(moves):
    def function(cache, total, at, x):
        cache.index_copy_(0, at, x.tanh())
        total.mul_(0.5).add_(cache.sum(0))
        at += 1
        return total * 2

    def start():
        return torch.zeros(8, 6, device="cuda"), torch.zeros(12, device="cuda")[::2], torch.tensor([0], device="cuda")

    ours, kept = torch.compile(function, backend="dimfuse", mode="reduce-overhead"), [(start(), start())]
    for x in torch.randn(6, 1, 6, device="cuda"):
        kept.append(copy.deepcopy(kept[-1]) if moves else kept[-1])
        mine, theirs = kept[-1]
        torch.testing.assert_close((ours(*mine, x), mine), (function(*theirs, x), theirs))
    assert dimfuse.torch.report().graphs[-1].not_recorded is None


def test_group_norm_between_convolutions_and_an_odd_number_of_classes():
    nn = torch.nn
    layers = [nn.Conv2d(8, 32, 3), nn.GroupNorm(4, 32), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(32, 32, 3)]
    model = nn.Sequential(*layers, nn.GroupNorm(4, 32), nn.Flatten(), nn.Linear(32 * 36, 5001))
    model = model.to("cuda", memory_format=torch.channels_last)
    x = torch.randn(256, 8, 18, 18, device="cuda").to(memory_format=torch.channels_last)

    def loss(x):
        with torch.autocast("cuda", torch.float16):
            return nn.functional.cross_entropy(model(x).float(), torch.arange(256, device="cuda"), reduction="sum")

    runs = torch.compile(loss, backend="dimfuse"), loss
    assert_near(*(torch.autograd.grad(run(x), list(model.parameters())) for run in runs), 2e-2)
    report = dimfuse.torch.report()
    assert {each.reason for each in report.left} == {"a convolution", "a matrix product"}, report
    assert all("5008" in graph.source for graph in report.graphs)


def test_work_goes_on_the_current_stream_and_can_be_captured():
    graph = dimfuse.parse("input x: f32[M, N]; y = sum(x, axes=[0]); output y")
    direct, ours = graph.plan().compile(), torch.compile(lambda x: x.sum(0), backend="dimfuse", dynamic=True)
    x = torch.zeros(100_000, 12, device="cuda")
    for run in (direct, ours):
        run(x)
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            y = run(x)
        x += 1
        captured.replay()
        torch.testing.assert_close(y, x.sum(0))


def test_rms_norm_and_autocast():
    model = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.RMSNorm(96), torch.nn.Linear(96, 8)).cuda()
    ours, x, gradients = torch.compile(model, backend="dimfuse", dynamic=True), torch.randn(33, 64, device="cuda"), []
    for each in (ours, model):
        with torch.autocast("cuda"):
            loss = each(x).float().square().mean()
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    assert_near(*gradients, 1e-2)
    assert {each.reason for each in dimfuse.torch.report().left} == {"a matrix product"}


def test_an_index_out_of_range_stops_the_gpu():
    script = """if True:
        import torch, dimfuse.torch
        lookup = torch.compile(lambda table, ids: torch.embedding(table, ids) + 1, backend="dimfuse")
        for index in (4, 5):
            print(lookup(torch.ones(5, 3).cuda(), torch.tensor([index]).cuda()).sum().item(), flush=True)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, "CUDA error" in result.stderr) == ("6.0\n", True)


def test_cupy_makes_the_outputs_and_gives_the_stream():
    cupy = pytest.importorskip("cupy")
    column_sums = dimfuse.parse("input x: f32[M, N]; y = sum(x, axes=[0]); output y").plan().compile()
    x = cupy.ones((100_000, 12), cupy.float32)
    assert column_sums(x).tolist() == [100_000] * 12
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        y = column_sums(x)
        captured = stream.end_capture()
        x += 1
        captured.launch()
        assert y.tolist() == [200_000] * 12


@pytest.mark.parametrize(("queries", "keys"), [(1, 5000), (40, 3000), (700, 700)])
def test_attention_gives_the_same_bits_on_each_run(queries, keys):
    def attend(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=queries == keys, enable_gqa=True)

    shapes = [(2, 8, queries, 64), (2, 2, keys, 64), (2, 2, keys, 64)]
    inputs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
    compiled = torch.compile(attend, backend="dimfuse", dynamic=True)
    first = compiled(*inputs)
    assert_near([first], [attend(*(each.float() for each in inputs))], 0.01)
    assert all(torch.equal(compiled(*inputs), first) for _ in range(20))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_clipping_and_a_batch_of_updates(mode):
    def train(compile_):
        torch.manual_seed(0)
        weights = [torch.randn(shape, device="cuda", requires_grad=True) for shape in [(33,), (70, 64)] * 6]
        optimizer = torch.optim.AdamW(weights, lr=0.1, foreach=True, capturable=True)
        clip = compile_(lambda: torch.nn.utils.clip_grad_norm_(weights, 2.0, foreach=True))
        for step in [optimizer.step, *[compile_(optimizer.step)] * 5]:
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            clip()
            step()
        return weights, [each.grad for each in weights]

    ours = train(lambda function: torch.compile(function, backend="dimfuse", mode=mode))
    torch.testing.assert_close(ours, train(lambda function: function))
    fused = {op for region in dimfuse.torch.report().fused for op in region.ops}
    assert "addcdiv" in fused and (torch.__version__ < "2.11" or "linalg_vector_norm" in fused)
