"""Running the passes under test on the neighbours of a program."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops import get_op
from opgauge.compiler.ops.candidates import Dice
from opgauge.compiler.runtime import Target
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.engine.findings import NO_VERDICT, ORDINARY, Failure, blamed
from opgauge.harness.engine.passes import Passes, PassRun
from opgauge.harness.engine.stages import Foreign
from opgauge.harness.engine.subject import RefusedData
from opgauge.harness.oracle.pointwise import RECIPROCALS
from opgauge.harness.outside.original import Say
from opgauge.harness.programs.edits import Edit
from opgauge.harness.programs.excerpts import excerpts, is_large, scaled_down
from opgauge.harness.programs.neighbours import Neighbour, elements
from opgauge.harness.programs.search import Search, surviving
from opgauge.harness.programs.values import Data, Datasets

BUDGET = 200
# Of every ten neighbours that the budget allows, one may be compiled.
COMPILED_SHARE = 10
# What each neighbour adds to the oracle's allowance, in the units of `load`.
CREDIT = 4000
# The share of results that look like rounding which get a bound, while the allowance lasts.
NEAR_SHARE = 0.05
# How many failures are cut down to the edits that they need, for each 200 of the budget.
MAX_UNTANGLED = 10
# The share of neighbours that also run at the other sizes that the author left open.
RESIZED_SHARE = 0.1
HEAVY = 100_000  # a seed with more `load` gets fewer neighbours, and less data

Tally = dict[str, dict[str, int]]
Worth = Callable[[PassRun, str, Sequence[Array], Sequence[Array]], bool]


def load(graph: Graph) -> int:
    """About how long the oracle takes: an op costs as much as a thousand elements."""
    return elements(graph) + 1000 * len(graph.nodes)


def _is_near(expected: Array, actual: Array) -> bool:
    """Whether two results are a few roundings apart, at the size of a typical element."""
    if expected.dtype.kind != "f":
        return expected.tobytes() == actual.tobytes()
    with np.errstate(all="ignore"):
        size = np.abs(expected)
        room = 8 * np.finfo(expected.dtype).eps * (size + np.fmin(size.sum() / size.size, 1))
        bits = f"u{size.itemsize}"
        return bool(
            ((abs(actual - expected) < room) | (expected.view(bits) == actual.view(bits))).all()
        )


def fresh_search(subject: Passes, seeds: Sequence[Graph], dice: Dice) -> Search:
    """A search in the format of the seeds, which knows what the passes' rules look for."""
    bridges = list(dict.fromkeys(item.bridge for item in subject.foreign))
    spoken = {op for seed in seeds for op in seed.op_counts()}
    names = next((own for bridge in bridges if spoken & {*(own := bridge.ops())}), ())
    if bridges and not names and any("." in op for op in spoken):  # a user's own ops, say
        names = bridges[0].ops()
    proposers = [each for bridge in bridges for each in bridge.proposers]
    search = Search(seeds, dice, [get_op(name) for name in names], proposers)
    patterns = [rule.pattern.ops for item in subject.tested for rule in item.rules]
    search.notice([op for ops in patterns if len(ops) < 50 for op in ops])
    return search


class Explorer:
    """`tally` counts, for each kind of edit, the neighbours that ran, fired and failed."""

    def __init__(self, first: PassRun, target: Target, rng: np.random.Generator) -> None:
        tolerance = first.subject.tolerance.allowing([RECIPROCALS])
        self.subject = first.subject.replace(tolerance=tolerance, on_neighbours=True)
        self.first, self.target, self.rng = first, target, rng
        self.tally: Tally = defaultdict(lambda: {"ran": 0, "fired": 0, "failed": 0})
        self.failures: list[Failure] = []
        self.mishaps: list[str] = []
        self.unreached: list[str] = []
        self.is_observing = True
        self.granted: frozenset[str] = frozenset()  # the freedoms of any neighbour
        self.explained: list[tuple[set[Hashable], Failure]] = []

    # A pass that computes with our extreme constants must not fill its author's run with warnings.
    @np.errstate(all="ignore")
    def explore(self, graph: Graph, feeds: Sequence[Array], budget: int, say: Say) -> None:
        given = {graph.names[value]: feed for value, feed in zip(graph.inputs, feeds)}
        self.data = Data(self.rng, given, finite="finite" in self.subject.tolerance.freedoms)
        self.compiles = max(1, budget // COMPILED_SHARE // (10 if self.target.slow else 1))
        self.credit = 10 * CREDIT
        self.untangles = [MAX_UNTANGLED * max(1, budget // BUDGET)] * 2  # for faults and for notes
        seeds = [graph]
        with surviving(self.mishaps):
            seeds = self._seeds(graph)
        search = fresh_search(self.subject, seeds, Dice(int(self.rng.integers(2**63))))
        for seed in seeds:
            with surviving(self.mishaps):
                self._vary_values(seed, search)
        if self.first.only_kernels:
            budget = self.compiles
        elif (most := max(map(load, seeds))) > HEAVY:
            budget = min(budget, max(20, budget * HEAVY // most))
        ran = 0
        for neighbour in islice(search, 4 * budget):
            with surviving(self.mishaps):
                ran += self._try(neighbour, search)
            say(f"{ran} of {budget} neighbours")
            if ran == budget or (self.failures and self.failures[-1].fault.dear):
                break
        self.mishaps += search.mishaps
        self.unreached = search.feedback.unreached()

    def _seeds(self, graph: Graph) -> list[Graph]:
        first, seeds = self.first, [graph]
        if self.subject.foreign and not self.subject.base:
            # Our own ops are in normal form, which hides spellings that the format's passes see.
            bridge = self.subject.foreign[0].bridge
            with suppress(OpgaugeError):
                if not graph.op_counts().keys() <= {"constant", *bridge.ops()}:
                    spelled = bridge.read(bridge.export(graph), graph)
                    seeds = [spelled] if self._effect(spelled) is not None else seeds
        if is_large(graph):
            untouched = set(first.after.nodes if first.after and not first.only_kernels else ())
            seeds = excerpts(first.before, untouched, self._effect) or seeds
        return [scaled_down(seed, self._effect) for seed in seeds]

    def _effect(self, graph: Graph) -> Hashable | None:
        with suppress(UnsupportedError):
            run = self.subject.run(before) if (before := self.subject.prepared(graph)) else None
            if run and run.changed:
                return frozenset([firing.rule for firing in run.log.firings] or graph.op_counts())
        return None

    def _run(self, graph: Graph) -> PassRun | None:
        if (before := self.subject.prepared(graph)) is None:
            return None
        try:
            run = self.subject.run(before, observed=self.is_observing)
        except UnsupportedError:
            return None
        self.granted |= run.tolerance.freedoms
        if run.only_kernels and not run.fault:
            self.compiles -= 1
            return run.on(self.target) if self.compiles >= 0 else None
        return run

    def _vary_values(self, graph: Graph, search: Search) -> None:
        self.compiles += 1
        if (run := self._run(graph)) is None:
            return
        search.hear(run.feedback)
        for dataset in (self.data.quick if load(graph) > HEAVY else self.data.thorough)(graph):
            found = self._first_failure(graph, run, iter([dataset]))
            self._count("values", run, found)
            self.failures += [found] if found else []
            if found and found.cause.rarity != ORDINARY:  # most neighbours would show it again
                self.explained.append((set(), found))
            if self.tally["values"]["failed"] >= 4:
                break

    def _try(self, neighbour: Neighbour, search: Search) -> bool:
        # Watching slows a pass down, and once all its lines have run, it shows little more.
        self.is_observing = not search.feedback.is_complete or len(search.seen) % 8 == 0
        graph = neighbour.graph
        if (run := self._run(graph)) is None:
            search.learn(neighbour, None, fired=False)
            return False
        found = self._first_failure(graph, run, self.data.quick(graph), self._is_worth_judging)
        self.credit += CREDIT
        self._count(neighbour.edits[0].kind if len(neighbour.edits) == 1 else "stacked", run, found)
        search.learn(neighbour, run.feedback, fired=run.changed, failed=bool(found))
        if found and not self._is_explained(neighbour, found):
            self.untangles[found.note] -= 1
            if self.untangles[found.note] >= 0:
                neighbour, found = self._untangled(neighbour, found)
            self.explained.append(({*neighbour.places}, found))
            self.failures.append(replace(found, edits=(*neighbour.edits, *found.edits)))
        return True

    def _is_worth_judging(
        self, run: PassRun, data: str, expected: Sequence[Array], actual: Sequence[Array]
    ) -> bool:
        """A bound costs far more than a run, so results that look like rounding come last."""
        if not run.tolerance.is_explicit and all(map(_is_near, expected, actual)):
            worth = self.credit > 10 * CREDIT and self.rng.random() < NEAR_SHARE
        else:
            worth = self.credit > 0 or not data
        self.credit -= load(run.before) * worth
        return worth

    def _count(self, kind: str, run: PassRun, found: Failure | None) -> None:
        counts = self.tally[kind]
        counts["ran"] += 1
        counts["fired"] += run.changed
        counts["failed"] += found is not None and not found.note

    def _is_explained(self, neighbour: Neighbour, found: Failure) -> bool:
        """Whether it has edits in all the places of an earlier failure, and fails as that did."""
        return any(
            places <= {*neighbour.places}
            and (known.blame.culprit, known.symptom) == (found.blame.culprit, found.symptom)
            and (known.note, known.cause.rarity) == (found.note, found.cause.rarity)
            for places, known in self.explained
        )

    def _untangled(self, neighbour: Neighbour, found: Failure) -> tuple[Neighbour, Failure]:
        """Takes back the edits that a failure does not need, so that it names its cause."""
        for simpler in () if found.fault.dear else neighbour.simpler():
            self.compiles += 1
            if run := self._run(graph := simpler.graph):
                data = self.data.like(graph, found.feeds, [x.description for x in found.edits])
                again = self._first_failure(graph, run, data)
                if (
                    again
                    and again.blame.culprit == found.blame.culprit
                    and again.note <= found.note
                ):
                    return self._untangled(simpler, again)
        return neighbour, found

    def _first_failure(
        self, graph: Graph, run: PassRun, data: Datasets, worth: Worth | None = None
    ) -> Failure | None:
        """A failure comes before a note."""
        note = None
        for what, drawn in data if run.changed else ():
            for feeds in chain([drawn], self.data.tamed(graph, drawn)):
                try:
                    fault = run.subject.check(run, feeds, worth and partial(worth, run, what)).fault
                    found = fault and blamed(graph, run, feeds, fault)
                except RefusedData:
                    continue
                except NO_VERDICT:
                    return note
                if found:
                    found = replace(
                        found, edits=(Edit("values", what),) * bool(what and not run.fault)
                    )
                    if not found.note:
                        return found
                note = note or found
                break
            if run.fault:
                break
        return self._at_other_sizes(run) or note

    def _at_other_sizes(self, run: PassRun) -> Failure | None:
        """The one result must be right at every size that its model leaves open.

        That costs several runs, so it is done where an edit has changed what the model declares,
        and on a few of the other neighbours.
        """
        is_new = run.before.attrs.keys() - self.first.before.attrs.keys()
        if not isinstance(run.result, Foreign) or run.fault or self.subject.base:
            return None
        if not is_new and self.rng.random() > RESIZED_SHARE:
            return None
        for graph in run.result.bridge.resized(run.before):
            data = islice(self.data.quick(graph), 1)
            found = self._first_failure(graph, run.at(graph), data, self._is_worth_judging)
            if found and not found.note:
                sizes = ", ".join(f"%{graph.names[x]}: {x.type}" for x in graph.inputs)
                return replace(found, edits=(Edit("values", f"it runs on {sizes}"),))
        return None
