"""Changes of the user's own, which every search makes beside ours."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.candidates import Dice
from opgauge.compiler.ops.verify import verify
from opgauge.errors import OpgaugeError
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Crowd, Edit, Place

Generator: TypeAlias = Callable[[Draft], Iterable[object]]
WEIGHT = 4  # of one of our own kinds of edit
MAX_CHANGES = 200  # that are read from a variation at once
_WANTED = "pairs of a description and a draft or graph"


class VariationError(OpgaugeError):
    """A user's variation is at fault, which unlike an error of ours they can mend."""


@dataclass(frozen=True, eq=False)
class Variation:
    kind: str
    generate: Generator
    weight: int = WEIGHT
    crowds: bool = False

    @property
    def name(self) -> str:
        return getattr(self.generate, "__name__", self.kind)

    @property
    def share(self) -> float:
        return self.weight / WEIGHT

    def places(self, draft: Draft) -> Iterator[Place]:
        yield Place(self, self._draw)

    def _draw(self, draft: Draft, dice: Dice) -> Edit | None:
        changes = islice(self.changes(draft), MAX_CHANGES)
        edits = [Varied(self.kind, what, self, i) for i, (what, _) in enumerate(changes)]
        if self.crowds and len(edits) > 1:
            return Crowd.of(list(dict.fromkeys(dice.deal(edits) for _ in range(7))))
        return dice.deal(edits) if edits else None

    def changes(self, draft: Draft) -> Iterator[tuple[str, Draft]]:
        try:
            if not isinstance(changes := self.generate(draft), Iterable):
                raise OpgaugeError(f"it must yield {_WANTED}, but returned {reprlib.repr(changes)}")
            yield from map(_as_change, changes)
        except OpgaugeError as error:
            raise VariationError(f"variation {self.name}: {error}") from error
        except Exception as error:
            hint = "it takes one draft: of the program, or of a neighbour with other names and ops"
            raise VariationError(f"variation {self.name} raised {error!r}; {hint}") from error


@dataclass(frozen=True, eq=False)
class Varied(Edit):
    """The change that a variation yields at a position."""

    variation: Variation
    position: int

    def apply(self, draft: Draft) -> Draft | None:
        found = islice(self.variation.changes(draft), self.position, None)
        return next((changed for _, changed in found), None)


def _as_change(item: object) -> tuple[str, Draft]:
    match item:
        case (str() as description, Graph() as graph):
            verify(graph)
            return description, Draft.of(graph)
        case (str() as description, Draft() as draft):
            if problem := draft.missing():
                raise OpgaugeError(problem)
            return description, draft
    raise OpgaugeError(f"it must yield {_WANTED}, not {reprlib.repr(item)}")


# By module and name, so that a definition that is run again replaces itself.
VARIATIONS: dict[str, Variation] = {}


def variation(
    kind: str, *, weight: int = WEIGHT, crowds: bool = False
) -> Callable[[Generator], Variation]:
    """Adds a variation to every later pass check. Reports count its neighbours under `kind`.

    The function takes a `Draft`, and yields `(description, changed draft)`. It need not keep the
    draft valid: shapes are repaired, and what cannot be repaired is dropped. With
    `crowds`, several changed drafts stand side by side in each neighbour.
    """
    if not isinstance(kind, str):
        raise OpgaugeError('variation takes the name of a kind: write @variation("my kind")')
    if type(weight) is not int or not 1 <= weight <= 100:
        raise OpgaugeError(f"a variation's weight must be from 1 to 100, not {weight!r}")

    def register(generate: Generator) -> Variation:
        if not callable(generate):
            raise OpgaugeError(f"a variation is a function of a draft, not {generate!r}")
        made = Variation(kind, generate, weight, crowds)
        VARIATIONS[f"{getattr(generate, '__module__', '')}.{made.name}"] = made
        return made

    return register
