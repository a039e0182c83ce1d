"""Indices past 32 bits, which only a GPU with 40 GB can show. Every element is checked, and every bit of 20 runs."""

import dimfuse
import pytest
import torch

ROWS, COLUMNS, RUNS = 2**19 + 2**12 + 1, 4096, 20
CHUNK = 2**14

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.mem_get_info()[1] < 40e9, reason="PyTorch has no GPU with 40 GB"
)


def run(text, *inputs):
    executable = dimfuse.parse(text).plan().compile("cuda")
    first = executable(*inputs)
    for _ in range(RUNS - 1):
        assert torch.equal(executable(*inputs), first)
    return first


@pytest.fixture(scope="module")
def x():
    assert ROWS * COLUMNS > 2**31
    return torch.randn(
        ROWS, COLUMNS, dtype=torch.bfloat16, device="cuda", generator=torch.Generator("cuda").manual_seed(0)
    )


def test_a_map(x):
    y = run("input x: bf16[M, N]; input b: bf16[N]; y = x + b; output y", x, x[7])
    assert all(torch.equal(ours, rows + x[7]) for ours, rows in zip(y.split(CHUNK), x.split(CHUNK), strict=True))


def test_a_transpose(x):
    y = run("input x: bf16[M, N]; y = transpose(x); output y", x)
    assert all(torch.equal(ours.T, rows) for ours, rows in zip(y.split(CHUNK, 1), x.split(CHUNK), strict=True))


def test_a_row_softmax(x):
    y = run("input x: bf16[M, N]; y = softmax(x); output y", x)
    for ours, rows in zip(y.split(CHUNK), x.split(CHUNK), strict=True):
        torch.testing.assert_close(ours.double(), rows.double().softmax(-1), rtol=2**-7, atol=0)


def test_a_column_sum(x):
    y = run("input x: bf16[M, N]; y = sum(f32(x), axes=[0]); output y", x)
    torch.testing.assert_close(y.double(), sum(rows.double().sum(0) for rows in x.split(CHUNK)), rtol=0, atol=1e-2)


def test_a_full_sum(x):
    y = run("input x: bf16[M, N]; y = sum(abs(f32(x))); output y", x)
    torch.testing.assert_close(y.double(), sum(rows.double().abs().sum() for rows in x.split(CHUNK)), rtol=1e-6, atol=0)


def test_a_full_sum_past_32_bits():
    x = torch.randint(100, (2**32 + 2**20 + 3,), dtype=torch.int8, device="cuda")
    y = run("input x: i8[N]; y = sum(i64(x)); output y", x)
    assert y == sum(part.sum() for part in x.split(2**27))


def test_an_index_larger_than_any_tensor():
    x = torch.randn(100003, device="cuda")
    y = run("input x: f32[N]; y = reshape(broadcast(x, [N, N]), [-1])[::9973]; output y", x)
    assert torch.equal(y, x[torch.arange(0, len(x) ** 2, 9973, device="cuda") % len(x)])
