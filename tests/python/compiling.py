"""What the tests of the PyTorch backend share."""

import torch
from dimfuse.torch._backend import compilers
from torch._functorch.aot_autograd import aot_function
from torch.utils._python_dispatch import TorchDispatchMode


def compiled(function, cpu="reference", **options):
    """`cpu` says what runs our kernels. The options are those of torch.compile."""
    return torch.compile(function, backend="dimfuse", options={"cpu": cpu}, **options)


def traced(function):
    """On the reference evaluator, without Dynamo and its guards."""
    return aot_function(function, **compilers(cpu_device="cpu", record=False))


def saving_to(saved):
    """A context in which each tensor that is saved for the backward pass is appended to the list."""
    return torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each)


def whole_numbers(*shape, turned=False):
    """Small enough that each sum is exact."""
    x = torch.randint(-2, 3, shape).half()
    return (x.mT.contiguous().mT if turned else x).requires_grad_()


class Calls(TorchDispatchMode):
    """The tensors that PyTorch's ops are given."""

    def __init__(self, *ops):
        super().__init__()
        self.ops, self.seen = ops, []

    def __torch_dispatch__(self, op, types, arguments=(), named=None):
        if op.overloadpacket in self.ops:
            self.seen += [
                each for each in (*arguments, *(named or {}).values()) if torch.is_tensor(each) and each.ndim > 1
            ]
        return op(*arguments, **(named or {}))
