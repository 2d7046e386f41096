"""Where attributes, numbers and types can be redrawn, and the drawing of them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, DType, Shape, TensorType
from opgauge.compiler.ir.types import COMPLEX_DTYPES, DTYPES, as_dtype, float_info, is_inexact
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import candidates
from opgauge.compiler.ops.attrs import REQUIRED
from opgauge.compiler.ops.candidates import Dice, replaced
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Edit, Place, Redraw, Retype
from opgauge.harness.programs.repair import all_sizes, indexed_size, regrouped
from opgauge.harness.programs.settings import (
    LEFT_OUT,
    Setting,
    operand_shapes,
    refitted,
    setting_at,
    settings,
    settings_of,
    show,
    with_setting,
)
from opgauge.harness.programs.values import STYLES, drawn

MAX_RANK = 5
# How often all the attributes of an op are drawn, in search of a result of the same type.
TRIES_TOGETHER = 30
_KINDS = {"number": "constants", "array": "constants", "dtype": "dtypes"}


def attributes(draft: Draft) -> Iterator[Place]:
    for step in draft.steps:
        own = [x for x in settings_of(draft, step) if x.kind.name not in _KINDS]
        yield from _places(draft, own)
        if len(own) > 1:
            yield Place((step.name, "together"), partial(_together, step.name), holds_value=True)


def constants(draft: Draft) -> Iterator[Place]:
    yield from _places(draft, settings(draft, "number", "array"))
    if len(settings(draft, "array")) > 1:
        yield Place("arrays", _all_arrays)
    if len(settings(draft, "number")) > 1:
        yield Place("numbers", _all_numbers, holds_value=True)


def dtypes(draft: Draft) -> Iterator[Place]:
    yield Place("dtypes", _every_dtype, holds_value=True)
    yield from _places(draft, [x for x in settings(draft, "dtype") if x.step.operands])
    for name in draft.leaves if len(draft.leaves) > 1 else ():
        yield Place((name, "dtype"), partial(_one_dtype, name))
    for each in settings(draft, "number"):
        if each.is_literal:
            yield Place((each.step.name, each.key, "type"), partial(_literal_type, each))


def shapes(draft: Draft) -> Iterator[Place]:
    yield from (Place("size", _one_size), Place("sizes", _all_sizes), Place("rank", _rank))
    yield Place("known size", _known_size)
    for name in draft.leaves:
        yield Place((name, "shape"), partial(_one_shape, name), holds_value=True)


def _places(draft: Draft, chosen: Sequence[Setting]) -> Iterator[Place]:
    """A pass may compare two settings, so equal ones change alone and together."""
    for each in chosen:
        name, key = each.step.name, each.key
        yield Place((name, key), partial(_redraw, name, key, False), holds_value=True)
        first, *others = _equals(draft, each)
        if others and (first.step.name, first.key) == (name, key):
            yield Place((name, key, "equal"), partial(_redraw, name, key, True), holds_value=True)


def _equals(draft: Draft, setting: Setting) -> list[Setting]:
    """Those with its value. A flag or a default goes only with those of the same name."""
    is_common, value = setting.value is None or setting.kind.choices, exact_key(setting.value)
    alike = (x for x in settings(draft, setting.kind.name) if x.key == setting.key or not is_common)
    return [x for x in alike if exact_key(x.value) == value]


def _redraw(name: str, key: str | int, together: bool, draft: Draft, dice: Dice) -> Edit | None:
    if (setting := setting_at(draft, name, key)) is None:
        return None
    value = _candidate(setting, draft, dice)
    if exact_key(setting.value) == exact_key(value):
        return None
    group = _equals(draft, setting) if together else [setting]
    if len(group) > 2 and dice.chance(0.5):
        group = [x for x in group if x.key == key]
    what = f"{setting} {'and its equal copies are' if len(group) > 1 else 'is'} {show(value)}"
    values = tuple((x.step.name, x.key, value) for x in group)
    return Redraw(_KINDS.get(setting.kind.name, "attributes"), what, values)


def _candidate(setting: Setting, draft: Draft, dice: Dice) -> Any:
    step, key, kind, old = setting
    if isinstance(old, np.ndarray):
        new, size = other_array(dice, old), indexed_size(draft, step.name)
        if size and old.dtype.kind == "i":  # an index out of range leaves nothing to compare
            return np.asarray((new.astype(np.int64) + size) % (2 * size) - size).astype(old.dtype)
        return new
    if isinstance(key, str):
        optional = any(x.name == key and x.default is not REQUIRED for x in step.definition.attrs)
    else:
        optional = not setting.is_literal and key == len(step.operands) - 1
    if optional and old is not None and dice.chance(0.1):
        return LEFT_OUT
    if kind.name == "dtype":
        return other_dtype(dice)
    if isinstance(old, np.generic):
        return filled(candidates.number(dice, old.item()), TensorType(old.dtype, ()))[()]
    return kind.candidate(dice, old, operand_shapes(draft, step))


def _together(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """Attributes that make up for each other, as a start and a stop do, or padding and dilation."""
    step, found = draft.producers.get(name), None
    own = [x for x in settings_of(draft, step) if x.kind.name not in _KINDS] if step else []
    own = [x for x in own if x.value is not None or not isinstance(x.key, str)] or own
    old = draft.node_of(name)
    for _ in range(dice.deal((2, TRIES_TOGETHER, TRIES_TOGETHER)) if len(own) > 1 else 0):
        chosen = dice.sample(own, min(len(own), dice.randint(2, 3)))
        new, changed = [(x, _candidate(x, draft, dice)) for x in chosen], draft
        for setting, value in new:
            changed = with_setting(changed, setting, value)
        node = changed.node_of(name)
        if old and node and exact_key(node.attrs) != exact_key(old.attrs) and node.output.size:
            found = new
            if node.output.type == old.output.type:
                break
    return _several("attributes", found) if found else None


def _all_arrays(draft: Draft, dice: Dice) -> Edit | None:
    return in_style(dice.deal([*STYLES]), dice.getrandbits(32), draft)


def in_style(style: str, seed: int, draft: Draft) -> Edit | None:
    """The same special numbers at the same places in every constant, as inputs have them."""
    arrays = [x.step for x in settings(draft, "array") if x.step.op == "constant"]
    values = tuple(
        (x.name, "value", drawn(style, np.random.default_rng(seed), draft.types[x.name]))
        for x in arrays
        if not indexed_size(draft, x.name)
    )
    return Redraw("constants", f"the constants are {style}", values) if values else None


def _all_numbers(draft: Draft, dice: Dice) -> Edit | None:
    """Small whole numbers are the likeliest to be multiples of each other, or just apart."""
    chosen = [x for x in settings(draft, "number") if x.value is not None and dice.chance(0.6)]
    new = [(x, type(x.value)(dice.randint(0, 9))) for x in chosen]
    return _several("constants", new) if len(new) > 1 else None


def _several(kind: str, new: Sequence[tuple[Setting, Any]]) -> Edit:
    what = " and ".join(f"{x} is {show(value)}" for x, value in new)
    return Redraw(kind, what, tuple((x.step.name, x.key, value) for x, value in new))


def filled(number: complex, kind: TensorType) -> Array:
    whole = not is_inexact(kind.dtype) and abs(number) < 2**63
    return refitted(np.array(int(number.real) if whole else number * 1.0), kind)


def styled(dice: Dice, kind: TensorType, style: str | None = None) -> Array:
    rng = np.random.default_rng(dice.getrandbits(32))
    return drawn(style or dice.deal([*STYLES]), rng, kind)


def other_array(dice: Dice, old: Array) -> Array:
    kind = TensorType(old.dtype, old.shape)
    if not old.size:
        return old

    def number() -> Array:
        return filled(candidates.number(dice, old.flat[0].item()), kind)

    def in_one_place(base: Array, new: Array) -> Array:
        result, at = base.copy(), dice.pick((0, -1, -1, dice.randrange(old.size)))
        result.flat[at] = new.flat[at]
        return result

    def nearly(base: Array) -> Array:
        if not is_inexact(old.dtype):
            return in_one_place(base, base ^ True)
        step = max(8e-6, 4 * float(float_info(old.dtype).eps))
        return in_one_place(base, refitted(np.where(base == 0, 1e-9, base * (1 - step)), kind))

    if old.size == 1:
        return number()
    with np.errstate(all="ignore"):
        if dice.is_close:
            return nearly(old)
        return dice.either(
            number,
            lambda: in_one_place(old, number()),
            lambda: nearly(dice.pick((old, np.full_like(old, old.flat[0])))),
            lambda: styled(dice, kind),
            lambda: styled(dice, kind, dice.pick(("ordinary", "tied"))),
            lambda: -old if is_inexact(old.dtype) else in_one_place(old, ~old),
            lambda: old.ravel()[dice.choices(range(old.size), k=old.size)].reshape(old.shape),
            lambda: refitted(dice.pick((np.flip(old), old.T, np.eye(*old.shape[-2:]))), kind),
        )


def other_dtype(dice: Dice) -> DType:
    """Half of them are floats or the commonest integer, which is where most passes fire, or are
    named by the pass. A pass that never speaks of complex numbers is taken not to be for them."""
    named = [word for word in dice.words if word in DTYPES]
    named += [*COMPLEX_DTYPES] * any("complex" in word for word in dice.words)
    common = [*dict.fromkeys(("float16", "float32", "float64", "int32", *named))]
    return as_dtype(dice.deal(dice.deal((common, [*DTYPES], named or common, [*DTYPES]), "pool")))


def _every_dtype(draft: Draft, dice: Dice) -> Edit | None:
    old, new = draft.types[dice.pick(draft.leaves)].dtype, other_dtype(dice)
    names = [name for name in draft.leaves if draft.types[name].dtype == old]
    casts = [x for x in settings(draft, "dtype") if x.value is not None and x.value == old]
    casts = [x for x in casts if x.step.operands] if dice.chance(0.6) else []
    what = f"every {old} is {new}" if casts else f"the {old} inputs are {new}"
    changes = tuple((name, new) for name in (*names, *(x.step.name for x in casts)))
    return Retype("dtypes", what, dtypes=changes) if new != old else None


def _one_dtype(name: str, draft: Draft, dice: Dice) -> Edit:
    new = other_dtype(dice)
    return Retype("dtypes", f"%{name} is {new}", dtypes=((name, new),))


def _literal_type(old: Setting, draft: Draft, dice: Dice) -> Edit | None:
    if (setting := setting_at(draft, old.step.name, old.key)) is None or not setting.is_literal:
        return None
    number = setting.value.item() if isinstance(setting.value, np.generic) else setting.value
    if isinstance(number, complex):
        return None
    whole = math.isfinite(number) and number == int(number)
    new = dice.either(
        lambda: int(number) if whole and isinstance(number, float) else float(number),
        lambda: np.float64(number),
        lambda: filled(number, TensorType(other_dtype(dice), ()))[()],
    )
    return Redraw("dtypes", f"{setting} is {show(new)}", ((setting.step.name, setting.key, new),))


def _one_size(draft: Draft, dice: Dice) -> Edit | None:
    old = dice.deal(all_sizes(draft) or [1])
    others = sorted({n for kind in draft.types.values() for n in kind.shape} - {old})
    is_shared = others and dice.chance(0.25)
    return resize(old, dice.deal(others) if is_shared else candidates.size(dice, old))


def _known_size(draft: Draft, dice: Dice) -> Edit | None:
    new = dice.known_integer(draft.most_elements // 2)
    return dice.deal(edits) if new and (edits := with_size(new, draft)) else None


def with_size(new: int, draft: Draft) -> list[Edit]:
    """For each size. Beside a long axis the others are short, so that the arrays stay small."""
    sizes = all_sizes(draft)
    return [
        resize(old, new, *(n for n in sizes if n > 2 and n != old and new > 256)) for old in sizes
    ]


def resize(old: int, new: int, *shortened: int) -> Edit:
    sizes = ((old, new), *((n, 2) for n in shortened))
    what = ", ".join(f"every size {a} is {b}" for a, b in sizes)
    return Retype("shapes", what, sizes=sizes)


def _all_sizes(draft: Draft, dice: Dice) -> Edit:
    old, size = [n for n in all_sizes(draft) if n > 1 or dice.chance(0.3)], dice.randint(2, 4)
    sizes = dice.either(
        lambda: dict.fromkeys(old, size),
        lambda: {n: dice.pick((n, max(n - 1, 1), n + 1, 2, 3, 5)) for n in old},
    )
    what = ", ".join(f"every size {a} is {b}" for a, b in sizes.items() if a != b)
    return Retype("shapes", what, sizes=tuple(sizes.items()))


def reconciled(old: Draft, new: Draft, dice: Dice) -> Edit:
    """Other sizes for `new`, so that some which were alike in `old` are alike again."""
    reshapes = [x for x in settings(new, "shape") if x.value and x.step.reads]
    followed = []
    for each in (x for x in reshapes if x.step.reads[0] in old.types):
        before, after = (draft.types[each.step.reads[0]].shape for draft in (old, new))
        if (shape := regrouped(each.value, before, after)) not in (None, each.value):
            followed.append((each, shape))
    if followed:
        return _several("shapes", followed)
    # A size that a leaf has lost becomes, everywhere, one that it has gained.
    shapes = [(old.types[x].shape, new.types[x].shape) for x in new.leaves if x in old.types]
    moves = [(a, b) for x, y in shapes for a in x for b in y if a not in y and b not in x]
    moves = [(a, b) for a, b in moves if min(a, b) > 1 and a in all_sizes(new)]
    return resize(*dice.pick(moves)) if moves and dice.chance(0.8) else _all_sizes(new, dice)


def with_shapes(shapes: dict[str, Shape]) -> Edit | None:
    what = ", ".join(f"%{name} has shape {list(shape)}" for name, shape in shapes.items())
    fits = all(len(shape) <= MAX_RANK for shape in shapes.values())
    return Retype("shapes", what, shapes=tuple(shapes.items())) if fits and shapes else None


def _rank(draft: Draft, dice: Dice) -> Edit | None:
    """The leaves of the highest rank gain or lose the same axes."""
    old = {name: draft.types[name].shape for name in draft.leaves}
    rank = max(map(len, old.values()))
    top = {name: shape for name, shape in old.items() if len(shape) == rank}
    at = dice.pick((0, 0, dice.randint(0, rank)))
    sizes = (1, 2, 3, *(n for shape in top.values() for n in shape if n < 8))
    new = [dice.pick(sizes) for _ in range(dice.pick((1, 1, 2, MAX_RANK - rank)))]
    return with_shapes(
        dice.either(
            lambda: {x: (*shape[:at], *new, *shape[at:]) for x, shape in top.items()},
            lambda: dict.fromkeys(top, (2,) * (rank + len(new))),
            lambda: {x: replaced(shape, at) for x, shape in top.items()},
            lambda: {x: shape[len(shape) - at % 2 :] for x, shape in old.items()},
        )
    )


def _one_shape(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """A shape that goes with its own, or with that of what it meets."""
    if name not in draft.leaves:
        return None
    readers = [step for step in draft.steps if name in step.reads]
    near = [name, *(x for step in readers for x in (*step.reads, step.name))]
    own, other = (draft.types[x].shape for x in (name, dice.pick(near)))
    shape = dice.either(
        lambda: candidates.related_shape(dice, own),
        lambda: candidates.related_shape(dice, other),
        lambda: candidates.related_shape(dice, other),
        lambda: dice.deal(
            [replaced(own, i, m) for i, n in enumerate(own) for m in (1, 2 * n)] or [own]
        ),
        # The same elements, along other axes.
        lambda: dice.deal((other, (*own, 1), (*own, 1, 1), dice.shuffled((1, *own)))),
    )
    if shape == own:
        return None
    setting = setting_at(draft, name, "value")
    if setting and setting.value.size == 1 and math.prod(shape) < 100 and dice.chance(0.5):
        # Repeating its one element would hide along which axis the constant is read.
        kind = TensorType(setting.value.dtype, shape)
        return _several("shapes", [(setting, styled(dice, kind, "all positive"))])
    alike = [x for x in draft.leaves if draft.types[x] == draft.types[name]]
    return with_shapes(dict.fromkeys(alike if dice.chance(0.3) else [name], shape))
