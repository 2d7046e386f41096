"""Reproduces each row of docs/onnx-findings.md without opgauge. Tools that are missing are skipped.

An ONNX model runs before and after the tool on ONNX Runtime, with no optimisation.
"""

import contextlib
import importlib
import io
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.onnx_passes import bert

NAN = float("nan")
OPTIMISERS = {
    "onnxoptimizer": "optimize",
    "onnxsim": "simplify",
    "onnxslim": "slim",
    "onnxscript.optimizer": "optimize",
}
# One op on ONNX Runtime, unoptimised: a name, the node, its input, and NumPy's function.
KERNELS = [
    ("max-nan", "ReduceMax<keepdims = 0>(x)", np.float32([1, NAN, 2]), np.max),
    ("sign-nan", "Sign(x)", np.float16([NAN]), np.sign),
    ("sum-overflow", "ReduceSum<keepdims = 0>(x)", np.int64([2**63 - 1, 2**62]), np.sum),
    ("product-overflow", "ReduceProd<keepdims = 0>(x)", np.int64([3**30, 3**30]), np.prod),
    ("long-sum", "ReduceSum<keepdims = 0>(x)", np.full(300_000, 0.1, np.float32), np.sum),
]
# One call of jax.numpy under jit, against NumPy's function of the same name.
JAX_CALLS = [
    ("floor-divide-zero", "floor_divide", np.int32([1]), np.int32([0])),
    ("floor-divide-sign", "floor_divide", np.float32([-0.0]), np.float32([-1])),
    ("remainder-sign", "remainder", np.float32([-4]), np.float32([2])),
    ("sign-of-zero", "sign", np.float32([-0.0])),
    ("large-power", "power", np.int32([7]), np.int32([64])),
    ("floor-divide-largest", "floor_divide", np.float32([3e38, 3e38]), np.float32([3e38])),
    ("arctan2-subnormal", "arctan2", np.float32([1e-45]), np.float32([1e-45])),
]


def parse(text):
    if text.startswith("<"):
        return onnx.parser.parse_model(text)
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]> g ' + text)
    return onnx.shape_inference.infer_shapes(model)


def session(model, level="ORT_DISABLE_ALL", save_as=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.log_severity_level, options.optimized_model_filepath = 4, save_as
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def run(model, feeds):
    kept = {info.name: feeds[info.name] for info in model.graph.input if info.name in feeds}
    return [x.tolist() for x in session(model).run(None, kept)]


def optimise(tool, model):
    if tool == "onnxruntime":
        with tempfile.TemporaryDirectory() as folder:
            session(model, "ORT_ENABLE_ALL", str(Path(folder, "model.onnx")))
            return onnx.load(Path(folder, "model.onnx"))
    if tool == "onnxruntime.transformers":
        return bert(model)
    with contextlib.redirect_stdout(io.StringIO()):
        result = getattr(importlib.import_module(tool), OPTIMISERS[tool])(model)
    return result[0] if isinstance(result, tuple) else result


def outcome(tool, model, feeds):
    stage = "the tool raises"
    try:
        result = optimise(tool, model)
        stage = "the result is refused"
        return run(result, feeds)
    except Exception as error:
        return f"{stage}: {' '.join(str(error.__cause__ or error).split())[-70:]}"


def optimiser_rows(tool):
    for entry in Path(__file__).with_suffix(".txt").read_text("utf-8").split("\n\n")[1:]:
        head, _, text = entry.partition("\n")
        name, tools, fill = head.split("; ")
        if tool not in tools.split():
            continue
        model, data, feeds = parse(text), np.array(json.loads(fill)), {}
        onnx.checker.check_model(model, full_check=True)
        for info in model.graph.input:
            kind = info.type.tensor_type
            shape = [data.size if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            feeds[info.name] = np.full(shape, data, dtype)
        with ProcessPoolExecutor(1) as apart:  # some tools end their process
            after = apart.submit(outcome, tool, model, feeds)
            yield name, run(model, feeds), "a crash" if after.exception() else after.result()


def kernel_rows():
    for name, node, x, function in KERNELS:
        kind, wanted = {"float32": "float"}.get(x.dtype.name, x.dtype.name), function(x)
        result = f"{kind}[{x.size}]" if wanted.ndim else kind
        model = parse(f"({kind}[{x.size}] x) => ({result} y) {{ y = {node} }}")
        yield name, wanted.tolist(), run(model, {"x": x})[0]


def jax_rows():
    import jax

    for name, function, *operands in JAX_CALLS:
        with np.errstate(all="ignore"):
            wanted = getattr(np, function)(*operands)
        yield name, wanted.tolist(), jax.jit(getattr(jax.numpy, function))(*operands).tolist()


def main():
    tools = (*OPTIMISERS, "onnxruntime", "onnxruntime.transformers")
    groups = [*((tool, optimiser_rows(tool)) for tool in tools), ("onnxruntime", kernel_rows())]
    for tool, rows in (*groups, ("jax", jax_rows())):
        try:
            print(f"\n{tool} {importlib.import_module(tool.partition('.')[0]).__version__}")
        except ImportError:
            print(f"\n{tool} is not installed")
            continue
        for name, wanted, got in rows:
            verdict = "agrees" if repr(wanted) == repr(got) else "differs"
            print(f"  {name}: {verdict}; expected {wanted}, got {got}")


if __name__ == "__main__":
    main()
