"""What an op is. Everything the project knows about one op sits on one `Op` object."""

import importlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

import numpy as np

from opgauge.compiler.ir.graph import MAX_OPS
from opgauge.compiler.ir.text import PLAIN_NAME, format_literal
from opgauge.compiler.ir.types import Array, TensorType, check_size
from opgauge.compiler.ir.values import Equality, Node, Operand, Operators, Tape, Value, has_complex
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops.attrs import REQUIRED, Attr, Kind, is_scalar, plain
from opgauge.compiler.ops.numerics import Numerics
from opgauge.errors import OpgaugeError, unknown

OPS: dict[str, "Op"] = {}
# Other spellings, for those who write graphs. A node always carries the op's own name.
ALIASES: dict[str, "Op"] = {}
_UFUNCS = [(key, item) for key, item in vars(np).items() if type(item) is np.ufunc]
# Each is named for a prefix of op names, and is a function that defines the op of a given name.
ENTRY_POINTS = "opgauge.ops"
AnyOp = TypeVar("AnyOp", bound="Op")


class Deferred(Operators):
    """A stand-in for an operand or attribute. An op called on one lets it build the result."""

    def defer(self, op: "Op", operands: list[Any], attrs: dict[str, Any]) -> Any:
        raise TypeError(f"{type(self).__name__} must say how ops apply to it")


class Op:
    """An op's signature and meaning. Calling it on values adds a node.

    A subclass gives `infer` and `reference`, and at least one way to run: `lower` (a primitive),
    `decompose` (a composite) or `library`. Each takes the operands positionally and the
    attributes, in normal form, by keyword.
    """

    name: str
    aliases: tuple[str, ...] = ()  # `define` adds NumPy's other names for an op's `ufunc`
    operands: tuple[str, ...] = ("x",)
    optional_operands = 0  # how many trailing operands may be left out
    variadic = False  # the one operand is a list of values
    several_results = False  # the search tries these more, since passes often expect only one
    attrs: tuple[Attr, ...] = ()
    # The operands that are really attributes, such as a shape that is given as a constant.
    operand_kinds: Mapping[int, Kind] = {}
    keywords: tuple[str, ...] = ()  # arguments that `build` reads, and that no node keeps
    synonyms: tuple[tuple[str, str], ...] = ()  # NumPy's other name for an argument, and ours
    scalar_has_axis = False  # NumPy lets `axis` be 0 or -1 for a 0-d operand
    elementwise = False  # operands broadcast together, and may be literals
    commutative = False
    takes_complex = False  # otherwise complex operands and results are refused
    family: str | None = None  # ops of one family take the same operands and attributes
    library: str | None = None  # who runs it when it is a library call
    costly = False  # a rewrite must not compute it twice unasked
    writes = False  # in its own format it changes an operand, so it counts with no reader too
    random = False  # it draws numbers, from the seed among its attributes
    is_view = False  # `reference` returns a view, so a library call can read it with no copy
    numerics: Numerics | None = None  # if left out, the checker reads `decompose`, or probes

    def infer(self, *operands: Any, **attrs: Any) -> TensorType | list[TensorType]:
        """The result types. Raises OpgaugeError for operands or attributes that do not fit."""
        raise TypeError(f"op {self.name} has no type rule")

    def reference(self, *operands: Any, **attrs: Any) -> Any:
        """The results by NumPy, which define the op."""
        raise TypeError(f"op {self.name} has no reference")

    def lower(self, *out_and_operands: Any, **attrs: Any) -> Body:
        """Scalar loops that fill the result's buffer from the operands' buffers and literals."""
        raise TypeError(f"op {self.name} is not a primitive")

    def decompose(self, *operands: Any, **attrs: Any) -> Value | Sequence[Value] | None:
        """The same results from simpler ops, or None if this application is primitive."""
        return None

    def gradient(self, *cotangent_result_and_operands: Any, **attrs: Any) -> Sequence[Any] | None:
        """The cotangent of each operand (None where it has none), from that of the result.

        `grad` sums away broadcast axes and casts. With no rule, it differentiates `decompose`.
        An op with several results gets a tuple of cotangents and a tuple of results.
        """
        return None

    def static_operands(self, attrs: Mapping[str, Any]) -> Mapping[int, Kind]:
        """`operand_kinds`, by the positions that they have in a node with these attributes."""
        return self.operand_kinds

    def undefined(self, *operands: Any, **attrs: Any) -> Any:
        """A mask of the results that have no one right value, or None."""
        return None

    def terms(self, *operands: Any, **attrs: Any) -> Array | None:
        """What a sum adds up for each result, along a last axis. It narrows the checker's bound."""
        return None

    def has_library_routine(self, node: Node) -> bool:
        return self.library is not None

    def needs_library(self, node: Node) -> bool:
        """Whether loops cannot do all that `node` must, so that it is always a library call."""
        return not self.lowers and self.has_library_routine(node)

    def call_library(self, *operands: Any, **attrs: Any) -> Any:
        return self.reference(*operands, **attrs)

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Finishes the normal form of attributes that depend on each other or on a shape."""
        return attrs

    @property
    def stem(self) -> str:
        """The name without that of its format, as a pass's code would spell it."""
        return self.name.rpartition(".")[2]

    @property
    def description(self) -> str:
        return (self.__doc__ or "").strip()

    @property
    def lowers(self) -> bool:
        return type(self).lower is not Op.lower

    @property
    def decomposes(self) -> bool:
        return getattr(self.decompose, "__func__", None) is not Op.decompose

    def __call__(self, *args: Any, name: str | None = None, **kwargs: Any) -> Value:
        operands, attrs = self.bind(args, kwargs)
        for item in (*operands, *attrs.values()):
            if isinstance(item, Deferred):
                return item.defer(self, operands, attrs)  # type: ignore[no-any-return]
        return self.build(operands, attrs, name=name)  # type: ignore[no-any-return]

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        """The result of a call. `where` holds the name and the tape for `apply`.

        An op overrides this for the NumPy calls that its one node cannot say, and that it writes
        with other ops. So passes and targets meet one form of each op.
        """
        if self.scalar_has_axis and operands and getattr(operands[0], "ndim", 0) == 0:
            axis = attrs.get("axis")
            if isinstance(axis, int | np.integer) and axis in (0, -1):
                attrs = {**attrs, "axis": None}
        return self.result(self.apply(operands, attrs, **where))

    def result(self, node: Node) -> Any:
        """What a call returns. An op with several results overrides this."""
        return node.output

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Sorts a call's arguments into operands and attributes."""
        args = [x.applied() if type(x) is Equality else x for x in args]
        if not kwargs and len(args) == len(self.operands) and self.elementwise:
            return args, {}
        names = (*self.operands, *(attr.name for attr in self.attrs))
        given = dict(zip(names, args))
        if len(args) > len(names):
            raise OpgaugeError(f"{self.signature} got {len(args)} arguments")
        for written, item in kwargs.items():
            key = dict(self.synonyms).get(written, written)
            if key in given or not (key in names or key in self.keywords):
                problem = "twice" if key in given else "but takes no such argument"
                raise OpgaugeError(f"{self.signature} got {written!r} {problem}")
            given[key] = item.applied() if type(item) is Equality else item
        operands = [given.pop(key, None) for key in self.operands]
        while operands and operands[-1] is None:
            operands.pop()
        if self.variadic and operands and isinstance(operands[0], Value | np.ndarray):
            raise OpgaugeError(f"{self.signature} takes its operands in a list, not one by one")
        if self.variadic and operands and isinstance(operands[0], list | tuple):
            operands = [x.applied() if type(x) is Equality else x for x in operands[0]]
        return operands, given

    def apply(
        self,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        name: str | None = None,
        tape: Tape | None = None,
    ) -> Node:
        """A checked node. It is recorded on `tape`, or on the one that its operands came from."""
        for item in operands:
            if tape is None and isinstance(item, Value) and item.tape and item.tape.recording:
                tape = item.tape
        if name is not None and not isinstance(name, str):
            raise OpgaugeError(f"{self.name}: a name must be a string, not {name!r}")
        try:
            inputs = [self._operand(item, tape) for item in operands]
            normal, types = self.check(inputs, attrs)
        except OpgaugeError as error:
            raise OpgaugeError(f"{self.name}({_summary(operands)}): {error}") from None
        if tape is not None and len(tape.nodes) >= MAX_OPS:
            raise OpgaugeError(f"{self.name}: the graph is over the limit of {MAX_OPS:,} ops")
        if tape is not None and name is None:
            name = f"{self.name}_{len(tape.nodes)}"
        names = [name] if len(types) == 1 else [name and f"{name}.{i}" for i in range(len(types))]
        node = Node(self.name, inputs, normal, types, names, tape=tape)
        if tape is not None:
            tape.nodes.append(node)
        return node

    def check(
        self, operands: Sequence[Operand], attrs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[TensorType]]:
        """The attributes in normal form, and the result types."""
        most = len(self.operands)
        too_many = len(operands) > most and not self.variadic
        if len(operands) < most - self.optional_operands or too_many:
            raise OpgaugeError(f"wrong number of operands for {self.signature}")
        self._refuse_complex(operands)
        normal = self.normal_attrs(operands, attrs)
        inferred = self.infer(*operands, **normal)
        types = inferred if isinstance(inferred, list) else [inferred]
        for result in types:
            if not isinstance(result, TensorType):
                raise OpgaugeError(f"infer must return a type, such as x.type, not {result!r}")
            check_size(result.shape)
        self._refuse_complex(types)
        return normal, types

    def _refuse_complex(self, items: Sequence[Operand | TensorType]) -> None:
        if not self.takes_complex and has_complex(items):
            raise OpgaugeError("not defined for complex numbers; use real, imag or absolute")

    def normal_attrs(self, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> dict[str, Any]:
        rank = operands[0].ndim if operands and isinstance(operands[0], Value) else 0
        normal = {}
        for attr in self.attrs:
            value = attrs.get(attr.name, attr.default)
            if value is REQUIRED:
                raise OpgaugeError(f"the attribute {attr.name!r} is missing")
            try:
                normal[attr.name] = attr.kind.normalise(value, rank)
            except OpgaugeError as error:
                raise OpgaugeError(f"bad {attr.name}: {error}") from None
        for key in attrs:
            if key not in normal:
                raise OpgaugeError(f"{self.signature} has no attribute {key!r}")
        return self.normalise(operands, normal)

    def _operand(self, item: Any, tape: Tape | None) -> Operand:
        if isinstance(item, Value):
            return item
        if self.elementwise and is_scalar(item):
            return plain(item)
        if is_scalar(item) or isinstance(item, np.ndarray | list | tuple):
            return OPS["constant"].apply((), {"value": item}, tape=tape).output
        raise OpgaugeError(f"an operand must be a value, an array or a number, not {item!r}")

    @property
    def signature(self) -> str:
        required = len(self.operands) - self.optional_operands
        parts = [name if i < required else f"{name}=None" for i, name in enumerate(self.operands)]
        parts += [
            a.name if a.default is REQUIRED else f"{a.name}={a.default!r}" for a in self.attrs
        ]
        return f"{self.name}({', '.join(parts)})"

    def __repr__(self) -> str:
        return f"<op {self.signature}>"


def define(op: AnyOp, *aliases: str) -> AnyOp:
    """Makes `op` known to the builder, the parser and everything else that reads `OPS`."""
    _check_definition(op, aliases)
    ufunc = getattr(op, "ufunc", None)
    if ufunc is not None and ufunc.__name__ == op.name:
        aliases += tuple(key for key, item in _UFUNCS if item is ufunc and key != op.name)
    aliases = tuple(dict.fromkeys((*op.aliases, *aliases)))
    for name in (op.name, *aliases):
        if OPS.get(name, ALIASES.get(name, op)) is not op:
            raise OpgaugeError(f"an op named {name!r} is already defined")
    op.aliases, OPS[op.name] = aliases, op
    ALIASES.update(dict.fromkeys(aliases, op))
    return op


def _check_definition(op: Op, aliases: Sequence[str]) -> None:
    if not isinstance(op, Op):
        raise OpgaugeError(
            f"define takes an instance of an Op subclass, as in define(MyOp()): {op!r}"
        )
    kind = type(op)
    who = f"op {kind.__name__}"
    if not isinstance(op.operands, tuple) or not isinstance(op.attrs, tuple):
        raise OpgaugeError(f'{who}: operands and attrs must be tuples, as in operands = ("x",)')
    if not all(isinstance(attr, Attr) and isinstance(attr.kind, Kind) for attr in op.attrs):
        raise OpgaugeError(
            f'{who}: each of attrs must be like Attr("axis", AXIS), not {op.attrs!r}'
        )
    # These are written bare in the text form, where `library` is a keyword.
    for name in (getattr(op, "name", None), *aliases, *(attr.name for attr in op.attrs)):
        if not isinstance(name, str) or not re.fullmatch(PLAIN_NAME, name) or name == "library":
            raise OpgaugeError(f"{who} needs names of letters, digits and '_', not {name!r}")
    if op.numerics not in (None, *get_args(Numerics)):
        raise unknown("numerical class", str(op.numerics), get_args(Numerics))
    for method in ("infer", "reference"):
        if getattr(kind, method) is getattr(Op, method):
            raise OpgaugeError(f"{who} must define the method `{method}`")


def get_op(name: str) -> Op:
    if not isinstance(name, str):
        raise OpgaugeError(f"an op's name is a string, not {name!r}")
    if name not in OPS and name.startswith("onnx."):
        # These are defined on first use, so that nobody else pays for them.
        importlib.import_module("opgauge.compiler.ops.onnx").lookup(name)
    elif name not in OPS and "." in name:
        from importlib.metadata import entry_points  # slow to import, and rarely needed

        for entry in entry_points(group=ENTRY_POINTS, name=name.partition(".")[0]):
            entry.load()(name)
    op = OPS.get(name) or ALIASES.get(name)
    if op is None:
        raise unknown("op", name, [*OPS, *ALIASES])
    return op


def is_library_call(node: Node) -> bool:
    """Whether `node` runs outside kernels: it is marked so, or it has no other way to run."""
    op = OPS[node.op]
    return node.library or (op.library is not None and op.needs_library(node))


def _summary(operands: Sequence[Any]) -> str:
    def describe(item: object) -> str:
        if isinstance(item, Value):
            return str(item.type)
        short = is_scalar(item) and not (isinstance(item, int) and item.bit_length() > 128)
        return format_literal(item) if short else type(item).__name__

    more = f", and {len(operands) - 8} more" if len(operands) > 8 else ""
    return ", ".join(map(describe, operands[:8])) + more
