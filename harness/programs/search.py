"""Choosing which neighbours to try.

A fault is a program on which the pass fires and should not. So the search stays among those on
which it fires, and makes them differ from the author's in several ways at once. Each neighbour is:

- a *base*: the author's program, or an earlier neighbour on which the pass fired or took a new
  branch of its own code;
- one new edit, most often where some edits stop the pass and some do not: there it looks;
- a few *riders*: edits that have left the pass firing, or new ones where nearly all have.
"""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, product, repeat

from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.values import exact_key, has_complex
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.programs import graph_edits, staples, value_edits
from opgauge.harness.programs.additions import Vocabulary
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Crowd, Edit, Place, Proposer
from opgauge.harness.programs.feedback import Constant, Feedback
from opgauge.harness.programs.neighbours import Neighbour, elements
from opgauge.harness.programs.settings import with_open_ends
from opgauge.harness.programs.values import numbers_in
from opgauge.harness.programs.variations import VARIATIONS, VariationError

# Set in our own tests, where a neighbour that we fail to build or to judge is a failure.
STRICT = "OPGAUGE_STRICT_SEARCH"
# After so many invalid or known graphs in a row, there are taken to be no more.
PATIENCE = 300
# How often one place is drawn for, until the edit is valid.
TRIES = 4
# Edits that pile up soon hide each other, so most neighbours start afresh, and few get many.
MAX_BASE_EDITS, MAX_RIDERS = 3, 3
# How many times likelier a place is if the edit that reached a new branch made it.
NEW_PLACE = 8
MAX_OPENINGS, MAX_STAPLES = 24, 16
# A format adds the edits that its passes are known to trip on, so each kind counts as several.
FORMAT_SHARE = 3.0
# For what the pass names: neighbours in all, those for sizes, and turns of an op in each place.
MAX_ASKED, MAX_NAMED_SIZES, MAX_TURNS = 50, 6, 4
MAX_CROWD, MAX_CROWD_OPS = 7, 32
# The share of crowds for a pass that compares ops with each other.
COMPARING = 0.5


@dataclass
class _Record:
    """What has come of the edits in one place. Edits go by their descriptions."""

    draws: int = 0
    valid: set[str] = field(default_factory=set)
    good: dict[str, Edit] = field(default_factory=dict)  # those that left the pass firing
    tried: int = 0
    fired: int = 0

    @property
    def rate(self) -> float:
        return (self.fired + 0.5) / (self.tried + 1)

    @property
    def promise(self) -> float:
        """High where draws still give new edits, and only some of them leave the pass firing.

        Neither factor falls to 0: an old edit may matter on another base.
        """
        return (0.15 + (len(self.valid) + 3) / (self.draws + 1)) * (
            0.4 + 2.4 * self.rate * (1 - self.rate)
        )

    @property
    def crowding(self) -> float:
        """Riders cover a place where the pass takes anything. Where it is choosy, crowds do."""
        return 0.1 + 0.6 * (1 - self.fired / self.tried) if self.tried else 0.0


@contextmanager
def surviving(mishaps: list[str]) -> Iterator[None]:
    """An error of ours in one neighbour must not cost the user the verdict."""
    try:
        yield
    except VariationError:
        raise
    except Exception as error:
        if os.environ.get(STRICT):
            raise
        mishaps.append(repr(error))


def own_ops() -> list[Op]:
    """Every op but those of other formats, which have a prefix, and the one that only checks."""
    return [op for name, op in sorted(OPS.items()) if "." not in name and name != "assert_close"]


def _has_copies(draft: Draft) -> bool:
    return len({(x.op, *map(repr, x.operands), exact_key(x.attrs)) for x in draft.work}) < len(
        draft.work
    )


def _room(draft: Draft) -> int:
    """How many versions of it stand in a crowd."""
    return min(MAX_CROWD, MAX_CROWD_OPS // (len(draft.steps) or 1))


class Search:
    """Yields distinct valid neighbours. Whoever runs one calls `learn` before taking the next."""

    def __init__(
        self,
        seeds: Sequence[Graph],
        dice: Dice,
        ops: Sequence[Op] = (),
        proposers: Sequence[Proposer] = (),
    ) -> None:
        self.dice, self.words = dice, Vocabulary(ops or own_ops())
        self.seeds = [Neighbour(x, x) for x in map(with_open_ends, map(Draft.of, seeds))]
        # Types come first, because what else can be drawn depends on them.
        own: list[Proposer] = [
            *(value_edits.shapes, value_edits.dtypes),
            *(partial(each, self.words) for each in (graph_edits.ops, graph_edits.operands)),
            partial(graph_edits.uses, self.words),
            *(value_edits.attributes, value_edits.constants),
        ]
        self.proposers = [(each, 1.0) for each in own] + [(x, FORMAT_SHARE) for x in proposers]
        self.proposers += [(each.places, each.share) for each in VARIATIONS.values()]
        self.seen: set[Hashable] = {each.identity for each in self.seeds}
        # Whoever tests a pass on one op twice expects it to compare them.
        self.compares = any(_has_copies(each.draft) for each in self.seeds)
        self.frontier: list[Neighbour] = []  # those that took a new branch
        self.kept: list[Neighbour] = []
        self.places: dict[Neighbour, list[tuple[Place, float]]] = {}
        self.records: dict[Hashable, _Record] = defaultdict(_Record)
        self.fresh: list[Hashable] = []  # the places of the last neighbour's new edits
        self.declined: tuple[Neighbour, Hashable] | None = None
        self.base: Neighbour | None = None  # what the last one was stacked on
        self.feedback = Feedback()
        self.mishaps: list[str] = []
        for seed in seeds:
            self.notice([*seed.op_counts(), *numbers_in(seed)])
            self.notice(["complex"] * has_complex(seed.users))

    def notice(self, constants: Sequence[Constant]) -> None:
        """A pass that mentions "gemm" or 4096 is asking for them."""
        dice, words = self.dice, [x for x in constants if isinstance(x, str)]
        numbers = [x for x in constants if not isinstance(x, str) and math.isfinite(x)]
        dice.numbers = list(dict.fromkeys((*dice.numbers, *numbers)))
        dice.words = list(dict.fromkeys((*dice.words, *(x.lstrip(".") for x in words))))
        self.words.notice(words)

    def hear(self, feedback: Feedback) -> int:
        """Returns how many new branches the pass took."""
        # A pass that walks a set enters its functions in another order in each process.
        for key, function in sorted(feedback.functions.items()):
            if key not in self.feedback.functions:
                self.notice(function.constants)
        return self.feedback.add(feedback)

    def learn(
        self, neighbour: Neighbour, feedback: Feedback | None, *, fired: bool, failed: bool = False
    ) -> None:
        """`feedback` is None if the neighbour could not be run."""
        promising = fired and not failed and neighbour.is_filled  # a fault could have shown
        for key in self.fresh if promising else self.fresh[:1]:
            self.records[key].tried += 1
            self.records[key].fired += promising
        # Two branches are only the way to a `return` that declines, and the way out.
        is_new = feedback is not None and self.hear(feedback) > 2 * (not promising)
        if self.base is not None:
            self.records[self.base].tried += 1
            self.records[self.base].fired += fired or is_new
        if not neighbour.is_small or isinstance(neighbour.edits[-1], Crowd):
            return
        for edit, key in zip(neighbour.edits, neighbour.places) if feedback and not fired else ():
            if key and [key] == self.fresh[:1] and edit.kind in ("shapes", "attributes"):
                self.declined = neighbour, (key, "sizes")
        if is_new:
            self.frontier.append(neighbour)
        elif neighbour.parent and neighbour.fed < neighbour.parent.fed:
            return  # it would hide what other edits show, so it is tried only by itself
        elif promising and len(neighbour.edits) <= MAX_BASE_EDITS:
            self.kept.append(neighbour)
        for edit, key in zip(neighbour.edits, neighbour.places) if promising else ():
            self.records[key].good[edit.description] = edit

    def __iter__(self) -> Iterator[Neighbour]:
        misses, draws = 0, chain(self._openings(), self._later())
        while misses < PATIENCE:
            found, misses, self.base = None, misses + 1, None
            with surviving(self.mishaps):
                found = self._second_try() or next(draws)()
            fits = found and elements(found.graph) <= 3 * found.seed.most_elements
            if found and fits and found.identity not in self.seen:
                self.seen.add(found.identity)
                misses = 0
                yield found

    def _second_try(self) -> Neighbour | None:
        """A pass may have declined an edit only since two sizes now differ, and never look at
        which axes they are on. So the edit gets other sizes, for as long as that helps."""
        declined, self.declined = self.declined, None
        if declined is None or not self._is_hopeful(declined[1]):
            return None
        base, key = declined
        self.fresh = [key]
        self.dice.turn_to(key)
        return base.then(value_edits.reconciled(base.seed, base.draft, self.dice), None)

    def _is_hopeful(self, key: Hashable) -> bool:
        """Less and less often, while the pass declines what comes of it."""
        return self.dice.chance(2 * self.records[key].rate)

    def _openings(self) -> Iterator[Callable[[], Neighbour | None]]:
        """However small the budget is, each kind of edit has a turn by itself; then each place."""
        seeds = self.seeds
        for (propose, _), seed in product(self.proposers, seeds):
            yield partial(self._single, seed, propose)
        for seed in seeds:
            for edit in staples.empties(seed.draft):
                self.fresh = []
                yield partial(seed.then, edit, None)
        untried = [(x, seed) for seed in seeds for x, _ in self._places(seed) if not x.adds_ops]
        for place, seed in self.dice.shuffled(untried)[:MAX_OPENINGS]:
            if not self.records[place.key].draws:
                self.fresh = [place.key]
                yield partial(self._edited, seed, place)
        for seed in seeds:
            yield from islice(self._staples(seed), MAX_STAPLES // len(seeds))

    def _staples(self, seed: Neighbour) -> Iterator[Callable[[], Neighbour | None]]:
        """In crowds, of which the kinds take turns."""
        self.fresh = []
        even = seed.then(staples.evened(seed.draft), "sizes")
        yield lambda: even
        bases = dict.fromkeys(staples.KINDS, seed)
        bases[staples.rewirings] = even if even and even in (*self.kept, *self.frontier) else seed
        crowds, room = [], max(1, _room(seed.draft))
        for kind, base in bases.items():
            edits = self.dice.shuffled([*kind(base.draft)])
            crowds += [(at, base, edits[at : at + room]) for at in range(0, len(edits), room)]
        for _, base, edits in sorted(crowds, key=lambda crowd: crowd[0]):
            self.fresh = []
            yield partial(base.then, Crowd.of(edits) if edits[1:] else edits[0], None)

    def _later(self) -> Iterator[Callable[[], Neighbour | None]]:
        sizes = islice(self._named_sizes(), MAX_NAMED_SIZES)
        for asked in islice(chain(sizes, self._named_ops()), MAX_ASKED):
            yield from (asked, self._stacked, self._stacked)
        yield from repeat(self._stacked)

    def _named_sizes(self) -> Iterator[Callable[[], Neighbour | None]]:
        seed = self.dice.pick(self.seeds)
        for size in self.dice.shuffled(self.dice.numbers):
            if isinstance(size, int) and size in range(16, seed.draft.most_elements // 2):
                for edit in value_edits.with_size(size, seed.draft):
                    self.fresh = []
                    yield partial(seed.then, edit, "known size")

    def _named_ops(self) -> Iterator[Callable[[], Neighbour | None]]:
        """Each op that the pass names has a turn in each place, first those that the seed lacks."""
        for turn in range(MAX_TURNS):
            base = self.dice.pick((self.frontier if turn % 2 else None) or self.seeds)
            has = {step.op for step in base.seed.steps}
            named = self.dice.shuffled([op for op in self.words.named if op.operands])
            for op in sorted(named, key=lambda op: op.name in has):
                for place in graph_edits.with_op(op, base.draft):
                    self.fresh = [place.key]
                    if turn == 0 or op.name not in has:
                        yield partial(self._crowd if turn % 2 else self._edited, base, place)

    def _single(self, seed: Neighbour, propose: Proposer) -> Neighbour | None:
        places = self.dice.shuffled(list(propose(seed.draft)))
        found = next(filter(None, (self._edited(seed, place) for place in places)), None)
        self.fresh = list(found.places if found else ())
        return found

    def _stacked(self) -> Neighbour | None:
        dice = self.dice
        pools = *[self.seeds] * 3, self.frontier or self.kept, self.kept
        found = dice.pick(dice.pick(pools) or self.seeds)
        # Many a new branch is only another way to decline, from which no edit leads back.
        self.base = found = found if self._is_hopeful(found) else dice.pick(self.seeds)
        places = self._places(found)
        records = [(self.records[place.key], share, place.adds_ops) for place, share in places]
        weights = [x.promise * share for x, share, _ in records]
        if found in self.frontier:  # the branch is about what the last edit brought
            old = {place.key for place, _ in self._places(found.parent or found)}
            weights = [w * (1 if x.key in old else NEW_PLACE) for w, (x, _) in zip(weights, places)]
        (focus,) = dice.choices(range(len(places)), weights)
        # More ops would make every later step slower, so an edit that adds any is no rider.
        safe = [math.sqrt(len(x.good)) * share * (not adds) for x, share, adds in records]
        count = dice.randint(0, MAX_RIDERS) if any(safe) else 0
        riders = set(dice.choices(range(len(places)), safe, k=count) if count else ()) - {focus}
        record, _, adds_ops = records[focus]
        crowds = dice.chance(COMPARING if self.compares else record.crowding * (not adds_ops))
        # The pass fires on a crowd for the sake of its base, which says nothing of the place.
        self.fresh = [None if crowds else places[focus][0].key]
        for at in [*sorted(riders), focus] if crowds else sorted({focus, *riders}):
            if at != focus:
                changed = self._with_rider(found, places[at][0])
                found = changed if changed and changed.is_small and changed.is_filled else found
            elif changed := (self._crowd if crowds else self._edited)(found, places[at][0]):
                found = changed
            else:
                return None
        return found

    def _with_rider(self, base: Neighbour, place: Place) -> Neighbour | None:
        record = self.records[place.key]
        if self.dice.chance(record.rate**2):
            self.fresh.append(place.key)
            return self._edited(base, place, tries=1)
        return base.then(self.dice.pick([*record.good.values()]), place.key)

    def _edited(
        self, base: Neighbour, place: Place, tries: int = TRIES, is_close: bool = False
    ) -> Neighbour | None:
        record = self.records[place.key]
        for _ in range(tries):
            record.draws += 1
            self.dice.turn_to(place.key, is_close=is_close)
            found = base.then(place.draw(base.draft, self.dice), place.key)
            if found and base.edits and found.fed < base.fed:
                continue
            # Many careless draws leave nothing to compute, and a few of those are enough.
            if found and (found.is_filled or self.dice.chance(0.4)):
                record.valid.add(found.edits[-1].description)
                return found
        return None

    def _crowd(self, base: Neighbour, place: Place) -> Neighbour | None:
        """Some numbers are followed by one that is nearly the same, and so are new ops."""
        edits, last = list[Edit](), None
        for _ in range(_room(base.draft)):
            version = self._edited(last or base, place, tries=1, is_close=bool(last))
            edits += [version.edits[-1]] if version and version.is_small else []
            if self.compares and edits and version and version.is_small:
                edits += filter(None, [graph_edits.near(edits[-1], base.draft, self.dice)])
            follows = self.compares or self.dice.chance(0.35)
            is_number = bool(edits) and edits[-1].kind == "constants"
            last = version if is_number and not last and follows else None
        edits = list({edit.description: edit for edit in edits}.values())
        if len(edits) > 1:
            return base.then(Crowd.of(edits), place.key)
        self.fresh[0] = place.key
        return base.then(next(iter(edits), None), place.key)

    def _places(self, base: Neighbour) -> list[tuple[Place, float]]:
        """With their shares. A kind with many places gets more in all, and less for each.

        On the corpus, a draw of a value finds several times as many faults as one of structure.
        """
        if base not in self.places:
            self.places[base] = []
            for propose, share in self.proposers:
                places = list(propose(base.draft))
                values = sum(place.holds_value for place in places)
                self.places[base] += [
                    (
                        x,
                        share
                        * (2 / values**0.5 if x.holds_value else (len(places) - values) ** -0.75),
                    )
                    for x in places
                ]
        return self.places[base]
