"""Other compilers: their passes as functions and as programs, a new format, and their targets."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import onnxruntime

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.onnx import drop_identities, exported_model
from benchmarks.interfaces.programs import mixed_graph, unseen_graphs
from benchmarks.scoreboard import installed_targets
from opgauge import Bridge, check_pass, command_pass, compile, foreign_pass, from_onnx, parse

# Both swap the operands of each addition. In ONNX's binary form, a name follows its length.
NAME = r"[\x01-\x1f]\w+"
SWAP_ONNX = rf's/(\n{NAME})(\n{NAME})(\x12{NAME}"\x03Add)/\2\1\3/g'
SWAP_MLIR = r"s/(stablehlo\.add) (%\w+), (%\w+)/\1 \3, \2/g"


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(built, arrays):
    return built.run(None, {x.name: array for x, array in zip(built.get_inputs(), arrays)})


class Text(Bridge):
    name = "graph text"

    def export(self, graph):
        return str(graph)

    def load(self, model, graph):
        return compile(parse(model), target="reference")


def imported(nodes):
    return from_onnx(exported_model(nodes), dims=4)


def sed(script, format):
    """A program that takes next to no time, so that what is timed is ours."""
    return command_pass(["sed", "-zE", script, "{input}"], format=format)


def as_library():
    return foreign_pass(drop_identities, load=lambda model: model, build=session, run=run)


def as_bridge():
    return Text().make_pass(lambda text: text.replace("tanh(", "tanh( "))


# Each is a sound pass, and the programs on which it fires.
TOOLS = {
    "foreign_pass": (as_library, imported),
    "command_pass": (partial(sed, SWAP_ONNX, "onnx"), imported),
    "a Bridge": (as_bridge, partial(mixed_graph, seed=1)),
}
if find_spec("jax"):
    TOOLS["command_pass, StableHLO"] = partial(sed, SWAP_MLIR, "stablehlo"), mixed_graph


def checking(make_pass, make_graph, ops=11, neighbours=10):
    graph = make_graph(ops)
    return lambda: check_pass(graph, test_passes=[make_pass()], neighbours=neighbours)


def by_neighbours(make_pass, make_graph, count):
    return checking(make_pass, make_graph, neighbours=count)


def running_on(target, ops):
    graphs = unseen_graphs(ops)

    def call():
        graph = next(graphs)
        return compile(graph, target=target)(*(np.ones(x.shape, x.dtype) for x in graph.inputs))

    return call


JOBS = [
    *(
        Job(f"check_pass, {name}", "ops", partial(checking, *x), 11, 33)
        for name, x in TOOLS.items()
    ),
    *(
        Job(f"check_pass, {name}", "neighbours", partial(by_neighbours, *x), 1, 10)
        for name, x in TOOLS.items()
    ),
    *(
        Job(f"compile and run on {name}", "ops", partial(running_on, name), 5, 20)
        for name in installed_targets()
    ),
]
