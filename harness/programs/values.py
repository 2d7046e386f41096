"""The data that neighbours run on."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from opgauge.compiler.ir import Array, DType, Graph, Shape, TensorType, Value
from opgauge.compiler.ir.types import (
    BOOL,
    as_parts,
    float_info,
    is_complex,
    is_float,
    is_inexact,
    part_dtype,
)
from opgauge.harness.programs.settings import refitted

Rng: TypeAlias = np.random.Generator
# Feeds, each with a description that is empty for ordinary data.
Datasets: TypeAlias = Iterator[tuple[str, list[Array]]]
# Takes a generator, a type and the graph's own constants. The result is converted to the type.
Style: TypeAlias = Callable[[Rng, TensorType, Sequence[float]], Array]


def _any_of(rng: Rng, pool: Array | Sequence[float], shape: Shape | int) -> Array:
    """As `rng.choice`, at a third of its cost."""
    return np.asarray(np.asarray(pool)[(rng.random(shape) * len(pool)).astype(np.intp)])


def _ordinary(rng: Rng, kind: TensorType, constants: Sequence[float] = ()) -> Array:
    if is_float(kind.dtype):
        return np.asarray(rng.uniform(-3, 3, kind.shape))
    low = 0 if kind.dtype.kind in "ub" else -20
    return np.asarray(rng.integers(low, 2 if kind.dtype == BOOL else 20, kind.shape))


def _scaled(low: float, high: float, sign: int = 0) -> Style:
    """Magnitudes between the bounds, evenly in their logarithm. Integers get what fits."""

    def style(rng: Rng, kind: TensorType, constants: Sequence[float]) -> Array:
        sizes = np.exp(rng.uniform(math.log(low), math.log(high), kind.shape))
        signed = sizes * (sign or _any_of(rng, [-1, 1], kind.shape))
        if is_float(kind.dtype):
            limit = float(float_info(kind.dtype).max)
            return np.asarray(np.minimum(np.maximum(signed, -limit), limit))
        whole = np.clip(signed + np.sign(signed), -(2.0**62), 2.0**62).astype(np.int64)
        # A float has no low bits to give to a large integer.
        return np.asarray(whole + rng.integers(1024, size=kind.shape) * (np.abs(whole) > 2**53))

    return style


@cache
def _limits(dtype: DType) -> Array:
    """The finite numbers at the edges of a dtype, and of the narrower ones."""
    if dtype == BOOL:
        return np.array([False, True])
    if is_float(dtype):
        info = float_info(dtype)
        big, small = float(info.max), float(info.smallest_normal)
        sizes = [0.0, 0.0, 1.0, 1 + float(info.eps), 95.0, 800.0]
        sizes += [big, big**0.5 * 2, small, small / 4]
        return np.array([*sizes, *(-n for n in sizes)]).astype(dtype)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    edges = [low, low + 1, -1, 0, 1, 128, 257, -129, high - 1, high]
    edges += [2**16 + 1, 2**24, 2**24 + 1, 2**53, 2**53 + 1]  # where floats stop counting
    return np.array([n for n in (*edges, low, high) if low <= n <= high], dtype)


def _extreme(rng: Rng, kind: TensorType, constants: Sequence[float]) -> Array:
    """Each limit comes up before any does again, so that a small array lacks few."""
    limits = _limits(kind.dtype)
    order = rng.random((kind.size // len(limits) + 1, len(limits))).argsort()
    return np.asarray(limits[order.ravel()[: kind.size]].reshape(kind.shape))


def _ties(rng: Rng, kind: TensorType, constants: Sequence[float]) -> Array:
    """Few distinct numbers. A zero and the graph's constants come early among them."""
    pool = np.array([-2, -1, -0.0, 0.0, 1, 2, 0.5, -1.5, 2.5, *constants, *(-n for n in constants)])
    flat = _any_of(rng, _any_of(rng, pool, max(2, min(kind.size // 4, 8))), kind.size)
    musts = rng.permutation([0.0, *(constants or [1.0])])[: kind.size]
    flat[rng.permutation(min(kind.size, 2 + len(musts) + kind.size // 16))[: len(musts)]] = musts
    return flat.reshape(kind.shape).astype(np.float64 if is_float(kind.dtype) else np.int64)


def _sparse(*specials: float) -> Style:
    """Ordinary data with a few special values, so that they mask little. One comes early."""

    def style(rng: Rng, kind: TensorType, constants: Sequence[float]) -> Array:
        if not is_float(kind.dtype) or not kind.size:
            return STYLES["extreme"](rng, kind, constants)
        flat = _ordinary(rng, kind).reshape(-1)
        chosen = flat[rng.integers(min(kind.size, 4)) :: (7, 13, 31)[rng.integers(3)]]
        chosen[...] = _any_of(rng, specials, len(chosen))
        return flat.reshape(kind.shape)

    return style


def _borderline(rng: Rng, kind: TensorType, constants: Sequence[float]) -> Array:
    """Numbers next to where something rounds: to a whole number, or to a narrower float."""
    if not is_float(kind.dtype):
        powers = np.left_shift(1, rng.integers(0, min(8 * kind.dtype.itemsize, 63), kind.shape))
        return np.asarray((powers + rng.integers(-1, 2, kind.shape)) * _any_of(rng, [-1, 1], ()))
    ties = [1 + odd * 2.0**-bits for bits in (8, 11, 24) for odd in (1, 3)]
    edges = _any_of(rng, [0.5, 0.5, 1.0, 1.5, 2.5, 2.0**23, 65520.0, *ties], kind.shape)
    nudge = _any_of(rng, [-0.5, 0.0, 1.0], kind.shape) * float(float_info(kind.dtype).eps)
    limit = float(float_info(kind.dtype).max)
    return np.asarray(np.fmin(edges * (1 + nudge), limit) * _any_of(rng, [-1, 1], kind.shape))


def _offset(rng: Rng, kind: TensorType, constants: Sequence[float]) -> Array:
    """Far from zero and close together, so that differences cancel and sums grow."""
    reach = 100 if kind.dtype.itemsize == 1 else 20_000 if kind.dtype.itemsize == 2 else 1000
    return np.asarray(_ordinary(rng, kind) + reach * (kind.dtype != BOOL))


def _among(*pool: float) -> Style:
    return lambda rng, kind, constants: _any_of(rng, pool, kind.shape)


STYLES: dict[str, Style] = {
    "ordinary": _ordinary,
    "all negative": _scaled(0.2, 8, -1),
    "all positive": _scaled(0.2, 8, 1),
    "tied": _ties,
    "fractions": _scaled(0.01, 1),
    "signed zeros": _among(0.0, -0.0),
    "large": _scaled(20, 2000),
    "huge": _scaled(1e4, 1e38),
    "tiny": _scaled(1e-38, 1e-4),
    "next to where they round": _borderline,
    "close together, far from zero": _offset,
    "extreme": _extreme,
    "infinite": _sparse(math.inf, -math.inf),
    "NaN": _sparse(math.nan),
}
_ALWAYS, _NOT_FINITE = ("ordinary", "tied", "extreme"), ("infinite", "NaN")
# The lengths that are drawn. The last is a prime, so that rows differ where it is repeated.
DRAWN_SIZES = (12, 96, 1009)
DRAWS = 7  # of each style, which neighbours take in turn


def drawn(style: str, rng: Rng, kind: TensorType, constants: Sequence[float] = ()) -> Array:
    if is_complex(kind.dtype):
        parts = TensorType(part_dtype(kind.dtype), (*kind.shape, 2))
        return drawn(style, rng, parts, constants).view(kind.dtype).reshape(kind.shape)
    with np.errstate(all="ignore"):
        return np.array(STYLES[style](rng, kind, constants).astype(kind.dtype), order="C")


class Data:
    """Draws feeds. Most neighbours have the same input types, so draws are kept and shared."""

    def __init__(self, rng: Rng, given: Mapping[str, Array], *, finite: bool) -> None:
        self.rng, self.given = rng, given
        self.styles = [name for name in STYLES if not (finite and name in _NOT_FINITE)]
        self.in_turn = [name for name in self.styles if name not in _ALWAYS]
        self._drawn: dict[object, Array] = {}
        self._turn = 0

    def thorough(self, graph: Graph) -> Datasets:
        """Every style: on all inputs, and on each alone. Small inputs are drawn more often."""
        smallest = min((value.size for value in graph.inputs), default=64)
        for draw in range(max(1, min(4, 16 // max(smallest, 1)))):
            for style in self._styles_for(graph):
                yield (
                    _describe(style) or "the inputs have other values",
                    self.feeds(graph, style, draw),
                )
        plain = self.feeds(graph, "ordinary")
        for i, value in enumerate(graph.inputs[:3] if len(graph.inputs) > 1 else ()):
            for style in self.in_turn:
                special = self.feeds(graph, style)[i]
                what = f"the elements of %{graph.names[value]} are {style}"
                yield what, [*plain[:i], special, *plain[i + 1 :]]

    def quick(self, graph: Graph) -> Datasets:
        """A few styles, and different ones from one neighbour to the next."""
        self._turn += 1
        tiny = all(value.size < 4 for value in graph.inputs)
        count = 6 if tiny else 3
        turns = [
            self.in_turn[(self._turn * 2 + i * 3 + i // 3) % len(self.in_turn)]
            for i in range(count)
        ]
        turns = [style for style in turns if style in self._styles_for(graph)]
        for style in (*_ALWAYS, *turns) if graph.inputs else _ALWAYS[:1]:
            yield _describe(style), self.feeds(graph, style, self._turn % DRAWS)
        for draw in (DRAWS, DRAWS + 1) if tiny and graph.inputs else ():
            yield _describe("tied"), self.feeds(graph, "tied", draw)

    def _styles_for(self, graph: Graph) -> list[str]:
        floats = any(is_inexact(value.dtype) for value in graph.inputs)
        return [style for style in self.styles if floats or style not in _NOT_FINITE]

    def like(self, graph: Graph, feeds: Sequence[Array], descriptions: Sequence[str]) -> Datasets:
        """Ordinary data, then data in the styles that were so described, then the same feeds."""
        for style in self.styles:
            if _describe(style) in ("", *descriptions):
                yield from ((_describe(style), self.feeds(graph, style, draw)) for draw in (0, 1))
        if [(x.dtype, x.shape) for x in feeds] == [value.type for value in graph.inputs]:
            yield " and ".join(descriptions), list(feeds)

    def feeds(self, graph: Graph, style: str, draw: int = 0) -> list[Array]:
        constants = numbers_in(graph)[:8] if style == "tied" else ()
        feeds: list[Array] = []
        for position, value in enumerate(graph.inputs):
            # A tiny array is drawn as it is. Another is cut from a longer draw, or repeats it.
            length = next((n for n in DRAWN_SIZES if n >= value.size), DRAWN_SIZES[-1])
            kind = TensorType(value.dtype, (value.size if value.size < 4 else length,))
            echoes = style == "extreme" and position == 1 and value.type == graph.inputs[0].type
            if (key := (style, draw + position, kind, constants, echoes)) not in self._drawn:
                self._drawn[key] = drawn(style, self.rng, kind, constants)
                if echoes:
                    _echo(self.rng, self._drawn[key], self._drawn[style, draw, kind, (), False])
                self._drawn[key].flags.writeable = False
            array = self._drawn[key]
            array = (
                array[: value.size] if array.size >= value.size else np.resize(array, value.size)
            )
            feeds.append(array.reshape(value.shape))
        return feeds

    def tamed(self, graph: Graph, feeds: Sequence[Array]) -> Iterator[list[Array]]:
        """Data more like the author's, for ops that refuse some: an index out of range, say."""
        own = [
            refitted(self.given.get(graph.names[value], np.ones(1)), value.type)
            for value in graph.inputs
        ]
        yield [new if new.dtype.kind not in "iu" else np.asarray(new % 3) for new in feeds]
        yield [new if is_inexact(new.dtype) else old for new, old in zip(feeds, own)]
        yield [new if is_inexact(new.dtype) else np.zeros_like(new) for new in feeds]
        yield own


def _echo(rng: Rng, array: Array, first: Array) -> None:
    """Puts every other element next to the first input's, where comparisons are closest."""
    near = first.reshape(-1)[: array.size : 2]
    if is_inexact(array.dtype):
        near = np.where(rng.random(near.shape) < 0.5, near, -near)
    array.reshape(-1)[::2] = near if is_inexact(array.dtype) else near ^ True


def _describe(style: str) -> str:
    return "" if style == "ordinary" else f"the inputs are {style}"


def constants_in(graph: Graph) -> list[Array]:
    """Its literals, constants and attributes that are floats."""
    found: list[Any] = [x for node in graph.nodes for x in node.inputs if not isinstance(x, Value)]
    items = (item for node in graph.nodes for item in node.attrs.values())
    found += [item for item in items if isinstance(item, float | np.ndarray)]
    return [np.asarray(float(x) if type(x) is int else x) for x in found]


def numbers_in(graph: Graph) -> tuple[float, ...]:
    """The graph's own numbers: thresholds show only on data that hits them."""
    numbers = (float(n) for x in constants_in(graph) if x.size == 1 for n in as_parts(x).flat)
    return tuple(dict.fromkeys(n for n in numbers if not math.isnan(n)))
