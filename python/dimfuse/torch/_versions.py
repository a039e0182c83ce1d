"""The backend uses private names of PyTorch, which any release may change. This is imported first."""

import operator
import warnings

import torch
import torch._dynamo
import torch._functorch.partitioners

from .. import UnsupportedError

TESTED = ("2.10", "2.11")

# Those that would otherwise be missed only in the middle of a compile or a call.
_PRIVATE_NAMES = (
    "_C._are_functorch_transforms_active",
    "_C._dynamo.guards.TensorGuards",
    "_C._dynamo.guards._empty_strided_cpu",
    "_C._dynamo.guards._empty_strided_cuda",
    "_C._dynamo.guards._reinterpret_tensor",
    "_C._dynamo.guards.assert_size_stride",
    "_C._has_storage",
    "_C._storage_Use_Count",
    "_dynamo.backends.registry._BACKENDS",
    "_functorch.partitioners.get_default_op_list",
    "_guards.TracingContext.try_get",
    "_guards.detect_fake_mode",
    "_subclasses.FakeTensorMode.dispatch",
    "autograd.forward_ad._current_level",
    "Tensor._is_zerotensor",
)


def check_pytorch() -> None:
    """Refuses a PyTorch that lacks one of them, and warns of any other that is not tested."""
    tested = f"the dimfuse backend is tested with PyTorch {' and '.join(TESTED)}"
    for name in _PRIVATE_NAMES:
        try:
            operator.attrgetter(name)(torch)
        except AttributeError:
            raise UnsupportedError(
                f"{tested}, and cannot work with {torch.__version__}, which lacks torch.{name}"
            ) from None
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED:
        warnings.warn(f"{tested}, not with {torch.__version__}: compare its results with eager's", stacklevel=2)


check_pytorch()
