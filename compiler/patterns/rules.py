"""Rewrite rules, with both sides written as ordinary functions of ops.

@pattern
def transposed_twice(x: Value, p: Perm, q: Perm) -> Value:
    return transpose(transpose(x, p), q)

@transposed_twice.rewrite
def merge_transposes(x: Value, p: Perm, q: Perm) -> Value:
    return transpose(x, [p[i] for i in q])
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, ParamSpec, TypeAlias

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.graph import require_graph
from opgauge.compiler.ops import OPS, Op, get_op
from opgauge.compiler.patterns.rewriter import Replacement, Uses, active_log, rewrite
from opgauge.compiler.patterns.terms import Applied, Capture, Result, walk
from opgauge.errors import OpgaugeError, PassCrash

P = ParamSpec("P")
# A sweep holds every constant that it makes until it ends, even those that it folds again.
MAX_NEW_CONSTANT_BYTES = 2**30


@dataclass(frozen=True)
class Decline:
    """What a rule returns when its side condition fails."""

    reason: str = ""


# The new result, or one for each result of an op that has several.
Outcome: TypeAlias = Value | Sequence[Value] | Decline
# A rewrite's arguments, and the matched nodes with the last op first.
Found: TypeAlias = tuple[dict[str, Any], Sequence[Node]]


class Pattern(Generic[P]):
    """The left side of a rule. A repeated capture means the same value each time."""

    def __init__(self, function: Callable[P, Any]) -> None:
        self._captures = [Capture(parameter) for parameter in _parameters(function)]
        self.function, self.name = function, function.__name__
        self.captures = tuple(capture.name for capture in self._captures)
        try:
            root = function(**dict(zip(self.captures, self._captures)))  # type: ignore[call-arg, arg-type]
            terms = walk(root) if isinstance(root, Applied) else []
        except OpgaugeError as error:
            raise OpgaugeError(f"pattern {self.name}: {error}") from None
        if isinstance(root, Result):
            raise OpgaugeError(f"pattern {self.name} must end at a whole op, not at one result")
        if not isinstance(root, Applied):
            raise OpgaugeError(f"pattern {self.name} must return an op applied to its parameters")
        self.root: Applied = root
        self._ops = [term for term in terms if isinstance(term, Applied)]
        for name in [capture.name for capture in self._captures if capture not in terms]:
            raise OpgaugeError(f"pattern {self.name} never uses its parameter {name!r}")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.function(*args, **kwargs)

    def rewrite(self, function: Callable[P, Outcome]) -> Rule:
        """Makes a rule whose right side is `function`."""
        if {parameter.name for parameter in _parameters(function)} != set(self.captures):
            wanted = ", ".join(self.captures)
            raise OpgaugeError(f"{function.__name__} must take its pattern's parameters: {wanted}")
        return Rule(function.__name__, self, function)

    def ends_at(self, op: Op) -> bool:
        return op is self.root.op

    @property
    def ops(self) -> list[str]:
        return [term.op.name for term in self._ops]

    def matches(self, node: Node, uses: Uses | None = None) -> Iterator[Found]:
        """Each way that the pattern ends at `node`."""
        for bound in self.root.match_node(node, {}):
            yield {c.name: bound[c] for c in self._captures}, [bound[op] for op in self._ops]


def pattern(function: Callable[P, Any]) -> Pattern[P]:
    """Turns a function of ops into a pattern. Its parameters are the captures."""
    return Pattern(function)


@dataclass(frozen=True)
class AnyOf:
    """The left side of a rule that looks at a node itself."""

    ends_at: Callable[[Op], object]
    with_uses: bool = False

    @property
    def ops(self) -> list[str]:
        return [name for name, op in OPS.items() if self.ends_at(op)]

    def matches(self, node: Node, uses: Uses | None = None) -> Iterable[Found]:
        return [({"node": node, "uses": uses} if self.with_uses else {"node": node}, (node,))]


def rule_for(
    *ops: str | Op, where: Callable[[Op], object] = lambda op: True
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Makes a rule of a function of `node`, and optionally `uses`, for what no pattern can say.

    It is offered the named ops (all, if none is named) that `where` accepts.
    """
    if not callable(where):
        raise OpgaugeError(f"rule_for's `where` is a function of an op's definition, not {where!r}")
    if not all(isinstance(op, str | Op) for op in ops):
        raise OpgaugeError('rule_for takes ops or their names, as in @rule_for("add")')
    names = {get_op(op).name if isinstance(op, str) else op.name for op in ops}

    def ends_at(op: Op) -> object:
        return (not names or op.name in names) and where(op)

    def make(function: Callable[..., Outcome]) -> Rule:
        taken = {parameter.name for parameter in _parameters(function)}
        if taken - {"uses"} != {"node"}:
            raise OpgaugeError(f"{function.__name__} must take `node`, or `node` and `uses`")
        return Rule(function.__name__, AnyOf(ends_at, "uses" in taken), function)

    return make


@dataclass(frozen=True, eq=False)
class Rule:
    """A pattern and its replacement. It is also a pass."""

    name: str
    pattern: Pattern[Any] | AnyOf
    function: Callable[..., Outcome]

    def __call__(self, graph: Graph) -> Graph:
        return apply_rules(graph, [self])

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def propose(self, node: Node, uses: Uses) -> Replacement | None:
        for arguments, matched in self.pattern.matches(node, uses):
            if log := active_log.get():
                log.running = self.name
            try:
                result = self.function(**arguments)
            except OpgaugeError as error:
                kind = PassCrash if type(error) is OpgaugeError else type(error)
                raise kind(f"rule {self.name} failed at {node!r}: {error}") from error
            except Exception as error:
                error.add_note(f"in rule {self.name}, at {node!r}")
                raise
            if not isinstance(result, Decline):
                values: Any = result if isinstance(result, list | tuple) else [result]
                if len(matched) == 1 or not _repeats_costly_op(values, matched, uses):
                    return Replacement(self.name, values, matched)
                result = Decline("it would compute a costly op twice")
            if log:
                log.declines.append((self.name, result.reason))
        return None


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Rewrites each op in turn until no rule fires there. Of several, the first listed fires."""
    require_graph(graph, "a rule")
    listed = tuple(rules)
    by_op = {name: _ending_at(name, listed) for name in {node.op for node in graph.nodes}}

    room = MAX_NEW_CONSTANT_BYTES

    def propose(node: Node, uses: Uses) -> Replacement | None:
        nonlocal room
        if node.op not in by_op:
            by_op[node.op] = _ending_at(node.op, listed)
        for rule in by_op[node.op]:
            replacement = rule.propose(node, uses)
            if replacement and (size := _new_constant_bytes(replacement, uses)) <= room:
                room -= size
                return replacement
        return None

    return rewrite(graph, propose) if any(by_op.values()) else graph


def _new_constant_bytes(replacement: Replacement, uses: Uses) -> int:
    new = [x for x in replacement.values if isinstance(x, Value) and x not in uses]
    return sum(x.size * x.dtype.itemsize for x in new if x.node and x.node.op == "constant")


@lru_cache(maxsize=1024)
def _ending_at(op: str, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule.pattern.ends_at(get_op(op)))


def _repeats_costly_op(values: Sequence[Any], matched: Sequence[Node], uses: Uses) -> bool:
    """Whether a matched costly op must stay for other readers, while `values` make a new one."""
    inner = set(matched[1:])
    if not any(OPS[node.op].costly for node in inner):
        return False
    results = [value for value in values if isinstance(value, Value)]
    made = _above(results, lambda node: not any(uses[value] for value in node.outputs))
    inside = Counter(value for node in {*matched} for value in node.values)
    needed = [v for node in inner for v in node.outputs if uses[v] > inside[v]]
    needed += [*results, *(value for node in made for value in node.values)]
    stay = _above(needed, inner.__contains__)
    return all(any(OPS[node.op].costly for node in nodes) for nodes in (made, stay))


def _above(values: Sequence[Value], within: Callable[[Node], bool]) -> set[Node]:
    """The nodes that lead to `values` by way of nodes that `within` accepts."""
    stack, seen = list(values), set()
    while stack:
        node = stack.pop().node
        if node is not None and node not in seen and within(node):
            seen.add(node)
            stack += node.values
    return seen


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        name, parameters = function.__name__, [*inspect.signature(function).parameters.values()]
    except (AttributeError, TypeError, ValueError):
        raise OpgaugeError(f"a pattern or rule is made of a function, not {function!r}") from None
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise OpgaugeError(f"{name}: {parameter} must be a plain named parameter")
    return parameters
