"""Checking passes on a model that is too large for the oracle, or that no graph can hold.

The format's runtime judges the model itself. The search then goes on in one excerpt for each kind
of place that the passes changed.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.types import is_integer
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate
from opgauge.compiler.runtime import Target
from opgauge.errors import OpgaugeError, UnsupportedError, VerifyError
from opgauge.harness.arguments import explicit_tolerance
from opgauge.harness.context import current_case
from opgauge.harness.engine.applying import fault_of
from opgauge.harness.engine.expected_effects import Effects
from opgauge.harness.engine.exploring import Explorer, load
from opgauge.harness.engine.findings import Failure, Finding
from opgauge.harness.engine.passes import Passes, PassRun
from opgauge.harness.engine.subject import DOES_NOT_RUN, WRONG_VALUES, Blame, Fault, Run
from opgauge.harness.engine.surveys import Survey, Voice
from opgauge.harness.oracle import Inconclusive
from opgauge.harness.outside.bridge import ForeignPass
from opgauge.harness.outside.original import (
    Comparison,
    Difference,
    Excerpt,
    Leeway,
    Original,
)
from opgauge.harness.programs.edits import Edit
from opgauge.harness.programs.excerpts import scaled_down
from opgauge.harness.programs.feeds import complete_feeds
from opgauge.harness.programs.neighbours import elements
from opgauge.harness.programs.search import surviving
from opgauge.harness.programs.settings import refitted

# An excerpt with more `load` than this gets less of the budget. With more elements, it gets none.
FULL_SHARE, MAX_ELEMENTS = 50_000, 150_000
# A smaller share of the budget would leave some kinds of edit out.
MAX_SHARES = 20
SHRINKING = 2_400_000  # the load of all the trials that shrink one failure
NO_GRAPH = Graph("model", (), (), ())


@dataclass(frozen=True, eq=False)
class ModelRun(PassRun):
    totals: tuple[Counter[str], Counter[str]] = field(default=(Counter(), Counter()))

    @property
    def counts(self) -> tuple[Counter[str], Counter[str]]:
        return self.totals


@dataclass(frozen=True, kw_only=True)
class _Reproducible(Passes):
    trial: "Trial"
    difference: Difference

    def script(self, run: Run, feeds: Sequence[Array], folder: Path) -> Path | None:
        trial = self.trial
        return trial.original.reproducer(trial.before, self.foreign, self.difference, folder)

    def call(self, graph: Graph, run: Run, fault: Fault) -> None:
        return None


class ModelFinding(Finding):
    """It is not shrunk: the user's own model is the case that they care about."""

    def fields(self) -> dict[str, str]:
        return {key: text for key, text in super().fields().items() if key == "reproducer"}

    def __str__(self) -> str:
        summary = f"\n{self.test.summary}" if self.test and self.test.path else ""
        return f"{self.headline}\n{self.first.fault.message}{summary}"


class _InExcerpt(Explorer):
    def _seeds(self, graph: Graph) -> list[Graph]:
        return [graph]


def _fitted(graph: Graph, feeds: Sequence[Array]) -> list[Array]:
    """Data for a graph that has been scaled down, in whose tables old indices may not fit."""
    fitted = [refitted(feed, value.type) for value, feed in zip(graph.inputs, feeds)]
    try:
        evaluate(graph, fitted)
    except DATA_ERRORS:
        return [np.asarray(x % 2) if is_integer(x.dtype) else x for x in fitted]
    return fitted


class Trial:
    """One application of foreign passes to the user's model, and what follows from it."""

    def __init__(self, subject: Passes, original: Original[Any], voice: Voice) -> None:
        assert subject.bridge is not None
        self.subject, self.bridge = subject.replace(base=()), subject.bridge
        self.original, self.voice = original, voice
        self.before = original.model
        for item in subject.base:
            assert isinstance(item, ForeignPass)
            self.before = item.apply(self.before)
        self.stages, self.fault = [self.before], None
        try:
            for item in subject.foreign:
                voice.progress(f"running {item.name} on {original.name}")
                self.stages.append(item.apply(self.stages[-1]))
        except UnsupportedError:
            raise
        except OpgaugeError as error:
            self.fault = fault_of(error, None, NO_GRAPH)

    @classmethod
    def of(cls, subject: Passes, original: Original[Any], voice: Voice) -> "Trial":
        if original.last is None or original.last[0] != subject:
            original.last = subject, cls(subject, original, voice)
        trial: Trial = original.last[1]
        trial.voice = voice
        return trial

    def survey(self, effects: Effects | None) -> Survey:
        """What became of the model itself."""
        __tracebackhide__ = True
        found = Survey(self.run, voice=self.voice)
        if found.fired:
            found.say_how_it_went(self.original, self.comparison.right, bool(self.finding))
            found.say(*(f"  {remark}" for remark in self.comparison.remarks))
        if effects and not self.finding:
            effects.check(NO_GRAPH, self.run)
        return found

    def search(self, found: Survey, target: Target, budget: int) -> list[Failure]:
        """The excerpts share the budget."""
        if not budget or self.finding or not found.fired:
            return []
        failures, searched, mishaps, total = list[Failure](), list[Excerpt](), list[str](), 0
        rng = np.random.default_rng(current_case().next_seed())
        with found.stoppable(), surviving(mishaps):
            excerpts, total = self.excerpts
            for number, excerpt in enumerate(excerpts, 1):
                (graph, given, _), where = excerpt.part, repr(excerpt.where)
                self.voice.progress(f"searching excerpt {number} of {len(excerpts)}, at {where}")
                with surviving(mishaps):
                    if elements(small := scaled_down(graph, excerpt.effect)) > MAX_ELEMENTS:
                        continue
                    subject = self.subject.replace(most_trials=SHRINKING // load(small))
                    explorer = _InExcerpt(subject.run(small), target, rng)
                    feeds = _fitted(small, complete_feeds(graph, given, rng))
                    shares = min(len(excerpts), MAX_SHARES) * max(load(small) / FULL_SHARE, 1)
                    cut = Edit("values", f"it gets only the part at {where}")
                    for failure in found.search(explorer, small, feeds, ceil(budget / shares)):
                        failures.append(replace(failure, edits=(cut, *failure.edits)))
                    if found.was_stopped:
                        break
                    searched += [excerpt] * bool(explorer.tally)
        found.notes += [f"opgauge itself failed on an excerpt: {x}" for x in mishaps[:1]]
        if total or not found.was_stopped:
            found.say(
                f"  Rewritten places: {total}, of which {sum(x.places for x in searched)} were "
                f"searched, in {len(searched)} excerpt{'s' * (len(searched) != 1)}."
            )
        return failures

    @cached_property
    def run(self) -> ModelRun:
        old, new, bridge = self.before, self.stages[-1], self.bridge
        changed = bool(self.fault) or (new is not old and bridge.key(new) != bridge.key(old))
        totals = bridge.op_counts(old), bridge.op_counts(new)
        passes = tuple(self.subject.foreign)
        return ModelRun(self.subject, NO_GRAPH, None, changed, foreign=passes, totals=totals)

    @cached_property
    def comparison(self) -> Comparison:
        """Raises Inconclusive if nothing could be told."""
        if self.fault or not self.run.changed:
            return Comparison([])
        found = self._compared(self.stages[-1])
        if not found.right and not found.difference:
            raise Inconclusive(
                f"inconclusive: {self.original.name} gives other results, and a change as small "
                "as rounding stops it from running; give max_relative_error or min_sqnr"
            )
        return found

    def _compared(self, after: Any) -> Comparison:
        allowed = self.subject.tolerance
        explicit = explicit_tolerance(allowed.max_relative_error, allowed.all_equal)
        leeway = Leeway(allowed.precision, allowed.min_sqnr, explicit)
        try:
            return self.original.compare(self.before, after, leeway, self.voice.progress)
        except VerifyError as error:
            return Comparison([], Difference(f"it is not the same program: {error}", runs=False))

    @cached_property
    def finding(self) -> ModelFinding | None:
        fault, difference, count = self.fault, Difference(""), len(self.stages)
        if fault is None:
            if self.comparison.difference is None:
                return None
            earlier = (self._compared(x).difference for x in self.stages[1:-1])
            differences = enumerate((*earlier, self.comparison.difference), 1)
            count, difference = next((n, found) for n, found in differences if found)
            dtypes = map(self.bridge.dtypes, (self.before, self.stages[count]))
            hint = self.subject.tolerance.hint(*dtypes) * difference.runs
            where = f"With {difference.sizes}, " if difference.sizes else ""
            problem = (
                difference.problem
                if where
                else difference.problem[:1].upper() + difference.problem[1:]
            )
            kind = WRONG_VALUES if difference.runs else DOES_NOT_RUN
            fault = Fault(kind, where + problem, hint=hint)
        tested = self.subject.tested[:count]
        subject = _Reproducible(tested=tested, trial=self, difference=difference)
        failure = Failure(
            NO_GRAPH, [], Blame(PassRun(subject, NO_GRAPH), fault, f"pass {tested[-1].name}")
        )
        return ModelFinding(failure, failure)

    @cached_property
    def excerpts(self) -> tuple[list[Excerpt], int]:
        def apply(model: Any) -> Any:
            for item in self.subject.foreign:
                model = item.apply(model)
            return model

        return self.original.excerpts(self.before, self.stages[-1], apply, self.voice.progress)
