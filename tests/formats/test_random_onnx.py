"""Seeded random graphs against ONNX Runtime, which shares no mistake with the importer: their results and shapes.

ONNX_SEEDS=0:2000 runs more of them.
"""

import os

import numpy as np
import pytest
from onnx_models import evaluate, outputs_of, saved, shapes
from random_graph import difference
from random_steps import grown

SEEDS = range(*map(int, os.environ.get("ONNX_SEEDS", "0:40").split(":")))


def model_of(graph, outputs):
    """Only what the outputs need."""
    needed, nodes = {value.name for value in outputs}, []
    for node in reversed(graph.nodes):
        if needed & set(node.output):
            needed |= {*node.input, *node.output, *graph.captures[node.output[0]]}
            nodes.insert(0, node)
    inputs, constants = ([each for each in given if each.name in needed] for given in (graph.inputs, graph.constants))
    return graph.model(nodes, "random", inputs, [value.info() for value in outputs], constants)


def expect_true_shapes(graph, report, case):
    sizes = graph.cases[case]
    try:
        if not all(evaluate(constraint, sizes) for constraint in report["constraints"]):
            return  # the model is read again for such sizes
        for name, value in report["values"].items():
            if name not in graph.values:  # it is within a branch
                continue
            inferred = tuple(evaluate(dim, sizes) for dim in value["shape"])
            assert inferred == graph.values[name].arrays[case].shape, f"{name} at {sizes}"
    except NameError:  # a symbol that stands for a dim's whole name
        return


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_onnx_runtime(seed, tmp_path):
    graph = grown(seed)
    used = {name for node in graph.nodes for name in node.input}
    outputs = [each for each in dict.fromkeys(graph.pool) if each.name not in used or graph.random() < 0.2]
    proto = model_of(graph, outputs or graph.pool[-1:])
    path = saved(tmp_path, proto)
    report = shapes(path)
    for case, sizes in enumerate(graph.cases):
        inputs = {each.name: graph.values[each.name].arrays[case] for each in proto.graph.input}
        for name, got in outputs_of(path, inputs, "cpu", "--any-sizes").items():
            assert not difference(np.asarray(got), graph.values[name].arrays[case]), f"{name} at {sizes}"
        expect_true_shapes(graph, report, case)
