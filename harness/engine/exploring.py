"""Running the passes under test on the neighbours of a program."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node
from opgauge.compiler.ir.graph import FUSION_GROUPS, subgraph
from opgauge.compiler.runtime import Target
from opgauge.harness.engine.blame import blame
from opgauge.harness.engine.findings import Failure
from opgauge.harness.engine.trial import RefusedData, Subject, Trial
from opgauge.harness.programs import VARIATIONS, Draft, Variation
from opgauge.harness.programs.foreign import FOREIGN
from opgauge.harness.programs.repair import all_sizes, repaired, resized
from opgauge.harness.programs.search import Neighbour, Search, elements
from opgauge.harness.programs.values import Data, Datasets

BUDGET = 200
# Of every ten neighbours that the budget allows, one may be compiled.
COMPILED_SHARE = 10
# A larger program is varied in excerpts, and one with larger values is scaled down first.
MAX_OPS, EXCERPT_OPS, MAX_EXCERPTS, MAX_ELEMENTS = 30, 10, 3, 2000
# How often the oracle is asked about one neighbour whose results differ in their rounding.
MAX_VERDICTS = 3
# How many failing neighbours with several changes are reduced to the changes that matter.
MAX_UNTANGLED = 12

Tally = dict[str, dict[str, int]]


class Explorer:
    """`tally` counts, for each kind of variation, the neighbours that ran, fired and failed."""

    def __init__(self, subject: Subject, target: Target, rng: np.random.Generator) -> None:
        self.subject = subject.replace(may_round_quotients=True)
        self.target, self.rng = target, rng
        self.tally: Tally = defaultdict(lambda: {"ran": 0, "fired": 0, "failed": 0})
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        self.compiles = self.untangled = 0

    def explore(self, graph: Graph, feeds: Sequence[Array], first: Trial, budget: int) -> None:
        given = {graph.names[value]: feed for value, feed in zip(graph.inputs, feeds)}
        self.data = Data(self.rng, given, finite="finite" in self.subject.freedoms)
        self.compiles = max(1, budget // COMPILED_SHARE // (10 if self.target.slow else 1))
        seeds = [self._scaled_down(seed) for seed in self._excerpts(graph, first)]
        for seed in seeds:
            self._vary_values(seed)
        if first.only_kernels:
            budget = self.compiles
        elif (load := max(elements(seed) + 1000 * len(seed.nodes) for seed in seeds)) > 100_000:
            budget = min(budget, max(20, budget * 100_000 // load))
        search = Search(seeds, self._variations(), budget, self.rng, crowds=not first.only_kernels)
        ran = 0
        for neighbour in islice(search, 4 * budget):
            trial = self._trial(neighbour.graph, crowd=bool(neighbour.versions))
            if trial is None:
                continue
            neighbour.fired, neighbour.failed = trial.fired, self._fails(neighbour, trial)
            if (ran := ran + 1) == budget or (neighbour.failed and self.failures[-1].fault.dear):
                break

    def _variations(self) -> list[Variation]:
        adapter = self.subject.adapter
        return [*VARIATIONS.values(), *((*FOREIGN, *adapter.variations) if adapter else ())]

    def _trial(self, graph: Graph, *, crowd: bool = False) -> Trial | None:
        # In a crowd, the product of one version looks like that of another, computed again.
        subject = self.subject.replace(may_repeat_work=True) if crowd else self.subject
        trial = subject.trial(graph)
        if trial is None or trial.refusal:
            return None
        if trial.only_kernels and not trial.fault:
            if self.compiles <= 0:
                return None
            self.compiles -= 1
            trial.subject = self.subject.replace(target=self.target)
        return trial

    def _vary_values(self, graph: Graph) -> None:
        self.compiles += 1
        if (trial := self._trial(graph)) is not None:
            base = Neighbour(graph, Draft.of(graph))
            failed = 0
            for what, feeds in self.data.thorough(graph):
                failed += self._record(
                    "values", base, trial, self._failure(graph, trial, what, feeds)
                )
                if failed >= 4 and not self.subject.adapter:
                    break

    def _fails(self, neighbour: Neighbour, trial: Trial) -> bool:
        changes = max(len(each.variations) for each in (neighbour, *neighbour.versions))
        kind = neighbour.variations[0].kind if changes == 1 else "pairs"
        found = self._first_failure(neighbour.graph, trial, self.data.quick(neighbour.graph))
        tangled = (kind == "pairs" or neighbour.versions) and self.untangled < MAX_UNTANGLED
        if found and tangled and not found.fault.dear:
            neighbour, found = self._untangled(neighbour, found)
        return self._record(kind, neighbour, trial, found)

    def _first_failure(self, graph: Graph, trial: Trial, data: Datasets) -> Failure | None:
        """A failure comes before a note."""
        note = None
        for what, feeds in data if trial.fired else ():
            found = self._failure(graph, trial, what, feeds)
            if found and not found.note:
                return found
            note = note or found
            if trial.fault or trial.judged >= MAX_VERDICTS:
                break
        return note

    def _untangled(self, neighbour: Neighbour, found: Failure) -> tuple[Neighbour, Failure]:
        """Takes back the changes that a failure does not need, so that it names its cause."""
        self.untangled += 1
        for version in neighbour.versions:
            if again := self._fails_alike(version, found):
                neighbour, found = version, again
                break
        for position in reversed(range(len(neighbour.variations))):
            fewer = neighbour.without(position) if len(neighbour.variations) > 1 else None
            if fewer and (again := self._fails_alike(fewer, found)):
                neighbour, found = fewer, again
        return neighbour, found

    def _fails_alike(self, neighbour: Neighbour, found: Failure) -> Failure | None:
        graph = neighbour.graph
        if (trial := self._trial(graph, crowd=bool(neighbour.versions))) is None:
            return None
        again = self._first_failure(graph, trial, self.data.like(graph, found.varied))
        alike = again and again.blamed.culprit == found.blamed.culprit and again.note <= found.note
        return again if alike else None

    def _failure(self, graph: Graph, trial: Trial, what: str, feeds: list[Array]) -> Failure | None:
        for each in chain([feeds], self.data.tamed(graph, feeds)):
            try:
                fault = trial.check(each)
            except RefusedData:
                continue
            if fault is None or self._target_is_wrong(trial, each):
                return None
            varied = (what,) if what and not trial.fault else ()
            return Failure(graph, each, trial, fault, blame(trial, each, fault), varied)
        return None

    def _target_is_wrong(self, trial: Trial, feeds: Sequence[Array]) -> bool:
        """A kernel that is wrong without the passes too is not their fault."""
        if trial.subject.target is None or trial.fault:
            return False
        if fault := trial.without_passes().check(feeds):
            problem = f"target {self.target.name} gives {fault.kind} with no pass: {fault.message}"
            self.notes.append(f"{problem}\n{trial.before}")
        return fault is not None

    def _record(self, kind: str, neighbour: Neighbour, trial: Trial, found: Failure | None) -> bool:
        counts = self.tally[kind]
        counts["ran"] += 1
        counts["fired"] += trial.fired
        if found is not None:
            counts["failed"] += not found.note
            rows = ["values"] * bool(found.varied) + [each.kind for each in neighbour.variations]
            if neighbour.seed and _dtypes(neighbour.graph) - _dtypes(neighbour.seed.graph):
                rows.insert(0, "dtypes")  # a repair spreads one constant's dtype to the rest
            # If one of its changes already fails alone, that change is taken to be the cause.
            alike = [each for each in self.failures if each.fault.kind == found.fault.kind]
            known = {each.row for each in alike if each.note <= found.note}
            row = next((row for row in rows if row in known), (rows or [kind])[-1])
            varied = (*neighbour.descriptions, *found.varied)
            self.failures.append(found._replace(varied=varied, row=row))
        return found is not None

    def _fires(self, graph: Graph) -> bool:
        trial = self.subject.trial(graph)
        return trial is not None and trial.fired

    def _excerpts(self, graph: Graph, first: Trial) -> list[Graph]:
        """The graph itself, or if it is large, small parts of it on which the passes fire."""
        if sum(bool(node.inputs) for node in graph.nodes) <= MAX_OPS:
            return [graph]
        before = first.before
        kept = set(first.after.nodes if first.after and not first.only_kernels else ())
        found: dict[object, Graph] = {}
        covered: set[Node] = set()
        for node in islice((n for n in before.nodes if n not in kept and n.inputs), 400):
            part = _around(before, node) if node not in covered else []
            trial = self.subject.trial(excerpt := _excerpt(before, part)) if part else None
            if trial is not None and trial.fired:
                covered.update(part)
                rules = frozenset(firing.rule for firing in trial.log.firings)
                found.setdefault(rules or frozenset(excerpt.op_counts()), excerpt)
                if len(found) == MAX_EXCERPTS:
                    break
        return list(found.values()) or [graph]

    def _scaled_down(self, graph: Graph) -> Graph:
        if elements(graph) > MAX_ELEMENTS:
            draft = Draft.of(graph)
            large = sorted(n for n in all_sizes(draft) if n > 4)
            for sizes in (
                {n: min(n, 5 + i) for i, n in enumerate(large)},
                dict.fromkeys(large, 16),
            ):
                small = attempt.graph if (attempt := repaired(resized(draft, sizes))) else None
                if small is not None and elements(small) < elements(graph) and self._fires(small):
                    return small
        return graph


def _dtypes(graph: Graph) -> set[object]:
    return {value.dtype for value in graph.inputs}


def _around(graph: Graph, centre: Node) -> list[Node]:
    """The ops nearest to `centre`, with the constants that they read, in graph order."""
    near = [centre]
    for node in near:
        adjacent = [value.node for value in node.values if value.node and value.node.inputs]
        adjacent += [user for value in (*node.outputs, *node.values) for user in graph.users[value]]
        near += [n for n in dict.fromkeys(adjacent) if n not in near][: EXCERPT_OPS - len(near)]
    made = {v.node for node in near for v in node.values if v.node and not v.node.inputs}
    return [node for node in graph.nodes if node in made or node in near]


def _excerpt(graph: Graph, nodes: Sequence[Node]) -> Graph:
    read = {value for node in nodes for value in node.values}
    outputs = [value for node in nodes for value in node.outputs if value not in read]
    attrs = {key: item for key, item in graph.attrs.items() if key != FUSION_GROUPS}
    return subgraph(nodes, outputs, graph.name).replace(attrs=attrs)
