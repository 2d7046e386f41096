"""The few general changes that reach any nearby program.

An edit is plain data that names what it changes. So it can be described, and made again on a draft
that has lost or gained other edits, which is how a failure is cut down to the ones that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opgauge.compiler.ir import DType, Shape, TensorType
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.programs.draft import Draft, Ref, Step
from opgauge.harness.programs.repair import repaired, resized
from opgauge.harness.programs.settings import (
    leaf_type,
    retyped,
    setting_at,
    settings,
    show,
    with_setting,
)

KINDS = ("shapes", "dtypes", "ops", "operands", "uses", "attributes", "constants")


@dataclass(frozen=True, eq=False)
class Edit:
    kind: str  # what reports count it under
    description: str

    def apply(self, draft: Draft) -> Draft | None:
        """The changed draft, which may need repair. None if what the edit names is gone."""
        raise TypeError(f"{type(self).__name__} must say how it changes a draft")

    @property
    def adds_ops(self) -> bool:
        return False

    def smaller(self) -> Iterator[Edit]:
        """Edits that do a part of this one."""
        return iter(())


class Place(NamedTuple):
    """Somewhere to edit. The search learns, by `key`, whether edits there leave the pass firing.

    `draw` may be given a later draft, in which what it names has changed or is gone.
    """

    key: Hashable
    draw: Callable[[Draft, Dice], Edit | None]
    adds_ops: bool = False
    holds_value: bool = False  # a number, an attribute or a type, where one draw in many matters


Proposer: TypeAlias = Callable[[Draft], Iterable[Place]]


@lru_cache(maxsize=64)  # crowds and riders ask for the same edit again
def edited(draft: Draft, edit: Edit) -> Draft | None:
    """The draft after an edit and its repairs, if that is a valid program."""
    if (changed := edit.apply(draft)) is None or not changed.outputs:
        return None
    # Most drafts are soon dropped. If their nodes outlived them, the collector would walk them all.
    attempt = repaired(changed.replace(built=dict(draft.built)))
    return attempt.settled() if attempt else None


@dataclass(frozen=True, eq=False)
class Redraw(Edit):
    """New values for attributes, literals or constants, by the name of their step and their key."""

    values: tuple[tuple[str, str | int, Any], ...]

    def apply(self, draft: Draft) -> Draft | None:
        for name, key, value in self.values:
            if (setting := setting_at(draft, name, key)) is None:
                return None
            draft = with_setting(draft, setting, value)
        return draft

    def smaller(self) -> Iterator[Edit]:
        """A literal may have its dtype only from an earlier edit."""
        for name, key, value in self.values if len(self.values) == 1 else ():
            if self.kind == "constants" and isinstance(value, np.generic):
                what = self.description.replace(show(value), show(value.item()))
                yield Redraw(self.kind, what, ((name, key, value.item()),))


class Splice(NamedTuple):
    """`sources` in the place of the operands `start:stop` of a step, or with None, of outputs."""

    reader: str | None
    start: int
    stop: int
    sources: tuple[Ref, ...]


@dataclass(frozen=True, eq=False)
class Rewire(Edit):
    """Other operands or outputs, from what is there or from new steps and inputs.

    This also inserts an op, removes one, and gives a value more readers. New steps go just before
    their first reader, or if `early`, as soon as their operands allow.
    """

    splices: tuple[Splice, ...]
    steps: tuple[Step, ...] = ()
    # Of the new values. Those that no step gives are inputs.
    types: tuple[tuple[str, TensorType], ...] = ()
    early: bool = False

    @property
    def adds_ops(self) -> bool:
        return any(step.operands for step in self.steps)

    def apply(self, draft: Draft) -> Draft | None:
        if any(name in draft.types for name, _ in self.types):
            return None
        steps, outputs, at = list(draft.steps), list(draft.outputs), len(draft.steps)
        for reader, start, stop, sources in self.splices:
            if reader is None:
                outputs[start:stop] = map(str, sources)
                continue
            if reader not in draft.producers:
                return None
            at = min(at, position := draft.steps.index(draft.producers[reader]))
            old = steps[position].operands
            steps[position] = steps[position].replace(
                operands=(*old[:start], *sources, *old[stop:])
            )
        if self.early:
            read = {x for step in self.steps for x in step.operands}
            at = max((i + 1 for i, step in enumerate(steps) if read & {*step.results}), default=0)
        steps[at:at] = self.steps
        made = {name for step in self.steps for name in step.results}
        inputs = {**draft.inputs, **{x: kind for x, kind in self.types if x not in made}}
        changed = draft.replace(inputs=inputs, steps=tuple(steps), outputs=tuple(outputs))
        if changed.missing():
            return None
        dead = [name for name in draft.types if not draft.uses[name] and name in draft.producers]
        changed = changed.pruned(keep=dead)
        # A program with no input at all is one that few passes need to expect.
        return changed.replace(
            inputs=changed.inputs or inputs, types={**draft.types, **dict(self.types)}
        )


@dataclass(frozen=True, eq=False)
class Replace(Edit):
    """Another op for some steps. It keeps their operands, and the attributes that it has too."""

    names: tuple[str, ...]
    op: str
    attrs: Mapping[str, Any]

    def apply(self, draft: Draft) -> Draft | None:
        taken = {attr.name for attr in OPS[self.op].attrs}
        for name in self.names:
            if (step := draft.producers.get(name)) is None:
                return None
            lost = {attr.name for attr in step.definition.attrs} - taken
            attrs = {key: item for key, item in step.attrs.items() if key not in lost}
            draft = draft.with_step(step, step.replace(op=self.op, attrs={**self.attrs, **attrs}))
        return draft


@dataclass(frozen=True, eq=False)
class Retype(Edit):
    """Other shapes or dtypes for some leaves, or other sizes wherever they stand."""

    shapes: tuple[tuple[str, Shape], ...] = ()
    dtypes: tuple[tuple[str, DType], ...] = ()
    sizes: tuple[tuple[int, int], ...] = ()

    def apply(self, draft: Draft) -> Draft | None:
        draft = resized(draft, dict(self.sizes)) if self.sizes else draft
        shapes, dtypes = dict(self.shapes), dict(self.dtypes)
        for cast in settings(draft, "dtype") if dtypes else ():
            if cast.step.operands and cast.step.name in dtypes:
                draft = with_setting(draft, cast, dtypes[cast.step.name])
        old = {x: leaf_type(draft, x) for x in draft.leaves if x in shapes or x in dtypes}
        new = {
            x: TensorType(dtypes.get(x, t.dtype), shapes.get(x, t.shape)) for x, t in old.items()
        }
        return retyped(draft, new)


@dataclass(frozen=True, eq=False)
class Repeat(Edit):
    """The pattern once more. In the copy, each value in `given` is read from its partner."""

    given: tuple[tuple[str, str], ...]

    @property
    def adds_ops(self) -> bool:
        return True

    def apply(self, draft: Draft) -> Draft | None:
        known = all(name in draft.types for pair in self.given for name in pair)
        return beside(draft, draft, dict(self.given)) if known else None


@dataclass(frozen=True, eq=False)
class Crowd(Edit):
    """The pattern several times on the same inputs, each copy with one of `edits`.

    One run then tries many values. And only with two versions in one graph can a pass take one for
    the other, as a careless key of a cache does.
    """

    edits: tuple[Edit, ...]

    def apply(self, draft: Draft) -> Draft | None:
        whole = draft
        for version in filter(None, (edited(draft, edit) for edit in self.edits)):
            shared = {x: x for x, kind in version.inputs.items() if draft.inputs.get(x) == kind}
            whole = beside(whole, version, shared)
        return whole

    def smaller(self) -> Iterator[Edit]:
        yield from self.edits
        for at in range(len(self.edits) if len(self.edits) > 1 else 0):
            yield self.of((*self.edits[:at], *self.edits[at + 1 :]))

    @classmethod
    def of(cls, edits: Sequence[Edit]) -> Crowd:
        versions = "; ".join(edit.description for edit in edits)
        return cls(edits[0].kind, f"beside the pattern, copies in which {versions}", tuple(edits))


@dataclass(frozen=True, eq=False)
class Annotate(Edit):
    """Other graph attributes, which say how a format is to write the program."""

    attrs: Mapping[str, Any]

    def apply(self, draft: Draft) -> Draft | None:
        return draft.replace(attrs={**draft.attrs, **self.attrs})


def beside(first: Draft, second: Draft, given: Mapping[str, str]) -> Draft:
    """One draft with the steps and outputs of both. Of the second, `given` values are not made."""
    shared = [step for step in second.steps if given.keys() & step.results]
    names = {x: x for step in shared for x in step.results} | dict(given)
    number = next(n for n in count(2) if all(f"{x}_{n}" not in first.types for x in second.types))
    own = {x: f"{x}_{number}" for x in second.types if x not in names}
    names |= own
    copies = [
        replace(step.renamed(names), results=tuple(names[x] for x in step.results))
        for step in second.steps
        if step not in shared
    ]
    return first.replace(
        inputs={**first.inputs, **{own[x]: kind for x, kind in second.inputs.items() if x in own}},
        steps=(*first.steps, *copies),
        outputs=(*first.outputs, *(own[x] for x in second.outputs if x in own)),
        types={**first.types, **{new: second.types[x] for x, new in own.items()}},
    )
