"""`opgauge mutate`: the share of deliberate faults that a suite catches, and tests for the rest."""

import argparse
import os

from opgauge.harness.plugin.options import PATH, PERCENT, PROCESSES


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no PATH, the pass and op suites that ship with opgauge are measured."
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="the suite, as pytest takes it")
    add("--only", choices=["rules", "kernels"], help="one kind of mutant")
    add("--match", default="", metavar="TEXT", help="only mutants whose description has this")
    add("-k", default="", metavar="EXPRESSION", help="only these tests, as in pytest")
    add("--target", default="cpu", help="default: cpu")
    add("-n", type=PROCESSES, default=os.cpu_count() or 1, metavar="N", help="default: all cores")
    add("--min-score", type=PERCENT, default=95, metavar="PERCENT", help="to pass (default: 95)")
    add("--out", type=PATH, default="opgauge-report/mutants", metavar="DIR", help="for tests")


def execute(args: argparse.Namespace) -> int:
    from opgauge.harness.cli.mutation_score import measure

    return int(measure(args) < args.min_score)
