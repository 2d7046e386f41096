"""A program near the author's, with the edits that made it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.values import exact_key
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Edit, edited

SMALL_ELEMENTS, SMALL_NEW_OPS = 1500, 3


@dataclass(frozen=True, eq=False)
class Neighbour:
    """`places` has the key of the place of each edit, or None for an edit of no place."""

    draft: Draft
    seed: Draft
    edits: tuple[Edit, ...] = ()
    places: tuple[Hashable, ...] = ()
    parent: Neighbour | None = None

    @property
    def graph(self) -> Graph:
        assert self.draft.graph is not None
        return self.draft.graph

    @cached_property
    def identity(self) -> Hashable:
        return self.graph.structure, exact_key(self.graph.attrs)

    @cached_property
    def is_small(self) -> bool:
        """Whether it is about as quick to run as its seed, so that it may be edited further."""
        new, old = (sum(kind.size for kind in x.types.values()) for x in (self.draft, self.seed))
        steps = len(self.draft.steps) - len(self.seed.steps)
        return new <= max(SMALL_ELEMENTS, 2 * old) and steps <= SMALL_NEW_OPS

    @property
    def is_filled(self) -> bool:
        """An empty result would hide whatever a further edit could show."""
        return all(value.size for value in self.graph.outputs)

    @property
    def fed(self) -> int:
        """How many inputs it reads. With a constant in the place of one, less data is tried."""
        return sum(self.draft.uses[name] > 0 for name in self.draft.inputs)

    def then(self, edit: Edit | None, place: Hashable) -> Neighbour | None:
        draft = edited(self.draft, edit) if edit else None
        if draft is None or edit is None:
            return None
        found = Neighbour(draft, self.seed, (*self.edits, edit), (*self.places, place), self)
        return found if found.identity != self.identity else None

    def simpler(self) -> Iterator[Neighbour]:
        """With one edit alone, without one, or with a part of one."""
        history = list(zip(self.edits, self.places))
        options = [[each] for each in history[::-1]] if len(history) > 2 else []
        for at, (edit, place) in reversed(list(enumerate(history))):
            parts = [history[:0]] * (len(history) > 1) + [[(x, place)] for x in edit.smaller()]
            options += [[*history[:at], *part, *history[at + 1 :]] for part in parts]
        return filter(None, map(Neighbour(self.seed, self.seed).replayed, options))

    def replayed(self, history: Sequence[tuple[Edit, Hashable]]) -> Neighbour | None:
        """With those of the edits that still do something."""
        found = self
        for edit, place in history:
            found = found.then(edit, place) or found
        return None if found is self else found


def elements(graph: Graph) -> int:
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    return sum(value.size for value in values)
