"""Reproduces each row of docs/onnx-findings.md without opgauge. Tools that are missing are skipped.

An ONNX model runs before and after the tool on ONNX Runtime, with no optimisation.
"""

import contextlib
import importlib
import io
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.onnx_passes import bert

NAN = float("nan")
LOG_SOFTMAX = "(float[2] x) => (float[2] y) { a = Softmax(x) y = Log(a) }"
TRANSPOSE_GEMM = (
    "(float[1,1] x) => (float[1,1] y) <float[1] c = {1}> { t = Transpose(x) y = Gemm(t, x, c) }"
)
PADDED = "(float[1,1,1,1] x) => (float[1,1,?,?] y) <int64[8] p = {0,0,1,1,0,0,1,1}> { a = Pad(x, p)"
WIDE_FACTOR = """(float[1,1,1,1] x) => (float[1,1,2,1,1] y)
    <float[2,1,1,1] w = {1,2}, float[2] b = {1,2}, float[1,1,2,1,1] c = {2,3}>
    { a = Conv(x, w, b) y = Mul(a, c) }"""
EMPTY_MATMUL = """(float[3,0,1] x) => (float[3,0,1] y) <float[1,1] w = {2}, float[1] b = {1}>
    { a = MatMul(x, w) y = Add(a, b) }"""
SCALED_GEMM = "{ a = Gemm<transB = 1>(x, w) r = Reshape(a, s) y = Mul(r, c)"
SCALED_WEIGHTS = "<float[1,1] w = {1}, int64[3] s = {1,1,1}, float[1] c = {10}>"
THREE_MATMULS = (
    "b = MatMul(a, q) c = MatMul(a, k) d = MatMul(a, v) o = Neg(b) p = Neg(c) r = Neg(d) }"
)
THREE_OUTPUTS = "(float[1,1] o, float[1,1] p, float[1,1] r)"
NORM_CONSTANTS = "float e = {0.00001}, float[2] g = {1,2}, int64[1] last = {-1}"
NORM = "p = Pow(d, t) v = ReduceMean(p, last) w = Add(v, e) s = Sqrt(w) n = Div(d, s) k = Mul(n, g)"

# For each tool: a name, a model, and a value to fill each input with.
MODELS = {
    "onnxoptimizer": [
        ("default-axis", LOG_SOFTMAX, 1),
        ("default-perm", TRANSPOSE_GEMM, 1),
        (
            "qkv-from-input",
            f"(float[1,1] a) => {THREE_OUTPUTS} <float[1,1] q = {{1}}, float[1,1] k = {{2}},"
            f" float[1,1] v = {{3}}> {{ {THREE_MATMULS}",
            1,
        ),
        ("pad-max-pool", PADDED + " y = MaxPool<kernel_shape = [2,2]>(a) }", -1),
        (
            "pad-auto-pad",
            PADDED + ' y = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [2,2]>(a) }',
            1,
        ),
        (
            "reshape-zero",
            """(float[2,1] x) => (float[1,2] y) <int64[3] s = {1,2,1}, int64[2] t = {0,-1}>
            { a = Reshape(x, s) b = Reshape(a, t) y = Neg(b) }""",
            1,
        ),
        (
            "shape-start",
            """(float[1,2,1] x) => (int64[1] y) <int64[1] b = {1}, int64[1] e = {3}>
            { s = Shape<start = 1>(x) y = Slice(s, b, e) }""",
            1,
        ),
        (
            "reduce-no-axes",
            """(float[2,3] x) => (float y) <int64[0] p = {}>
            { a = ReduceSum<keepdims = 0>(x, p) b = Unsqueeze(a, p) y = Neg(b) }""",
            1,
        ),
        (
            "negative-squeezes",
            """(float[1,1,2] x) => (float[2] y) <int64[1] p = {-3}, int64[1] q = {-2}>
            { a = Squeeze(x, p) y = Squeeze(a, q) }""",
            1,
        ),
    ],
    "onnxsim": [
        ("default-axis", LOG_SOFTMAX, 1),
        ("default-perm", TRANSPOSE_GEMM, 1),
        ("wide-factor", WIDE_FACTOR, 1),
        (
            "pad-ceil-mode",
            PADDED + " y = AveragePool<ceil_mode = 1, kernel_shape = [2,2], strides = [2,2]>(a) }",
            1,
        ),
        ("empty-matmul", EMPTY_MATMUL, 1),
        (
            "empty-qkv",
            f"(float[1,0] x) => {THREE_OUTPUTS} <float[0,1] q = {{}}, float[0,1] k = {{}},"
            f" float[0,1] v = {{}}> {{ a = Abs(x) {THREE_MATMULS}",
            1,
        ),
    ],
    "onnxslim": [
        ("open-size", "(float[N] x, float[2] z) => (float[2] y) { y = Add(x, z) }", 1),
        (
            "no-axes",
            '<ir_version: 6, opset_import: ["" : 11]> g (float[1] x) => (float[1] y)'
            " { y = Unsqueeze<axes: ints = []>(x) }",
            1,
        ),
        (
            "gemm-second-reader",
            "(float[1,1] x) => (float[1,1,1] y, float[1,1] z)"
            f" {SCALED_WEIGHTS} {SCALED_GEMM} z = Neg(a) }}",
            1,
        ),
        (
            "gemm-broadcast",
            "(float[1,1] x) => (float[2,1,2] y) <float[2,1] w = {1,2}, int64[3] s = {2,1,1},"
            f" float[2] c = {{10,100}}> {SCALED_GEMM} }}",
            1,
        ),
        (
            "gemm-output",
            "(float[1,1] x) => (float[1,1,1] z, float[1,1,1] y)"
            f" {SCALED_WEIGHTS} {SCALED_GEMM} z = Neg(y) }}",
            1,
        ),
        ("empty-matmul", EMPTY_MATMUL, 1),
        ("wide-factor", WIDE_FACTOR, 1),
        (
            "bias-broadcast",
            """(float[2,1,1] x) => (float[2,2,1] y) <float[1,1] w = {1}, float[2,1] b = {1,2}>
            { a = MatMul(x, w) y = Add(a, b) }""",
            1,
        ),
        (
            "weights-as-input",
            """(float[1,1,1,1] x, float[2,1,1,1] w) => (float[1,2,1,1] y)
            <float[2] b = {1,2}, float[2,1,1] c = {2,3}> { a = Conv(x, w, b) y = Mul(a, c) }""",
            1,
        ),
    ],
    "onnxscript": [
        ("near-zero", "(float[1] x) => (float[1] y) <float c = {1e-9}> { y = Add(x, c) }", 0),
        ("near-one", "(float[1] x) => (float[1] y) <float c = {1.000008}> { y = Mul(x, c) }", 1),
        (
            "overridden-zero",
            "(float[1] x, float c) => (float[1] y) <float c = {0}> { a = Add(x, c) y = Neg(a) }",
            1,
        ),
        (
            "disjoint-clips",
            """(float[1] x) => (float[1] y) <float l = {0}, float h = {1}, float m = {2},
            float n = {3}> { a = Clip(x, l, h) y = Clip(a, m, n) }""",
            1,
        ),
        (
            "clips-twice",
            """(float[1] x) => (float[1] y, float[1] z)
            <float l = {0}, float h = {2}, float m = {1}, float n = {3}>
            { a = Clip(x, l, h) y = Clip(a, m, n) b = Clip(x, l, n) z = Clip(b, m, h) }""",
            1,
        ),
        (
            "negative-clip",
            """(float[1] x) => (float[1] y) <float l = {-2}, float h = {-1}>
            { a = Clip(x, l, h) y = Relu(a) }""",
            1,
        ),
        (
            "bound-of-higher-rank",
            """(float[1] x) => (float[1,1] y) <float[1,1] l = {-1}, float h = {1}>
            { a = Max(x, l) y = Min(a, h) }""",
            1,
        ),
        (
            "scatter-add",
            """(float[1,1] x) => (float[1,1] y) <int64[1,1] i = {0}>
            { y = ScatterND<reduction = "add">(x, i, x) }""",
            1,
        ),
        (
            "scatter-symbolic",
            "(float[N,1] x) => (float[N,1] y) <int64[1,1] i = {0}> { y = ScatterND(x, i, x) }",
            1,
        ),
        (
            "weights-as-output",
            """(float[1,1,1] x) => (float[1,1,1] y, float[1,1,1] w)
            <float[1,1,1] w = {1}, float[1] g = {2}, float[1] b = {4}, float[1] m = {1},
            float[1] v = {1}> { a = Conv(x, w) y = BatchNormalization(a, g, b, m, v) }""",
            1,
        ),
    ],
    "onnxruntime.transformers": [
        (
            "norm-over-any-axis",
            f"""(float[2,2] x) => (float[2,2] y) <float t = {{2}}, {NORM_CONSTANTS}>
            {{ m = ReduceMean(x, last) d = Sub(x, m) {NORM} y = Add(k, g) }}""".replace("-1", "0"),
            [[1, 2], [4, 3]],
        ),
    ],
    "onnxruntime": [
        (
            "layer-norm-negated",
            f"""(float[2] x) => (float[2] y) <float t = {{2}}, {NORM_CONSTANTS}>
            {{ m = ReduceMean(x, last) d = Sub(m, x) {NORM} y = Add(k, g) }}""",
            [1, 2],
        ),
        (
            "scaled-bias",
            """(float[1,1] s, uint8[1,1] x, uint8 z) => (float[1,2] y) <float[2] b = {1,2},
            float[1] t = {1}, int8[1] o = {0}, int8[1,2] w = {3,4}> { k = Mul(s, t)
            i = MatMulInteger(x, w, z, o) f = Cast<to = 1>(i) m = Mul(f, k) y = Add(b, m) }""",
            2,
        ),
        (
            "integer-div-mul",
            """(int32[1] x, int32[1] z) => (int32[1] y) <int32 c = {1}>
            { a = Div(c, x) y = Mul(a, z) }""",
            2,
        ),
        (
            "div-mul-rank",
            """(float[1] x, float[1] z) => (float[1,1] y) <float[1,1] c = {1}>
            { a = Div(c, x) y = Mul(a, z) }""",
            2,
        ),
        (
            "relu-clip-dtype",
            "(int32[1] x) => (int32[1] y) <int32 l = {1}> { a = Relu(x) y = Clip(a, l) }",
            1,
        ),
        (
            "matmul-over-zero",
            """(double[1,1] x) => (double[1,1] y) <double c = {0}>
            { a = MatMul(x, x) y = Div(a, c) }""",
            1,
        ),
        (
            "layer-norm-axis",
            """(float[1,2,1] x, float[1,2,1] z) => (float[1,2,1] y) <float[1] g = {1},
            float[1] b = {4}> { a = Add(x, z) y = LayerNormalization<axis = 0>(a, g, b) }""",
            [[1], [2]],
        ),
        (
            "layer-norm-exponent",
            f"""(float[2] x) => (float[2] y) <float t = {{4}}, {NORM_CONSTANTS}>
            {{ m = ReduceMean(x, last) d = Sub(x, m) {NORM} y = Add(k, g) }}""",
            [1, 2],
        ),
        (
            "layer-norm-wide-scale",
            f"(float[1] d) => (float[2] k) <float t = {{2}}, {NORM_CONSTANTS}> {{ {NORM} }}",
            1,
        ),
        (
            "transpose-times-vector",
            """(float[2,2] x) => (float[2] y) <float[2] v = {1,0}>
            { t = Transpose<perm = [1,0]>(x) y = MatMul(t, v) }""",
            [[1, 2], [3, 4]],
        ),
        (
            "expand-to-empty",
            """(float[1,2] x) => (float[0,2] y) <int64[2] s = {0,2}>
            { a = Abs(x) b = Expand(a, s) y = Neg(b) }""",
            1,
        ),
    ],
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
    head = "" if text.startswith("<") else '<ir_version: 10, opset_import: ["" : 18]> g '
    model = onnx.parser.parse_model(head + text)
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
    module, function = {
        "onnxoptimizer": ("onnxoptimizer", "optimize"),
        "onnxsim": ("onnxsim", "simplify"),
        "onnxslim": ("onnxslim", "slim"),
        "onnxscript": ("onnxscript.optimizer", "optimize"),
    }[tool]
    with contextlib.redirect_stdout(io.StringIO()):
        result = getattr(importlib.import_module(module), function)(model)
    return result[0] if isinstance(result, tuple) else result


def optimiser_rows(tool):
    for name, text, fill in MODELS[tool]:
        model, feeds = parse(text), {}
        onnx.checker.check_model(model, full_check=True)
        for info in model.graph.input:
            kind = info.type.tensor_type
            shape = [1 if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            feeds[info.name] = np.full(shape, fill, dtype)
        before, stage = run(model, feeds), "the tool raises"
        try:
            result = optimise(tool, model)
            stage = "the result is refused"
            after = run(result, feeds)
        except Exception as error:
            after = f"{stage}: {' '.join(str(error.__cause__ or error).split())[-70:]}"
        yield name, before, after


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
    groups = [*((tool, optimiser_rows(tool)) for tool in MODELS), ("onnxruntime", kernel_rows())]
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
