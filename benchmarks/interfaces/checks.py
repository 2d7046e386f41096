"""The oracle, neighbours, the pass and op checks, blame and shrinking."""

from functools import partial
from itertools import islice

import numpy as np

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.programs import mixed_graph
from benchmarks.pass_checks import long_chain, program
from corpus.rewrites import REWRITES
from opgauge import assert_matches, check_op, check_pass, ops, rebuild
from opgauge.compiler.ops.candidates import Dice
from opgauge.compiler.ops.reference import evaluate
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.pass_check import survey
from opgauge.harness.programs.feeds import complete_feeds
from opgauge.harness.programs.search import Search

QUIET = {"target": "reference", "reproducers": False}


def feeds_for(graph):
    return complete_feeds(graph, None, np.random.default_rng(0))


def layer(elements):
    def build(x, w):
        return ops.softmax(ops.layer_norm(x) @ w.T * 0.125)

    return program(build, [max(elements // 50, 1), 50], [20, 50])


def judging(graph):
    """A result that is one place off, so that the bounds have to be worked out."""
    feeds = feeds_for(graph)
    actual = [np.nextafter(x, np.float32(np.inf)) for x in evaluate(graph, feeds)]
    return lambda: assert_matches(graph, feeds, actual)


def neighbours(count):
    graph = mixed_graph(6)

    def run():
        for each in islice(search := Search([graph], Dice(0)), count):
            search.learn(each, None, fired=True)

    return run


def checking(graph):
    return lambda: check_pass(graph, test_passes=["TransposeFoldingInput"], **QUIET)


def narrow_products(graph):
    """Each matmul reads operands that were rounded to float16."""
    read = (x for node in graph.nodes if node.op == "matmul" for x in node.values)
    floats = (x for x in read if x.dtype == "float32")
    return rebuild(graph, {x: ops.cast(ops.cast(x, "float16"), x.dtype) for x in floats})


def lossy(make, **tolerance):
    options = {"test_passes": [narrow_products], "neighbours": 20, **tolerance, **QUIET}
    return lambda size: partial(check_pass, make(size), **options)


def failing(count):
    buggy = next(each.buggy for each in REWRITES if each.name == "scale_across_relu")
    graph = program(lambda x, y: long_chain(x, y, count // 4, count // 4 - 2), [8, 16], [8, 16])

    def run():
        assert survey(graph, test_passes=[buggy], **QUIET).faults

    return run


def shrinking(count):
    graph = mixed_graph(count)
    feeds = feeds_for(graph)
    return lambda: shrink(graph, feeds, lambda small, _: "matmul" in small.op_counts())


def with_gradients(graph):
    return lambda: check_op(graph, target="reference", gradients=True)


JOBS = [
    Job("assert_matches", "ops", lambda n: judging(mixed_graph(n)), small=10, large=50),
    Job("assert_matches", "elements", lambda n: judging(layer(n)), small=100, large=100_000),
    Job("neighbours", "graphs", neighbours, small=20, large=200),
    Job("check_pass", "ops", lambda n: checking(mixed_graph(n, seed=1)), small=10, large=200),
    Job("check_pass", "elements", lambda n: checking(layer(n)), small=100, large=200_000),
    Job(
        "check_pass, precision",
        "ops",
        lossy(partial(mixed_graph, seed=1), precision="float16"),
        10,
        30,
    ),
    Job("check_pass, min_sqnr", "elements", lossy(layer, min_sqnr=30), 100, 200_000),
    Job("check_pass, blaming a failure", "ops", failing, small=12, large=200),
    Job("shrink", "ops", shrinking, small=30, large=300),
    Job("check_op, gradients", "ops", lambda n: with_gradients(mixed_graph(n)), small=5, large=50),
    Job("check_op, gradients", "elements", lambda n: with_gradients(layer(n)), 100, 50_000),
]
