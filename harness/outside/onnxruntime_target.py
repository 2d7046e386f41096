"""ONNX Runtime as a target, and its graph optimiser as an ONNX pass.

Its documented optimisations fold constants into convolutions, fuse products with sums, remove nodes
that do nothing, and put kernels of its own in the place of spelled-out functions. Hence its
freedoms: https://onnxruntime.ai/docs/performance/model-optimizations/graph-optimizations.html
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import onnxruntime

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.onnx.exporter import serialised, to_onnx
from opgauge.compiler.ops.onnx.session import LEVELS, Session
from opgauge.compiler.ops.reference import check_feeds
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.targets import Compiled
from opgauge.errors import unknown


@dataclass(frozen=True)
class _Builder:
    level: str

    def __call__(self, graph: Graph) -> Compiled:
        session = Session(serialised(to_onnx(graph)), self.level)
        names = [graph.names[x] for x in graph.inputs]
        return lambda *arrays: tuple(session(dict(zip(names, check_feeds(graph, arrays)))))

    def run_model(self, model: onnx.ModelProto, inputs: Sequence[Array]) -> list[Array]:
        feeds = {info.name: x for info, x in zip(model.graph.input, inputs)}
        return Session(model.SerializeToString(), self.level)(feeds)


def at_level(level: str) -> Target:
    """The runtime at one level of graph optimisation: none, basic, extended or all."""
    if level not in LEVELS:
        raise unknown("optimisation level", level, LEVELS)
    return Target(
        "onnxruntime" if level == "all" else f"onnxruntime-{level}",
        _Builder(level),
        f"ONNX Runtime {onnxruntime.__version__} on the CPU, optimisation level {level}",
        freedoms=frozenset({"reassociate", "contract", "approximate", "signed_zeros"}),
    )


def optimise(model: onnx.ModelProto, level: str = "ORT_ENABLE_ALL") -> onnx.ModelProto:
    """The model that the runtime would run. As an `onnx_pass`, it checks `level` against none."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        providers = ["CPUExecutionProvider"]
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False
        )
        return onnx.load(options.optimized_model_filepath)


basic = partial(optimise, level=LEVELS["basic"])
extended = partial(optimise, level=LEVELS["extended"])
TARGET = at_level("all")
