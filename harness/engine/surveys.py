"""What a check of a pass found, and how that is told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opgauge.compiler.ir import Array, Graph
from opgauge.harness.engine.expected_effects import count_kernels, removed_ops
from opgauge.harness.engine.exploring import Explorer, Tally
from opgauge.harness.engine.findings import Cause, Failure, Finding, findings_of
from opgauge.harness.engine.passes import PassRun
from opgauge.harness.oracle import Inconclusive
from opgauge.harness.outside.original import Original, Say

MAX_UNREACHED_SHOWN = 8


class Voice(NamedTuple):
    """Someone who waits for a check. They hear of each step, and may stop it with Ctrl-C."""

    progress: Say = lambda line: None
    verdict: Say = lambda line: None
    tick: Say = lambda line: None  # after each neighbour


SILENT = Voice()


@dataclass
class Survey:
    """What a pass did to a program, and what is wrong with it. Notes are among the findings."""

    run: PassRun
    findings: list[Finding] = field(default_factory=list)
    tally: Tally = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    # What runs the result is wrong on the author's program with no pass, so that went unchecked.
    obstacle: Finding | None = None
    # Whether a user's own model came out right, and how far it was checked.
    verdict: list[str] = field(default_factory=list)
    voice: Voice = SILENT
    granted: frozenset[str] = frozenset()  # the freedoms of any run
    was_stopped: bool = False

    @property
    def fired(self) -> bool:
        return self.run.changed

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.note]

    @property
    def summary(self) -> str:
        """How hard the pass was tested."""
        cells = (f"{kind} {n['ran']}/{n['fired']}/{n['failed']}" for kind, n in self.tally.items())
        lines = [f"Neighbours that ran/fired/failed: {', '.join(cells)}"] * bool(self.tally)
        if count := len(self.unreached):
            lines.append(f"No neighbour reached {count} line{'s' * (count > 1)} of the pass:")
            lines += [f"  {line}" for line in self.unreached[:MAX_UNREACHED_SHOWN]]
            lines += ["  ..."] * (count > MAX_UNREACHED_SHOWN)
        return "\n".join(lines)

    def say(self, *lines: str) -> None:
        for line in lines:
            self.verdict.append(line)
            self.voice.verdict(line)

    def say_how_it_went(self, original: Original[Any], right: Sequence[str], wrong: bool) -> None:
        """`right` has the sizes at which the user's model was found to be."""
        name, sizes = original.name, "; ".join(filter(None, right))
        self.say(
            f"{self.run.subject.label}: {name} itself came out {'wrong' if wrong else 'right'}."
        )
        if sizes:
            self.say(f"  {'It was right at' if wrong else 'Sizes'}: {sizes}.")
        self.say(f"  Data: {original.data}.")

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Whoever waits may end this step with Ctrl-C, and still gets what has been found."""
        try:
            yield
        except KeyboardInterrupt:
            if self.voice is SILENT:
                raise
            self.was_stopped = True

    def search(
        self, explorer: Explorer, graph: Graph, feeds: Sequence[Array], budget: int
    ) -> list[Failure]:
        with self.stoppable():
            explorer.explore(graph, feeds, budget, self.voice.tick)
        unreached = explorer.unreached
        self.unreached = [x for x in self.unreached if x in unreached] if self.tally else unreached
        for kind, counts in explorer.tally.items():
            old = self.tally.get(kind, Counter())
            self.tally[kind] = {key: n + old[key] for key, n in counts.items()}
        self.granted |= explorer.granted
        if mishaps := explorer.mishaps:
            self.notes.append(f"opgauge itself failed on {len(mishaps)} neighbours: {mishaps[0]}")
        return explorer.failures

    def shrunk(self, failures: Sequence[Failure], known: Sequence[Cause]) -> list[Finding]:
        with self.stoppable():
            if failures and self.verdict:
                self.voice.progress("shrinking what failed")
            return findings_of(failures, known)
        return [Finding(x, x) for x in {x.cause: x for x in reversed(failures)}.values()]

    def settle(
        self, findings: Sequence[Finding], folder: Path | bool, record: dict[str, Any]
    ) -> None:
        """Writes their reproducers, and completes the record of the check."""
        self.findings = [x.reproduced(folder, confirm=not at) for at, x in enumerate(findings)]
        self.notes += [finding.one_line for finding in self.findings if finding.note]
        freedoms = self.granted.union(self.run.tolerance.freedoms, record["freedoms"])
        if (precision := self.run.tolerance.precision) is not None:
            freedoms |= {f"precision={precision}"}
        notes = [*map(str.strip, self.verdict), *self.notes]
        record.update(notes=notes, neighbours=self.tally, unreached=self.unreached)
        record.update(self.faults[0].fields() if self.faults else {}, freedoms=sorted(freedoms))

    def require_checked(self) -> None:
        __tracebackhide__ = True
        if self.obstacle:
            raise Inconclusive(
                f"inconclusive: the program could not show whether {self.run.subject.label} is "
                f"right, as it fails with no pass too.\n{self.obstacle}"
            )

    def report(self) -> str:
        faults = self.faults
        parts = [str(finding) for finding in faults]
        if len(faults) > 1:
            others = [f"  and {finding.headline}" for finding in faults[1:]]
            parts.insert(0, "\n".join([faults[0].headline, *others]))
        return f"\n\n{'-' * 40}\n".join(parts) + f"\n\n{self.summary}".rstrip()


def sizes_of(run: PassRun) -> dict[str, Any]:
    old, new = run.counts
    sizes: dict[str, Any] = {"ops": [old.total(), new.total()], "by_op": removed_ops(run)}
    if run.after is not None and not run.subject.bridge:
        sizes["kernels"] = [count_kernels(run.before), count_kernels(run.after)]
    return sizes
