"""Passes, their declared contracts, and the driver that enforces them."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias, overload

import numpy as np

from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.ir.graph import FUSION_GROUPS, require_graph
from opgauge.compiler.ops.verify import verify
from opgauge.compiler.patterns import Pattern, Rule, apply_rules
from opgauge.errors import OpgaugeError, PassError, TypeChange, VerifyError, unknown

# The ways in which a pass or target may depart from the numerical promise.
FREEDOMS = ("reassociate", "contract", "approximate", "finite", "signed_zeros", "subnormals")

_CONTRACT = ("description", "changes_structure", "provides", "requires", "freedoms")
_LARGE_GRAPH = 500  # ops

Transform: TypeAlias = Callable[[Graph], Graph]
PassLike: TypeAlias = str | Transform
# A function, rules for one sweep, or a list of rules for each of several sweeps.
Body: TypeAlias = Transform | Sequence[Rule] | Sequence[Sequence[Rule]]


@dataclass(frozen=True, eq=False)
class Pass:
    """A transform and its contract. `provides` and `requires` name graph attributes."""

    name: str
    transform: Transform
    description: str = ""
    changes_structure: bool = True
    provides: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    freedoms: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = ()

    def __call__(self, graph: Graph) -> Graph:
        return apply_passes(graph, [self])


PASSES: dict[str, Pass] = {}

# CINN's passes that have no counterpart here, and what does their job.
NOT_NEEDED = {
    "AlterLayout": "The scheduler orders each kernel's loops by the strides of its arrays, so no "
    "layout is written into the graph.",
    "SingleGroupOptimizePass": "A lone fill or copy already compiles to one vector loop, and a "
    "view that feeds a library call takes no kernel at all.",
}


@overload
def register_pass(name: str | None = None, /, **contract: Any) -> Callable[[Transform], Pass]: ...
@overload
def register_pass(name: Transform, /, **contract: Any) -> Pass: ...
@overload
def register_pass(name: str, body: Body, /, **contract: Any) -> Pass: ...
def register_pass(name: Any = None, body: Any = None, /, **contract: Any) -> Any:
    """Registers a function, a rule or a sequence of rules under a name. Also a decorator.

    The contract is `description` (by default the docstring), `changes_structure`, `provides`,
    `requires` and `freedoms`.
    """
    for key in contract.keys() - _CONTRACT:
        raise unknown("option of register_pass", key, _CONTRACT)
    if callable(name) and body is None:
        name, body = None, name
    _check_name(name)
    if body is None:
        return lambda function: register_pass(name, function, **contract)
    new = make_pass(body, name, **contract)
    old = PASSES.get(new.name)
    # The same definition run again (a reloaded module, a notebook cell) replaces itself.
    if old is not None and _origin(old) != _origin(new):
        raise OpgaugeError(f"a pass named {new.name!r} is already registered; pick another name")
    PASSES[new.name] = new
    return new


def make_pass(
    body: Body,
    name: str | None = None,
    *,
    description: str | None = None,
    changes_structure: bool = True,
    provides: Iterable[str] = (),
    requires: Iterable[str] = (),
    freedoms: Iterable[str] = (),
) -> Pass:
    """A pass with a contract, not registered."""
    _check_name(name)
    if not isinstance(description, str | None) or not isinstance(changes_structure, bool):
        raise OpgaugeError(
            f"a pass's description is a string and changes_structure is True or False, "
            f"not {description!r} and {changes_structure!r}"
        )
    sweeps = _as_sweeps(body)
    rules = tuple(rule for sweep in sweeps for rule in sweep)
    transform: Any = partial(_apply_sweeps, sweeps) if rules else body
    source: Any = rules[0].function if rules else body
    return Pass(
        name or getattr(source, "__name__", type(source).__name__),
        transform,
        (source.__doc__ or "").strip() if description is None else description,
        changes_structure,
        _strings(provides),
        _strings(requires),
        as_freedoms(freedoms),
        rules,
    )


def _check_name(name: object) -> None:
    if not isinstance(name, str | None):
        raise OpgaugeError(
            f'a pass\'s name is a string, as in register_pass("Tidy", body): {name!r}'
        )


def _as_sweeps(body: Any) -> list[tuple[Rule, ...]]:
    """The rules of each sweep: none for a plain function."""
    if isinstance(body, Pattern):
        raise OpgaugeError(f"{body.name} is a pattern; a rule is made by @{body.name}.rewrite")
    if isinstance(body, Rule):
        return [(body,)]
    if callable(body):
        try:
            inspect.signature(body).bind(None)
        except TypeError:
            raise OpgaugeError(f"a pass must take one argument, the graph: {body!r}") from None
        except ValueError:  # it has no signature to read
            pass
        return []
    if isinstance(body, list | tuple) and body:
        sweeps = body if all(isinstance(item, list | tuple) for item in body) else [body]
        if all(sweep and all(isinstance(rule, Rule) for rule in sweep) for sweep in sweeps):
            return list(map(tuple, sweeps))
    raise OpgaugeError(f"a pass is a name, a rule or a function of a graph, not {body!r}")


def _apply_sweeps(sweeps: Sequence[Sequence[Rule]], graph: Graph) -> Graph:
    return reduce(apply_rules, sweeps, graph)


def as_freedoms(names: Iterable[str]) -> frozenset[str]:
    for name in (names := _strings(names)):
        if name not in FREEDOMS:
            raise unknown("freedom", name, FREEDOMS)
    return frozenset(names)


def as_pass(item: PassLike) -> Pass:
    if isinstance(item, str):
        if item not in PASSES and item in NOT_NEEDED:
            raise OpgaugeError(f"there is no pass {item}; leave it out. {NOT_NEEDED[item]}")
        if item not in PASSES:
            raise unknown("pass", item, PASSES)
        return PASSES[item]
    return item if isinstance(item, Pass) else make_pass(item)


def as_passes(passes: Iterable[PassLike] | PassLike) -> list[Pass]:
    listed: Any = passes if np.iterable(passes) and not isinstance(passes, str) else [passes]
    return [as_pass(item) for item in listed]


def apply_passes(graph: Graph, passes: Iterable[PassLike], *, check: bool = True) -> Graph:
    """Runs `passes` in the order given, and with `check` verifies what each returns."""
    require_graph(graph, "a pass")
    items = as_passes(passes)
    with collector_paused(len(graph.nodes) > _LARGE_GRAPH):
        for item in items:
            graph = _run(item, graph, check)
    return graph


def _run(item: Pass, graph: Graph, check: bool) -> Graph:
    for attr in item.requires:
        if attr not in graph.attrs:
            providers = " or ".join(p.name for p in PASSES.values() if attr in p.provides)
            hint = f"run {providers} before it" if providers else "no registered pass provides it"
            raise OpgaugeError(f"pass {item.name} requires the graph attribute {attr!r}; {hint}")
    result = item.transform(graph)
    if result is graph and not item.provides:
        return graph
    if not isinstance(result, Graph):
        raise PassError(f"pass {item.name} must return a Graph, not {result!r}")
    if result.nodes != graph.nodes or result.outputs != graph.outputs:
        result = _without_stale_attrs(item, graph, result, check)
    for attr in item.provides:
        if attr not in result.attrs:
            raise PassError(f"pass {item.name} did not provide the graph attribute {attr!r}")
    if check and result is not graph:
        try:
            verify(result)
        except VerifyError as error:
            raise VerifyError(f"after pass {item.name}, {error}") from None
        _check_interface(item, graph, result)
    return result


def _without_stale_attrs(item: Pass, graph: Graph, result: Graph, check: bool) -> Graph:
    """Attributes describe a structure, so they do not outlive it."""
    if not graph.attrs and (item.changes_structure or not check):
        return result
    try:
        same = result.structure == graph.structure
    except (KeyError, AttributeError):  # it is broken, and the verifier will say how
        same = False
    if same:
        remarked = [n.library for n in result.nodes] != [n.library for n in graph.nodes]
        kept = {k: v for k, v in graph.attrs.items() if not (remarked and k == FUSION_GROUPS)}
        return result.replace(attrs={**kept, **result.attrs})
    if not item.changes_structure:
        raise PassError(f"pass {item.name} declares changes_structure=False, but changed the graph")
    fresh = [
        k for k, v in result.attrs.items() if k in item.provides or v is not graph.attrs.get(k)
    ]
    return result.replace(attrs={key: result.attrs[key] for key in fresh})


def _check_interface(item: Pass, graph: Graph, result: Graph) -> None:
    for part in ("inputs", "outputs"):
        old, new = ([value.type for value in getattr(g, part)] for g in (graph, result))
        if old != new:
            before, after = (", ".join(map(str, types)) for types in (old, new))
            raise TypeChange(f"pass {item.name} changed the {part} from ({before}) to ({after})")


def _origin(item: Pass) -> object:
    source = item.rules[0].function if item.rules else item.transform
    return getattr(source, "__module__", None), getattr(source, "__qualname__", None)


def _strings(names: Iterable[str]) -> tuple[str, ...]:
    listed = tuple(names) if np.iterable(names) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise OpgaugeError(f"freedoms, provides and requires are lists of names, not {names!r}")
    return listed
