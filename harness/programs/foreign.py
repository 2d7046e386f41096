"""Variations that only a model in another format can show. Each sets a graph attribute."""

from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.knobs import knobs
from opgauge.harness.programs.registry import Changes, Variation

# The graph attribute that lists the inputs with a default, as (name, array).
DEFAULTS = "defaults"


def overridden_defaults(draft: Draft) -> Changes:
    for knob in knobs(draft, "array"):
        if knob.step.op == "constant":
            name = knob.step.name
            defaults = (*draft.attrs.get(DEFAULTS, ()), (name, knob.value))
            changed = draft.with_step(knob.step).with_input(name, draft.types[name])
            changed = changed.replace(attrs={**draft.attrs, DEFAULTS: defaults})
            yield f"%{name} is an initializer that a feed overrides", changed


def written_shapes(draft: Draft) -> Changes:
    written = not draft.attrs.get("value_info")
    what = f"the shapes of inner values are {'written' if written else 'left'} out"
    yield what, draft.replace(attrs={**draft.attrs, "value_info": written})


def symbolic_sizes(draft: Draft) -> Changes:
    shapes = {name: kind.shape for name, kind in draft.inputs.items() if kind.shape}
    for what, count in (("first size", 1), ("sizes", None)):
        symbols = tuple(
            (name, (*(f"N{n}" for n in shape[:count]), *[None] * (len(shape) - len(shape[:count]))))
            for name, shape in shapes.items()
        )
        changed = draft.replace(attrs={**draft.attrs, "symbolic": symbols})
        yield f"the inputs have symbolic {what}", changed


FOREIGN = (
    Variation("operands", overridden_defaults),
    Variation(
        "shapes", written_shapes, opens=("attribute_values", "constant_values", "constant_forms")
    ),
    Variation("shapes", symbolic_sizes),
)
