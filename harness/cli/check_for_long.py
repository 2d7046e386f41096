"""`opgauge check --minutes`: many searches from other seeds, on all cores."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from opgauge.harness.cli.progress import Progress
from opgauge.harness.engine.findings import Cause
from opgauge.harness.engine.reproducers import temporary_folder
from opgauge.harness.isolation.workers import CAN_FORK, Died, in_parallel
from opgauge.harness.pass_check import Survey

# One search takes about this long, so that findings come soon and little is lost at the end.
ROUND_SECONDS = 5
FIRST_BUDGET, MAX_BUDGET = 200, 10_000


class Round(NamedTuple):
    seed: int
    budget: int
    known: tuple[Cause, ...]


class Found(NamedTuple):
    """What comes back from a worker."""

    reports: list[tuple[Cause, str]]
    tally: dict[str, dict[str, int]]
    unreached: list[str]
    seconds: float


def search_for(minutes: float, check: Callable[..., Survey], first: Survey, seed: int) -> int:
    """Goes on from `first`, and prints each new finding as it comes. Returns the exit status."""
    causes, budget = [finding.cause for finding in first.findings], FIRST_BUDGET
    deadline, ran, progress = time.monotonic() + 60 * minutes, _ran(first.tally), Progress()
    temporary_folder()  # so that all the workers share it

    def rounds() -> Iterator[Round]:
        for number in count(seed + 1):
            if time.monotonic() >= deadline:
                return
            yield Round(number, budget, tuple(causes))

    search, cores = partial(_search, check), os.cpu_count() or 1
    if CAN_FORK:
        ended = in_parallel(search, rounds(), cores, lambda _: deadline - time.monotonic())
    else:
        ended = ((job, search(job)) for job in rounds())
    with suppress(KeyboardInterrupt), closing(ended):
        for job, found in ended:
            if isinstance(found, Died):
                if time.monotonic() < deadline:
                    causes.append(Cause(str(found), ""))
                    print(
                        f"\nunder --seed {job.seed} --neighbours {job.budget}, {found}", flush=True
                    )
                continue
            for cause, report in found.reports:
                if not any(known.covers(cause) for known in causes):
                    causes.append(cause)
                    print(f"\n{'-' * 40}\n{report}", flush=True)
            ran += _ran(found.tally)
            first.unreached = [line for line in first.unreached if line in found.unreached]
            for kind, counts in found.tally.items():
                total = first.tally.setdefault(kind, dict.fromkeys(counts, 0))
                total.update({key: total[key] + n for key, n in counts.items()})
            seconds = min(ROUND_SECONDS, 6 * minutes)
            budget = min(max(int(job.budget * seconds / found.seconds), 20), MAX_BUDGET)
            left = max(deadline - time.monotonic(), 0)
            progress(f"{ran:,} neighbours, {len(causes)} findings, {left:.0f} s left")
    faults = sum(not cause.is_note for cause in causes)
    verdict = f"{faults} cause{'s' * (faults > 1)} of faults" if faults else "no fault"
    print(f"\n{first.run.subject.label}: {verdict} found in {ran:,} neighbours.\n{first.summary}")
    return int(faults > 0)


def _ran(tally: dict[str, dict[str, int]]) -> int:
    return sum(counts["ran"] for kind, counts in tally.items() if kind != "values")


def _search(check: Callable[..., Survey], job: Round) -> Found:
    start = time.monotonic()
    found = check(seed=job.seed, neighbours=job.budget, known=job.known)
    reports = [(x.cause, f"note: {x.headline}" if x.note else str(x)) for x in found.findings]
    return Found(reports, found.tally, found.unreached, time.monotonic() - start)
