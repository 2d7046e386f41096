"""`opgauge opt`: a graph after passes, and the loops and source of its kernels."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opgauge.errors import OpgaugeError, PassError, VerifyError, unknown
from opgauge.harness.cli import describe
from opgauge.harness.cli.loading import fitted, load_graph, load_passes, load_project
from opgauge.harness.plugin.options import NAMES, PATH, names_in

if TYPE_CHECKING:
    from opgauge.compiler.ir import Graph

STAGES = ("graph", "loops", "source", "dot")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=PATH, metavar="FILE", help="graph text or ONNX")
    parser.add_argument(
        "--passes",
        nargs="*",
        metavar="PASS",
        help="names or module:function, in order (default: the default pipeline)",
    )
    parser.add_argument(
        "--emit", type=NAMES, default="graph", metavar="A,B", help=", ".join(STAGES)
    )
    parser.add_argument(
        "--target", default="cpu", choices=["cpu", "numba", "cuda"], help="default: cpu"
    )


def execute(args: argparse.Namespace) -> int:
    from opgauge.compiler.ir import to_dot
    from opgauge.compiler.passes import apply_passes
    from opgauge.compiler.runtime import get_target

    stages = names_in(args.emit)
    for stage in stages:
        if stage not in STAGES:
            raise unknown("stage", stage, STAGES)
    load_project()
    graph = load_graph(path := Path(args.file))
    passes = (
        get_target(args.target).passes
        if args.passes is None
        else fitted(load_passes(args.passes), path)
    )
    try:
        graph = apply_passes(graph, passes)
    except Exception as error:
        is_misuse = isinstance(error, OpgaugeError) and not isinstance(
            error, PassError | VerifyError
        )
        if is_misuse or sys.flags.dev_mode:
            raise
        print(f"a pass failed: {describe(error)}", file=sys.stderr)
        return 1
    for stage in stages:
        if len(stages) > 1:
            print(f"# {stage}")
        if stage in ("graph", "dot"):
            print(graph if stage == "graph" else to_dot(graph))
        else:
            print(*_kernels(graph, stage, args.target), sep="\n")
    return 0


def _kernels(graph: "Graph", stage: str, target: str) -> Iterator[str]:
    from opgauge.compiler.ir import Graph
    from opgauge.compiler.runtime.backends import CPU, NUMBA
    from opgauge.compiler.runtime.cuda import compiling
    from opgauge.compiler.runtime.plan import plan

    backend: Any = {"cpu": CPU, "numba": NUMBA, "cuda": compiling}[target]
    comment = ";" if (stage, target) == ("source", "cpu") else "#"
    for number, step in enumerate(plan(graph)):
        if isinstance(step.work, Graph):
            yield f"{comment} step {number}: {', '.join(node.op for node in step.work.nodes)}"
            schedule = backend.schedule(step.work)
            yield backend.source(schedule.kernel) if stage == "source" else str(schedule)
        else:
            yield f"{comment} step {number}: {step.work.op}, a library call"
