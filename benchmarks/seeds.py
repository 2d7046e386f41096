"""Looks for false alarms under many seeds: in the sound rewrites, and in every shipped pass.

python -m benchmarks.seeds [--seeds 100] [--first 0] [--all] [NAME ...]
"""

import argparse
import importlib
import pkgutil
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product

from tabulate import tabulate

from corpus.rewrites import SETS
from opgauge import check_pass, ops
from opgauge.compiler.passes import PASSES, as_passes
from opgauge.harness.context import Case, running
from opgauge.harness.engine.exploring import BUDGET
from opgauge.suites import passes as suites
from opgauge.suites.passes.table import TableTest

from .pass_checks import program


def table_rows():
    """Each row of the shipped suites, with the passes and options that it is checked with."""
    found = []

    def note(test, **options):
        found.append((test.get_program(), options))

    for module in pkgutil.iter_modules(suites.__path__, f"{suites.__name__}."):
        for suite in vars(importlib.import_module(module.name)).values():
            if isinstance(suite, type) and suite is not TableTest and issubclass(suite, TableTest):
                spy = type(suite.__name__, (suite,), {"check_pass_outputs": note})
                for method in vars(suite).values():
                    marks = getattr(method, "pytestmark", ())
                    if len(marks) == 1 and "check" in method.__code__.co_names:
                        for row in marks[0].args[1]:
                            method(spy(), *row.values)
    return found


@cache
def checks():
    """By group and name, a call that raises AssertionError for an alarm."""
    found = {}
    for graph, options in table_rows() + OTHERS:
        if options.get("fires") is not False:
            for item in as_passes(options["test_passes"]):
                options = {**options, "neighbours": BUDGET, "reproducers": False}
                found.setdefault(
                    ("shipped passes", item.name), partial(check_pass, graph, **options)
                )
    if missing := set(PASSES) - {name for _, name in found}:
        sys.exit(f"add a happy path to OTHERS for {', '.join(sorted(missing))}")
    for title, rewrites in SETS.items():
        found.update({(title, each.name): partial(sound, each) for each in rewrites})
    return found


# For the passes that no row of a table tests.
OTHERS = [
    (program(lambda x: ops.sum(ops.exp(x) * x, 1), [4, 6]), {"test_passes": [name]})
    for name in ("InferShape", "OpFusion")
]


def sound(rewrite):
    found = rewrite.survey(rewrite.correct)
    assert not found.faults, found.report()


def alarm(job):
    key, seed = job
    with running(Case(key[1], seed=seed)):
        try:
            checks()[key]()
        except AssertionError as error:
            return str(error)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these, and in full")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--all", action="store_true", help="the made-up rewrites too")
    args = parser.parse_args()
    groups = ("published", "shipped passes", *(SETS if args.all else ()))
    keys = [k for k in checks() if (k[1] in args.names if args.names else k[0] in groups)]
    jobs = list(product(keys, range(args.first, args.first + args.seeds)))
    alarms = Counter()
    with ProcessPoolExecutor() as pool:
        for ((group, name), seed), text in zip(jobs, pool.map(alarm, jobs, chunksize=4)):
            if text:
                alarms[group] += 1
                shown = text if args.names else text.partition("\n")[0]
                print(f"ALARM for {name}, seed {seed}: {shown}", flush=True)
    sizes = Counter(group for group, _ in keys)
    rows = [[group, n, n * args.seeds, alarms[group]] for group, n in sizes.items()]
    print(tabulate(rows, ["", "passes", "checks", "alarms"]))
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
