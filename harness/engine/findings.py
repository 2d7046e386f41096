"""Failures as finished bug reports: one for each cause, blamed, shrunk and reproduced."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.text import format_literal
from opgauge.compiler.ir.types import F64, as_parts, float_info, is_float
from opgauge.errors import UnsupportedError
from opgauge.harness.engine import subject
from opgauge.harness.engine.reproducers import Reproducer, write_reproducer
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.engine.subject import Blame, Fault, RefusedData, Run, Subject
from opgauge.harness.oracle import Inconclusive
from opgauge.harness.programs.edits import KINDS, Crowd, Edit, Redraw
from opgauge.harness.programs.search import surviving
from opgauge.harness.programs.settings import show
from opgauge.harness.programs.values import constants_in

# A longer graph or array is cut short in a report. The reproducer has all of it.
MAX_LINES, MAX_COLUMNS = 40, 300
# No more failures than this are shrunk for one program.
MAX_SHRUNK = 10
# The ways in which a check says that it has no verdict.
NO_VERDICT = (RefusedData, Inconclusive, UnsupportedError)
ORDINARY, EMPTY, SIGNED_ZERO, EXTREME, NOT_FINITE = range(5)


class Cause(NamedTuple):
    """`needs` has the kinds of edit that a failure needs, and the subject's own signs of it."""

    culprit: str
    symptom: str
    is_note: bool = False
    rarity: int = ORDINARY
    has_several_outputs: bool = False
    needs: frozenset[str] = frozenset()

    def covers(self, other: Cause) -> bool:
        """Whether `other` is taken to be this cause again, with more changed than it needs."""
        return self[:-1] == other[:-1] and self.needs <= other.needs


@dataclass(frozen=True, eq=False)
class Failure:
    """`graph` is the program, of which the subject prepared `run.before`."""

    graph: Graph
    feeds: Sequence[Array]
    blame: Blame
    edits: tuple[Edit, ...] = ()

    @property
    def run(self) -> Run:
        return self.blame.run

    @property
    def fault(self) -> Fault:
        return self.blame.fault

    @property
    def varied(self) -> str:
        return " and ".join(edit.description for edit in self.edits)

    @cached_property
    def note(self) -> bool:
        return self.blame.is_baseline or self.run.subject.is_note(self.run, self.feeds, self.fault)

    @cached_property
    def symptom(self) -> str:
        """A crash goes by the end of its message, without the numbers and names that vary."""
        if self.fault.kind == subject.CRASH:
            return re.sub(r"-?(\d+|inf|nan)|'.*?'", "", self.fault.problem)[-80:]
        # Whether a mistake changes the values or the shape depends only on the sizes.
        return subject.WRONG_VALUES if self.fault.kind == subject.WRONG_TYPE else self.fault.kind

    @cached_property
    def cause(self) -> Cause:
        if self.blame.is_baseline:
            return Cause(self.blame.culprit, "", is_note=True)
        if self.fault.kind == subject.CRASH:
            return Cause(self.blame.culprit, self.symptom, self.note)
        needs = self.kinds.union(self.run.subject.signs(self.run))
        if self.run.subject.causes_by_attribute:
            keys = (key for x in self.edits if isinstance(x, Redraw) for _, key, _ in x.values)
            needs = needs.union(f"`{key}`" for key in keys if isinstance(key, str))
        rare, several = rarity(self.graph, self.feeds, self.fault), len(self.graph.outputs) > 1
        return Cause(self.blame.culprit, self.symptom, self.note, rare, several, needs)

    @property
    def kinds(self) -> frozenset[str]:
        """New ops can make the pattern again with anything changed, so they count as every kind."""
        kinds = {edit.kind for edit in self.edits} - {"values"}
        return frozenset(kinds.union(*(KINDS for edit in self.edits if edit.adds_ops)))


def rarity(graph: Graph, feeds: Sequence[Array], fault: Fault) -> int:
    """How far from everyday numbers a failure is."""
    data = feeds if fault.verdict else ()
    found = [SIGNED_ZERO] if fault.verdict and fault.verdict.kind == "signed zero" else [ORDINARY]
    found += [EMPTY for value in graph.users if not value.size]
    for array in (x for x in map(as_parts, (*data, *constants_in(graph))) if is_float(x.dtype)):
        sizes = np.abs(array[array != 0].astype(F64))
        most = min(float(float_info(array.dtype).max) / 16, 1e15)
        found += [EXTREME] * bool(((sizes > most) | (sizes < 1 / most)).any())
        found += [NOT_FINITE] * (not np.isfinite(sizes).all())
    return max(found)


def blamed(graph: Graph, run: Run, feeds: Sequence[Array], fault: Fault) -> Failure:
    is_crash = fault.kind == subject.CRASH
    may_be_shared = is_crash or (run.fault is None and fault.kind != subject.UNSTABLE)
    base = run.subject.baseline(run) if may_be_shared else None
    own = base.check(feeds).fault if base else None
    if base and own and (not is_crash or own.kind == subject.DOES_NOT_RUN):
        culprit = f"what runs the result of {run.subject.label}, with no pass"
        return Failure(graph, feeds, Blame(base, own, culprit, is_baseline=True))
    return Failure(graph, feeds, run.subject.culprit(run, feeds, fault))


def failure_of(tested: Subject, graph: Graph, feeds: Sequence[Array]) -> Failure | None:
    with suppress(*NO_VERDICT):
        run = tested.run(before) if (before := tested.prepared(graph)) else None
        if run and (fault := run.check(feeds).fault):
            return blamed(graph, run, feeds, fault)
    return None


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
        return self.first.varied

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
    def cause(self) -> Cause:
        return self.shrunk.cause

    @property
    def outline(self) -> Hashable:
        """Equal for two that other edits led to, but that shrank to the same ops and types."""
        if self.shrunk.run.subject.causes_by_attribute:
            return self.cause
        nodes = (node for node in self.graph.nodes if node.op != "constant")
        return self.cause[:-1], *((n.op, *(x.type for x in (*n.values, *n.outputs))) for n in nodes)

    @property
    def headline(self) -> str:
        when = f"when {self.varied}" if self.varied else "on the program as written"
        return f"{self.kind} from {self.first.blame.culprit}, {when}"

    @property
    def one_line(self) -> str:
        """Nothing else shows a back end's fault, so its note says where the reproducer is."""
        is_shown = self.first.blame.is_baseline and self.reproducer
        return f"{self.headline}; see {self.reproducer}" if is_shown else self.headline

    def reproduced(self, where: Path | bool, *, confirm: bool) -> Finding:
        """With a reproducer in that folder, or with True, in a temporary one."""
        small, folder = self.shrunk, where if isinstance(where, Path) else None
        test = where and write_reproducer(small.graph, small.feeds, small.blame, folder, confirm)
        return replace(self, test=test or None)

    def fields(self) -> dict[str, str]:
        """For the record of a check."""
        found = {"before": str(self.first.run.before), "after": self.first.run.text}
        found["reproducer"] = self.reproducer.read_text("utf-8") if self.reproducer else ""
        return {key: text for key, text in found.items() if text}

    @property
    def smallest(self) -> str:
        """The shrunk program with its data, what it gives, and where to find it."""
        small, count = self.shrunk, len(self.graph.nodes)
        names = [small.graph.names[value] for value in small.graph.inputs]
        feeds = [f"%{name} = {_start_of(feed)}" for name, feed in zip(names, small.feeds)]
        result = "" if small.run.text == str(small.graph) else small.run.text
        parts = [
            _block(
                f"shrunk to {count} op{'s' * (count != 1)}", "\n".join([str(small.graph), *feeds])
            ),
            _block("which gives", f"{result}\n{small.fault.message}".strip()),
        ]
        if self.others:
            more = f"\nand {len(self.others) - 3} more" * (len(self.others) > 3)
            parts.append(_block("It also fails when", "\n".join(self.others[:3]) + more))
        return "\n\n".join([*parts, self.test.summary] if self.test else parts)

    def __str__(self) -> str:
        head, run = f"{self.headline}\n{self.first.fault.message}", self.first.run
        if self.first.blame.application:
            head += f"\nThe graph is right until {self.first.blame.application}."
        texts = {"before": str(run.before), "after": run.text}
        graphs = [_block(title, text) for title, text in texts.items() if text]
        return "\n\n".join([head, *graphs, self.smallest])


def _start_of(array: Array) -> str:
    return format_literal(array) if array.size <= MAX_COLUMNS else show(array)


def _block(title: str, text: str) -> str:
    lines = [line[:MAX_COLUMNS] + " ..." * (len(line) > MAX_COLUMNS) for line in text.splitlines()]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 10 : -9] = [f"  ... {len(lines) - MAX_LINES + 1} more lines"]
    return f"{title}:\n" + indent("\n".join(lines), "  ")


def findings_of(failures: Iterable[Failure], known: Sequence[Cause] = ()) -> list[Finding]:
    """One for each cause that is not `known`, the most ordinary first."""
    found: list[Finding] = []
    shrunk = 0
    for failure in sorted(failures, key=lambda each: _plainness(each, each.cause)):
        causes = [failure.cause]
        if _among(known, causes) is None and _among([x.cause for x in found], causes) is None:
            if (shrunk := shrunk + 1) > MAX_SHRUNK:
                continue
            # Two failures that looked different may shrink to the same one.
            new = finding_of(failure)
            causes += [new.cause, *(x.cause for x in found if x.outline == new.outline)]
        if _among(known, causes) is not None:
            continue
        if (at := _among([x.cause for x in found], causes)) is None:
            found.append(new)
        elif failure.varied != found[at].varied:
            other = failure.varied + f" ({failure.fault.kind})" * (
                failure.fault.kind != found[at].kind
            )
            found[at] = replace(found[at], others=tuple(dict.fromkeys((*found[at].others, other))))
    return sorted(found, key=lambda each: _plainness(each.first, each.cause))


def _among(known: Sequence[Cause], causes: Sequence[Cause]) -> int | None:
    return next((i for i, each in enumerate(known) if any(map(each.covers, causes))), None)


def _plainness(failure: Failure, cause: Cause) -> tuple[int, ...]:
    is_other = failure.fault.kind != subject.WRONG_VALUES
    changes = sum(len(x.edits) if isinstance(x, Crowd) else 1 for x in failure.edits)
    return cause.is_note, cause.rarity, len(failure.kinds), changes, is_other


def finding_of(first: Failure) -> Finding:
    """The failure, shrunk in its subject, its program and its data."""
    if first.fault.kind in (subject.UNSTABLE, subject.TOO_SLOW):
        return Finding(first, first)
    best = first

    def still_fails(graph: Graph, feeds: Sequence[Array], tested: Subject | None = None) -> bool:
        nonlocal best
        with surviving([]):
            found = failure_of(tested or best.run.subject, graph, feeds)
            alike = found and _signature(found) == _signature(first)
            if found and alike and (tested or found.blame.culprit == best.blame.culprit):
                best = replace(found, edits=first.edits)
                return True
        return False

    def simplified() -> bool:
        options = () if first.fault.dear else best.run.subject.simpler(best.graph, best.run)
        return any(still_fails(graph, best.feeds, tested) for tested, graph in options)

    trials = 12 if first.fault.dear else first.run.subject.shrink_trials
    shrink(best.graph, best.feeds, still_fails, trials=trials)
    if simplified():
        while simplified():
            pass
        shrink(best.graph, best.feeds, still_fails, trials=trials)
    return Finding(first, best)


def _signature(failure: Failure) -> tuple[str, str, bool]:
    return failure.fault.kind, failure.symptom, failure.note
