"""PyTorch's own samples for every op that we take, forward and backward, with symbolic sizes.

They enter at AOTAutograd, which is several times as quick as through Dynamo.
"""

import random
import re

import dimfuse.torch
import torch
from dimfuse.torch._backend import compilers
from dimfuse.torch._lowerings.site import DTYPES, LACKING, LOWERINGS
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

NAMES = """
abs add addcdiv addcmul all amax amin any arange argmax argmin bitwise_and bitwise_not bitwise_or bitwise_xor cat ceil
chunk clamp clamp_max clamp_min clone constant_pad_nd contiguous cos cumsum div double eq erf erfc exp exp2 expand expm1
fill flip floor floor_divide fmod full full_like gather ge gt half index_select isinf isnan le lerp linalg.vector_norm
log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor logsumexp long lt masked_fill max
maximum mean min minimum mul nan_to_num narrow native_dropout_backward native_layer_norm ne neg new_full new_ones
new_zeros ones ones_like permute pow prod reciprocal remainder repeat reshape roll round rsqrt rsub scalar_tensor select
select_scatter sgn sigmoid sign sin slice slice_scatter softmax split split_with_sizes sqrt squeeze stack std sub sum t
tanh transpose tril triu trunc unbind unsafe_split unsqueeze var var_mean view where zeros zeros_like __getitem__
acos acosh asin asinh atan atanh bitwise_left_shift bitwise_right_shift cosh frac sinh tan true_divide unfold xlogy
aminmax fmax fmin logit std_mean index_add index_copy index_put scatter scatter_add
atan2 __rmod__ __rpow__ _softmax_backward_data torch.ops.aten._safe_softmax.default
"""
FUNCTIONAL = """
batch_norm cross_entropy elu embedding gelu group_norm hardsigmoid hardswish hardtanh layer_norm leaky_relu mish
mse_loss nll_loss relu rms_norm silu softplus threshold
adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d binary_cross_entropy
binary_cross_entropy_with_logits celu glu hardshrink huber_loss interpolate kl_div l1_loss logsigmoid max_pool1d
max_pool2d max_pool3d pad pixel_shuffle pixel_unshuffle prelu selu smooth_l1_loss soft_margin_loss softshrink
softsign tanhshrink pairwise_distance conv1d conv2d conv_transpose2d unfold
cosine_embedding_loss hinge_embedding_loss margin_ranking_loss multilabel_soft_margin_loss poisson_nll_loss
triplet_margin_loss
"""
TAKEN = {*NAMES.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())}
# Slow to trace, or made only of ops that have samples of their own: left to --all-samples.
SELDOM = re.compile(
    r"interpolate|max_pool[23]d|pool1d|circular|\.l1_loss|kl_div|selu|softsign|tanhshrink|conv1d"
    r"|(embedding|ranking|multilabel_soft_margin|poisson_nll|triplet_margin)_loss"
)
OTHER_VARIANTS = ("decimals", "complex", "without_cudnn")
OPS = [op for op in op_db if op.name in TAKEN and not op.variant_test_name.startswith(OTHER_VARIANTS)]
DEVICES = {"reference": ("cpu", "cpu"), "emulator": ("cpu", "cuda"), "cuda": ("cuda", None)}  # of tensors, of our work
TYPES = (torch.float32, torch.bfloat16, torch.int32, torch.bool)
TOLERANCE = {torch.float64: 1e-6, torch.float32: 2e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def run(function, tensors, backward):
    """The results, then the gradients of a fixed weighting of them."""
    tensors = [each.detach().requires_grad_(backward and each.requires_grad) for each in tensors]
    results = pytree.tree_leaves(function(*tensors))
    roots = [each for each in results if each.requires_grad]
    leaves = [each for each in tensors if each.requires_grad]
    if not roots or not leaves:
        return results, []
    weights = [torch.arange(root.numel()).cos().reshape(root.shape).to(root) for root in roots]
    return results, torch.autograd.grad(roots, leaves, weights, allow_unused=True, materialize_grads=True)


def assert_close(actual, expected, dtype):
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = max(TOLERANCE.get(theirs.dtype, 0), TOLERANCE.get(dtype, 0)) if theirs.is_floating_point() else 0
        largest = theirs.detach().double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance, atol=tolerance * min(max(largest, 1), 100), equal_nan=True
        )


def check(op, sample, dtype, cpu_device):
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]

    def function(*given):
        rest = iter(given)
        x, args, kwargs = pytree.tree_unflatten(
            [next(rest) if torch.is_tensor(leaf) else leaf for leaf in leaves], structure
        )
        # Adding work of our own makes a view an operand of a kernel, as well as a result.
        return pytree.tree_map(lambda result: (result, result.clone()), op.op(x, *args, **kwargs))

    backward = dtype == torch.float32
    before = [each.detach().clone() for each in tensors]  # batch norm changes its statistics
    expected = run(function, tensors, backward)
    for tensor, data in zip(tensors, before, strict=True):
        if not torch.equal(tensor, data) and not tensor.isnan().any():
            tensor.detach().copy_(data)
    dimfuse.torch.backend.reset()
    # PyTorch cannot trace a weighted cross entropy against probabilities with symbolic sizes.
    static = "cross_entropy" in op.name and "weight" in sample.kwargs and sample.args[0].is_floating_point()
    static |= "shuffle" in op.name  # without Dynamo, no input of the backward graph gives the symbols
    compiled = aot_function(function, dynamic=not static, **compilers(cpu_device=cpu_device, record=False))
    for ours, theirs in zip(run(compiled, tensors, backward), expected, strict=True):
        assert_close(ours, theirs, dtype)
    report = dimfuse.torch.report()
    if op.name == "narrow" and torch.is_tensor(sample.args[1]):
        return  # a start that depends on data is rightly left to PyTorch
    inference_or_forward = report.graphs[0]
    assert inference_or_forward.fused
    assert not [left for left in inference_or_forward.left if left.reason not in ("an allocation", "a convolution")], (
        report
    )
    assert not [left for left in report.left if left.op in OUR_NAMES], report


OUR_NAMES = {op.overloadpacket.__name__ for op in LOWERINGS}


def is_ours(op, sample):
    """Some samples take a path of PyTorch's that has an op, or a type, that we lack."""
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    if any(
        getattr(leaf, "dtype", leaf) not in DTYPES for leaf in leaves if isinstance(leaf, torch.Tensor | torch.dtype)
    ):
        return False
    if len({leaf.device for leaf in leaves if torch.is_tensor(leaf) and leaf.ndim}) > 1:
        return False
    if op.name == "scatter" and "reduce" in sample.kwargs:
        return False
    if op.name == "index_put":
        return all(each.dtype != torch.bool for each in sample.args[0])
    if op.name == "__getitem__":
        return not any(getattr(leaf, "dtype", None) == torch.bool for leaf in leaves[1:])
    return not (sample.kwargs.get("max_norm") or sample.kwargs.get("sparse") or sample.kwargs.get("requires_grad"))


def samples(op, dtype, device):
    torch.manual_seed(0)
    differentiable = dtype == torch.float32 and op.supports_autograd
    found = [each for each in op.sample_inputs(device, dtype, requires_grad=differentiable) if is_ours(op, each)]
    if op.name in ("fmod", "remainder") and dtype.is_floating_point:
        for divisor in (each.args[0] for each in found if torch.is_tensor(each.args[0])):
            # PyTorch's vectorised remainder is NaN where the quotient overflows; its scalar one, and ours, are exact.
            divisor.detach()[divisor == torch.finfo(dtype).tiny] = 1
    return found


def test_pytorch_has_every_op_that_we_list():
    assert LACKING == []


def pytest_generate_tests(metafunc):
    if "op" in metafunc.fixturenames:
        ops = [op for op in OPS if metafunc.config.getoption("all_samples") or not SELDOM.search(op.full_name)]
        metafunc.parametrize("op", ops, ids=lambda op: op.full_name)


def test_samples(op, request):
    """All samples of the first type that the op takes, and some of each other type; in the subset, one or two."""
    device, cpu_device = DEVICES[request.config.getoption("sample_device")]
    types = [dtype for dtype in TYPES if dtype in op.supported_dtypes(device)]
    seeded = random.Random(f"{op.full_name} {request.config.getoption('sample_seed')}")
    chosen = [(types[0], sample) for sample in samples(op, types[0], device)]
    others = [(dtype, sample) for dtype in types[1:] for sample in seeded.choices(samples(op, dtype, device), k=2)]
    if not request.config.getoption("all_samples"):
        chosen, others = [seeded.choice(chosen)], seeded.sample(others, min(1, len(others)))
    failures = []
    for dtype, sample in chosen + others:
        try:
            check(op, sample, dtype, cpu_device)
        except Exception as error:
            failures.append(f"{dtype} {sample.summary()}: {type(error).__name__}: {str(error)[:600]}")
    request.node.user_properties.append(("samples", len(chosen + others)))
    assert not failures, f"{len(failures)} of {len(chosen + others)}\n" + "\n".join(failures[:4])
