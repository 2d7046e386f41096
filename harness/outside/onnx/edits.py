"""Changes that only an ONNX model can show. Each sets a graph attribute that the exporter reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Annotate, Edit, Place, Proposer

# The graph attribute that lists the inputs with a default, as (name, array).
DEFAULTS = "defaults"


@dataclass(frozen=True, eq=False)
class Override(Edit):
    name: str

    def apply(self, draft: Draft) -> Draft | None:
        step = draft.producers.get(self.name)
        if step is None or step.op != "constant":
            return None
        defaults = (*draft.attrs.get(DEFAULTS, ()), (self.name, step.attrs["value"]))
        changed = draft.with_step(step).with_input(self.name, draft.types[self.name])
        return changed.replace(attrs={**draft.attrs, DEFAULTS: defaults})


def _override(name: str, draft: Draft, dice: Dice) -> Edit:
    return Override("operands", f"%{name} is an initializer that a feed overrides", name)


def _inner_shapes(draft: Draft, dice: Dice) -> Edit:
    written = not draft.attrs.get("value_info")
    what = f"the shapes of inner values are {'written' if written else 'left'} out"
    return Annotate("shapes", what, {"value_info": written})


def _symbolic_sizes(draft: Draft, dice: Dice) -> Edit:
    """Equal sizes share a name, or each has its own, or none has any, as `input:axis` says."""
    which, count = dice.pick((("first size", 1), ("sizes", None), ("sizes", None)))
    how, spelling = dice.deal(
        (("symbolic", "N{size}"), ("unnamed", "{name}:{axis}"), ("unrelated", "{name}_{axis}"))
    )
    symbols = tuple(
        (
            name,
            tuple(
                spelling.format(name=name, axis=i, size=n) if count is None or i < count else None
                for i, n in enumerate(shape)
            ),
        )
        for name, (_, shape) in draft.inputs.items()
    )
    attrs = {"symbolic": symbols, "value_info": dice.chance(0.8)}
    return Annotate("shapes", f"the inputs have {how} {which}", attrs)


def _declarations(draft: Draft) -> Iterator[Place]:
    yield Place("inner shapes", _inner_shapes)
    yield Place("symbolic sizes", _symbolic_sizes)
    for name in draft.leaves:
        if name in draft.producers and draft.producers[name].op == "constant":
            yield Place(("default", name), partial(_override, name))


PROPOSERS: tuple[Proposer, ...] = (_declarations,)
