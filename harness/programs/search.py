"""Choosing which neighbours to try.

A fault is a program on which the pass fires and should not. So the search stays among those on
which it fires, and makes them differ from the author's in as many ways at once as it can. It learns
how often an edit in each place leaves the pass firing. Each neighbour then gets one edit anywhere,
and several more in the places that seldom stop the pass. It starts from the author's program, or
from a neighbour on which the pass fired or took a new branch of its own code.
"""

import math
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.programs import graph_edits, value_edits
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Crowd, Edit, Place, Proposer, edited
from opgauge.harness.programs.feedback import Constant, Feedback
from opgauge.harness.programs.values import numbers_in
from opgauge.harness.programs.variations import VARIATIONS, VariationError

# Set in our own tests, where a neighbour that we fail to build or to judge is a failure.
STRICT = "OPGAUGE_STRICT_SEARCH"
# After so many invalid or known graphs in a row, there are taken to be no more.
PATIENCE = 300
# A neighbour with more edits than this, or so many more ops than its seed, is not edited further.
MAX_EDITS, MAX_NEW_OPS = 6, 5
SMALL_ELEMENTS = 1500
MAX_CROWD, MAX_CROWD_OPS = 7, 32
P: dict[str, Any] = eval("dict(seed=0.4, riders=3, crowd=0.15, floor=0.15, novel=4, power=2)")
P.update(mention=1, new_ops=3, feedback=1)
P.update(eval(os.environ.get("TUNE", "{}")))


@dataclass(frozen=True, eq=False)
class Neighbour:
    """`places` has the key of the place of each edit."""

    draft: Draft
    seed: Draft
    edits: tuple[Edit, ...] = ()
    places: tuple[Hashable, ...] = ()

    @property
    def graph(self) -> Graph:
        assert self.draft.graph is not None
        return self.draft.graph

    @cached_property
    def is_small(self) -> bool:
        """Whether it is about as quick to run as its seed, so that it may be edited further."""
        new, old = (sum(kind.size for kind in x.types.values()) for x in (self.draft, self.seed))
        steps = len(self.draft.steps) - len(self.seed.steps)
        return new <= max(SMALL_ELEMENTS, 2 * old) and steps <= P["new_ops"]

    def then(self, edit: Edit | None, place: Hashable) -> "Neighbour | None":
        draft = edited(self.draft, edit) if edit else None
        if draft is None or edit is None:
            return None
        return Neighbour(draft, self.seed, (*self.edits, edit), (*self.places, place))

    def simpler(self) -> Iterator["Neighbour"]:
        """With one edit alone, without one, or with a part of one."""
        history = list(zip(self.edits, self.places))
        options = [[each] for each in history[::-1]] if len(history) > 2 else []
        for at, (edit, place) in reversed(list(enumerate(history))):
            parts = [history[:0]] * (len(history) > 1) + [[(x, place)] for x in edit.smaller()]
            options += [[*history[:at], *part, *history[at + 1 :]] for part in parts]
        for option in options:
            found: Neighbour | None = Neighbour(self.seed, self.seed)
            for edit, place in option:
                found = found and found.then(edit, place)
            yield from filter(None, [found])


def elements(graph: Graph) -> int:
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    return sum(value.size for value in values)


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


class Search:
    """Yields distinct valid neighbours. Whoever runs one calls `learn` before taking the next."""

    def __init__(
        self,
        seeds: Sequence[Graph],
        dice: Dice,
        ops: Sequence[Op] = (),
        proposers: Sequence[Proposer] = (),
    ) -> None:
        self.dice, self.words = dice, graph_edits.Vocabulary(ops or own_ops())
        self.seeds = [Neighbour(draft, draft) for draft in map(Draft.of, seeds)]
        # Types come first, because what else can be drawn depends on them.
        proposers = [
            *(value_edits.shapes, value_edits.dtypes),
            *(partial(each, self.words) for each in (graph_edits.ops, graph_edits.operands)),
            partial(graph_edits.uses, self.words),
            *(value_edits.attributes, value_edits.constants, *proposers),
        ]
        self.proposers = [(each, 1.0) for each in proposers]
        self.proposers += [(each.places, each.share) for each in VARIATIONS.values()]
        self.seen: set[Hashable] = set(map(_identity, seeds))
        self.kept: list[Neighbour] = []
        self.places: dict[Neighbour, list[tuple[Place, float]]] = {}
        self.tried: Counter[Hashable] = Counter()
        self.fired: Counter[Hashable] = Counter()
        self.fresh: Sequence[Hashable] = ()  # the places of the last neighbour's new edits
        self.feedback = Feedback()
        self.mishaps: list[str] = []
        for seed in seeds:
            self.notice([*seed.op_counts(), *numbers_in(seed)])

    def notice(self, constants: Sequence[Constant]) -> None:
        """A pass that mentions "gemm" or 4096 is asking for them."""
        dice, words = self.dice, [x for x in constants if isinstance(x, str)]
        numbers = [x for x in constants if not isinstance(x, str) and math.isfinite(x)]
        dice.numbers = list(dict.fromkeys((*dice.numbers, *numbers)))
        dice.words = list(dict.fromkeys((*dice.words, *words)))
        self.words.notice(words)

    def hear(self, feedback: Feedback) -> bool:
        """Whether the pass took a new branch."""
        for key, function in feedback.functions.items():
            if key not in self.feedback.functions and P["mention"]:
                self.notice(function.constants)
        return self.feedback.add(feedback)

    def learn(self, neighbour: Neighbour, feedback: Feedback | None, *, promising: bool) -> None:
        """`promising` means that the pass fired and was right, where a fault could have shown."""
        for key in self.fresh if promising else self.fresh[:1]:
            self.tried[key] += 1
            self.fired[key] += promising
        is_new = feedback is not None and self.hear(feedback) and P["feedback"]
        small = neighbour.is_small
        if (
            small
            and len(neighbour.edits) < MAX_EDITS
            and not isinstance(neighbour.edits[-1], Crowd)
        ):
            self.kept += [neighbour] * (promising + P["novel"] * is_new)

    def __iter__(self) -> Iterator[Neighbour]:
        # However small the budget is, each kind of edit has a turn by itself first.
        misses, turns = 0, [(seed, each) for each, _ in self.proposers for seed in self.seeds]
        while (misses := misses + 1) < PATIENCE:
            found = None
            with surviving(self.mishaps):
                found = self._single(*turns[0]) if turns else self._draw()
            fits = found and elements(found.graph) <= 3 * found.seed.most_elements
            if found and fits and (identity := _identity(found.graph)) not in self.seen:
                self.seen.add(identity)
                misses, turns = 0, turns[1:]
                yield found
            else:
                turns = turns[misses % 10 == 0 :]
                self.tried.update(self.fresh[:1])

    def _single(self, seed: Neighbour, propose: Proposer) -> Neighbour | None:
        if not (places := list(propose(seed.draft))):
            return None
        key, draw, _ = self.dice.pick(places)
        self.fresh, self.dice.place = [key], key
        return seed.then(draw(seed.draft, self.dice), key)

    def _draw(self) -> Neighbour | None:
        dice = self.dice
        base = dice.pick(self.seeds if not self.kept or dice.chance(P["seed"]) else self.kept)
        places = self._places(base)
        rates = [self.fired[x.key] / (self.tried[x.key] + 1) for x, _ in places]
        # A place that has seldom been tried may yet be a good one.
        hopes = [
            share * (P["floor"] + rate + 1 / (self.tried[x.key] + 1))
            for (x, share), rate in zip(places, rates)
        ]
        (focus,) = dice.choices(range(len(places)), hopes)
        safe = [
            share * rate ** P["power"] * (not x.adds_ops) for (x, share), rate in zip(places, rates)
        ]
        count = dice.randint(0, P["riders"]) if any(safe) else 0
        riders = set(dice.choices(range(len(places)), safe, k=count) if count else ()) - {focus}
        self.fresh = [places[at][0].key for at in (focus, *riders)]
        crowds = dice.chance(P["crowd"]) and rates[focus] > 0
        found = base
        for at in [*sorted(riders), focus] if crowds else sorted({focus, *riders}):
            key, draw, _ = places[at][0]
            dice.place = key
            edit = (
                self._crowd(found.draft, places[at][0])
                if crowds and at == focus
                else draw(found.draft, dice)
            )
            if (changed := found.then(edit, key)) is None and at == focus:
                return None
            found = changed if changed and (at == focus or changed.is_small) else found
        return found

    def _crowd(self, draft: Draft, place: Place) -> Edit | None:
        """Each version is drawn from the last, so that some are nearly the same."""
        edits, last = [], draft
        for _ in range(min(MAX_CROWD, MAX_CROWD_OPS // (len(draft.steps) or 1))):
            if (edit := place.draw(last, self.dice)) and (version := edited(draft, edit)):
                edits.append(edit)
                last = version if edit.kind == "constants" else draft
        return Crowd.of(edits) if edits else None

    def _places(self, base: Neighbour) -> list[tuple[Place, float]]:
        """With their shares. A kind with many places gets more in all, and less for each."""
        if base not in self.places:
            found = [(list(propose(base.draft)), share) for propose, share in self.proposers]
            self.places[base] = [(x, n / math.sqrt(len(xs))) for xs, n in found for x in xs]
        return self.places[base]


def _identity(graph: Graph) -> Hashable:
    return graph.structure, exact_key(graph.attrs)
