"""Code for other instruction sets than this machine's own, run on this machine."""

import os
import subprocess
import sys

import pytest

from opgauge.compiler.runtime import native

SCRIPT = """
import itertools, sys
import numpy as np
from opgauge.compiler.runtime import native

triple, _, _, version = native.host()
native.host = lambda: native.Host(triple, "x86-64", sys.argv[1], version)

from opgauge import NetBuilder, check_op, compile, jit
from random_programs import assert_equals_reference, random_graph, random_inputs

for seed in range(40):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, dtype="int32")
    arrays = random_inputs(rng, graph, strided=seed % 2)
    assert_equals_reference(graph, arrays, compile(graph)(*arrays))
for dtype in ("float16", "bfloat16", "float32", "float64"):
    b = NetBuilder()
    x = b.create_input(dtype, [9, 37])
    results = [b.softmax(x), b.sin(x), b.floor(x), b.power(abs(x), x), b.exp(x * 400), b.max(x, 0)]
    data = np.random.default_rng(0).uniform(-2, 2, x.shape).astype(dtype)
    check_op(b.build(results), [data])
for size in (3, 5, 9, 17, 33, 37):
    for dtype, step in itertools.product(("float32", "float64"), (1, 2, -1)):
        x = np.arange(1, 99, dtype=dtype)[::step][:size]
        # The lanes that fill up a vector hold 0 / 0, which must not reach the sum.
        assert jit(lambda a, b: np.sum(a / b), fullgraph=True)(x, x.copy()) == size
        assert jit(lambda a: np.sum(a / a), fullgraph=True)(x) == size

from opgauge.compiler.codegen.llvm import emitter

emitter.BEYOND_OWN_CACHE = emitter.BEYOND_CACHES = 1024  # so that small arrays are streamed too
b = NetBuilder()
x, y = b.create_input("float32", [19, 43]), b.create_input("float32", [43, 19])
images = [b.create_input("uint8", [7, 37, channels]) for channels in (2, 3, 4)]
channels = [image[..., -1].astype("float32") * 0.5 for image in images]
check_op(b.build([x + y.T, x * 3, b.sum(x * x), *channels]), gradients=False)
b = NetBuilder()
x = b.create_input("float64", [999])
check_op(b.build([b.exp(x * (9 + 2j)), b.arcsin(x / 2), b.tanh(x)]), gradients=False)
"""


@pytest.mark.parametrize("features", ["+sse2", "+avx,+avx2,+fma,+f16c", "+avx512bw,+avx512vl"])
def test_kernels_are_right_for_each_vector_width(features):
    if not all(native.host().has(feature[1:]) for feature in features.split(",")):
        pytest.skip(f"this machine cannot run {features}")
    paths = [os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", SCRIPT, features], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
