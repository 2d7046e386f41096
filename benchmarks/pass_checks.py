"""How long a pass check takes: with its neighbours, and with a failure in a large graph."""

import time

import numpy as np
from tabulate import tabulate

from corpus.rewrites import REWRITES
from opgauge import NetBuilder, check_pass, ops
from opgauge.harness.context import Case, running
from opgauge.harness.testcase import BASE_PASSES


def program(build, *shapes):
    builder = NetBuilder()
    return builder.build(build(*(builder.create_input("float32", shape) for shape in shapes)))


def long_chain(x, y, count=50, negative=31):
    """Four ops a step. Only one step scales by a negative number."""
    for step in range(count):
        x = ops.tanh(ops.relu(x) * (-1.5 if step == negative else 1.5) + y)
    return x


CHECKS = {
    "fold a transpose into a matmul": (
        program(lambda x, y: ops.transpose(x, [0, 2, 1]) @ y, [4, 5, 3], [4, 5, 6]),
        "TransposeFoldingInput",
    ),
    "merge three transposes": (
        program(lambda x: ops.transpose(x, [0, 2, 1]).T.T, [4, 5, 3]),
        "TransposeCollapsing",
    ),
    "fuse a softmax (compiled)": (program(ops.softmax, [12, 40]), "OpFusionPass"),
}


def timed(graph, **options):
    with running(Case()) as case:
        start = time.perf_counter()
        try:
            check_pass(graph, **options)
            outcome = "passes"
        except AssertionError as error:
            outcome = next(line for line in str(error).splitlines() if line.startswith("shrunk"))
        seconds = time.perf_counter() - start
    tally = case.checks[0]["neighbours"]
    graphs = sum(counts["ran"] for kind, counts in tally.items() if kind != "values")
    return [len(graph.nodes), graphs, outcome.rstrip(":"), f"{seconds:.2f}"]


def main():
    check_pass(program(lambda x: x.T.T, [2, 3]), test_passes=["TransposeCollapsing"])  # warms up
    rows = [
        [name, *timed(graph, test_passes=[item], base_passes=BASE_PASSES)]
        for name, (graph, item) in CHECKS.items()
    ]
    named = {each.name: each for each in REWRITES}
    fold, buggy = named["norm_into_filters"], named["scale_across_relu"].buggy
    conv = program(fold.happy, [2, 3, 8, 8], [4, 3, 3, 3])
    found = timed(conv, test_passes=[fold.correct], **fold.options)
    rows.append(["fold a batch norm into a convolution", *found])
    large = program(long_chain, [8, 16], [8, 16])
    feeds = list(np.random.default_rng(0).uniform(-1, 1, (2, 8, 16)).astype("float32"))
    rows.append(
        ["a failure, with its reproducer", *timed(large, inputs=feeds, test_passes=[buggy])]
    )
    print(tabulate(rows, ["check", "ops", "neighbours", "outcome", "seconds"]))


if __name__ == "__main__":
    main()
