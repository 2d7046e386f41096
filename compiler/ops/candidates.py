"""Values worth trying for an attribute, for the search and the fuzzer. Each kind names its own.

A draw takes the value that the attribute has, or None, and the shapes of the op's operands. It
need not be valid: the op's type rule has the last word.
"""

import math
import random
import re
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opgauge.compiler.ir import Shape

T = TypeVar("T")
Shapes: TypeAlias = Sequence[Shape]
# Where an integer's width, a float's whole numbers or a shift runs out.
WIDTHS = (3, 4, 5, 6, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63)


class Dice(random.Random):
    """Random choices, which lean towards the `numbers` and `words` that are known to matter."""

    numbers: Sequence[float] = ()
    words: Sequence[str] = ()
    place: Hashable = None  # what is being drawn for
    is_close = False  # whether to draw only what could be taken for the old value
    side = 0.0  # which element of a list changes, so that the lists of one op change together

    def turn_to(self, place: Hashable, *, is_close: bool = False) -> None:
        self.place, self.side, self.is_close = place, self.random(), is_close

    @cached_property
    def _decks(self) -> dict[Hashable, list[int]]:
        return {}

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, items: Sequence[T]) -> T:
        return items[int(self.random() * len(items))]

    def deal(self, items: Sequence[T], name: Hashable = None) -> T:
        """As `pick`, but for one place, none comes up again before all have."""
        deck = self._decks.setdefault((self.place, name, len(items)), [])
        if not deck:
            deck += range(len(items))
        return items[deck.pop(int(self.random() * len(deck)))]

    def either(self, *ways: Callable[[], T]) -> T:
        return self.deal(ways, ways[-1].__code__.co_firstlineno)()

    def shuffled(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(sorted(items, key=lambda _: self.random()))

    def known_integer(self, most: int) -> int | None:
        """One of `numbers` that is too large to come up anyway, or one on either side of it."""
        whole = [int(n) for n in self.numbers if 5 < n <= most and n == int(n)]
        return self.deal([n + step for n in whole for step in (0, 0, 1, -1)]) if whole else None


Draw: TypeAlias = Callable[[Dice, Any, Shapes], Any]


def replaced(items: Sequence[T], position: int, *new: T) -> tuple[T, ...]:
    return (*items[:position], *new, *items[position + 1 :])


def number(dice: Dice, old: Any, shapes: Shapes = ()) -> complex:
    """A whole number is an int, unless `old` is a float."""
    if isinstance(old, complex):
        return complex(number(dice, old.real), number(dice, old.imag))
    base = old if old is not None and math.isfinite(old) else 1
    other, sign = dice.pick((*dice.numbers, base)), dice.pick((1, 1, -1))
    close = (
        lambda: -base if base else -math.copysign(0, base),
        # A match within a tolerance takes this for the number, and a float32 tells them apart.
        lambda: base * (1 + sign * dice.pick((2e-6, 8e-6))) or sign * 1e-9,
    )
    ways = (
        lambda: dice.deal((0, -0.0)),
        lambda: dice.deal((1, -1, 2)),
        lambda: dice.randint(-3, 12),
        lambda: sign * dice.pick((0.5, 1.5, 2.5, 0.25, 0.1, 1 / 3, base + 0.5)),
        lambda: dice.deal((other, -other, other + 1, other - 1, 1 / (other or 1))),
        lambda: dice.deal((base + 1, base - 1, 2 * base, base / 2)),
        lambda: dice.known_integer(2**64) or dice.randint(2, 9),
        lambda: sign * (2 ** dice.pick(WIDTHS) + dice.randint(-1, 1)),
        lambda: sign * float(f"{10 ** dice.uniform(-12, 6):.1g}"),
        lambda: (
            sign * dice.deal((math.inf, math.nan, dice.pick((1e30, 1e-30, 2.0**127, 2.0**-130))))
        ),
    )
    new: float = dice.either(*(close if dice.is_close else (*close, *ways)))
    whole = abs(new) < 2**64 and new == int(new) and repr(new) != "-0.0"
    if isinstance(old, int) and not (whole or dice.is_close) and dice.chance(0.4):
        return number(dice, old)  # what takes an int often takes nothing else
    return int(new) if whole and not isinstance(old, float) else float(new)


def integer(dice: Dice, old: Any, shapes: Shapes = ()) -> int:
    base = old if isinstance(old, int) and abs(old) < 2**31 else 1
    size = dice.pick([n for shape in shapes for n in shape if n < 100] or [2])
    return dice.either(
        lambda: base + 1,
        lambda: dice.deal((0, 1, 2, 3)),
        lambda: base + dice.pick((1, 2, -1)),
        lambda: dice.pick((1, 2, 2 * base, -base, -1, -2)),
        lambda: (dice.chance(0.3) and dice.known_integer(512)) or size + dice.randint(-1, 1),
    )


def integers(dice: Dice, old: Any, shapes: Shapes) -> Any:
    if old is None or old == () or dice.chance(0.1):
        rank = len(shapes[0]) if shapes else 1
        length = dice.pick((1, 2, rank, rank - 2, 2 * rank - 4, 2 * rank))
        old = (dice.randint(0, 2),) * length
    return like(dice, old, shapes)


def pairs(dice: Dice, old: Any, shapes: Shapes) -> Any:
    length = dice.pick((2, len(shapes[0]))) if old is None else len(old)
    return like(dice, ((1, 1),) * length if old is None else old, shapes)


def like(dice: Dice, old: Any, shapes: Shapes) -> Any:
    """For a kind with no draw of its own: a value that is made of the same things as `old`."""
    if isinstance(old, tuple | list):
        if not old:
            return (integer(dice, None, shapes),)
        at = dice.randrange(len(old))
        new = like(dice, old[at], shapes)
        return dice.either(
            lambda: replaced(old, at, new),
            lambda: (new,) * len(old),
            lambda: tuple(dice.pick((item, like(dice, item, shapes))) for item in old),
        )
    if isinstance(old, bool):
        return not old
    if isinstance(old, str):
        return dice.pick((*dice.words, old))
    return (number if isinstance(old, float) else integer)(dice, old, shapes)


def _rank(shapes: Shapes) -> int:
    return len(shapes[0]) if shapes else 0


def axis(dice: Dice, old: Any, shapes: Shapes) -> int | None:
    rank = _rank(shapes) + dice.chance(0.15)  # some ops count the result's axes
    return dice.randrange(-rank, rank) if rank and dice.chance(0.9) else None


def axes(dice: Dice, old: Any, shapes: Shapes) -> tuple[int, ...]:
    rank = _rank(shapes) + dice.chance(0.15)
    count = min(rank, dice.pick((1, 1, 2, np.size(old), rank, dice.randint(0, rank))))
    chosen = dice.sample(range(rank), count)
    return tuple(n - rank * dice.chance(0.3) for n in dice.pick((chosen, sorted(chosen))))


def permutation(dice: Dice, old: Any, shapes: Shapes) -> tuple[int, ...]:
    same = tuple(range(_rank(shapes)))
    if len(same) < 2 or dice.chance(0.4):
        return dice.shuffled(same)
    order, at = dice.pick((same, old or same, old or same)), dice.randrange(len(same) - 1)
    return (*order[:at], *order[at : at + 2][::-1], *order[at + 2 :])


def bounds(dice: Dice, old: Any, shapes: Shapes) -> tuple[int | None, ...]:
    sizes = shapes[0] if shapes else ()
    old = old or (None,) * max(len(sizes), 1)
    at = int(dice.side * len(old))
    size = sizes[at] if len(sizes) == len(old) else dice.pick(sizes or (2,))
    beside = (old[at] or 0) + dice.pick((1, -1))
    anywhere = dice.randint(-size - 3, size + 3)
    new = dice.pick((None, None, -1, -(old[at] or 2), beside, beside, anywhere, old[at]))
    return replaced(old, at, new)


def size(dice: Dice, old: int = 1) -> int:
    """Mostly small. Else at a vector's width, or past a byte and the whole numbers of float16."""
    return dice.either(
        lambda: 1,
        lambda: dice.randint(0, 3),
        lambda: dice.randint(2, 5),
        lambda: max(1, dice.pick((old + 1, old - 1, 2 * old))),
        lambda: dice.deal((7, 9, 16, 17)),
        lambda: dice.deal((263, 2053)),
    )


def related_shape(dice: Dice, shape: Shape) -> Shape:
    """A shape that goes with `shape` in one op or another: most broadcast with it."""
    at = dice.randrange(len(shape) or 1)
    room = max(2, 20_000 // (math.prod(replaced(shape, at)) or 1))
    return dice.either(
        lambda: shape[at + 1 :],
        lambda: (*shape[at : at + 1], *[1] * (len(shape) - 1 - at)),
        lambda: shape[at : at + 1],
        lambda: tuple(dice.pick((1, n)) for n in shape),
        lambda: replaced(shape, at, min(size(dice, *shape[at : at + 1]), room)),
        lambda: (dice.pick((1, 2, min((*shape[:1], 5)))), *shape),
        lambda: (1,) * dice.randint(0, len(shape) + 1),
        lambda: dice.pick((dice.shuffled(shape), (*shape, 1))),
    )


def shape(dice: Dice, old: Any, shapes: Shapes) -> Shape:
    """The elements grouped in another way, a related shape, or another spelling."""
    source = shapes[0] if shapes else (2, 3)
    base = tuple(dice.pick((source, source if old is None else old)))
    at = dice.randrange(len(base) or 1)
    factor = next((n for n in (2, 3, 5) if base and base[at] % n == 0), 1)
    return dice.either(
        lambda: dice.shuffled(base),
        lambda: (*base[:at], math.prod(base[at : at + 2]), *base[at + 2 :]),
        lambda: replaced(base, at, *dice.shuffled((factor, base[at] // factor))) if base else (1,),
        lambda: (*base[:at], 1, *base[at:]),
        lambda: tuple(dice.pick((1, 2, 3)) if n == 1 else n for n in base),
        lambda: related_shape(dice, base),
        lambda: replaced(base, at, dice.pick((-1, -1, 0, 1, 2))),
    )


def subscripts(dice: Dice, old: Any, shapes: Shapes) -> str:
    """A term is permuted, or has a label dropped, repeated or added. Or the result is implied."""
    if old is None:
        labels: dict[tuple[int, int], str] = {}  # axes of one size share a label, where they can
        terms = [
            "".join(
                labels.setdefault((n, each[:i].count(n)), chr(ord("a") + len(labels)))
                for i, n in enumerate(each)
            )
            for each in shapes
        ]
        kept = dice.sample([*labels.values()], dice.randint(0, len(labels)))
        return f"{','.join(terms)}->{''.join(kept)}"
    parts = re.split("(,|->)", old.replace(" ", ""))
    at = dice.randrange(0, len(parts), 2)
    term, label = parts[at], dice.pick([x for x in old if x.isalpha()] or ["a"])
    place = dice.randrange(len(term) + 1)
    new = dice.either(
        lambda: term[::-1],
        lambda: dice.shuffled(term),
        lambda: replaced(term, place, *dice.pick(("", label, label + term[place : place + 1]))),
    )
    text = "".join(replaced(parts, at, "".join(new)))
    return text.partition("->")[0] if dice.chance(0.15) else text
