"""`opgauge check` on real models: its verdict, and what it costs beyond running the pass once.

It needs huggingface_hub, safetensors, psutil, onnxslim and onnxsim. Memory is the peak of the
proportional set size of all the command's processes, so it is measured on Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import onnx
import psutil
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from benchmarks import onnx_passes
from opgauge import onnx_pass
from opgauge.harness.pass_check import survey

MINILM, PIPER = "Xenova/all-MiniLM-L6-v2", "rhasspy/piper-voices"
FILES = {
    "minilm": (MINILM, "onnx/model.onnx"),
    "minilm-int8": (MINILM, "onnx/model_quantized.onnx"),
    "piper": (PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
TOOLS = {
    "onnxslim": "onnxslim:slim",
    "onnxsim": "onnxsim:simplify",
    "onnxruntime": "opgauge.harness.outside.onnxruntime_target:optimise",
}
ONCE = """import sys, onnx
from opgauge.harness.pass_sources import load_pass
load_pass(sys.argv[2])(onnx.load(sys.argv[1]))"""


def resnet18():
    """timm's weights, in the nodes of an export that folds nothing."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def add(op_type, *operands, **attrs):
        name = f"{op_type}_{len(nodes)}"
        nodes.append(helper.make_node(op_type, operands, [f"{name}_out"], name, **attrs))
        return nodes[-1].output[0]

    def conv(x, name, norm, stride=1):
        size = weights[f"{name}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        parts = (f"{norm}.{x}" for x in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", add("Conv", x, f"{name}.weight", **window), *parts)

    x = add("Relu", conv("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for at in (f"layer{layer}.{block}." for layer in range(1, 5) for block in range(2)):
        shrinks = f"{at}downsample.0.weight" in weights
        y = add("Relu", conv(x, f"{at}conv1", f"{at}bn1", 1 + shrinks))
        skip = conv(x, f"{at}downsample.0", f"{at}downsample.1", 2) if shrinks else x
        x = add("Relu", add("Add", conv(y, f"{at}conv2", f"{at}bn2"), skip))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    sides = {"image": ["batch", 3, 224, 224], x: ["batch", 1000]}
    image, scores = ([helper.make_tensor_value_info(k, 1, shape)] for k, shape in sides.items())
    stored = [numpy_helper.from_array(x, name) for name, x in weights.items() if x.ndim]
    graph = helper.make_graph(nodes, "resnet18", image, scores, stored)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def path_of(name, folder):
    if name in FILES:
        return hf_hub_download(*FILES[name])
    if not (path := Path(folder, "resnet18.onnx")).exists():
        onnx.save(resnet18(), path)
    return str(path)


def measured(*words):
    """The exit status, the output, the seconds of CPU time, and the peak memory in GB."""
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen([sys.executable, *words], stdout=output, stderr=output)
        top, peak, seconds = psutil.Process(child.pid), 0, 0.0
        while child.poll() is None:
            with suppress(psutil.Error):
                tree = [top, *top.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
                seconds = max(seconds, sum(sum(each.cpu_times()[:4]) for each in tree))
            time.sleep(0.5)
        output.seek(0)
        return child.returncode, output.read(), seconds, peak / 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join([*FILES, "resnet18"]))
    parser.add_argument("--tools", default=",".join(TOOLS))
    parser.add_argument("--faults", action="store_true", help="the planted ones, on MiniLM")
    parser.add_argument("--verbose", action="store_true")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        check = ["-m", "opgauge", "check", "--out", folder, *options]
        if args.faults:
            return faults(onnx.load(path_of("minilm", folder)))
        for name in args.models.split(","):
            for tool in args.tools.split(","):
                path, spec = path_of(name, folder), TOOLS.get(tool, tool)
                *_, base_seconds, base_memory = measured("-c", ONCE, path, spec)
                status, text, seconds, memory = measured(*check, path, "--pass", spec)
                cost = f"{seconds - base_seconds:.0f} s and {memory - base_memory:.2f} GB more"
                print(f"{name}, {tool}: exit status {status}, {cost}", flush=True)
                lines = (x for x in text.splitlines() if " itself came " in x or "Rewritten" in x)
                print(text if args.verbose else os.linesep.join(lines), flush=True)
    return 0


def faults(model):
    """`bert` and `fp16` run once, and each fault is planted in what they returned."""
    misses = 0
    for tool, precision, plants in onnx_passes.FAULTS:
        result = tool(onnx.load_from_string(model.SerializeToString()))
        for plant in (None, *plants):
            faulty = onnx_pass(lambda _, f=plant, x=result: f(x) if f else x, isolated=True)
            options = {"precision": precision, "neighbours": 0, "reproducers": False}
            found = survey(model, test_passes=[faulty], **options).faults
            misses += bool(found) != bool(plant)
            print(f"{(plant or tool).__name__}: {found[0] if found else 'right'}\n", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    raise SystemExit(main())
