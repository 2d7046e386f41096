"""Python's own behaviour around array code. Each case also says how many breaks it may have."""

import contextlib
import dataclasses
import functools
import math
import operator
from collections import namedtuple
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

from opgauge import TraceTest

pytestmark = pytest.mark.opgauge(once=True)  # none of this depends on the target
Pair = namedtuple("Pair", "left right")
CALLS: list[int] = []
LEVEL = 1.0
CASES: list[Any] = []


def case(breaks: int = 0, graphs: int | None = None) -> Callable[[Any], Any]:
    def register(fn: Any) -> Any:
        CASES.append(pytest.param(fn, breaks, graphs, id=fn.__name__))
        return fn

    return register


class Layer:
    count = 0

    def __init__(self, weight: Any) -> None:
        self.weight = weight

    def __call__(self, x: Any, *, shift: float = 0.5) -> Any:
        self.count += 1
        return x * self.weight + shift

    @property
    def doubled(self) -> Any:
        return self.weight * 2

    @staticmethod
    def half(x: Any) -> Any:
        return x / 2

    @classmethod
    def unit(cls) -> "Layer":
        return cls(1.0)


class Shifted(Layer):
    def __init__(self, weight: Any) -> None:
        super().__init__(weight + 1)

    def __call__(self, x: Any, *, shift: float = 0.5) -> Any:
        return super().__call__(x, shift=shift) - (lambda: self.weight)()


@dataclasses.dataclass(slots=True)
class Particle:
    position: Any
    mass: float = 2.0


def spread(a: Any, b: Any = 2, /, *rest: Any, c: Any = 3, **named: Any) -> Any:
    return a * b + c + sum(rest) + sum(named.values())


SPREAD = functools.partial(spread, 2, d=4)


def noisy(x: Any, log: list[Any]) -> Any:
    log.append("in")
    x += 1
    print("noisy", x)
    return x * 2


@case(graphs=1)
def lists(x: Any, items: Any, table: Any) -> Any:
    items.append(x + 1)
    items.insert(0, items.pop(1))
    items[1] += 10
    items.extend([7, 5])
    del items[2]
    items.reverse()
    mine = sorted([3, 1, 2])
    mine.remove(2)
    items += mine
    return items[:2], len(items), mine.index(3), mine.count(1), max(mine), mine * 2, items


@case(graphs=1)
def dicts(x: Any, items: Any, table: Any) -> Any:
    table["y"] = x * table.get("a") + table.get("missing", 4)
    table.setdefault("z", table.pop("a"))
    table.update({"k": 1}, w=2)
    del table["k"]
    merged = {**table, "n": len(table), **dict.fromkeys("pq", 0)}
    return merged, table.popitem(), "b" in table, {k: v for k, v in table.items() if k != "b"}


@case(graphs=1)
def unpacking(x: Any, items: Any, table: Any) -> Any:
    first, *rest = items
    a, b, c = x
    a, b, c = c, a, b
    return spread(a, *rest, first, **table), (*rest, b), [c, *items], spread(x, c=1), 0 < first <= 2


@case(graphs=1)
def strings(x: Any, items: Any, table: Any) -> Any:
    label = f"{items[0]:03d}|{x.shape!r}|{x.dtype}".upper() + "%s" % chr(ord("a") + 1)  # noqa: UP031
    return x * 2 if label.startswith("001") else x, label, "-".join(table), math.ceil(2.5)


@case(graphs=1)
def loops(x: Any, items: Any, table: Any) -> Any:
    for i, (k, name) in enumerate(zip(reversed(items), table), 1):
        if k == 3:
            continue
        x = x * k + i + table[name]
    else:
        found = None
    for found in map(abs, range(-2, 5)):
        if found == 0:
            break
    n = 0
    while n < 2:
        n += 1
    return x + n, found, [k * 2 for k in items], sum(x * k for k in items[:2])


@case(graphs=1)
def closures(x: Any, items: Any, table: Any) -> Any:
    total = x

    def add(k: Any, scale: float = 2.0, *, offset: float = 1.0) -> None:
        nonlocal total
        total = total + k * scale + offset

    add(items[0])
    add(1, offset=3)
    return total, (lambda: operator.mul(total, 2))()


@case(graphs=1)
def globals_(x: Any, items: Any, table: Any) -> Any:
    global LEVEL, FRESH
    LEVEL += 1
    FRESH = x * LEVEL  # type: ignore[name-defined]
    CALLS.append(len(CALLS))
    y = FRESH + 1  # type: ignore[name-defined]
    del FRESH  # type: ignore[name-defined]
    return y


@case(graphs=1)
def objects(x: Any, items: Any, table: Any) -> Any:
    layer, particle = Layer(x + 1), Particle(x)
    particle.position = layer(Layer.half(x), shift=particle.mass) + Layer.unit().doubled
    return layer, particle, hasattr(layer, "bias"), isinstance(x, np.ndarray), type(x).__name__


@case(graphs=1)
def inheritance(x: Any, items: Any, table: Any) -> Any:
    return Shifted(x)(x) + SPREAD(c=x)


@case(graphs=1)
def containers_keep_identity(x: Any, items: Any, table: Any) -> Any:
    y = x + 1
    ring: list[Any] = [y, y, x, items]
    ring.append(ring)
    table["ring"] = ring
    return ring, y is ring[1], x is not None


@case(breaks=1)
def break_in_a_callee(x: Any, items: Any, table: Any) -> Any:
    items[0] += 1
    return x * 3 + noisy(x, items) + len(items)


@case(breaks=1)
def break_in_a_loop(x: Any, items: Any, table: Any) -> Any:
    for i, key in enumerate(table):
        x = x + table[key]
        print(i, x, sep=":")
    return x


@case(breaks=1)
def break_in_a_comprehension(x: Any, items: Any, table: Any) -> Any:
    k = "kept"
    return [int((x * k).sum()) for k in items[:2]], k


@case(breaks=1)
def loop_on_data(x: Any, items: Any, table: Any) -> Any:
    while x.max() < 20:
        x = x * 2
    return x


@case(graphs=1)
def long_loop(x: Any, items: Any, table: Any) -> Any:
    for i in range(20):
        x = x * 0.5 + i
    return x


@case(breaks=1)
def caught_exception(x: Any, items: Any, table: Any) -> Any:
    x += 1
    try:
        items.append(1)
        x = x * table["missing"]
    except KeyError as error:
        items.append(str(error))
    finally:
        x *= 2
    return x


@case(breaks=1)
def uncaught_exception(x: Any, items: Any, table: Any) -> Any:
    x += 1
    items.append("before")
    y = x + np.ones(5)
    items.append("after")
    return y


@case()
def index_out_of_range(x: Any, items: Any, table: Any) -> Any:
    x += 1
    items.append("before")
    x[(x * 2).astype(np.int64)]
    x *= 2


@case(breaks=1)
def dict_grows_while_iterated(x: Any, items: Any, table: Any) -> Any:
    for key in table:
        table[key * 2] = x + 1


@case(breaks=1)
def keyword_given_twice(x: Any, items: Any, table: Any) -> Any:
    return spread(x * 2, b=1, **table)


@case(breaks=1)
def star_on_a_number(x: Any, items: Any, table: Any) -> Any:
    return [x * 2, *items[0]]


@case(graphs=1)
def iterators_outlive_the_graph(x: Any, items: Any, table: Any) -> Any:
    rest = enumerate(items)
    _, first = next(rest)
    items.append(9)
    for value in reversed(items[:2]):
        x = x * value + items.pop()
    return x + first, list(rest)


class TestPython(TraceTest):
    @pytest.mark.parametrize(("fn", "breaks", "graphs"), CASES)
    def test_program(self, fn: Any, breaks: int, graphs: int | None) -> None:
        args = np.array([1.0, -2.0, 4.0]), [1, 2, 3], {"a": 2, "b": 5}
        self.assert_results_with_side_effects(fn, *args, breaks=breaks, graphs=graphs)

    def test_outside_objects(self) -> None:
        def fn(layer: Any, pair: Any, space: Any, particle: Any) -> Any:
            space.last = particle.position = layer(pair.left) + layer.doubled * space.rate
            return space.last

        x = self.random([3])
        args = Layer(x), Pair(x, 1), SimpleNamespace(rate=2), Particle(None)
        self.assert_results_with_side_effects(fn, *args, graphs=1, breaks=0)

    def test_exception_is_swallowed_by_a_context_manager(self) -> None:
        def fn(x: Any) -> Any:
            with contextlib.suppress(ZeroDivisionError):
                x += 1
                x *= 1 // 0
            return x * 2

        self.assert_results_with_side_effects(fn, self.random([3]), graphs=1)

    def test_side_effects_are_rolled_back(self) -> None:
        def inner(x: Any, y: Any) -> None:
            x[0] += 10
            x[1] += 20
            x[2] -= 10
            print(y)

        def outer(x: Any, y: Any) -> Any:
            x[0] += 1
            inner(x, y)
            return x[0] + y

        self.assert_results_with_side_effects(outer, [1, 2, 3], np.array(42), graphs=1, breaks=1)
