"""How many unsound rewrites a happy-path test catches, and whether sound ones raise an alarm.

python -m benchmarks.unsound_rewrites [--seeds N] [--sound] [NAME ...]
"""

import argparse

from tabulate import tabulate

from corpus.rewrites import SETS
from opgauge.harness.context import Case, running


def findings(rewrite, version, seeds):
    """For each seed, the first fault that is found, or None."""
    for seed in range(seeds):
        with running(Case(rewrite.name, seed=seed)):
            yield next(iter(rewrite.survey(version).faults), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these rewrites")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--sound", action="store_true", help="only look for false alarms")
    args = parser.parse_args()
    totals = []
    for title, rewrites in SETS.items():
        chosen = [each for each in rewrites if not args.names or each.name in args.names]
        caught = alarms = 0
        for rewrite in chosen:
            for alarm in list(filter(None, findings(rewrite, rewrite.correct, args.seeds))):
                alarms += 1
                print(f"FALSE ALARM for {rewrite.name}: {alarm if args.names else alarm.headline}")
            if not args.sound:
                found = list(filter(None, findings(rewrite, rewrite.buggy, args.seeds)))
                caught += len(found)
                how = f"{len(found[0].graph.nodes)} ops; {found[0].headline}" if found else "MISSED"
                print(f"{rewrite.name}: {len(found)}/{args.seeds}, {how}")
        plain = sum(rewrite.fails_allclose() for rewrite in chosen)
        runs = len(chosen) * args.seeds
        totals.append([title, f"{caught}/{runs}", f"{plain}/{len(chosen)}", f"{alarms}/{runs}"])
    print(tabulate(totals, ["rewrites", "check_pass catches", "allclose catches", "false alarms"]))


if __name__ == "__main__":
    main()
