"""A failure as a finished bug report: blamed, shrunk, and with a test that reproduces it."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.text import format_literal
from opgauge.harness.engine.blame import Blame, blame
from opgauge.harness.engine.reproducers import Reproducer, write_reproducer
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.engine.trial import (
    CRASH,
    TOO_SLOW,
    UNSTABLE,
    WRONG_VALUES,
    Fault,
    RefusedData,
    Subject,
    Trial,
)
from opgauge.harness.programs.foreign import DEFAULTS
from opgauge.harness.programs.knobs import show

# A longer graph or array is cut short in a report. The reproducer has all of it.
MAX_LINES, MAX_COLUMNS = 40, 300
# No more root causes than this are reported for one program.
MAX_FINDINGS = 10


class Failure(NamedTuple):
    """A fault as it was first seen. `graph` is what the base passes made `trial.before` from."""

    graph: Graph
    feeds: Sequence[Array]
    trial: Trial
    fault: Fault
    blamed: Blame
    varied: tuple[str, ...] = ()
    row: str = ""  # the kind of the last variation

    @property
    def note(self) -> bool:
        return self.trial.subject.is_note(self.graph, self.feeds, self.fault)

    @property
    def crash(self) -> str:
        """The end of a crash's message, without the numbers and names that vary."""
        text = self.fault.problem if self.fault.kind == CRASH else ""
        return re.sub(r"-?(\d+|inf|nan)|'.*?'", "", text)[-80:]

    @property
    def cause(self) -> Hashable:
        """Equal for failures that are taken to have one root cause."""
        if self.blamed.culprit.rule is not None:
            return self.blamed.culprit
        # With no rule to name, the symptom is all that tells one cause from another.
        row = self.row if self.trial.subject.adapter and not self.crash else ""
        return self.blamed.culprit, self.fault.kind, self.crash, row, self.note


def failure_of(subject: Subject, graph: Graph, feeds: Sequence[Array]) -> Failure | None:
    trial = subject.trial(graph)
    try:
        fault = trial.check(feeds) if trial else None
    except RefusedData:
        return None
    return (
        Failure(graph, feeds, trial, fault, blame(trial, feeds, fault)) if trial and fault else None
    )


@dataclass(frozen=True)
class Finding:
    """One root cause. `others` says what else was varied when it showed."""

    first: Failure
    shrunk: Failure
    others: tuple[str, ...] = ()
    test: Reproducer | None = None

    @property
    def kind(self) -> str:
        return self.first.fault.kind

    @property
    def varied(self) -> str:
        return " and ".join(self.first.varied)

    @property
    def note(self) -> bool:
        return self.first.note

    @property
    def graph(self) -> Graph:
        return self.shrunk.graph

    @property
    def feeds(self) -> Sequence[Array]:
        return self.shrunk.feeds

    @property
    def reproducer(self) -> Path | None:
        return self.test.path if self.test else None

    @property
    def cause(self) -> Hashable:
        """A foreign pass names no rule, so its faults are told apart by what they need to show."""
        if self.first.trial.subject.adapter is None:
            return self.first.cause
        graph, first = self.graph, self.first
        needs = (
            frozenset(graph.op_counts()) - _FILLERS,
            frozenset(value.dtype.kind for value in graph.inputs) - {"f"},
            len(graph.outputs) > 1,
            bool(graph.attrs.get(DEFAULTS)),
            any(not feed.size for feed in self.feeds),
            first.row in ("attributes", "shapes"),
        )
        return first.blamed.culprit, self.kind, first.crash, self.note, needs

    @property
    def headline(self) -> str:
        when = f"when {self.varied}" if self.varied else "on the program as written"
        return f"{self.kind} from {self.first.blamed.culprit}, {when}"

    def __str__(self) -> str:
        first, small = self.first, self.shrunk
        parts = [f"{self.headline}\n{first.fault.message}"]
        if first.blamed.application:
            parts[0] += f"\nThe graph is right until {first.blamed.application}."
        parts += _graphs(first.trial)
        names = [small.graph.names[value] for value in small.graph.inputs]
        feeds = [f"%{name} = {_start_of(feed)}" for name, feed in zip(names, small.feeds)]
        count = len(small.graph.nodes)
        shrunk = [str(small.graph), *feeds]
        parts.append(_block(f"shrunk to {count} op{'s' * (count != 1)}", "\n".join(shrunk)))
        parts.append(_block("which gives", f"{small.trial.text}\n{small.fault.message}".strip()))
        if self.others:
            more = f"\nand {len(self.others) - 3} more" * (len(self.others) > 3)
            parts.append(_block("It also fails when", "\n".join(self.others[:3]) + more))
        if self.test:
            parts.append(self.test.summary)
        return "\n\n".join(parts)


# What variations add around a pattern.
_FILLERS = frozenset({"constant", "onnx.Neg", "onnx.Not", "onnx.Abs"})


def _start_of(array: Array) -> str:
    return format_literal(array) if array.size <= MAX_COLUMNS else show(array)


def _graphs(trial: Trial) -> list[str]:
    texts = {"before": str(trial.before), "after": trial.text}
    return [_block(title, text) for title, text in texts.items() if text]


def _block(title: str, text: str) -> str:
    lines = [line[:MAX_COLUMNS] + " ..." * (len(line) > MAX_COLUMNS) for line in text.splitlines()]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 10 : -9] = [f"  ... {len(lines) - MAX_LINES + 1} more lines"]
    return f"{title}:\n" + indent("\n".join(lines), "  ")


def findings_of(failures: Sequence[Failure], reproducers: Path | bool) -> list[Finding]:
    """One report for each root cause. It leads with the plainest of that cause's failures."""
    groups: dict[Hashable, list[Failure]] = {}
    for failure in sorted(failures, key=_plainness):
        groups.setdefault(failure.cause, []).append(failure)
    found: dict[Hashable, Finding] = {}
    for first, *others in list(groups.values())[:MAX_FINDINGS]:
        new = Finding(first, first if first.fault.kind in (UNSTABLE, TOO_SLOW) else _shrunk(first))
        # Two failures that looked different may have shrunk to the same one.
        known = found.setdefault(new.cause, new)
        more = (
            " and ".join(each.varied) + f" ({each.fault.kind})" * (each.fault.kind != known.kind)
            for each in [first] * (known is not new) + others
        )
        found[new.cause] = replace(known, others=tuple(dict.fromkeys((*known.others, *more))))
    return [_with_test(each, reproducers) if reproducers else each for each in found.values()]


def _plainness(failure: Failure) -> tuple[bool, int, bool]:
    return failure.note, len(failure.varied), failure.fault.kind != WRONG_VALUES


def _with_test(finding: Finding, reproducers: Path | bool) -> Finding:
    small, directory = finding.shrunk, reproducers if isinstance(reproducers, Path) else None
    test = write_reproducer(small.trial, small.graph, small.feeds, small.fault, directory)
    return replace(finding, test=test)


def _shrunk(first: Failure) -> Failure:
    subject, best = first.trial.subject, first

    def still_fails(graph: Graph, feeds: Sequence[Array]) -> bool:
        nonlocal best
        found = failure_of(subject, graph, feeds)
        if found is None or found.fault.kind != first.fault.kind:
            return False
        found = found._replace(row=first.row)
        if same := found.cause == first.cause:
            best = found
        return same

    trials = 400 if subject.target is None else 12 if subject.target.slow else 60
    trials = 12 if first.fault.dear else trials
    shrink(first.graph, first.feeds, still_fails, trials=trials)
    if subject.base and not any(item.requires for item in subject.tested):
        # The fault may need only a part of what the base passes made, or none of it.
        subject = subject.replace(base=())
        if still_fails(best.graph, best.feeds) or still_fails(best.trial.before, best.feeds):
            shrink(best.graph, best.feeds, still_fails, trials=trials)
    return best
