"""Choosing which neighbours to try: single changes in turn, then changes on top of those."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.values import exact_key
from opgauge.harness.programs.crowds import crowd_size, side_by_side
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.registry import Change, Variation, interleaved
from opgauge.harness.programs.repair import repaired

# The share of the budget that single changes may take before pairs begin.
SINGLES = 0.5
# The most changes in one neighbour. Each one more tries several new pairs at once.
MAX_CHANGES = 4
# A stream that gives this many invalid or known graphs in a row has nothing more to give.
PATIENCE = 30
# A stream waits for the others to end once the pass has ignored it for this many rounds, as
# a share of the budget.
IGNORED_ROUNDS = 0.015
# The most settings in one mixture, and the kinds of change that leave room for the same settings.
MAX_SETTINGS, _OF_TYPES = 6, ("shapes", "dtypes")
# A neighbour may have this many elements, or so many times the program's if that is more.
MAX_ELEMENTS, MAX_GROWTH = 100_000, 20


@dataclass(eq=False)
class Neighbour:
    """Whoever runs it sets `fired` and `failed`, from which the search learns where to look."""

    graph: Graph
    draft: Draft
    variations: tuple[Variation, ...] = ()
    descriptions: tuple[str, ...] = ()
    seed: "Neighbour | None" = None
    setting: tuple[str, Callable[[Draft], Draft]] | None = None  # that of its last change
    versions: tuple["Neighbour", ...] = ()  # if it is a crowd, what stands in it
    fired: bool = False
    failed: bool = False

    @property
    def promising(self) -> bool:
        """Whether to change it further. An empty result would hide whatever that could show."""
        filled = all(x.size for x in self.graph.outputs)
        return self.fired and not self.failed and not self.versions and filled

    def changed(self, variation: Variation, change: Change) -> "Neighbour | None":
        if found := self.followed_by(change.draft, [variation], [change.description]):
            found.setting = change.setting
        return found

    def followed_by(
        self, draft: Draft, variations: Iterable[Variation], descriptions: Iterable[str]
    ) -> "Neighbour | None":
        attempt = repaired(draft)
        if attempt is None or attempt.graph is None or not attempt.graph.outputs:
            return None
        history = (*self.variations, *variations), (*self.descriptions, *descriptions)
        return Neighbour(attempt.graph, attempt.settled(), *history, self.seed or self)

    def without(self, position: int) -> "Neighbour | None":
        """The same changes but one, if the others can be made without it."""
        result = self.seed
        for i, (variation, description) in enumerate(zip(self.variations, self.descriptions)):
            if result is not None and i != position:
                same = (c for c in variation(result.draft) if c.description == description)
                result = result.changed(variation, change) if (change := next(same, None)) else None
        return result


def elements(graph: Graph) -> int:
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    return sum(value.size for value in values)


def _identity(graph: Graph) -> Hashable:
    return graph.structure, exact_key(graph.attrs)


class Search:
    """Yields distinct valid graphs."""

    def __init__(
        self,
        seeds: Sequence[Graph],
        variations: Sequence[Variation],
        budget: int,
        rng: np.random.Generator,
        *,
        crowds: bool = True,
    ) -> None:
        self.seeds = [Neighbour(seed, Draft.of(seed)) for seed in seeds]
        self.variations = [each for each in variations if crowds or not each.crowds]
        self.budget, self.rng, self.crowds = budget, rng, crowds
        self.seen: set[Hashable] = set(map(_identity, seeds))
        self.max_elements = max(MAX_ELEMENTS, *(MAX_GROWTH * elements(seed) for seed in seeds))
        self.bases: list[Neighbour] = []
        self.ignored: list[Iterator[Neighbour]] = []

    def __iter__(self) -> Iterator[Neighbour]:
        singles = interleaved(self._in_turn(seed, self.variations) for seed in self.seeds)
        # However small the budget is, each kind has its turn before any has a second.
        first = max(int(self.budget * SINGLES), len({each.kind for each in self.variations}))
        for neighbour in islice(singles, first):
            yield neighbour
            self.bases += [neighbour] * neighbour.promising
        openings, walks = interleaved(list(self._openings())), self._walks()
        mixtures = islice(self._mixtures(), self.budget // 20 if self.crowds else 0)
        yield from interleaved([openings, walks, singles, openings, walks, mixtures])
        yield from interleaved(self.ignored)

    def _in_turn(self, base: Neighbour, variations: Iterable[Variation]) -> Iterator[Neighbour]:
        kinds: dict[str, list[Iterator[Neighbour]]] = {}
        for variation in variations:
            built = self._built(base, variation, variation(base.draft))
            stream = self._while_firing(built, variation.weight)
            kinds.setdefault(variation.kind, []).extend([stream] * variation.weight)
        return interleaved(interleaved(kinds.values()))

    def _while_firing(self, stream: Iterator[Neighbour], weight: int) -> Iterator[Neighbour]:
        ignored, rounds = 0, max(3, math.ceil(self.budget * IGNORED_ROUNDS))
        for neighbour in stream:
            yield neighbour
            ignored = 0 if neighbour.fired else ignored + 1
            if ignored == rounds * weight:
                self.ignored.append(stream)
                return

    def _openings(self) -> Iterator[Iterator[Neighbour]]:
        firsts = {base.variations[0]: base for base in reversed(self.bases)}
        for first, base in firsts.items():
            following = [each for each in self.variations if each.name in first.opens]
            yield from [self._in_turn(base, following)] * (2 if first.kind == "shapes" else 1)

    def _walks(self) -> Iterator[Neighbour]:
        """Random changes, one on top of another for as long as the pass keeps firing."""
        lots = [
            each for each in self.variations for _ in range(1 if each.crowds else each.weight**2)
        ]
        base, tries, misses = None, 0, 0
        while self.bases and misses < 2 * PATIENCE:
            if base is None or len(base.variations) == MAX_CHANGES or (tries := tries + 1) > 10:
                base, tries = self._start(), 0
            variation = lots[self.rng.integers(len(lots))]
            # Earlier changes are likelier to find a fault, and cheaper to reach.
            reach = self.rng.geometric(0.12)
            if variation.crowds:
                picks = list(islice(variation(base.draft), reach - 1, reach + 10))
            else:
                changes = list(islice(variation(base.draft), reach))
                picks = [changes[i] for i in self.rng.permutation(len(changes))[:3]]
            neighbour = next(self._built(base, variation, picks), None)
            misses = 0 if neighbour else misses + 1
            if neighbour:
                yield neighbour
                base = neighbour if neighbour.promising else base

    def _start(self) -> Neighbour:
        weights = np.array([base.variations[0].weight for base in self.bases], float)
        return self.bases[self.rng.choice(len(self.bases), p=weights / weights.sum())]

    def _mixtures(self) -> Iterator[Neighbour]:
        """Several settings at once, each of which left the pass firing, on other shapes and dtypes.

        A window's stride, padding and rounding mode go wrong only together, for example.
        """
        seed = self.bases[0].seed if self.bases else None
        bases = [base for base in self.bases if base.seed is seed]
        choices: dict[str, list[tuple[Neighbour, Callable[[Draft], Draft]]]] = {}
        for base in bases:
            if base.setting:
                choices.setdefault(base.setting[0], []).append((base, base.setting[1]))
        if seed is None or len(choices) < 2:
            return iter(())
        grounds = [seed, *(base for base in bases if base.variations[0].kind in _OF_TYPES)]

        def mixture() -> Neighbour | None:
            ground = grounds[self.rng.integers(len(grounds))]
            lots = [each for each in choices.values() if self.rng.random() < 0.6][:MAX_SETTINGS]
            picked = [each[self.rng.integers(len(each))] for each in lots]
            draft = ground.draft
            for _, turn in picked:
                draft = turn(draft)
            variations = [single.variations[0] for single, _ in picked]
            return ground.followed_by(draft, variations, [x.descriptions[0] for x, _ in picked])

        return self._crowds(seed, "several changes", self._new(mixture() for _ in count()))

    def _built(
        self, base: Neighbour, variation: Variation, changes: Iterable[Change]
    ) -> Iterator[Neighbour]:
        made = (base.changed(variation, change) for change in changes)
        if not variation.crowds:
            return self._new(made)
        # What has run alone has not yet stood beside the program. And what stands in a crowd may
        # still run alone, to be changed further.
        return self._crowds(
            base, f"other {variation.kind}", self._new(made, {_identity(base.graph)})
        )

    def _new(
        self, made: Iterable[Neighbour | None], seen: set[Hashable] | None = None
    ) -> Iterator[Neighbour]:
        seen, misses = self.seen if seen is None else seen, 0
        for neighbour in made:
            if (misses := misses + 1) > PATIENCE:
                return
            if neighbour is None or elements(neighbour.graph) > self.max_elements:
                continue
            if (identity := _identity(neighbour.graph)) not in seen:
                seen.add(identity)
                misses = 0
                yield neighbour

    def _crowds(self, base: Neighbour, what: str, made: Iterable[Neighbour]) -> Iterator[Neighbour]:
        """The base stands in the first, so that there is something to be mistaken for."""
        most, size = MAX_GROWTH * elements(base.graph), crowd_size(base.draft)
        waiting = (each for each in made if elements(each.graph) <= most)
        leader = [base.draft]
        while versions := tuple(islice(waiting, size - len(leader))):
            draft, leader = side_by_side([*leader, *(each.draft for each in versions)]), []
            description = f"the pattern occurs several times, with {what}"
            for crowd in self._new(
                [base.followed_by(draft, versions[0].variations[-1:], [description])]
            ):
                crowd.versions = versions
                yield crowd
