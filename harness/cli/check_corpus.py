"""`opgauge check` with no file: one pass on many happy paths, with a row for each root cause."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from opgauge.compiler.ir import Graph
from opgauge.compiler.passes import Pass
from opgauge.errors import UnsupportedError
from opgauge.harness.engine.findings import Cause, Finding
from opgauge.harness.pass_check import survey


def check_corpus(tested: Pass, corpus: Mapping[str, Graph], **options: Any) -> int:
    """Prints each root cause, then their table. Returns the exit status."""
    fired, causes = 0, dict[Cause, list[tuple[str, Finding]]]()
    unchecked: list[str] = []
    for name, graph in corpus.items():
        # A back end's fault is shown once, so it is not shrunk again.
        shown = [cause for cause, group in causes.items() if group[0][1].first.blame.is_baseline]
        try:
            found = survey(graph, test_passes=[tested], known=shown, **options)
        except UnsupportedError as error:
            unchecked.append(f"{name}: {error}".partition("\n")[0])
            continue
        if found.obstacle:
            unchecked.append(f"{name}: it fails with no pass too ({found.obstacle.kind})")
        fired += found.fired and not found.obstacle
        for finding in found.findings:
            known = (each for each in causes if each.covers(finding.cause))
            group = causes.setdefault(next(known, finding.cause), [])
            group.append((name, finding))
            if len(group) == 1 and not finding.note:
                print(f"{name}: {finding}\n", flush=True)
    groups = sorted(causes.values(), key=lambda group: group[0][1].note)
    faults = sum(not group[0][1].note for group in groups)
    if unchecked:
        print(f"{len(unchecked)} models could not be checked:", *unchecked, "", sep="\n  ")
    if groups:
        headers = ["", "kind", "ops", "models", "when", "reproducer"]
        print(tabulate(map(_row, groups), headers, disable_numparse=True), end="\n\n")
    print(
        f"{tested.name} changed {fired} of {len(corpus)} models as written: "
        f"{faults} root causes of faults, and {len(groups) - faults} notes."
    )
    if not fired:
        print("A pass that never fires has not been tested.")
    return int(faults > 0 or not fired)


def _row(group: list[tuple[str, Finding]]) -> list[str]:
    names, first = list(dict.fromkeys(name for name, _ in group)), group[0][1]
    return [
        "back end" if first.first.blame.is_baseline else "note" if first.note else "fault",
        first.kind,
        " ".join(sorted(first.shrunk.run.subject.signs(first.shrunk.run))),
        names[0] + f" and {len(names) - 1} more" * (len(names) > 1),
        first.varied or "as written",
        str(first.reproducer or ""),
    ]
