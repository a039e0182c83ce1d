"""Dims in Python: as values, and from SymPy and PyTorch."""

import copy
import math
import pickle
import random
import subprocess
import sys

import dimfuse
import pytest


def test_a_dim_is_evaluated_substituted_into_and_listed():
    B, S = dimfuse.dims("B S")
    size = B * S.ceildiv(8) + B**2
    assert (size.symbols, size.evaluate(B=3, S=17), size.evaluate({B: 3, "S": 17})) == (("B", "S"), 18, 18)
    assert str(size.substitute(B=2, S="8 * T")) == "2*T + 4"
    assert (B - S).substitute(B=S, S=B).evaluate(B=1, S=5) == 4
    assert (~(S > 2) | (B == 1)).evaluate(B=0, S=3) is False
    assert (S % 8 == 0).substitute(S="16 * T").truth == "always"
    assert int(S - S + 3) == 3 and abs(S - 3).evaluate(S=1) == 2


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda S: S.evaluate(T=1), "S needs a value"),
        (lambda S: S.evaluate(S=-1), "from 0 up"),
        (lambda S: S.substitute(T=1), "no symbol T"),
        (lambda S: (8 // S).substitute(S=0), "division by zero"),
        (lambda S: S % 0, "division by zero"),
        (lambda S: S + dimfuse.dims("S", signed=True)[0], "cannot be signed"),
        (lambda S: dimfuse.Graph().dim(dimfuse.dims("u", signed=True)[0]), "may be negative"),
        (int, "not one number"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(dimfuse.Error, match=cause):
        mistake(dimfuse.dims("S")[0])


def test_an_operator_leaves_a_value_to_the_value():
    graph = dimfuse.Graph()
    x = graph.input("x", "f32", ["S"])
    assert (x.shape[0] ** x).dtype == (x.shape[0] // x).dtype == "f32"


def test_simplify_and_bounds():
    (S,), (u,) = dimfuse.dims("S"), dimfuse.dims("u", signed=True)
    assert str((S // 8 * 8).simplify(S % 8 == 0)) == "S"
    assert dimfuse.bounds("ceildiv(S, 64) * 64 - S") == (0, 63)
    assert (S + u).bounds([u >= -3]) == (-3, math.inf)
    assert dimfuse.simplify("v // 2 + (v + 1) // 2 given signed v").bounds() == (-math.inf, math.inf)
    graph = dimfuse.parse("input x: f32[S]; assume S % 8 == 0, S <= 100; output y = -x")
    assert str(graph.dim("S // 8 * 8").simplify()) == "S" and graph.dim("S").bounds() == (0, 96)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_meaning_and_its_facts(duplicate):
    graph = dimfuse.parse("input x: f32[T, S, Q]; assume S <= T, T <= 9, Q >= 2; output y = -x")
    size, signed = duplicate(graph.dim("S + 1")), duplicate(dimfuse.dims("u", signed=True)[0] >= 0)
    holds = duplicate(graph.dim("S") < 10)
    del graph
    assert (str(size * 2), size.bounds(), holds.truth, signed.truth) == ("2*S + 2", (1, 10), "always", "sometimes")


def test_a_pickle_is_read_by_another_process():
    B, S = dimfuse.dims("B S")
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps([S * S + B, S > B]), capture_output=True)
    assert done.stdout == b"[S*S + B, S > B]\n"


@pytest.mark.parametrize("typo", ["hiden == 768", dimfuse.dims("hiden")[0] == 768])
def test_a_misspelt_symbol_is_named(typo):
    with pytest.raises(dimfuse.ArgumentError, match="no symbol hiden; it has hidden"):
        dimfuse.parse("input x: f32[hidden]; output y = -x").assume(typo)
    graph = dimfuse.Graph()
    graph.assume(typo)
    graph.output("y", graph.input("x", "f32", ["hidden"]))
    with pytest.raises(dimfuse.ArgumentError, match="no symbol hiden; it has hidden"):
        graph.plan()


def test_sympy_goes_in_and_comes_out():
    sympy = pytest.importorskip("sympy")
    n, k = sympy.Symbol("n", integer=True, nonnegative=True), sympy.Symbol("k", integer=True, positive=True, even=True)
    assert dimfuse.prove(sympy.Eq(sympy.floor(n / 2) + sympy.ceiling(n / 2), n))
    assert dimfuse.bounds(k + sympy.Mod(n, 3), given=k < 9) == (2, 10)
    assert dimfuse.prove(sympy.Symbol("m", integer=True) >= 0).false_at == {"m": -1}
    size = dimfuse.dim("broadcast(A, B) * min(A, 4) - (A + 3) // 2 % B")
    expression = sympy.sympify(size)
    for a, b in [(1, 5), (7, 7), (6, 1)]:
        at = {symbol: {"A": a, "B": b}[symbol.name] for symbol in expression.free_symbols}
        assert expression.subs(at) == size.evaluate(A=a, B=b) == dimfuse.dim(expression).evaluate(A=a, B=b)
    assert sympy.sympify((dimfuse.dim(n) > 2) & (dimfuse.dim(n) != 5)) == (n > 2) & sympy.Ne(n, 5)
    with pytest.raises(dimfuse.ArgumentError, match="not an integer"):
        dimfuse.dim(sympy.Symbol("x", integer=False))


def test_a_symint_brings_what_its_environment_knows():
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    environment = ShapeEnv()
    number, size, limit = (environment.create_unbacked_symint() for _ in range(3))
    assert dimfuse.prove(2 * number >= number).truth == "sometimes"
    assert dimfuse.prove("S >= 0", given=[number < 0]).truth == "always"
    assert (dimfuse.dims("S")[0] + number >= 0).truth == "sometimes"
    for fact in (size >= 3, size % 4 == 0, size < limit, limit <= 100):
        torch._check(fact)
    assert dimfuse.bounds(size) == (4, 96)
    assert dimfuse.prove(size // 2 * 2 == size) and (dimfuse.dims("S")[0] + size >= 4).truth == "always"
    torch._check((size & 8) == 0)  # which cannot be read, so no witness is sure
    assert dimfuse.prove(size == 8).truth == "unknown" and dimfuse.prove(size < 100)
    assert not environment.guards


def test_a_clone_takes_an_assumption_alone():
    graph = dimfuse.parse("input x: f32[B, K], w: f32[B, M]; output y = w * sum(x, axes=[1], keep=true)")
    first, clone = graph.plan(), graph.clone()
    clone.assume(first.verdicts[-1].assumption)
    assert (len(clone.plan().steps), len(graph.plan().steps), graph.constraints) == (1, 2, [])


def test_constraints_of_quotients_are_listed_with_the_same_meaning():
    draw, rewritten = random.Random(0), 0

    def condition():
        small, factor = draw.choice([1, 2, 3, 4]), draw.choice([2, 2, 3])
        size, coarse = f"(H + {draw.randrange(4)}) // {small}", f"(H + {draw.randrange(8)}) // {small * factor}"
        other = draw.choice(["", "", f" or {size} == 1", f" or H < {draw.randrange(4)}", " and H != 6"])
        return f"({size} {draw.choice(['==', '==', '<=', '!='])} {factor}*({coarse}){other})"

    for _ in range(300):
        given = [condition() for _ in range(draw.randint(1, 3))]
        meets = compile(" and ".join(given), "given", "eval")
        allowed = [size for size in range(160) if eval(meets, {"H": size})]
        if not allowed:
            continue
        graph = dimfuse.parse(f"input x: f32[H]; assume {', '.join(given)}; output y = x[1::2]")
        listed = compile(" and ".join(f"({each})" for each in [True, *graph.constraints]), "listed", "eval")
        assert [size for size in range(160) if eval(listed, {"H": size})] == allowed, given
        half = graph.outputs["y"].shape[0].simplify()
        assert all(half.evaluate(H=size) == size // 2 for size in allowed[:4]), given
        rewritten += "//" not in str(graph.constraints)
    assert rewritten > 50
