"""A few ops in a line or two, held against ONNX Runtime or ONNX's own evaluator at several sizes."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx_models import evaluate, model, outputs_of, saved, session, shapes

SIZES = [{"A": 2, "B": 5, "C": 4}, {"A": 1, "B": 1, "C": 1}, {"A": 3, "B": 2, "C": 7}]
LARGE = [{"A": 2, "B": 9, "C": 12}, {"A": 1, "B": 16, "C": 7}, {"A": 1, "B": 11, "C": 10}]
EMPTY = [*SIZES, {"A": 2, "B": 0, "C": 3}]
X, IMAGE = "float[A,B,C] x", "float[A,4,B,C] x"


@dataclass
class Case:
    inputs: str
    body: str
    opset: int = 25
    sizes: list | None = None
    by_reference: bool = False  # where ONNX Runtime lacks the op, the type or that corner of the spec
    same_as: str | None = None  # a body in standard ops, where neither oracle has the op

    def model(self):
        return model(self.inputs, self.body, self.opset)

    def ops(self):
        return {f"{node.domain}.{node.op_type}".lstrip(".") for node in self.model().graph.node}


def each(ops, call):
    return "; ".join(f"y{i} = {op}{call}" for i, op in enumerate(ops.split()))


def name_of(case):
    return "-".join(sorted(op.split(".")[-1] for op in case.ops())[:4])


def random_inputs(proto, sizes, generator):
    """Integers of 8 bits take every value, and wider ones are small enough to be indices."""
    feeds = {}
    for value in proto.graph.input:
        tensor = value.type.tensor_type
        shape = [evaluate(dim.dim_param or dim.dim_value, sizes) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        most = 128 if dtype.kind in "iu" and dtype.itemsize == 1 else 3
        numbers = generator.normal(size=shape) if dtype.kind == "f" else generator.integers(-most, most, shape)
        feeds[value.name] = np.asarray(numbers > 0 if dtype.kind == "b" else numbers).astype(dtype)
    return feeds


def oracle_for(case):
    proto = model(case.inputs, case.same_as or case.body, case.opset)
    return ReferenceEvaluator(proto) if case.by_reference else session(proto)


def runs(case, path, default_sizes):
    """The inputs and the right outputs at each size, once the inferred shapes are found to agree. A size that depends
    on data takes its real value, which must then meet its bounds."""
    proto, oracle, report = onnx.load(path), oracle_for(case), shapes(path)
    for given in case.sizes or default_sizes:
        feeds, sizes = random_inputs(proto, given, np.random.default_rng(0)), dict(given)
        wanted = dict(zip(report["outputs"], map(np.asarray, oracle.run(None, feeds)), strict=True))
        for name, tensor in wanted.items():
            inferred = report["values"][name]
            for dim, size in zip(inferred["shape"], tensor.shape, strict=True):
                if str(dim).isidentifier():
                    sizes.setdefault(dim, size)
            assert [evaluate(dim, sizes) for dim in inferred["shape"]] == list(tensor.shape), name
            dtype = f"{tensor.dtype.kind}{8 * tensor.itemsize}".replace("b8", "bool")
            assert inferred["dtype"] == ("unknown" if tensor.dtype.kind in "OU" else dtype), name
        assert all(evaluate(constraint, sizes) for constraint in report["constraints"])
        yield feeds, wanted


def expect_right_numbers(case, folder, device="cpu"):
    path = saved(folder, case.model())
    for feeds, wanted in runs(case, path, SIZES if device == "cpu" else SIZES[:1]):
        for name, got in outputs_of(path, feeds, device).items():
            tolerance = {"e": 4e-3, "f": 1e-4, "d": 1e-4}.get(got.dtype.char, 0)
            assert got.dtype == wanted[name].dtype, name
            np.testing.assert_allclose(got, wanted[name], tolerance, tolerance, err_msg=name)


def expect_true_shapes(case, folder):
    assert list(runs(case, saved(folder, case.model()), LARGE))
