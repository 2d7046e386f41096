"""All that one trace has found out. It lives in append-only logs, so it can be rolled back."""

from __future__ import annotations

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Node, TensorType, Value
from opgauge.compiler.ir.values import Tape, exact_key
from opgauge.compiler.ops import OPS
from opgauge.compiler.tracer.state.trackers import LocalTracker, Tracker, is_safe_name

if TYPE_CHECKING:
    from opgauge.compiler.tracer.state.variables import (
        FunctionVariable,
        GeneratorVariable,
        Variable,
    )

_ABSENT = object()
_ATOMS = (bool, int, float, complex, str, bytes, type(None), type(...), range)
# How many shapes or sizes one source may show before it is left to NumPy.
MAX_FORMS_IN_ONE_CALL = 4
MAX_FORMS = 8


def is_plain(value: Any) -> bool:
    """Whether `value` is immutable data, on which operations have no effects."""
    kind = type(value)
    if kind is tuple or kind is frozenset:
        return all(map(is_plain, value))
    if kind is slice:
        return is_plain((value.start, value.stop, value.step))
    if issubclass(kind, np.dtype):
        return value.fields is None and value.metadata is None
    return kind in _ATOMS or (issubclass(kind, np.number | np.bool_) and kind is value.dtype.type)


def fingerprint(value: Any) -> Any:
    """Equal only for interchangeable values: 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN."""
    kind = type(value)
    if kind is int or kind is str:
        return kind, value
    if kind is tuple or kind is frozenset:
        return kind, *map(fingerprint, value)
    if kind is slice or kind is range:
        return kind, fingerprint((value.start, value.stop, value.step))
    if kind is float or kind is complex:
        return kind, struct.pack("dd", value.real, value.imag)
    if not is_plain(value):
        return id(value)
    return (value.dtype, value.tobytes()) if isinstance(value, np.generic) else (kind, value)


@dataclass
class History:
    """What the traces from one place in the code share. A source keeps its name in all of them."""

    names: dict[str, str] = field(default_factory=dict)  # by expression
    constants: dict[Hashable, tuple[str, Any]] = field(default_factory=dict)
    arrays: dict[Hashable, Array] = field(default_factory=dict)  # constant ones, by content
    forms: dict[str, dict[Hashable, object]] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)  # numbers that are expected to change
    ragged: set[str] = field(default_factory=set)  # arrays that, if their shape changes, will go on
    long_loops: set[tuple[CodeType, int]] = field(default_factory=set)
    escaping: set[Hashable] = field(default_factory=set)  # selections and floats that Python needs
    # Loops to stop at, since they may run as native code, and whether to stop on each pass too.
    heads: dict[tuple[CodeType, int], bool] | None = None
    call: object = None  # stands for the call that is being traced

    def changed(self, source: str, form: Hashable) -> bool:
        """Notes the value that `source` has now, and says if it has ever had another."""
        self.forms.setdefault(source, {})[form] = self.call
        return len(self.forms[source]) > 1 or source in self.varying

    def keeps_changing(self, source: str, form: Hashable) -> bool:
        """Like `changed`, for what can only be specialised: a few forms are each worth a kernel."""
        self.changed(source, form)
        calls = list(self.forms[source].values())
        limit = 1 if source in self.ragged else MAX_FORMS
        return len(calls) > limit or calls.count(self.call) > MAX_FORMS_IN_ONE_CALL

    def spell(self, text: str) -> str:
        """Generated code with its temporaries written out, for people to read."""
        meanings = {name: expression for expression, name in self.names.items()}
        for name, value in self.constants.values():
            if type(value) is dict:
                meanings[name] = f"vars({value.get('__name__', 'globals')})"
            else:
                meanings[name] = getattr(value, "__name__", repr(value))
        for _ in range(8):
            text = re.sub(r"(?<![\w'.])[kt]\d+\b", lambda m: meanings.get(m[0], m[0]), text[:400])
        return re.sub(r"(?<![\w'.])([A-Za-z]\w*)_\b", r"\1", text)


@dataclass(frozen=True)
class Policy:
    """How a trace may proceed."""

    may_inline: Callable[[Any], bool] = lambda function: True
    whole: bool = False  # make one self-contained graph: unroll every loop, and keep constants
    may_cut: bool = True  # end a graph early where that is faster
    device: bool = False  # accept arrays that live on a GPU
    visit: Callable[[CodeType, int], None] | None = None  # called after each instruction
    length: int = 0  # stands in for a leading size that has changed
    any_size: bool = False  # for checks: take every leading size to have changed


class Check(NamedTuple):
    """A line that runs before the graph: it loads `name`, or without one, it is a guard."""

    name: str | None
    expression: str

    def __str__(self) -> str:
        name, text = self
        return f"{name} = {text}" if name else f"if not ({text}): return"


class Effect(NamedTuple):
    """A change to an outside object, as a statement with a `{}` for each operand."""

    template: str
    operands: tuple[Any, ...]


class Feed(NamedTuple):
    """Where a graph input comes from."""

    source: Any
    example: Any


class Memo(NamedTuple):
    """The length of each log."""

    statements: int
    checks: int
    effects: int
    changes: int


class FunctionGraph(ABC):
    """The ops, guards and side effects of a trace. Making one touches no real object."""

    def __init__(
        self,
        code: CodeType,
        globals: dict[str, Any],
        policy: Policy | None = None,
        history: History | None = None,
    ) -> None:
        self.code, self.globals = code, globals
        self.policy, self.history = policy or Policy(), history or History()
        self.tape = Tape()
        self.checks: list[Check] = []
        self.effects: list[Effect] = []
        self.feeds: dict[Value, Feed] = {}
        self.depth = 0  # of inlined calls
        self.inlined_steps = 0  # a measure of the time spent, which no rollback gives back
        # All else that can change: the contents of arrays and containers, and what has been read.
        self._state: dict[Hashable, Any] = {}
        self._changes: list[tuple[Hashable, Any]] = []

    # Models call back into Python code through these, and so need not import the interpreter.
    @abstractmethod
    def call(
        self, callee: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> Variable: ...

    @abstractmethod
    def inline(self, function: FunctionVariable, values: Sequence[Variable]) -> Variable: ...

    @abstractmethod
    def generate(self, generator: GeneratorVariable) -> Iterator[Variable]: ...

    @abstractmethod
    def held(self, operand: Variable) -> list[Variable]:
        """What the running frames refer to, less `operand` where it is on a stack."""

    @property
    def statements(self) -> list[Node]:
        return self.tape.nodes

    def save_memo(self) -> Memo:
        return Memo(len(self.statements), len(self.checks), len(self.effects), len(self._changes))

    def restore_memo(self, memo: Memo) -> None:
        """Forgets all that was traced since `memo`. It can be restored any number of times."""
        del self.statements[memo.statements :]
        del self.checks[memo.checks :]
        del self.effects[memo.effects :]
        while len(self._changes) > memo.changes:
            key, old = self._changes.pop()
            if old is _ABSENT:
                del self._state[key]
            else:
                self._state[key] = old

    def release(self) -> None:
        """Variables and the log refer to each other, which would keep the real objects alive."""
        self.restore_memo(Memo(len(self.statements), 0, 0, 0))
        self.feeds.clear()

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self._state.get(key, default)

    def put(self, key: Hashable, value: Any) -> None:
        self._changes.append((key, self._state.get(key, _ABSENT)))
        self._state[key] = value

    def note(self, key: Hashable, item: Any) -> None:
        """Adds `item` to the tuple under `key`, once."""
        if (mark := (key, id(item))) not in self._state:
            self.put(mark, True)
            self.put(key, (*self.get(key, ()), item))

    def name(self, item: Any) -> str:
        """What generated code calls a constant or a tracked value. The latter gets loaded."""
        if not isinstance(item, Tracker):
            return self._constant(item)
        if isinstance(item, LocalTracker):
            return item.name
        name: str | None = self._state.get(item)
        if name is None:
            names, expression = self.history.names, item.expression(self.name)
            self.put(item, name := names.setdefault(expression, f"t{len(names)}"))
            self.checks.append(Check(name, expression))
        return name

    def guard(self, template: str, *items: Any) -> None:
        """The trace holds only while `template`, filled with the names of `items`, is true."""
        self.checks.append(Check(None, template.format(*map(self.name, items))))

    def guard_value(self, tracker: Tracker, value: Any) -> None:
        kind = type(value)
        if kind is bool or value is None or not is_plain(value):
            self.guard("{} is {}", tracker, value)
        elif kind in (int, str) or (kind is float and abs(value) > 0):
            self.guard("type({0}) is {1} and {0} == {2}", tracker, kind, value)
        else:
            self.guard("{}({}) == {}", fingerprint, tracker, fingerprint(value))

    def defer(self, template: str, *operands: Any) -> None:
        self.effects.append(Effect(template, operands))

    def add_input(self, source: Any, example: Any) -> Value:
        name = self.name(source)
        if self.get(("input", name)) is None:
            kind = TensorType(example.dtype, tuple(example.shape))
            label = name.removesuffix("_") if is_safe_name(name) else None
            self.put(("input", name), value := Value(kind, label, tape=self.tape))
            self.feeds[value] = Feed(source, example)
        return self.get(("input", name))  # type: ignore[no-any-return]

    def create(self, op: str, **attrs: Any) -> Value:
        """Applies an op that has no operands."""
        return OPS[op].apply((), attrs, tape=self.tape).output

    def add_constant(self, array: Any) -> Value:
        """As an input, a constant needs no step of its own when the graph runs."""
        if self.policy.whole or self.policy.device:
            return self.create("constant", value=array)
        copy = np.array(array, order="C")
        copy = self.history.arrays.setdefault(exact_key(copy), copy)
        return self.add_input(copy, copy)

    def _constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, str) or (type(value) is int and 0 <= value < 1e9):
            return repr(value)
        constants = self.history.constants
        return constants.setdefault(fingerprint(value), (f"k{len(constants)}", value))[0]
