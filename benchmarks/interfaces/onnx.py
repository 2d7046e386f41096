"""Importing and exporting ONNX models, checking an ONNX pass, and collecting the node cases."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.programs import mixed_graph
from opgauge import check_pass, from_onnx, onnx_pass, to_onnx

# A block as PyTorch exports it, with its shapes computed from a symbolic batch size.
BLOCK = """
    s# = Shape(h@)  zero# = Constant<value = int64[1] {0}>()  n# = Gather(s#, zero#)
    rest# = Constant<value = int64[2] {2, -1}>()  shape# = Concat<axis = 0>(n#, rest#)
    m# = MatMul(h@, w#)  heads# = Reshape(m#, shape#)  p# = Softmax(heads#)
    flat# = Reshape(p#, s#)  same# = Identity(flat#)  h# = Add(same#, h@)
"""
NODES_PER_BLOCK = 11


def exported_model(nodes, width=12, opset=17):
    blocks, rng = max(nodes // NODES_PER_BLOCK, 1), np.random.default_rng(0)
    body = "".join(BLOCK.replace("#", str(i + 1)).replace("@", str(i)) for i in range(blocks))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : {opset}]>'
        f"g (float[N,{width}] h0) => (float[N,{width}] h{blocks}) {{ {body} }}"
    )
    for i in range(blocks):
        weights = (rng.random((width, width), np.float32) - 0.5) / width
        model.graph.initializer.append(numpy_helper.from_array(weights, f"w{i + 1}"))
    return model


def heavy_model(megabytes):
    return exported_model(megabytes * NODES_PER_BLOCK, width=512)


def opaque_model(nodes):
    """One op of each block is ONNX Runtime's own."""
    model = exported_model(nodes)
    model.opset_import.add(domain="com.microsoft", version=1)
    for node in model.graph.node:
        if node.op_type == "Softmax":
            node.op_type, node.domain = "Gelu", "com.microsoft"
    return model


def importing(make):
    def prepare(size):
        folder = tempfile.TemporaryDirectory()
        onnx.save(make(size), Path(folder.name, "model.onnx"))
        return lambda: from_onnx(Path(folder.name, "model.onnx"), dims=4)

    return prepare


def exporting(make):
    def prepare(size):
        graph = from_onnx(make(size), dims=4)
        return lambda: to_onnx(graph)

    return prepare


def exporting_our_ops(ops):
    graph = mixed_graph(ops)
    return lambda: to_onnx(graph)


def drop_identities(model):
    outputs, sources, kept = {info.name for info in model.graph.output}, {}, []
    for node in model.graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.output[0] not in outputs:
            sources[node.output[0]] = node.input[0]
        else:
            kept.append(node)
    old = model.graph
    graph = helper.make_graph(kept, old.name, old.input, old.output, old.initializer)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)


def checking(nodes, neighbours=10):
    graph, passes = from_onnx(exported_model(nodes), dims=4), [onnx_pass(drop_identities)]
    return lambda: check_pass(graph, test_passes=passes, neighbours=neighbours)


def collecting_node_cases(_):
    suite = ["--pyargs", "opgauge.suites.onnx", "--collect-only", "-q", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *suite]
    return lambda: subprocess.run(command, check=True, capture_output=True)


JOBS = [
    Job("from_onnx", "nodes", importing(exported_model), small=11, large=1_000),
    Job("from_onnx, opset 11", "nodes", importing(lambda n: exported_model(n, opset=11)), 11, 500),
    Job("from_onnx, opaque ops", "nodes", importing(opaque_model), small=11, large=200),
    Job("from_onnx, weights", "MB", importing(heavy_model), small=1, large=20),
    Job("to_onnx", "nodes", exporting(exported_model), small=11, large=1_000),
    Job("to_onnx, weights", "MB", exporting(heavy_model), small=1, large=20),
    Job("to_onnx, our ops", "ops", exporting_our_ops, small=10, large=500),
    Job("check_pass, onnx_pass", "nodes", checking, small=11, large=33),
    Job("check_pass, onnx_pass", "neighbours", lambda n: checking(11, n), small=1, large=20),
    Job("collect the node cases", "runs", collecting_node_cases, small=1),
]
