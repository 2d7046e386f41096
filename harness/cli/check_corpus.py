"""`opgauge check` with no file: one pass on many happy paths, with a row for each root cause."""

from collections.abc import Mapping
from functools import partial
from itertools import starmap
from typing import Any

from tabulate import tabulate

from opgauge.compiler.ir import Graph
from opgauge.compiler.passes import Pass
from opgauge.errors import UnsupportedError
from opgauge.harness.cli.progress import Progress
from opgauge.harness.engine.findings import Finding
from opgauge.harness.pass_check import budget_of, survey

# A model that the pass leaves alone gets the budget divided by this: its faults lie where it fires.
IDLE_SHARE = 4


def check_corpus(
    tested: Pass, corpus: Mapping[str, Graph], neighbours: int | None = None, **options: Any
) -> int:
    """Prints each root cause, then their table. Returns the exit status."""
    fired, shown, unchecked = 0, list[tuple[str, Finding]](), list[str]()
    budget, progress, stopped = budget_of(neighbours), Progress(), False
    for number, (name, graph) in enumerate(corpus.items(), 1):
        progress(f"model {number} of {len(corpus)}, {name}")
        known = [finding.cause for _, finding in shown]
        check = partial(survey, graph, test_passes=[tested], known=known, **options)
        try:
            share = 1 if check(neighbours=0, reproducers=False).fired else IDLE_SHARE
            found = check(neighbours=budget // share)
        except UnsupportedError as error:
            unchecked.append(f"{name}: {error}".partition("\n")[0])
            continue
        except KeyboardInterrupt:
            print(f"The search was stopped at model {number}.")
            stopped = True
            break
        if found.obstacle:
            unchecked.append(f"{name}: it fails with no pass too ({found.obstacle.kind})")
        fired += found.fired and not found.obstacle
        shown += [(name, finding) for finding in found.findings]
        for finding in found.faults:
            print(f"{name}: {finding}\n", flush=True)
    shown.sort(key=lambda each: each[1].note)
    faults = sum(not finding.note for _, finding in shown)
    if unchecked:
        print(f"{len(unchecked)} models could not be checked:", *unchecked, "", sep="\n  ")
    if shown:
        headers = ["", "kind", "ops", "model", "when", "reproducer"]
        print(tabulate(starmap(_row, shown), headers, disable_numparse=True), end="\n\n")
    notes = len(shown) - faults
    print(
        f"{tested.name} changed {fired} of {len(corpus)} models as written: "
        f"{faults} root cause{'s' * (faults != 1)} of faults, and {notes} note{'s' * (notes != 1)}."
    )
    if stopped and not faults:
        return 130
    if not fired:
        print("A pass that never fires has not been tested.")
    return int(faults > 0 or not fired)


def _row(name: str, finding: Finding) -> list[str]:
    return [
        "back end" if finding.first.blame.is_baseline else "note" if finding.note else "fault",
        finding.kind,
        " ".join(sorted(finding.shrunk.run.subject.signs(finding.shrunk.run))),
        name,
        finding.varied or "as written",
        str(finding.reproducer or ""),
    ]
