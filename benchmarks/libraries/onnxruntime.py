"""ONNX Runtime, on graphs of one node. A float condition or narrow index needs a cast before it."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.libraries import MOST_COMPILED_ARRAYS, Library
from benchmarks.machine import CORES

NODES = {
    "where": "Where",
    "take": "Gather",
    "take_along_axis": "GatherElements",
    "split": "Split",
    "add": "Add",
    "concatenate": "Concat",
    "ascontiguousarray": "Transpose",
}


def graph_of(case):
    first = case.operands[0]
    operands = case.operands * first.count
    inputs = [
        helper.make_tensor_value_info(f"x{place}", helper.np_dtype_to_tensor_dtype(each.dtype), each.stored_shape)
        for place, each in enumerate(operands)
    ]
    names, results = [value.name for value in inputs], ["y"]
    nodes, constants, attributes = [], [], dict(case.keywords)

    def cast(place, to):
        nodes.append(helper.make_node("Cast", [names[place]], ["cast"], to=to))
        names[place] = "cast"

    if case.name == "where" and first.dtype != bool:
        cast(0, TensorProto.BOOL)
    elif case.name == "take" and operands[1].dtype.itemsize < 4:
        cast(1, TensorProto.INT32)
    elif case.name == "ascontiguousarray":
        attributes["perm"] = first.axes
    elif case.name == "split":
        pieces = np.array_split(np.empty(first.shape[attributes["axis"]]), case.arguments[1])
        constants.append(numpy_helper.from_array(np.array([len(piece) for piece in pieces]), "sizes"))
        names.append("sizes")
        results = [f"y{place}" for place in range(len(pieces))]
    nodes.append(helper.make_node(NODES[case.name], names, results, **attributes))
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    return helper.make_graph(nodes, case.name, inputs, outputs, constants)


def spell(case):
    if case.name not in NODES or not (case.dense or case.name == "ascontiguousarray"):
        return None
    if case.operands[0].count > MOST_COMPILED_ARRAYS:
        return None
    graph = graph_of(case)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    inputs, outputs = [value.name for value in graph.input], [value.name for value in graph.output]
    if case.name == "concatenate":
        return lambda arrays: session.run(outputs, dict(zip(inputs, arrays, strict=True)))
    return lambda *arguments: session.run(outputs, dict(zip(inputs, arguments, strict=False)))


def graphs():
    onnxruntime.disable_telemetry_events()
    return Library(onnxruntime.__version__, spell, lambda case, operand, stored: stored)
