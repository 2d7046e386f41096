"""What a variation is, and the list of them."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.verify import verify
from opgauge.errors import OpgaugeError
from opgauge.harness.programs.draft import Draft

T = TypeVar("T")


class Change(NamedTuple):
    description: str
    draft: Draft
    # If it can be made to another draft with the same ops: what it sets, and the function for that.
    setting: tuple[str, Callable[[Draft], Draft]] | None = None


Changes: TypeAlias = Iterator[tuple[str, Draft] | Change]
Generator: TypeAlias = Callable[[Draft], Iterable[Any]]


@dataclass(frozen=True, eq=False)
class Variation:
    """`generate` yields descriptions with changed drafts, the likeliest to find a fault first."""

    kind: str
    generate: Generator
    weight: int = 1  # how many neighbours it gets in each round
    opens: tuple[str, ...] = ()  # the variations, by name, to try on its first neighbour
    crowds: bool = False  # whether several of its changes share a graph

    @property
    def name(self) -> str:
        return getattr(self.generate, "__name__", self.kind)

    def __call__(self, draft: Draft) -> Iterator[Change]:
        try:
            if not isinstance(changes := self.generate(draft), Iterable):
                raise OpgaugeError(f"it must yield {_WANTED}, but returned {reprlib.repr(changes)}")
            yield from map(_as_change, changes)
        except OpgaugeError as error:
            raise OpgaugeError(f"variation {self.name}: {error}") from error
        except Exception as error:
            hint = "it takes one draft: of the program, or of a neighbour with other names and ops"
            raise OpgaugeError(f"variation {self.name} raised {error!r}; {hint}") from error


_WANTED = "pairs of a description and a draft or graph"


def _as_change(item: Any) -> Change:
    match item:
        case Change():
            return item
        case (str() as description, Graph() as graph):
            verify(graph)
            return Change(description, Draft.of(graph))
        case (str() as description, Draft() as draft):
            draft.check_names()
            return Change(description, draft)
    raise OpgaugeError(f"it must yield {_WANTED}, not {reprlib.repr(item)}")


# By module and name, so that a definition that is run again replaces itself.
VARIATIONS: dict[str, Variation] = {}


def variation(
    kind: str, *, weight: int = 4, opens: Iterable[str] = (), crowds: bool = False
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
    if not isinstance(opens, list | tuple) or not all(isinstance(name, str) for name in opens):
        raise OpgaugeError(f"opens must be a list of the names of variations, not {opens!r}")

    def register(generate: Generator) -> Variation:
        if not callable(generate):
            raise OpgaugeError(f"a variation is a function of a draft, not {generate!r}")
        made = Variation(kind, generate, weight, tuple(opens), crowds)
        VARIATIONS[f"{getattr(generate, '__module__', '')}.{made.name}"] = made
        return made

    return register


def interleaved(streams: Iterable[Iterable[T]]) -> Iterator[T]:
    """The first of each stream, then the second of each, and so on."""
    waiting = [iter(stream) for stream in streams]
    while waiting:
        for stream in list(waiting):
            try:
                yield next(stream)
            except StopIteration:
                waiting.remove(stream)
