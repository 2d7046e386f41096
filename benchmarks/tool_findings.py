"""Reproduces each row of docs/tool-findings.md without opgauge. Tools that are missing are skipped.

Each runs in a process of its own, because some end it.
"""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO would report it to its makers
NAN, INF = np.nan, np.inf


def model(text):
    import onnx

    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> g {text}')


def onnxruntime(text, x):
    import onnxruntime as ort

    return ort.InferenceSession(model(text).SerializeToString()).run(None, {"x": x})[0]


def tvm(text, x, relax_pass=None):
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(model(text))
    module = getattr(tvm.relax.transform, relax_pass)()(module) if relax_pass else module
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    return machine["main"](tvm.runtime.tensor(x)).numpy()


def openvino(text, *arrays, calls=1):
    import openvino as ov

    core, config = ov.Core(), {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    read = core.read_model(model(text).SerializeToString())
    compiled = core.compile_model(read, "CPU", config)
    for _ in range(calls):
        feeds = [x.copy() for x in arrays]
        results = compiled(feeds)
    return results[len(compiled.outputs) - 1]


def xla(function, *arrays):
    import jax

    return jax.jit(function(jax.numpy))(*arrays)


def iree(function, *arrays):
    import jax
    from iree import compiler, runtime

    text = jax.jit(function(jax.numpy)).lower(*arrays).as_text()
    flags = ["--iree-llvmcpu-target-cpu=host"]
    code = compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
    return np.array(runtime.load_vm_flatbuffer(code, driver="local-sync").main(*arrays).to_host())


def inductor_matmul():
    import torch

    a, b = torch.ones(1, 1, 2, dtype=torch.int32), torch.ones(1, 2, 2, dtype=torch.int32)
    return torch.compile(lambda a, b: torch.bmm(a, b))(a, b).dtype


def bfloat16_ones(count):
    import ml_dtypes

    return np.ones(count, ml_dtypes.bfloat16)


def unary(op, kind="float"):
    return f"({kind}[1] x) => ({kind}[1] y) {{ y = {op}(x) }}"


CONSTANT_LEFT = "(float[1,1] x) => (float[1,1] y) <float[1,1] c = {2}> { y = MatMul(c, x) }"
CLIP = "(float[1] x) => (float[1] y) <float a = {0}, float b = {6}> { y = Clip(x, a, b) }"
LONG_SUM = "(bfloat16[300] x) => (bfloat16[1] y) { y = ReduceSum(x) }"
GATHER = "(int64[0] i) => (int64[0] y) <int64[1] c = {0}> { y = Gather(c, i) }"
TWO_OUTPUTS = "(float[N] x) => (float[N] y, float[N] a) { a = Cast<to = 1>(x) y = Neg(a) }"
DFT = "(float[1,10,1] x) => (float[1,10,2] y) { y = DFT(x) }"
RAMP = np.arange(0, 100, 10, dtype="f").reshape(1, 10, 1)
ONE = np.ones((1, 1), "f")

# For each package: a name, what NumPy or ONNX gives, and the tool's answer.
FINDINGS = {
    "tvm": [
        ("combine-constant", "[[2.]]", lambda: tvm(CONSTANT_LEFT, ONE, "CombineParallelMatmul")),
        ("clip-nan", "[nan]", lambda: tvm(CLIP, np.float32([NAN]))),
        ("bfloat16-sum", "[300]", lambda: tvm(LONG_SUM, bfloat16_ones(300))),
    ],
    "openvino": [
        ("float64", "[0.4]", lambda: openvino(unary("Neg", "double"), np.array([-0.4]))),
        ("int64", f"[{2**40}]", lambda: openvino(unary("Neg", "int64"), np.array([-(2**40)]))),
        ("exp-nan", "[nan]", lambda: openvino(unary("Exp"), np.float32([NAN]))),
        ("empty-gather", "[]", lambda: openvino(GATHER, np.zeros(0, "i8"))),
        ("third-call", "[1. 1.]", lambda: openvino(TWO_OUTPUTS, np.ones(2, "f"), calls=3)),
    ],
    "iree": [
        ("cbrt-infinity", "[inf]", lambda: iree(lambda np: np.cbrt, np.float32([INF]))),
        ("arctan2-zeros", "[0.]", lambda: iree(lambda np: np.arctan2, *np.zeros((2, 1), "f"))),
    ],
    "jax": [
        ("cbrt-subnormal", "[1.1190347e-15]", lambda: xla(lambda np: np.cbrt, np.float32([1e-45])))
    ],
    "onnxruntime": [("dft", "0.0", lambda: onnxruntime(DFT, RAMP)[0, 0, 1])],
    "torch": [("integer-bmm", "torch.int32", inductor_matmul)],
}


def main():
    if len(sys.argv) == 3:
        print(FINDINGS[sys.argv[1]][int(sys.argv[2])][2]())
        return
    for package in filter(find_spec, sys.argv[1:] or FINDINGS):
        for at, (name, wanted, _) in enumerate(FINDINGS[package]):
            command = [sys.executable, "-m", __spec__.name, package, str(at)]
            done = subprocess.run(command, capture_output=True, text=True)
            last = done.stderr.strip().rpartition("\n")[2]
            got = f"status {done.returncode} {last}" if done.returncode else done.stdout.strip()
            verdict = "agrees" if got == wanted else "differs"
            print(f"{package} {name}: {verdict}; expected {wanted}, got {got}", flush=True)


if __name__ == "__main__":
    main()
