"""Whole models, forward and backward: Hugging Face's, a convolutional one, and parallelism on two ranks."""

import copy
import os

import dimfuse.torch
import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 50}
PYTORCH_KEEPS = {"a matrix product", "fused attention", "a convolution", "an allocation", "a scalar on the host"}


def compiled(model, cpu="reference", dynamic=True):
    torch.compiler.reset()
    dimfuse.torch.backend.reset()
    counters.clear()
    return torch.compile(model, backend="dimfuse", dynamic=dynamic, options={"cpu": cpu})


def assert_same_step(ours, theirs, loss):
    for model in (ours, theirs):
        model.zero_grad()
    losses = [loss(model) for model in (ours, theirs)]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
    torch.autograd.backward(losses)
    states = [[*(each.grad for each in model.parameters()), *model.buffers()] for model in (ours, theirs)]
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


def assert_ours(but=()):
    report = dimfuse.torch.report()
    assert all(graph.fused for graph in report.graphs)
    assert {graph.kind for graph in report.graphs} == {"forward", "backward"}
    assert {each.op for each in report.left if each.reason not in PYTORCH_KEEPS} <= set(but), report


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_transformer_at_three_sizes_from_one_compile(name):
    hf = pytest.importorskip("transformers")
    torch.manual_seed(0)
    if name == "bert":
        model = hf.BertForMaskedLM(hf.BertConfig(**SMALL, attn_implementation="eager")).eval()
    else:
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL, num_key_value_heads=2, use_cache=False))
    ours = compiled(copy.deepcopy(model))
    for shape in ((3, 10), (2, 7), (5, 17)):
        ids = torch.randint(50, shape)
        assert_same_step(ours, model, lambda each, ids=ids: each(ids, labels=ids).loss)
    assert counters["stats"]["unique_graphs"] == 1
    assert_ours()


def test_a_convolutional_net_in_channels_last():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8), nn.SiLU()]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    ours = compiled(copy.deepcopy(model), "emulator")
    x = torch.randn(4, 3, 7, 9).contiguous(memory_format=torch.channels_last)
    assert_same_step(ours, model, lambda each: each(x).square().mean())
    assert_ours()


class Classifier(nn.Sequential):
    def forward(self, x):  # Dynamo starts at no frame of PyTorch's own
        return super().forward(x).log_softmax(-1)


def replicated(model, _mesh):
    return compiled(DistributedDataParallel(model))


def sharded(model, mesh):
    """The hooks that gather its parameters run outside the graph."""
    return fully_shard(compiled(model, dynamic=False), mesh=mesh)


def split_across_ranks(model, mesh):
    return compiled(parallelize_module(model, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()}), dynamic=False)


def train_one_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for spread in (replicated, sharded, split_across_ranks):
        torch.manual_seed(0)
        model = Classifier(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))
        ours = spread(copy.deepcopy(model), mesh)
        for batches in torch.randn(2, 2, 6, 8):
            whole = batches.flatten(0, 1)
            for each, batch in ((ours, whole if spread is split_across_ranks else batches[rank]), (model, whole)):
                each.zero_grad()
                each(batch)[:, 0].mean().backward()
                torch.optim.SGD(each.parameters(), lr=0.5).step()
        weights = [each.full_tensor() if isinstance(each, DTensor) else each for each in ours.parameters()]
        torch.testing.assert_close(weights, list(model.parameters()))
        assert_ours(but=["all_reduce", "wait_tensor"])
    torch.distributed.destroy_process_group()


def test_steps_in_two_processes_equal_those_of_one_on_both_batches(tmp_path):
    torch.multiprocessing.spawn(train_one_rank, (tmp_path / "store",), nprocs=2)
