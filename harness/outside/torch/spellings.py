"""Other ways to call the ops of a program, from their schemas, and symbolic sizes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from typing import Any

import torch

from opgauge.compiler.ir import TensorType
from opgauge.compiler.ops.attrs import REQUIRED
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.outside.torch.memory_edits import Chain, moved, torch_step
from opgauge.harness.outside.torch.model import TRACED_AT
from opgauge.harness.outside.torch.ops import TorchOp, op_of, overloads
from opgauge.harness.outside.torch.schemas import WORDS
from opgauge.harness.programs.draft import Draft, Step
from opgauge.harness.programs.edits import (
    Annotate,
    Crowd,
    Edit,
    Place,
    Proposer,
    Redraw,
    Retype,
    Rewire,
    Splice,
)
from opgauge.harness.programs.repair import all_sizes
from opgauge.harness.programs.settings import (
    Setting,
    operand_shapes,
    setting_at,
    settings,
    settings_of,
    show,
)

PRODUCTS = ("aten.mm", "aten.addmm")
# How many ops the copies of one sweep may have in all.
MAX_SWEPT = 32


@dataclass(frozen=True, eq=False)
class Respell(Edit):
    """Another call in the place of a step. `inputs` are new."""

    step: Step
    inputs: tuple[tuple[str, TensorType], ...] = ()

    def apply(self, draft: Draft) -> Draft | None:
        if (old := draft.producers.get(self.step.name)) is None:
            return None
        changed = draft.with_step(old, self.step.replace(results=old.results))
        changed = changed.replace(inputs={**draft.inputs, **dict(self.inputs)})
        if changed.missing():
            return None
        pruned = changed.pruned(keep=[x for x in draft.producers if not draft.uses[x]])
        # Many passes find their fake mode through an input.
        return pruned.replace(inputs=pruned.inputs or changed.inputs)


def spellings(draft: Draft) -> Iterator[Place]:
    for step in draft.steps:
        if isinstance(op := step.definition, TorchOp):
            if len(overloads(op)) > 1:
                yield Place((step.name, "overload"), partial(_overload, step.name))
            if any(slot.is_optional for slot in op.slots):
                yield Place((step.name, "optional"), partial(_optional, step.name))
            for each in settings_of(draft, step):
                if each.kind.name == "number" and each.value is not None:
                    yield Place(
                        (step.name, each.key, "spelling"), partial(_number, step.name, each.key)
                    )
            if step.op in PRODUCTS:
                yield Place((step.name, "folded"), partial(_folded, step.name))


def _called(step: Step, op: TorchOp, given: Mapping[str, Any]) -> Step:
    operands, attrs = op.parts(given)
    return step.replace(op=op.name, operands=tuple(operands), attrs=attrs)


def _overload(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """Each argument keeps its value where the new schema has it, and the others are drawn."""
    if (found := torch_step(draft, name)) is None:
        return None
    step, old = found
    new, inputs = dice.deal([x for x in overloads(old) if x is not old] or [old]), []
    given, shapes = old.named(step.operands, step.attrs), operand_shapes(draft, step)
    lists = {x.name for x in old.arguments if x.is_list} ^ {
        x.name for x in new.arguments if x.is_list
    }
    given = {key: item for key, item in given.items() if key not in lists}
    for slot in new.slots:
        if not isinstance(item := given.get(slot.name), str | list) and dice.chance(
            1 if item is None else 0.5
        ):
            like = draft.types[(step.reads or [name])[0]]
            other = draft.fresh(f"{slot.name}_given")
            inputs.append((other, like._replace(shape=dice.pick(((), like.shape)))))
            given[slot.name] = [other] if slot.is_list else other
    tensors = {x.name for x in old.slots}
    for argument, key in new.keys.items():
        attr = next((each for each in new.attrs if each.name == key), None)
        if argument in tensors and not isinstance(given.get(argument), int | float):
            given.pop(argument, None)
        if attr and argument not in given and (attr.default is REQUIRED or dice.chance(0.3)):
            given[argument] = attr.kind.candidate(dice, None, shapes)
    return Respell("ops", f"%{name} is {new.name}", _called(step, new, given), tuple(inputs))


def _optional(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (found := torch_step(draft, name)) is None:
        return None
    step, op = found
    given, slots = op.named(step.operands, step.attrs), [x.name for x in op.slots if x.is_optional]
    if not slots or not step.reads:
        return None
    if given.get(slot := dice.deal(slots)) is not None:
        return _without(slots[slots.index(slot) :], step, op, draft, dice)
    like, other = draft.types[dice.pick([*step.reads, name])], draft.fresh(f"{slot}_given")
    at = dice.randrange(len(like.shape) or 1)
    like = like._replace(shape=dice.pick((like.shape, like.shape[at : at + 1])))
    new = _called(step, op, {**given, slot: other})
    return Respell("operands", f"%{name} gains {slot}, of {like}", new, ((other, like),))


def _without(slots: list[str], step: Step, op: TorchOp, draft: Draft, dice: Dice) -> Edit | None:
    """Without the first of these tensors. The next may have to go too, and a flag to say so."""
    given = op.named(step.operands, step.attrs)
    flags = [key for key, item in given.items() if type(item) is bool and key in op.keys]
    for count, flag in product(dice.shuffled((1, 2)), (None, *flags)):
        changes = dict.fromkeys(slots[:count]) | ({flag: not given[flag]} if flag else {})
        what = f"%{step.name} has no {' or '.join(slots[:count])}"
        what += f", and `{flag}` is {changes[flag]}" if flag else ""
        edit = Respell("operands", what, _called(step, op, given | changes))
        if (changed := edit.apply(draft)) and changed.node_of(step.name):
            return edit
    return None


def _number(name: str, key: str | int, draft: Draft, dice: Dice) -> Edit | None:
    """Numbers that Python takes to be equal, and that promote to other dtypes."""
    found = [x for x in settings(draft, "number") if (x.step.name, x.key) == (name, key)]
    if not found or (old := found[0].value) is None or not math.isfinite(old):
        return None
    equal = [
        new
        for new in (float(old), int(old), bool(old))
        if new == old and type(new) is not type(old)
    ]
    new = dice.deal(equal or [round(old)])
    return Redraw("dtypes", f"{found[0]} is {show(new)}", ((name, key, new),))


def sweeps(draft: Draft) -> Iterator[Place]:
    """Where there are only a few choices, one neighbour has them all side by side."""
    for each in settings(draft):
        if _choices(draft, each):
            yield Place(
                (each.step.name, each.key, "all"), partial(_sweep, each.step.name, each.key)
            )
    yield from (Place("same operands", _same_operands), Place("again", _again))


def _crowd(edits: Sequence[Edit], draft: Draft, dice: Dice) -> Edit | None:
    chosen = dice.shuffled(edits)[: max(1, MAX_SWEPT // len(draft.steps or [None]))]
    return Crowd.of(chosen) if len(chosen) > 1 else next(iter(chosen), None)


def _choices(draft: Draft, setting: Setting) -> list[int | str]:
    step, key, kind, old = setting
    found: Sequence[int | str] = WORDS.get(str(key), ())
    if kind.name == "axis":
        rank = len(operand_shapes(draft, step)[0])
        found = range(-rank, rank)
    return [x for x in found if x != old] if isinstance(step.definition, TorchOp) else []


def _sweep(name: str, key: str | int, draft: Draft, dice: Dice) -> Edit | None:
    if (setting := setting_at(draft, name, key)) is None:
        return None
    edits = [
        Redraw("attributes", f"{setting} is {show(x)}", ((name, key, x),))
        for x in _choices(draft, setting)
    ]
    return _crowd(edits, draft, dice)


def _same_operands(draft: Draft, dice: Dice) -> Edit | None:
    edits = [
        Rewire(
            "operands",
            f"operand {i} of %{step.name} is %{new}",
            (Splice(step.name, i, i + 1, (new,)),),
        )
        for step in draft.work
        for (i, old), (_, new) in permutations(enumerate(step.operands), 2)
        if isinstance(old, str) and isinstance(new, str) and old != new
        if draft.types[old] == draft.types[new]
    ]
    return _crowd(edits, draft, dice)


def _again(draft: Draft, dice: Dice) -> Edit | None:
    """A pass that has rewritten an op may meet its own result at the next one."""
    steps = [x for x in draft.work if len(x.results) == 1 and x.operands[0] in x.reads]
    edits = [_repeated(step, draft, dice, chance) for step in steps for chance in (0, 0.5, 1, 1)]
    return _crowd([*{edit.description: edit for edit in edits}.values()], draft, dice)


def _repeated(step: Step, draft: Draft, dice: Dice, chance: float) -> Edit:
    """`chance` is that with which each of its numbers is drawn anew."""
    name, kind = draft.fresh(f"{step.name}_again"), draft.types[step.name]
    numbers = (x for x in settings_of(draft, step) if x.kind.name == "number" and not x.is_literal)
    new = {x.key: x.kind.candidate(dice, x.value, ()) for x in numbers if dice.chance(chance)}
    copy = step.with_operand(0, step.name).replace(attrs={**step.attrs, **new}, results=(name,))
    what = f"the op of %{step.name} runs again on its result"
    what += "".join(f", with `{key}` {show(x)}" for key, x in new.items())
    return Rewire("ops", what, moved(draft, step.name, name), (copy,), ((name, kind),))


def _folded(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """A trace gives a product of higher rank as one of matrices, between two views."""
    if (step := draft.producers.get(name)) is None or step.op not in PRODUCTS:
        return None
    at = len(step.operands) - 2
    dtype, (rows, columns) = draft.types[name]
    inner, op = draft.types[str(step.operands[at])].shape[1], op_of(torch.ops.aten.view.default)
    outer = (rows, dice.deal((columns, 2)))
    whole, flat, result = (draft.fresh(f"{name}_{x}") for x in ("whole", "flat", "unfolded"))
    shapes = {whole: (*outer, inner), flat: (math.prod(outer), inner), result: (*outer, columns)}

    def view(source: str, new: str, *splices: Splice) -> Edit:
        made = Step(op.name, (source,), {"size": shapes[new]}, (new,))
        types = tuple((x, TensorType(dtype, shapes[x])) for x in (source, new) if x in shapes)
        return Rewire("shapes", "", splices, (made,), types)

    edits = (
        view(whole, flat, Splice(name, at, at + 1, (flat,))),
        view(name, result, *moved(draft, name, result)),
    )
    return Chain("shapes", f"the rows of %{name} are two axes, of {list(outer)}", edits)


def symbols(draft: Draft) -> Iterator[Place]:
    yield Place("symbolic sizes", _symbolic, True)


def _symbolic(draft: Draft, dice: Dice) -> Edit | None:
    """The pass sees larger sizes than those that run, or sees the author's and larger ones run."""
    held = [x for x in draft.steps if x.op == "constant"]
    fixed = {n for step in held for n in draft.types[step.name].shape}
    free = sorted({n for kind in draft.inputs.values() for n in kind.shape if n > 1} - fixed)
    if not free or draft.attrs.get(TRACED_AT):
        return None
    most, chosen = max(all_sizes(draft)), dice.deal((free, *([n] for n in free)), "sizes")
    grows = dice.deal((True, False))
    pairs = tuple((n, n + most * (1 if grows else dice.pick((1, 8)))) for n in chosen)
    others = tuple(pair[::-1] for pair in pairs) if grows else pairs
    what = "sizes are symbolic, and while the pass runs "
    what += ", ".join(f"{size} is {other}" for size, other in others)
    edits = Retype("shapes", "", sizes=pairs * grows), Annotate("shapes", "", {TRACED_AT: others})
    return Chain("shapes", what, edits)


PROPOSERS: tuple[Proposer, ...] = (spellings, sweeps, symbols)
