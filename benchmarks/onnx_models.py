"""Whole models on the cpu target against ONNX Runtime: the largest difference in each.

The transformer block is exported from PyTorch, and is left out if that is not installed.
"""

import io
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
from tabulate import tabulate

from opgauge import compile, from_onnx
from opgauge.compiler.ops.onnx.session import Session

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LIMIT = 1e-4  # as a share of the largest output


def with_random_weights(name, rng):
    """As shipped, each weight is a ConstantOfShape, and every output is one repeated number."""
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    graph = model.graph
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        if len(shape) > 1:
            weight = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        else:
            weight = rng.uniform(0.5, 1.0, shape)  # some of these are variances
        tensor = onnx.numpy_helper.from_array(weight.astype(np.float32), node.output[0])
        graph.initializer.append(tensor)
        graph.node.remove(node)
    # The softmax at the end would hide all but the largest score, so its input is compared too.
    scores = next(node for node in graph.node if node.op_type == "Softmax").input[0]
    graph.output.append(onnx.helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, None))
    model.ir_version = 4  # from which an initializer need not be an input
    return model


def encoder_block():
    import torch

    torch.manual_seed(0)
    block = torch.nn.TransformerEncoderLayer(256, 8, 1024, activation="gelu", batch_first=True)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            torch.nn.Sequential(block).eval(), (torch.zeros(2, 64, 256),), file, dynamo=False
        )
    return onnx.load_from_string(file.getvalue())


def difference(model, rng):
    graph = from_onnx(model)
    feeds = {x.name: rng.normal(size=x.shape).astype(x.dtype) for x in graph.inputs}
    ours, theirs = compile(graph)(*feeds.values()), Session(model.SerializeToString())(feeds)
    assert all(len(np.unique(x)) > 100 for x in theirs[-1:]), "the output says too little"
    return max(abs(a - b).max() / abs(b).max() for a, b in zip(ours, theirs, strict=True))


def main():
    rng = np.random.default_rng(0)
    models = {name: with_random_weights(name, rng) for name in ("squeezenet", "resnet50")}
    if find_spec("torch"):
        models["encoder block"] = encoder_block()
    rows = [(name, len(m.graph.node), difference(m, rng)) for name, m in models.items()]
    print(tabulate(rows, ["model", "nodes", "largest difference / largest output"], floatfmt=".1e"))
    return int(not all(row[2] < LIMIT for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
