"""Building, reading, writing, rewriting and differentiating graphs of several builds."""

from functools import partial

import numpy as np

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.programs import mixed_graph
from opgauge import (
    DEFAULT_PASSES,
    NetBuilder,
    Node,
    PatternMatcher,
    Role,
    Value,
    apply_passes,
    compile,
    grad,
    parse,
    rebuild,
    to_dot,
    verify,
)
from opgauge.compiler.passes import PASSES


def _start():
    b = NetBuilder()
    return b, b.create_input("float32", [4, 4], "x")


def wide(ops):
    """One value with thousands of readers, joined by one op with thousands of operands."""
    b, x = _start()
    return b.build(b.concatenate([b.tanh(x * (i + 2.5)) for i in range(ops // 2)]))


def diamonds(ops):
    b, x = _start()
    for _ in range(ops // 3):
        x = b.tanh(x) * b.cos(x)
    return b.build(x)


def many_outputs(ops):
    """Each reads one part of a split."""
    b = NetBuilder()
    parts = b.split(b.create_input("float32", [ops, 4], "x"), ops)
    return b.build([b.tanh(part) for part in parts])


def weights(ops):
    """Layers with 16 KiB of constants each."""
    b, rng = NetBuilder(), np.random.default_rng(0)
    x = b.create_input("float32", [2, 64], "x")
    for _ in range(ops // 3):
        x = b.tanh(x @ rng.normal(0, 0.1, (64, 64)).astype("float32"))
    return b.build(x)


def on_graph(action, make=mixed_graph):
    """Each call gets a copy, because a graph keeps what it derives."""

    def prepare(ops):
        graph = make(ops)
        return lambda: action(graph.replace())

    return prepare


def parsing(make):
    return lambda ops: partial(parse, str(make(ops)))


def pipeline(graph):
    return apply_passes(graph, DEFAULT_PASSES, check=False)


def one_pass(name):
    def make(ops):
        return apply_passes(mixed_graph(ops), ["OpFusionPass"] if PASSES[name].requires else [])

    return on_graph(partial(apply_passes, passes=[name], check=False), make)


def match(graph):
    """A value that only a `tanh` writes and only one op reads."""
    matcher = PatternMatcher()
    tanh = matcher.add_node(lambda item: isinstance(item, Node) and item.op == "tanh")
    inner = matcher.add_node(lambda item: isinstance(item, Value), role=Role.INTERMEDIATE)
    matcher.add_edge(tanh, inner)
    matcher.add_edge(inner, matcher.add_node(lambda item: isinstance(item, Node)))
    return matcher.matches(graph)


def wrap_every_tanh(graph):
    return rebuild(
        graph, {node.output: node.output * 1 for node in graph.nodes if node.op == "tanh"}
    )


def evaluate(graph):
    return compile(graph, target="reference")(*(np.ones(x.shape, x.dtype) for x in graph.inputs))


ACTIONS = {
    "str(graph)": str,
    "to_dot": to_dot,
    "verify": verify,
    "default pipeline": pipeline,
    "PatternMatcher": match,
    "rebuild": wrap_every_tanh,
    "grad": grad,
    "reference evaluator": evaluate,
}
JOBS = [
    Job("NetBuilder", "ops", lambda ops: partial(mixed_graph, ops), 10, 1_000),
    Job("parse", "ops", parsing(mixed_graph), 10, 1_000),
    Job("parse, weights", "ops", parsing(weights), 3, 30),
    Job("str(graph), weights", "ops", on_graph(str, weights), 3, 30),
    *(Job(name, "ops", on_graph(action), 10, 1_000) for name, action in ACTIONS.items()),
    *(
        Job(f"{name}, {make.__name__}", "ops", on_graph(ACTIONS[name], make), 10, 300)
        for make in (wide, diamonds, many_outputs, weights)
        for name in ("verify", "default pipeline", "PatternMatcher", "rebuild", "grad")
    ),
    *(Job(f"pass {name}", "ops", one_pass(name), 10, 300) for name in PASSES),
]
