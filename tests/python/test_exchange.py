"""Direct calls on the tensors of other libraries: what DLPack can say of them, and who waits for whom."""

import contextlib
import ctypes
import gc
import sys
from types import SimpleNamespace

import dimfuse
import numpy as np
import pytest
from dimfuse._arrays import long_name

CPU, CUDA, PINNED = 1, 2, 3  # DLPack's device types
IS_COPIED = 2
DOUBLING = "input x: f32[N]; output y = x * 2"
TWO_PRODUCTS = "input x: f32[N, N]; output y = matmul(matmul(x, x), x)"
SWAP = np.float32([[0, 2], [1, 0]])

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
versioned = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy predates DLPack 1")


class Tensor:
    """An array of an unknown library that says it is on some device, which the emulator allows."""

    def __init__(self, array, device=(CUDA, 0)):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        assert (stream is not None) == (self.device[0] == CUDA)
        capsule = self.array.__dlpack__()
        (ctypes.c_int * 2).from_address(capsule_pointer(capsule, b"dltensor") + 8)[:] = self.device
        return capsule


class CuPyTensor(Tensor):
    __module__ = "cupy"


class FakeCuPy:
    """Its current GPU is 1, but for the extent of a `Device`."""

    def __init__(self):
        self.cuda, self.current, self.capturing, self.streams_of = self, 1, False, set()

    @contextlib.contextmanager
    def Device(self, ordinal):
        before, self.current = self.current, ordinal
        yield
        self.current = before

    def get_current_stream(self):
        self.streams_of.add(self.current)
        return SimpleNamespace(ptr=0, is_capturing=lambda: self.capturing)

    def empty(self, shape, dtype):
        return CuPyTensor(np.empty(shape, dtype), (CUDA, self.current))


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", FakeCuPy())
    return sys.modules["cupy"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def compiled(text, device="cpu", **options):
    return dimfuse.parse(text).plan().compile(device, **options)


def waits(action):
    """Whether the action waits for a stream, once it has nothing left to load."""
    calls = ctypes.CDLL("libcuda.so.1").emulator_calls
    action()
    before = calls(b"cuStreamSynchronize")
    action()
    return calls(b"cuStreamSynchronize") > before


def test_pinned_host_memory_is_given_no_stream():
    y = np.zeros(3, np.float32)
    compiled(DOUBLING)(Tensor(np.float32([1, 2, 3]), (PINNED, 0)), out=Tensor(y, (PINNED, 0)))
    assert y.tolist() == [2, 4, 6]


@versioned
@pytest.mark.parametrize("obeys", [True, False], ids=["when asked not to", "unasked"])
def test_a_copy_may_be_read_but_not_written(obeys):
    class Copying(Tensor):
        def __dlpack__(self, *, max_version, copy):
            if obeys and copy is False:
                raise BufferError("only as a copy")
            capsule = self.array.copy().__dlpack__(max_version=max_version)
            flags = ctypes.c_uint64.from_address(capsule_pointer(capsule, b"dltensor_versioned") + 24)
            flags.value |= 0 if obeys else IS_COPIED
            return capsule

    x = np.float32([1, 2])
    assert compiled(DOUBLING)(Copying(x, (CPU, 0)), out=np.empty_like(x)).tolist() == [2, 4]
    with pytest.raises(BufferError, match="copy"):
        compiled(DOUBLING)(x, out=Copying(np.empty_like(x), (CPU, 0)))


@pytest.mark.parametrize(
    "workspace",
    [
        lambda count: Tensor(np.empty(count, np.uint8), (CPU, 0)),
        lambda count: Tensor(np.empty(count, np.uint8), (CUDA, 1)),
        lambda count: Tensor(np.empty(count - 1, np.uint8)),
        lambda count: Tensor(np.empty(count, np.uint8)[::-1]),
    ],
    ids=["on the CPU", "on another GPU", "short", "reversed"],
)
def test_a_wrong_workspace_is_refused(workspace):
    cube = compiled(TWO_PRODUCTS, "cuda:0", empty=lambda shape, _: workspace(*shape))
    with pytest.raises(dimfuse.ArgumentError, match="workspace"):
        cube(Tensor(SWAP), out=Tensor(np.empty_like(SWAP)))


def test_cupy_works_on_the_executables_gpu(cupy):
    y = compiled(TWO_PRODUCTS, "cuda:0")(CuPyTensor(SWAP))
    assert (y.device, y.array.tolist()) == ((CUDA, 0), [[0, 4], [2, 0]])
    assert (cupy.streams_of, cupy.current) == ({0}, 1)


@pytest.mark.parametrize("stranger", [None, "input", "output", "workspace"])
def test_a_call_waits_only_for_a_library_that_does_not_follow_its_stream(cupy, stranger):
    def tensor(role, array):
        return Tensor(array) if role == stranger else CuPyTensor(array)

    cube = compiled(TWO_PRODUCTS, "cuda", empty=lambda shape, _: tensor("workspace", np.empty(shape, np.uint8)))
    x, y = tensor("input", SWAP), tensor("output", np.empty_like(SWAP))
    assert waits(lambda: cube(x, out=y)) == (stranger is not None)
    cupy.capturing = True
    assert not waits(lambda: cube(x, out=y))


def test_a_call_on_an_unknown_library_waits_and_so_hears_of_a_bad_index():
    lookup = compiled("input table: f32[N], ids: i64[K]; output y = take(table, ids, 0)", "cuda")
    table, y = Tensor(np.float32([1, 2, 3])), Tensor(np.empty(1, np.float32))
    assert waits(lambda: lookup(table, Tensor(np.int64([2])), out=y))
    with pytest.raises(dimfuse.GatherError):
        lookup(table, Tensor(np.int64([3])), out=y)


@pytest.mark.parametrize(("device", "place"), [("cpu", (CPU, 0)), ("cuda", (CUDA, 0))])
def test_random_ops_without_a_seed_differ_at_each_call(onnx_model, tmp_path, cupy, device, place):
    header = "g (float[N] x) => (float[N] y)"
    graph = dimfuse.load(onnx_model(header + "{ y = RandomUniformLike(x) }"))
    graph.save(tmp_path / "m.dfx", arch=90)
    x, out, drawn = CuPyTensor(np.zeros(64, "f"), place), CuPyTensor(np.zeros(64, "f"), place), set()
    for each in (graph, dimfuse.load(tmp_path / "m.dfx"), dimfuse.parse(str(graph))):
        run = each.plan().compile(device)
        drawn |= {run(x, out=out).array.tobytes() for _ in range(8)}
    assert len(drawn) == 24

    # The branch that is taken sees the number that chose it.
    body = """{ r = RandomUniform<shape=[1], low=-1.>() zero = Constant<value_float=0.>() c = Less(r, zero)
        y = If(c) <then_branch = t () => (a) { a = Neg(r) },
                   else_branch = e () => (b) { b = Concat<axis=0>(r, r) }> }"""
    run = dimfuse.load(onnx_model(header.replace("[N] y", "[M] y") + body)).plan().compile(device)
    results = [run(x).array if device == "cuda" else run(x.array) for _ in range(40)]
    assert all((each >= 0).all() for each in results) and {len(each) for each in results} == {1, 2}


def test_a_bad_index_is_heard_of_by_the_next_call_or_at_the_end(cupy):
    lookup = compiled("input table: f32[N], ids: i64[K]; output y = take(table, ids, 0)", "cuda")
    table, good, bad = (CuPyTensor(each) for each in (np.float32([1, 2, 3]), np.int64([2]), np.int64([3])))
    lookup(table, bad)
    with pytest.raises(dimfuse.GatherError):
        lookup(table, good)
    assert lookup(table, good).array.tolist() == [3]
    lookup(table, bad)
    with pytest.warns(RuntimeWarning, match="gather index"):
        del lookup
        gc.collect()


def test_pytorchs_lazy_tensors_are_read_by_value_and_never_written(torch):
    add, ones = compiled("input a: f32[N], b: f32[N]; output y = a + b"), np.ones(2, np.float32)
    for lazy, total in ((torch._neg_view(torch.full([2], 3.0)), -2), (torch._efficientzerotensor(2), 1)):
        assert add(ones, lazy).tolist() == add(lazy, ones).tolist() == [total] * 2
        with pytest.raises(dimfuse.ArgumentError, match="not its value"):
            add(ones, ones, out=lazy)


def test_a_direct_call_loses_no_derivative(torch):
    double, weight = compiled(DOUBLING), torch.nn.Parameter(torch.ones(2))
    for action in (lambda: double(weight), lambda: double(torch.ones(2), out=weight)):
        with pytest.raises(dimfuse.ArgumentError, match="gradient"):
            action()
        with torch.no_grad():
            assert action().tolist() == [2, 2]
    with torch.autograd.forward_ad.dual_level(), pytest.raises(dimfuse.ArgumentError, match="tangent"):
        double(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_autograd_notices_an_output_that_it_had_saved(torch):
    double, saved = compiled(DOUBLING), torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    double.prepare(np.ones(2, np.float32), out=saved)
    loss.backward(retain_graph=True)
    double(np.ones(2, np.float32), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


# Sizes that depend on data, and opaque ops

UNIQUE = """
    input x: f32[N]
    u: f32[K], n: i64[] = opaque("unique", abs(x), attributes="sorted")
    output y = u * 2
    output z = n + 1
"""


def unique(op, x):
    assert op == dimfuse.OpaqueOp("unique", "sorted", op.node)
    return np.unique(x), np.int64(len(x))


@pytest.mark.parametrize(("device", "place"), [("cpu", (CPU, 0)), ("cuda", (CUDA, 0))])
def test_an_opaque_op_runs_in_python_and_settles_a_size(device, place):
    def empty(shape, dtype):
        return Tensor(np.empty(shape, long_name(dtype)), place)

    run = compiled(UNIQUE, device, run_opaque=unique, empty=empty)
    for x, doubled in (([-1, 3, 1], [2, 6]), ([], []), ([5] * 900 + [4], [8, 10])):
        y, z = run(Tensor(np.float32(x), place))
        assert (y.array.tolist(), z.array) == (doubled, len(x) + 1)


def test_an_opaque_op_gets_the_callers_kind_of_tensor_and_may_change_it(torch):
    text = 'input x: bf16[N]; s: bf16[N] = opaque("negate", x); output y = s - x'
    x = torch.tensor([1, 2], dtype=torch.bfloat16)
    assert compiled(text, run_opaque=lambda _, x: x.neg_())(x).tolist() == [-2, -4]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda _, x: 1 / 0, ZeroDivisionError, "division"),
        (lambda _, x: (x, x), dimfuse.ShapeError, "gave 2 results for op 'flip', not 1"),
        (lambda _, x: x.astype(np.float64), dimfuse.ShapeError, "is float32 of rank 1, but run_opaque gave float64"),
        (lambda _, x: x[1:], dimfuse.ShapeError, "cannot be 1"),
    ],
)
def test_a_bad_opaque_op_names_its_cause_and_harms_nothing(function, error, words):
    functions = [lambda _, x: x[::-1], function]
    text = 'input x: f32[N]; s: f32[N] = opaque("flip", x); output y = s + 1'
    run = compiled(text, run_opaque=lambda *arguments: functions.pop()(*arguments))
    with pytest.raises(error, match=words):
        run(np.float32([1, 2]))
    assert run(np.float32([1, 2])).tolist() == [3, 2]


def test_a_given_output_must_have_the_size_that_the_data_decide():
    run, x = compiled(UNIQUE, run_opaque=unique), np.float32([-1, 3, 1])
    y, z = np.zeros(4, np.float32), np.zeros((), np.int64)
    for wrong in (y[:1], y[::2], y[:2].view(np.int32)):
        with pytest.raises(dimfuse.ShapeError, match="an output does not have"):
            run(x, out=[wrong, z])
    run(x, out=[y[:2], z])
    assert y.tolist() == [2, 6, 0, 0]


def test_many_tensors_of_pytorch_are_each_checked_and_each_output_is_its_own(torch):
    text = "input a: f32[N]; input k: scalar f32; input b: f32[N]; output x = a * k, y = b * k, z = sum(a), w = a > b"
    run = compiled(text)
    a, b = torch.tensor([1.0, 2.0]), torch.tensor([3.0, -4.0])
    x, y, z, w = run(a, 2, b._neg_view())
    assert (x.tolist(), y.tolist(), z.item(), w.tolist()) == ([2, 4], [-6, 8], 3, [True, False])
    assert x.untyped_storage().data_ptr() != y.untyped_storage().data_ptr()
    with pytest.raises(dimfuse.ArgumentError, match="requires a gradient"):
        run(a, 2, b.clone().requires_grad_())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_output_may_be_an_input(device):
    wrap = Tensor if device == "cuda" else lambda array: array
    run = compiled("input a: f32[N, N]; input b: f32[N, N]; output y = a + transpose(b)", device)
    assert run.may_reuse("y", "a") and run.may_reuse("y", "b") == (device == "cpu")
    a = SWAP.copy()
    run(wrap(a), wrap(SWAP), out=wrap(a))
    assert a.tolist() == [[0, 3], [3, 0]]
    with pytest.raises(dimfuse.ArgumentError, match="must name an output and an input"):
        run.may_reuse("a", "y")
