"""Making a changed draft fit together again.

Only the ops' type rules say what fits. So a repair is a guess (another shape for the leaves of the
op that no longer fits, or other attributes for it), and it is kept if more of the draft builds.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import accumulate, islice
from operator import mul
from typing import Any

import numpy as np

from opgauge.compiler.ir import Shape, TensorType
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.candidates import Dice, replaced
from opgauge.harness.programs.draft import Attempt, Draft, Step, types_of
from opgauge.harness.programs.settings import (
    Setting,
    leaf_type,
    operand_shapes,
    retyped,
    settings,
    settings_of,
    with_setting,
)

AXIS_KINDS = ("axis", "axes", "axis list")
# By these names, an op's operands are positions in its first one.
INDEX_OPERANDS = {"indices", "positions", "start", "ids"}
GUESSES_PER_OP = 16
# Each guess builds the draft anew, so repairs all through a long graph would take quadratic time.
MAX_REPAIRS = 12


def repaired(draft: Draft, *, may_equalise: bool = True) -> Attempt | None:
    """The draft, built. If nothing smaller helps, all its sizes are made equal."""
    attempt, repairs = draft.attempt(), 0
    while attempt.graph is None:
        guesses = (guess.attempt() for guess in islice(_guesses(attempt), GUESSES_PER_OP))
        better = next((each for each in guesses if each.reached > attempt.reached), None)
        if better is None or (repairs := repairs + 1) > MAX_REPAIRS:
            sizes = [n for n in all_sizes(draft) if n > 1]
            if not may_equalise or len(sizes) < 2:
                return None
            equal = resized(draft, dict.fromkeys(sizes, min(sizes)))
            return repaired(equal, may_equalise=False)
        attempt = better
    return _with_indices_in_range(attempt)


@cache
def _takes_indices(op: str) -> bool:
    return any(role in INDEX_OPERANDS for role in OPS[op].operands)


def _with_indices_in_range(attempt: Attempt) -> Attempt:
    """No type rule sees that constant indices point past an axis that has shrunk."""
    draft = attempt.draft
    for step in (x for x in draft.work if _takes_indices(x.op) and x.reads):
        for role, name in zip(step.definition.operands, step.operands):
            source = draft.producers.get(str(name)) if role in INDEX_OPERANDS else None
            if source and source.op == "constant" and (old := draft.types.get(step.reads[0])):
                pairs = zip(old.shape, attempt.values[step.reads[0]].shape)
                size = min((new for before, new in pairs if 0 < new < before), default=0)
                if size and (indices := source.attrs["value"]).max(initial=0) >= size:
                    draft = draft.with_attrs(source, value=np.asarray(indices % size))
    return attempt if draft is attempt.draft else draft.attempt()


def indexed_size(draft: Draft, name: str) -> int | None:
    """If a value is read as positions, the size of the axis that they are in, or of the least."""
    for step in draft.work:
        roles = {x: role for role, x in zip(step.definition.operands, step.operands)}
        if roles.get(name) in INDEX_OPERANDS and (shape := operand_shapes(draft, step)[0]):
            axis = step.attrs.get("axis")
            return shape[axis % len(shape)] if isinstance(axis, int) else min(shape)
    return None


def all_sizes(draft: Draft) -> list[int]:
    """The distinct sizes that can be chosen freely, last axes first."""
    shapes = [leaf_type(draft, name).shape for name in draft.leaves]
    shapes += [
        setting.value
        for setting in settings(draft, "shape")
        if setting.value and _grows(draft, setting)
    ]
    return list({n: None for shape in shapes for n in reversed(shape) if n >= 0})


def _grows(draft: Draft, setting: Setting) -> bool:
    """Whether a shape attribute brings in new sizes, as a broadcast's does and a reshape's not."""
    result = draft.types.get(setting.step.name)
    return result is not None and result.size > math.prod(operand_shapes(draft, setting.step)[0])


def resized(draft: Draft, sizes: Mapping[int, int]) -> Draft:
    """Every leaf and shape attribute, with each size replaced as `sizes` says."""
    for setting in settings(draft, "shape"):
        if setting.step.operands and setting.value and not sizes.keys().isdisjoint(setting.value):
            draft = with_setting(draft, setting, _mapped(setting.value, sizes))
    types = {name: leaf_type(draft, name) for name in draft.leaves}
    changed = {n: t for n, t in types.items() if not sizes.keys().isdisjoint(t.shape)}
    return retyped(
        draft, {n: t._replace(shape=_mapped(t.shape, sizes)) for n, t in changed.items()}
    )


def _mapped(shape: Shape, sizes: Mapping[int, int]) -> Shape:
    return tuple(sizes.get(n, n) for n in shape)


def _guesses(attempt: Attempt) -> Iterator[Draft]:
    draft = attempt.draft
    step = draft.steps[attempt.reached]
    pairs = {x: (draft.types.get(x), attempt.values[x].type) for x in step.reads}
    yield from _with_results(attempt, step)
    changed = {x: (old, new) for x, (old, new) in pairs.items() if old and old != new}
    if step.reads and step.reads[0] in changed:
        old, new = changed[step.reads[0]]
        if old.shape != new.shape:
            yield from _adapted_attributes(draft, step, old.shape, new.shape)
    # What a changed operand was computed from must stay, or the repair would undo the change.
    others = [x for x in pairs if x not in changed]
    groups = [others] * (len(others) > 1) + [[x] for x in others]
    for group in groups:
        above = draft.upstream(group)
        types = {x: leaf_type(draft, x) for x in draft.leaves if x in above}
        types = {x: kind for x, kind in types.items() if kind == draft.types.get(x)}
        tried = [types]
        for guess in _followed(types, list(changed.values())):
            if guess not in tried:
                tried.append(guess)
                yield retyped(draft, {x: t for x, t in guess.items() if t != types[x]})
    if changed:
        yield from _redrawn(draft, step, [new.shape for _, new in pairs.values()])
    else:
        yield from _with_multiples(draft, step)
        for name in (name for name in step.reads[1:2] if name in draft.leaves):
            kind = leaf_type(draft, name)  # what is stored in a slice fits any if it broadcasts
            yield retyped(draft, {name: kind._replace(shape=(1,) * len(kind.shape))})


def _with_results(attempt: Attempt, step: Step) -> Iterator[Draft]:
    """An op that now has more results returns them. The readers of lost ones read its last."""
    operands = [attempt.values[x] if isinstance(x, str) else x for x in step.operands]
    draft, old = attempt.draft, step.results
    if 0 < (count := len(types_of(step, operands))) <= 16:
        new = tuple(draft.fresh(f"{step.name}_{i}") for i in range(len(old), count))
        lost = dict.fromkeys(old[count:], old[:count][-1])
        outputs = (*(lost.get(x, x) for x in draft.outputs), *new)
        draft = draft.with_step(step, step.replace(results=(*old[:count], *new)))
        yield draft.replace(steps=tuple(x.renamed(lost) for x in draft.steps), outputs=outputs)


def _redrawn(draft: Draft, step: Step, shapes: list[Shape]) -> Iterator[Draft]:
    """Any other values for what refers to an operand's axes. The same draft gets the same ones."""
    dice, kinds = Dice(0), (*AXIS_KINDS, "permutation", "shape")
    own = [each for each in settings_of(draft, step) if each.kind.name in kinds]
    for setting in own * 2:
        yield with_setting(
            draft, setting, setting.kind.candidate(dice, None, shapes) if shapes[0] else None
        )


def _with_multiples(draft: Draft, step: Step) -> Iterator[Draft]:
    """A count, such as that of a convolution's groups, may have to divide some sizes."""
    counts = [
        k.value for k in settings_of(draft, step) if k.kind.name == "integer" and k.value in (2, 3)
    ]
    if not counts or not step.reads or step.reads[0] not in draft.types:
        return

    def grown(draft: Draft, name: str, axis: int, factor: float = counts[0]) -> Draft:
        shape = draft.types[name].shape if name in draft.types else ()
        new = tuple(round(n * factor) if i == axis else n for i, n in enumerate(shape))
        above = {x: leaf_type(draft, x) for x in draft.leaves if x in draft.upstream([name])}
        return retyped(
            draft, {x: t._replace(shape=new) for x, t in above.items() if t.shape == shape}
        )

    axes = range(len(draft.types[step.reads[0]].shape))
    # The first operand stays if it can, since what the pass matches often leads to it.
    yield from (grown(draft, name, i, 1 / counts[0]) for name in step.reads[1:2] for i in axes)
    for axis in axes:
        first = grown(draft, step.reads[0], axis)
        yield from (first, *(grown(first, name, 0) for name in step.reads[1:2]))


def _followed(
    types: dict[str, TensorType], changes: list[tuple[TensorType, TensorType]]
) -> Iterator[dict[str, TensorType]]:
    """Ways for some leaves to follow what happened to another operand of the same op."""

    def shaped(function: Callable[[Shape], Shape]) -> dict[str, TensorType]:
        return {x: kind._replace(shape=function(kind.shape)) for x, kind in types.items()}

    for old, new in changes:
        if old.dtype != new.dtype:
            pairs = types.items()
            yield {x: t._replace(dtype=new.dtype) if t.dtype == old.dtype else t for x, t in pairs}
        if old.shape == new.shape:
            continue
        yield shaped(partial(_aligned, old=old.shape, new=new.shape))
        moves = {a: b for a, b in zip(old.shape[::-1], new.shape[::-1]) if a != b}
        rank = max((len(kind.shape) for kind in types.values()), default=0)
        for axis in range(1, rank + 1):
            yield shaped(partial(_moved, axis=-axis, moves=moves))
        yield shaped(partial(_mapped, sizes=moves))
        yield shaped(partial(_reranked, old=old.shape, new=new.shape))
    yield shaped(lambda shape: (*shape[:-2], *shape[-2:][::-1]))


def _aligned(shape: Shape, old: Shape, new: Shape) -> Shape:
    if shape == old:
        return new
    sizes = list(shape)
    for i in range(1, min(map(len, (shape, old, new))) + 1):
        if shape[-i] == old[-i]:
            sizes[-i] = new[-i]
    return tuple(sizes)


def _moved(shape: Shape, axis: int, moves: Mapping[int, int]) -> Shape:
    sizes = list(shape)
    if len(sizes) >= -axis:
        sizes[axis] = moves.get(sizes[axis], sizes[axis])
    return tuple(sizes)


def _reranked(shape: Shape, old: Shape, new: Shape) -> Shape:
    extra = len(new) - len(old)
    if len(shape) != len(old):
        return shape
    return (*new[:extra], *shape) if extra >= 0 else shape[-extra:]


def _adapted_attributes(draft: Draft, step: Step, old: Shape, new: Shape) -> Iterator[Draft]:
    own = list(settings_of(draft, step))
    if len(old) != len(new):
        for setting in own:
            value = _for_rank(setting, len(old), len(new))
            if value != setting.value:
                draft = with_setting(draft, setting, value)
        yield draft
    for setting in own:
        if setting.kind.name == "shape" and setting.value is not None:
            for shape in dict.fromkeys(_shapes_for(setting.value, old, new)):
                yield with_setting(draft, setting, shape)


def _for_rank(setting: Setting, old: int, new: int) -> Any:
    """An attribute after leading axes came or went."""
    value, extra = setting.value, new - old
    if value is None:
        return None
    if setting.kind.name == "permutation":
        return (*range(extra), *(axis + extra for axis in value if axis + extra >= 0))
    if setting.kind.name in AXIS_KINDS:
        axes = value if isinstance(value, tuple) else (value,)
        moved = (max(axis + extra, 0) if axis >= 0 else max(axis, -new) for axis in axes)
        return tuple(dict.fromkeys(moved)) if isinstance(value, tuple) else next(moved)
    if (
        setting.kind.name in ("bounds", "integers")
        and isinstance(value, tuple)
        and len(value) == old > 0
    ):
        return value[:1] * extra + value[max(-extra, 0) :]
    return value


def regrouped(shape: Shape, old: Shape, new: Shape) -> Shape | None:
    """What merges and splits the axes of `new`, as `shape` does those of `old`."""
    if len(old) != len(new) or not 0 < math.prod(old) == math.prod(shape) or 0 in new:
        return None
    result, left, start = list[int](), list(shape), 0
    for end in range(1, len(old) + 1):
        sizes = list(accumulate(left, mul))
        if (whole := math.prod(old[start:end])) > 1 and whole in sizes:
            count = sizes.index(whole) + 1
            group, left = left[:count], left[count:]
            size, start = math.prod(new[start:end]), end
            at = next(i for i, n in enumerate(group) if n > 1)  # this one takes up the change
            others = whole // group[at]
            group = group if size % others == 0 else [1] * count
            result += replaced(group, at, size // others if size % others == 0 else size)
    return (*result, *left) if math.prod(result) == math.prod(new) else None


def _shapes_for(shape: Shape, old: Shape, new: Shape) -> Iterator[Shape]:
    """Guesses at a target shape, after its operand's shape changed from `old` to `new`."""
    moves = {a: b for a, b in zip(old[::-1], new[::-1]) if a != b}
    yield _aligned(shape, old, new)
    yield _mapped(shape, moves)
    yield regrouped(shape, old, new) or shape
    if len(new) > len(old):
        yield (*new[: len(new) - len(old)], *shape)
    size = math.prod(new)
    for base in (_mapped(shape, moves), shape):
        # The largest size is the likeliest to be a product of others.
        for i in sorted(range(len(base)), key=lambda i: -shape[i]):
            rest = math.prod(base[:i] + base[i + 1 :])
            if rest > 0 and size % rest == 0:
                yield (*base[:i], size // rest, *base[i + 1 :])
    spare = len(shape) - len(new)
    yield (1,) * spare + new if spare >= 0 else (math.prod(new[: 1 - spare]), *new[1 - spare :])
