"""Drawing the new ops, constants and inputs that an edit brings in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Operand, TensorType, Value
from opgauge.compiler.ir.types import BOOL, I64
from opgauge.compiler.ops import OPS, Op, candidates
from opgauge.compiler.ops.attrs import REQUIRED
from opgauge.compiler.ops.candidates import Dice, Shapes
from opgauge.harness.programs.draft import Draft, Ref, Step, constant_step, types_of
from opgauge.harness.programs.edits import Edit, Rewire, Splice
from opgauge.harness.programs.repair import INDEX_OPERANDS
from opgauge.harness.programs.settings import (
    refitted,
    show,
    static_array,
)
from opgauge.harness.programs.value_edits import other_array, other_dtype, styled

# How often a new op's operands and attributes are drawn, in search of some that fit.
TRIES = 8


class Vocabulary:
    """The ops that may be inserted, and those of them that the pass or the program names."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.named: list[Op] = []
        self.ops = [op for op in ops if op.operands]
        self.unary = [op for op in self.ops if op.family and op.family.endswith("unary")]
        self.binary = [op for op in self.ops if op.elementwise and len(op.operands) == 2]
        self.several = [op for op in self.ops if op.several_results]
        self.structural = [op for op in self.ops if not (op.elementwise or op in self.unary)]
        # An op that only holds an array is another spelling of a constant, for passes that name it.
        self.sources = [
            op for op in ops if not op.operands and all(x.kind.name != "array" for x in op.attrs)
        ]
        self.spellings: dict[str, list[Op]] = {}
        for op in (each for each in ops if each.name != "constant"):
            for word in (*op.aliases, op.stem):
                self.spellings.setdefault(word.lower(), []).append(op)

    def notice(self, words: Sequence[str]) -> None:
        """Code matches our own ops by strings, so one that it names otherwise is only built."""
        for word in (x for x in words if x != "constant"):
            stem = OPS[word].stem if word in OPS else word.rpartition(".")[2]
            found = self.spellings.get(stem.lower(), ())
            self.named += [
                op for op in found if op not in self.named and (word[0] != "." or "." in op.name)
            ]

    def any_op(self, dice: Dice) -> Op:
        pools = self.named, self.unary, self.binary, self.several, self.structural, self.ops
        return dice.pick(dice.deal(pools) or self.ops)

    def sibling(self, op: Op, dice: Dice) -> Op:
        family = [x for x in self.ops if x.family == op.family] if op.family else []
        alike = [x for x in self.ops if (x.attrs, x.operands) == (op.attrs, op.operands)]
        named = [x for x in self.named if len(x.operands) == len(op.operands)]
        others = [x for x in self.ops if len(x.operands) == len(op.operands)]
        return dice.deal(dice.pick((family or alike, family or alike, named, others)) or [op])


class Additions:
    """The new steps and inputs that an edit needs, as they are drawn."""

    def __init__(self, draft: Draft, dice: Dice, reader: Step | None) -> None:
        self.draft, self.dice = draft, dice
        self.steps: list[Step] = []
        self.inputs: dict[str, TensorType] = {}
        self.types = dict(draft.types)
        earlier = draft.steps[: draft.steps.index(reader)] if reader else draft.steps
        self.earlier = [*draft.inputs, *(x for step in earlier for x in step.results)]
        self.said: dict[Ref, str] = {}

    def say(self, ref: Ref) -> str:
        return self.said.get(ref, f"%{ref}") if isinstance(ref, str) else show(ref)

    def edit(self, kind: str, what: str, *splices: Splice, early: bool = False) -> Edit:
        names = (*self.inputs, *(name for step in self.steps for name in step.results))
        types = tuple((name, self.types[name]) for name in names)
        return Rewire(kind, what, splices, tuple(self.steps), types, early)

    def name(self, stem: str, kind: TensorType, what: str) -> str:
        name = self.draft.fresh(stem, self.types)
        self.types[name], self.said[name] = kind, what
        return name

    def input(self, kind: TensorType) -> str:
        self.inputs[name := self.name("other", kind, f"a new input of {kind}")] = kind
        return name

    def constant(self, array: Array) -> str:
        name = self.name("c", TensorType(array.dtype, array.shape), f"the constant {show(array)}")
        self.steps.append(constant_step(name, array))
        return name

    def existing(self, kind: TensorType, but: Ref | None = None) -> str:
        others = [x for x in self.earlier if x != but and self.types[x].dtype == kind.dtype]
        alike = [x for x in others if self.types[x] == kind]
        pool = self.dice.pick((alike, alike, others))
        return self.dice.pick(pool) if pool else self.input(kind)

    def leaf(self, kind: TensorType) -> str:
        """Of this type or a related one."""
        dice = self.dice
        shape = kind.shape
        along = [(n, *[1] * (len(shape) - 1 - i)) for i, n in enumerate(shape)]
        shape = dice.either(
            lambda: shape,
            lambda: dice.deal(along or [()]),
            lambda: candidates.related_shape(dice, shape),
        )
        kind = kind._replace(shape=shape)
        if dice.deal(("input", "constant"), "leaf") == "input":
            return self.input(kind)
        plain = styled(dice, kind, "ordinary")
        return self.constant(plain if dice.chance(0.5) else other_array(dice, plain))

    def operand(self, op: Op, position: int, like: TensorType) -> Ref:
        dice, role = self.dice, op.operands[min(position, len(op.operands) - 1)]
        if kind := op.operand_kinds.get(position):
            value = kind.candidate(dice, None, [like.shape])
            items = [x or 0 for x in value] if isinstance(value, tuple) else value or 0
            return self.constant(static_array(items, I64))
        if role in INDEX_OPERANDS:
            shape = dice.pick(((), (2,), like.shape))
            indices = np.array(dice.choices(range(-1, min(like.shape, default=1) or 1), k=5))
            return self.constant(refitted(indices, TensorType(I64, shape)))
        like = like._replace(dtype=BOOL) if role == "condition" else like
        if op.elementwise and dice.chance(0.3):
            return candidates.number(dice, None)
        return self.existing(like) if dice.chance(0.25) else self.leaf(like)

    def op(self, op: Op, first: str | None, like: TensorType) -> str | None:
        """A result of `op`, whose first operand is given. Most keep the type, so that they fit."""
        dice, saved, same = self.dice, (self.steps, self.inputs), self.dice.chance(0.7)
        for left in reversed(range(TRIES)):
            self.steps, self.inputs = list(saved[0]), dict(saved[1])
            count = len(op.operands) - dice.randint(0, op.optional_operands)
            count = dice.randint(1, 3) if op.variadic else count
            operands = [first or self.input(like)] if count else list[Ref]()
            operands += [self.operand(op, position, like) for position in range(1, count)]
            operands = operands[::-1] if op.elementwise and dice.chance(0.3) else operands
            shapes = [self.types[x].shape for x in operands if isinstance(x, str)]
            attrs = new_attributes(op, dice, shapes or [like.shape], 0.4)
            own = {x.name for x in op.attrs if not operands}
            attrs |= {key: item for key, item in like._asdict().items() if key in own}
            step = Step(op.name, tuple(operands), attrs, ())
            types = types_of(step, [self._value(x) for x in operands])
            if types and (types[0] == like or not same or left < TRIES // 2):
                what = f"{op.name}({', '.join(map(self.say, operands))})"
                names = [self.name(op.stem.lower(), x, what) for x in types]
                self.steps.append(step.replace(results=tuple(names)))
                return dice.pick(names)
        self.steps, self.inputs = saved
        return None

    def _value(self, ref: Ref) -> Operand:
        made = next((step for step in self.steps if step.name == ref and not step.operands), None)
        if made is not None and made.op == "constant":  # its data may decide a shape
            return OPS["constant"].apply((), made.attrs).output
        return Value(self.types[ref]) if isinstance(ref, str) else ref


def new_attributes(op: Op, dice: Dice, shapes: Shapes, optional: float) -> dict[str, Any]:
    wanted = [x for x in op.attrs if x.default is REQUIRED or dice.chance(optional)]
    return {
        name: other_dtype(dice) if kind.name == "dtype" else kind.candidate(dice, None, shapes)
        for name, kind, _ in wanted
    }
