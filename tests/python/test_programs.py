"""Random programs that mix our ops with PyTorch's, against eager PyTorch: values, gradients, strides and aliasing."""

import random

import dimfuse.torch
import torch
from compiling import compiled
from torch.nn import functional


def assign(a, b, where):
    result = a.clone()
    result[where] = b[where] * 2
    return result


def add_through_a_view(a, b):
    result = a * 1
    result.t()[1:].add_(b[:-1])
    return result


# Each takes two square matrices and gives one.
ARITHMETIC = [
    lambda a, b: a + b,
    lambda a, b: a * b.sigmoid(),
    lambda a, b: a.tanh(),
    lambda a, b: a.atan2(b.exp() + 1).relu(),
    lambda a, b: torch.where(a > 0.123, a, b),
    lambda a, b: (a.detach() + 0.0123) // (b.detach().abs() + 9.1),
    lambda a, b: functional.hardswish(a + 0.01).lerp(b, 0.3),
    lambda a, b: (a.double() - b.double().mean()).float(),
    lambda a, b: a - b.sum(0) / 4,
    lambda a, b: a.softmax(1),
    lambda a, b: a.log_softmax(0),
    lambda a, b: a.cumsum(0) / 4,
    lambda a, b: torch.layer_norm(a + 1, a.shape[1:], b[0], eps=1),
    lambda a, b: torch.var_mean(a, 1, keepdim=True)[0].tanh() + b,
    lambda a, b: torch.ones_like(a),
    lambda a, b: a.sigmoid().logit(0.2).fmax(b - 0.0123),
    lambda a, b: torch.std_mean(a + torch.arange(len(a)), 1, keepdim=True)[0] + b.detach().aminmax(dim=0)[1],
]
LAYOUT = [
    lambda a, b: a.t(),
    lambda a, b: a.clone(),
    lambda a, b: a.contiguous(),
    lambda a, b: a.detach(),
    lambda a, b: a.reshape(-1).flip(0).view_as(a),
    lambda a, b: a.reshape(-1).view_as(a),
    lambda a, b: a[1].expand_as(b),
    lambda a, b: a[:, 2:3].expand_as(b),
    lambda a, b: a.sum().expand_as(b) if b.requires_grad else a[0, 0].expand_as(b),
    lambda a, b: a.split(1, 1)[2] - b,
    lambda a, b: torch.cat([a[1:], b[:1]]),
    lambda a, b: torch.stack([a, b], -1)[..., 1],
    lambda a, b: functional.pad(a[:, 1:], (0, 1)),
    lambda a, b: a.flip(1),
    lambda a, b: a.roll(1, 0),
    lambda a, b: a.tril(),
    lambda a, b: functional.pad(a[None, 1:, :-2], (1, 1, 0, 1), "reflect")[0],
    lambda a, b: functional.avg_pool2d(a[None], 3, 1, 1, count_include_pad=False)[0],
    lambda a, b: functional.fold(functional.unfold(a[None], 3, padding=1) / 4, a.shape, 3, padding=1)[0],
    lambda a, b: a.diagonal() * b,
    lambda a, b: a[torch.arange(len(a)) // 2],
    lambda a, b: a.gather(1, (torch.arange(len(a)) // 2).expand_as(a)),
]
SCATTERS = [
    lambda a, b: a.diagonal_scatter(b[0]),
    lambda a, b: a.select_scatter(b[:, 1], 0, 2),
    lambda a, b: a.slice_scatter(b[:, :2], 1, 1, 3),
    lambda a, b: a.scatter_add(0, (torch.arange(len(a)) // 2).expand_as(a), b),
    lambda a, b: a.index_copy(1, torch.arange(2), b[:, 2:4]),
    lambda a, b: a.index_add(0, torch.arange(len(a)) // 2, b, alpha=0.5),
    lambda a, b: a.index_put((torch.arange(len(a)) // 2, torch.arange(len(a)) % 2 - 1), b[0], accumulate=True),
    lambda a, b: a.scatter(1, torch.arange(2).expand(len(a), 2) + 1, b[:, :2]),
    lambda a, b: functional.embedding(torch.arange(len(a)) // 2, a, padding_idx=1),
    lambda a, b: a.clone().index_fill_(0, torch.arange(1), 2),
    lambda a, b: a.masked_fill(b > 0.123, 1),
    lambda a, b: assign(a, b, (slice(1, None), slice(None, None, 2))),
    lambda a, b: assign(a, b, -1),
    add_through_a_view,
]
PYTORCHS = [lambda a, b: a @ b / 4, lambda a, b: a.logaddexp(b), lambda a, b: a.copysign(b.detach() + 0.123)]
STEPS = ARITHMETIC + LAYOUT + SCATTERS + PYTORCHS * 2
LENGTH = 10
ARRANGEMENTS = [
    lambda size: torch.randn(size, size),
    lambda size: torch.randn(size, size).t(),
    lambda size: torch.randn(size + 1, 2 * size)[1:, ::2],
    lambda size: torch.randn(size).expand(size, size),
]


def program(seed):
    draw = random.Random(seed)
    steps = [(draw.choice(STEPS), -draw.randint(1, 2), draw.randrange(2 + i)) for i in range(LENGTH)]
    kept = [-1, *draw.sample(range(LENGTH + 1), 3)]

    def function(*inputs):
        values = list(inputs)
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return [values[i] for i in kept]

    return function


def observe(function, seed, size):
    """The gradient of a sum arrives expanded, and that of a sine does not."""
    torch.manual_seed(seed)
    draw, training = random.Random(seed), seed % 2 == 0
    inputs = [draw.choice(ARRANGEMENTS)(size).requires_grad_(training) for _ in range(2)]
    results = function(*inputs)
    storages = [each.untyped_storage().data_ptr() for each in inputs + results]
    loss = sum(draw.choice([each, each.sin()]).sum() for each in inputs + results)
    return {
        "values": results,
        "gradients": torch.autograd.grad(loss, inputs) if training else (),
        "strides": [each.stride() for each in results],
        "aliasing": [storages.index(each) for each in storages],
    }


def test_random_programs_do_as_in_eager_pytorch(request):
    first, regions, failures = request.config.getoption("sample_seed") * 1000, 0, []
    seeds = range(first, first + (300 if request.config.getoption("all_samples") else 16))
    for seed in seeds:
        torch.compiler.reset()
        dimfuse.torch.backend.reset()
        function, dynamic = program(seed), seed % 8 < 2
        ours = compiled(function, dynamic=dynamic, fullgraph=True)
        try:
            for size in (5, 6) if dynamic else (4,):
                torch.testing.assert_close(
                    *(observe(each, seed, size) for each in (ours, function)), rtol=1e-3, atol=1e-4
                )
        except Exception as error:
            failures.append(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
        regions += len(dimfuse.torch.report().fused)
    assert not failures, "\n".join(failures)
    assert regions > len(seeds)
