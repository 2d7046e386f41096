"""Variations in the shapes and dtypes of inputs and constants."""

import math
import random
from collections.abc import Callable
from itertools import cycle

from opgauge.compiler.ir import DType, Shape, TensorType
from opgauge.compiler.ir.types import DTYPES
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.knobs import AXIS_KINDS, knobs, retyped, settings, turned
from opgauge.harness.programs.registry import Changes, interleaved, variation
from opgauge.harness.programs.repair import all_sizes, resized

# Those that differ most from float32 and from each other come first.
_ORDER = ("int32", "float16", "float32", "float64", "uint8", "bool", "int8", "int64", "bfloat16")
_DTYPES = [DTYPES[name] for name in dict.fromkeys([*_ORDER, *DTYPES])]
# Vectors hold 8 or 16 float32 elements.
_SIZES = (1, 0, 2, 17, 7, 3, 16, 9, 15)
# Past a block, a byte's range, and the whole numbers of float16. A leaf gets at most the last.
_LONG_SIZES, _LONG_LEAF = (263, 2053), 10_000
_SHUFFLES = 60


def _leaves(draft: Draft) -> dict[str, TensorType]:
    return {name: draft.types[name] for name in draft.leaves}


def _with_shapes(draft: Draft, shapes: dict[str, Shape]) -> Draft:
    return retyped(draft, {x: draft.types[x]._replace(shape=shape) for x, shape in shapes.items()})


def _counted_from_the_end(draft: Draft) -> Draft:
    """Each axis attribute keeps meaning the same axis when leading ones come or go."""
    changed = draft
    for knob in knobs(draft, *AXIS_KINDS):
        rank = len(knob.shape_in(draft))
        if isinstance(knob.value, tuple):
            changed = turned(changed, knob, tuple(a - rank if a >= 0 else a for a in knob.value))
        elif knob.value is not None and knob.value >= 0:
            changed = turned(changed, knob, knob.value - rank)
    return changed


@variation("shapes", weight=2, opens=["attribute_values", "constant_forms", "swapped"])
def equal_sizes(draft: Draft) -> Changes:
    """On square operands a wrong axis or order raises no error, and only changes the values."""
    sizes = all_sizes(draft)
    yield "all sizes are 3", resized(draft, dict.fromkeys(sizes, 3))
    yield "all sizes but 1 are 4", resized(draft, {n: 4 for n in sizes if n != 1})


@variation("shapes", weight=1)
def different_sizes(draft: Draft) -> Changes:
    for name, kind in _leaves(draft).items():
        shape = tuple(n for n, _ in zip(cycle((2, 3, 5, 4)), kind.shape))
        yield f"%{name} has shape {list(shape)}", _with_shapes(draft, {name: shape})


@variation("shapes", weight=2, opens=["attribute_values", "many_attributes"])
def higher_rank(draft: Draft) -> Changes:
    leaves = _leaves(draft)
    rank = max((len(kind.shape) for kind in draft.inputs.values()), default=0)
    top = [name for name, kind in draft.inputs.items() if len(kind.shape) == rank]
    square = resized(draft, dict.fromkeys(all_sizes(draft), 2))
    for count in (1, 2) if rank < 3 else (1,):
        what = f"the inputs have {count} more leading ax{'i' if count == 1 else 'e'}s"
        cubes = dict.fromkeys(top, (2,) * (rank + count))
        yield f"{what}, and all sizes are 2", _with_shapes(_counted_from_the_end(square), cubes)
        shapes = {name: (*(2, 3)[:count], *leaves[name].shape) for name in top}
        yield what, _with_shapes(draft, shapes)
    for size in (2, 1):
        for name, kind in leaves.items():
            shapes = {name: (size, *kind.shape)}
            changed = _with_shapes(_counted_from_the_end(draft), shapes)
            yield f"%{name} has shape {list(shapes[name])}", changed


@variation("shapes", weight=1)
def lower_rank(draft: Draft) -> Changes:
    shapes = {name: kind.shape for name, kind in _leaves(draft).items() if kind.shape}
    rank = max(map(len, shapes.values()), default=0)
    for drop in range(1, rank + 1):
        fewer = {x: shape[drop:] for x, shape in shapes.items() if len(shape) == rank}
        yield f"the inputs have rank {rank - drop}", _with_shapes(draft, fewer)
        for name, shape in shapes.items():
            yield (
                f"%{name} has shape {list(shape[drop:])}",
                _with_shapes(draft, {name: shape[drop:]}),
            )


@variation("shapes", weight=3)
def special_sizes(draft: Draft) -> Changes:
    def with_size(size: int) -> Changes:
        for old in all_sizes(draft):
            yield f"every size {old} is {size}", resized(draft, {old: size})
        yield from each_axis(draft, lambda _: size) if size < 3 else ()

    rarer = (change for changes in zip(*map(with_size, _SIZES[2:])) for change in changes)
    return interleaved([with_size(1), with_size(0), rarer])


def each_axis(draft: Draft, resize: Callable[[int], int]) -> Changes:
    """One axis of one leaf has another size, while those that were as long keep theirs."""
    for name, kind in _leaves(draft).items():
        for axis, size in reversed(list(enumerate(kind.shape))):
            shape = (*kind.shape[:axis], resize(size), *kind.shape[axis + 1 :])
            yield f"%{name} has shape {list(shape)}", _with_shapes(draft, {name: shape})


def along_other_axes(draft: Draft) -> Changes:
    """A vector, such as a bias, lies along another axis of operands whose sizes are all equal."""
    leaves = _leaves(draft)
    rank = max((len(kind.shape) for kind in leaves.values()), default=0)
    square = resized(draft, dict.fromkeys(all_sizes(draft), 3))
    for name in (name for name, kind in leaves.items() if len(kind.shape) == 1):
        for shape in ((3, *[1] * ones) for ones in range(1, rank)):
            what = f"all sizes are 3, and %{name} has shape {list(shape)}"
            yield what, _with_shapes(square, {name: shape})


def shuffled_sizes(draft: Draft) -> Changes:
    """Small sizes of every parity at once. Axes of size 1 have little in common, so go alone."""
    rng, sizes = random.Random(0), [n for n in all_sizes(draft) if n > 1]
    for _ in range(_SHUFFLES):
        new = {n: rng.choice((n, n, n - 1, n + 1, 2, 3, 5)) for n in sizes}
        shapes = {
            name: tuple(new.get(n) or rng.choice((n, n, 2)) for n in kind.shape)
            for name, kind in _leaves(draft).items()
        }
        what = ", ".join(f"%{name} has shape {list(shape)}" for name, shape in shapes.items())
        yield what, _with_shapes(resized(draft, new), shapes)


@variation("shapes", weight=1)
def long_sizes(draft: Draft) -> Changes:
    shapes = [kind.shape for kind in _leaves(draft).values()]
    for size in _LONG_SIZES:
        for old in all_sizes(draft)[:3]:
            if all(math.prod(size if n == old else n for n in x) <= _LONG_LEAF for x in shapes):
                yield f"every size {old} is {size}", resized(draft, {old: size})


@variation("dtypes", weight=3, opens=["constant_values", "cast_dtypes", "many_constants"])
def input_dtypes(draft: Draft) -> Changes:
    leaves, casts = _leaves(draft), [knob for knob in knobs(draft, "dtype") if knob.step.operands]

    def replacing(old: DType) -> Changes:
        for new in (dtype for dtype in _DTYPES if dtype != old):
            types = {x: t._replace(dtype=new) for x, t in leaves.items() if t.dtype == old}
            changed = everywhere = retyped(draft, types)
            for knob in casts:
                if knob.value is not None and knob.value == old:
                    everywhere = turned(everywhere, knob, new)
            if everywhere is not changed:
                yield f"every {old} is {new}", everywhere
            yield f"the {old} inputs are {new}", changed

    return interleaved(map(replacing, dict.fromkeys(kind.dtype for kind in leaves.values())))


@variation("dtypes", weight=1)
def mixed_dtypes(draft: Draft) -> Changes:
    leaves = _leaves(draft)
    for dtype in _DTYPES if len(leaves) > 1 else ():
        for name, kind in leaves.items():
            yield f"%{name} is {dtype}", retyped(draft, {name: kind._replace(dtype=dtype)})


@variation("dtypes", weight=3, opens=["cast_dtypes", "input_dtypes"])
def cast_dtypes(draft: Draft) -> Changes:
    found = [knob for knob in knobs(draft, "dtype") if knob.step.operands]
    return interleaved(settings(draft, knob, _DTYPES, found) for knob in found)
