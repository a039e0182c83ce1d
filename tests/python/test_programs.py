"""Random programs that mix our ops with PyTorch's, to try the partition: values, gradients, strides and aliasing."""

import random

import dimfuse.torch
import torch
from dimfuse.torch._backend import compilers
from torch._functorch.aot_autograd import aot_function

# Each takes two square matrices and gives one.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b.sigmoid(),
    lambda a, b: a.tanh(),
    lambda a, b: a.t(),
    lambda a, b: a.clone(),
    lambda a, b: a.contiguous(),
    lambda a, b: a.detach(),
    lambda a, b: a.reshape(-1).flip(0).view_as(a),
    lambda a, b: a[1].expand_as(b),
    lambda a, b: a.split(1, 1)[2] - b,
    lambda a, b: torch.cat([a[1:], b[:1]]),
    lambda a, b: (a.double() - b.double().mean()).float(),
    lambda a, b: a - b.sum(0) / 4,
    lambda a, b: a.softmax(1),
    lambda a, b: a.cumsum(0) / 4,
    lambda a, b: torch.layer_norm(a + 1, a.shape[1:], b[0], eps=1),
    lambda a, b: torch.var_mean(a, 1, keepdim=True)[0].tanh() + b,
    lambda a, b: torch.ones_like(a),
    lambda a, b: a.clone().index_fill_(0, torch.arange(1), 2),
    lambda a, b: a.diagonal() * b,
    *[lambda a, b: a @ b / 4, lambda a, b: a.atan()] * 3,
]


def program(seed):
    def function(*inputs):
        draw, values = random.Random(seed), list(inputs)
        for _ in range(14):
            values.append(draw.choice(STEPS)(draw.choice(values[-3:]), draw.choice(values)))
        return [values[-1], *draw.sample(values[:-1], 3)]

    return function


def observe(function, training):
    torch.manual_seed(0)
    inputs = [torch.randn(shape)[part] for shape, part in (((4, 4), ...), ((5, 8), (slice(1, None), slice(0, 8, 2))))]
    inputs = [each.requires_grad_(training) for each in inputs]
    results = function(*inputs)
    storages = [each.untyped_storage().data_ptr() for each in inputs + list(results)]
    loss = sum(each.sin().sum() for each in [*inputs, *results])
    gradients = torch.autograd.grad(loss, inputs) if training else ()
    return results, gradients, [each.stride() for each in results], [storages.index(each) for each in storages]


def test_random_programs_do_as_they_do_under_aot_autograd_alone(request):
    first, regions = request.config.getoption("sample_seed") * 1000, 0
    seeds = range(first, first + (400 if request.config.getoption("all_samples") else 20))
    for seed in seeds:
        dimfuse.torch.backend.reset()
        ours = aot_function(program(seed), dynamic=seed % 8 < 2, **compilers(cpu_device="cpu", record=False))
        theirs = aot_function(program(seed), lambda module, _: torch._functorch.aot_autograd.make_boxed_func(module))
        observed = [observe(each, training=seed % 2 == 0) for each in (ours, theirs)]
        torch.testing.assert_close(*observed, rtol=1e-3, atol=1e-4, msg=lambda text, seed=seed: f"seed {seed}: {text}")
        regions += len(dimfuse.torch.report().fused)
    assert regions > len(seeds)
