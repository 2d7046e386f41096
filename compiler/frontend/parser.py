"""Reading the text form of a graph. The text is data: nothing in it is ever evaluated."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from opgauge.compiler.ir import Array, DType, Graph, Node, TensorType, Value
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.ir.graph import MAX_OPS
from opgauge.compiler.ir.text import PLAIN_NAME, quoted
from opgauge.compiler.ir.types import (
    COMPLEX_DTYPES,
    DTYPES,
    F64,
    as_dtype,
    as_shape,
    is_float,
    part_dtype,
)
from opgauge.compiler.ops import get_op
from opgauge.compiler.ops.elementwise import literal_as
from opgauge.compiler.ops.known import binding
from opgauge.compiler.ops.verify import verify
from opgauge.errors import OpgaugeError

MAX_TEXT = 2**30  # characters
MAX_NESTING = 32
T = TypeVar("T")

# The closing quote is optional, or each quote of an unfinished string would scan its line again.
_STRING = r'"(?:[^"\\\r\n]|\\[^\r\n])*+"?'
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+](?:inf|nan)\b"
_BITS = r"0x[0-9a-f]{1,16}\b"
# An array's elements are one token, unless a comment lies among them.
_ELEMENTS = r"(?<=\])\([-+.,\w\s]*+\)"
_TOKEN = re.compile(
    rf"#[^\r\n]*|%[A-Za-z0-9_.]+|{PLAIN_NAME}|%?{_STRING}|{_BITS}|{_NUMBER}|{_ELEMENTS}|\S"
)
_is_number = re.compile(_NUMBER).fullmatch
_is_bare = re.compile(r"[A-Za-z0-9_.]+").fullmatch
_WORDS = {"True": True, "False": False, "None": None, "inf": np.inf, "nan": np.nan}
_DTYPE_NAMES = frozenset([*DTYPES, *COMPLEX_DTYPES])
_END = "the end of the text"


def parse(text: str) -> Graph:
    """The graph that `text` describes; the inverse of `str(graph)`. Result types are optional."""
    if not isinstance(text, str):
        raise OpgaugeError(f"parse takes the text of a graph, not a {type(text).__name__}")
    if len(text) > MAX_TEXT:
        raise OpgaugeError(f"a text of {len(text):,} characters is over the limit of {MAX_TEXT:,}")
    text = text.removeprefix("\ufeff")
    parser = _Parser(text)
    try:
        with collector_paused(), binding({}):
            return parser.graph()
    except OpgaugeError as error:
        line, column = _place(text, parser.blamed)
        raise OpgaugeError(f"line {line}: {error} (column {column})") from None


def _place(text: str, position: int) -> tuple[int, int]:
    """The line and column of a token. The end of the text is just after the last one."""
    tokens = (found for found in _TOKEN.finditer(text) if text[found.start()] != "#")
    offset = 0
    for count, found in enumerate(islice(tokens, position + 1)):
        offset = found.start() if count == position else found.end()
    lines = re.split(r"\r\n?|\n", text[:offset])
    return len(lines), len(lines[-1]) + 1


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = [token for token in _TOKEN.findall(text) if token[0] != "#"]
        self.end = len(self.tokens)
        self.tokens += [_END, _END]
        self.position = 0
        self.blamed = 0  # the token that an error would be about
        self.values: dict[str, Value] = {}

    def graph(self) -> Graph:
        self.expect("graph")
        name = self.name(self.take())
        self.expect("(")
        inputs = self.until(")", self.input)
        self.expect("{")
        nodes: list[Node] = []
        while not self.accept("return"):
            if len(nodes) == MAX_OPS:
                raise OpgaugeError(f"the graph is over the limit of {MAX_OPS:,} ops")
            nodes.append(self.node())
        outputs = self.commas(self.value) if self.peek()[0] == "%" else []
        attrs, first_attr = {}, self.position
        while self.accept("attr"):
            if (key := self.name(self.take())) in attrs:
                raise OpgaugeError(f"the attr {key!r} is given twice")
            self.expect("=")
            attrs[key] = self.literal()
        self.expect("}")
        self.expect(_END)
        graph = Graph(name, tuple(inputs), tuple(nodes), tuple(outputs), attrs)
        if attrs:
            self.blamed = first_attr
            verify(graph)
        return graph

    def input(self) -> Value:
        start, name = self.position, self.value_name()
        self.expect(":")
        return self.define(Value(self.type(), name), start)

    def node(self) -> Node:
        start, names = self.position, self.commas(self.value_name)
        self.expect("=")
        library = self.accept("library")
        call, op = self.position, get_op(self.word("an op"))
        self.expect("(")
        arguments = self.until(")", self.argument)
        self.blamed = call
        operands = [item for key, item in arguments if key is None]
        attrs = {key: item for key, item in arguments if key is not None}
        if len(operands) + len(attrs) < len(arguments):
            raise OpgaugeError(f"{op.name} is given an attribute twice")
        if not all(isinstance(x, Value) or (op.elementwise and np.isscalar(x)) for x in operands):
            raise OpgaugeError(f"the operands of {op.signature} are values; name each attribute")
        node = op.apply(operands, attrs, names[0])
        types = [value.type for value in node.outputs]
        written = self.commas(self.type) if self.accept(":") else types
        if written != types or len(names) != len(types):
            raise OpgaugeError(f"this {op.name} gives {', '.join(map(str, types))}")
        if library and not op.has_library_routine(node):
            raise OpgaugeError(f"this {op.name} has no library routine")
        if library or len(names) > 1:
            node = node.replace(names=names, library=library)
        for value in node.outputs:
            self.define(value, start)
        return node

    def argument(self) -> tuple[str | None, Any]:
        if self.peek(1) == "=":
            key = self.word("the name of an attribute")
            self.take()
            return key, self.literal()
        return None, self.value() if self.peek()[0] == "%" else self.literal()

    def literal(self, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            raise OpgaugeError(f"literals nest deeper than the limit of {MAX_NESTING}")
        if self.peek() in _DTYPE_NAMES:
            return self.typed_literal()
        if self.accept("complex"):
            return complex(*self.array(TensorType(F64, (2,))))
        token = self.take()
        if token in ("(", "["):
            return tuple(self.until(")" if token == "(" else "]", lambda: self.literal(depth + 1)))
        return self.name(token) if token[0] == '"' else self.scalar(token)

    def typed_literal(self) -> Any:
        """A dtype, a NumPy scalar such as `int8(3)`, or an array such as `int8[2](3, 4)`."""
        if self.peek(1) not in ("[", "("):
            return as_dtype(self.take())
        if self.peek(1) == "[":
            return self.array(self.type())
        return self.array(TensorType(as_dtype(self.take()), ()))[()]

    def array(self, kind: TensorType) -> Array:
        """A complex element is written as two: its real part, then its imaginary part."""
        dtype = part_dtype(kind.dtype)
        items, count = self.elements(dtype), kind.size * kind.dtype.itemsize // dtype.itemsize
        if len(items) != count:
            what = "elements" if dtype == kind.dtype else "parts"
            raise OpgaugeError(f"{kind} needs {count} {what}, not {len(items)}")
        allowed = {bool, int, dtype.type, float if is_float(dtype) else int}
        if not set(map(type, items)) <= allowed:
            raise OpgaugeError(f"{kind} is given an element of another kind")
        flat: Array = literal_as(items, dtype)  # type: ignore[arg-type]
        return flat.view(kind.dtype).reshape(kind.shape)

    def elements(self, dtype: DType) -> list[Any]:
        if self.peek()[0] != "(" or self.peek() == "(":
            self.expect("(")
            return self.until(")", lambda: self.element(self.take(), dtype))
        body = self.take()[1:-1].strip()
        parts = body.removesuffix(",").split(",") if body else []
        with suppress(ValueError):
            return list(map(float if is_float(dtype) else int, parts))
        return [self.element(part.strip(), dtype) for part in parts]

    def element(self, token: str, dtype: DType) -> Any:
        """A float may be given by its bits, as a NaN with a payload is."""
        if is_float(dtype) and re.fullmatch(_BITS, token):
            return literal_as(int(token, 16), np.dtype(f"u{dtype.itemsize}")).view(dtype)
        return self.scalar(token)

    def scalar(self, token: str) -> Any:
        if token in _WORDS:
            return _WORDS[token]
        if len(token) > 4000 or not _is_number(token):  # Python reads no more digits
            raise self.unexpected("a literal", token)
        return int(token) if token.lstrip("+-").isdigit() else float(token)

    def type(self) -> TensorType:
        dtype = as_dtype(self.word("a dtype"))
        self.expect("[")
        return TensorType(dtype, as_shape(self.until("]", self.literal)))

    def value(self) -> Value:
        name = self.value_name()
        if name not in self.values:
            raise OpgaugeError(f"%{quoted(name)} is not defined above")
        return self.values[name]

    def define(self, value: Value, position: int) -> Value:
        if self.values.setdefault(value.name or "", value) is not value:
            self.blamed = position
            raise OpgaugeError(f"%{quoted(value.name or '')} is defined twice")
        return value

    def value_name(self) -> str:
        token = self.take()
        if token[0] != "%" or token == "%":
            raise self.unexpected("a value such as %x", token)
        return self.name(token[1:])

    def word(self, wanted: str) -> str:
        token = self.take()
        if len(token) > 400 or not _is_bare(token):
            raise self.unexpected(wanted, token)
        return token

    def name(self, token: str) -> str:
        if _is_bare(token):
            return token
        try:
            name = json.loads(token)
        except ValueError:
            name = None
        if not isinstance(name, str):
            raise self.unexpected("a name", token)
        return name

    def commas(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def until(self, closer: str, item: Callable[[], T]) -> list[T]:
        items = []
        while not self.accept(closer):
            items.append(item())
            if self.peek() != closer and not self.accept(","):
                raise self.unexpected(f"',' or {closer!r}", self.take())
        return items

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead]

    def take(self) -> str:
        self.blamed = position = self.position
        self.position += position < self.end
        return self.tokens[position]

    def accept(self, token: str) -> bool:
        return self.tokens[self.position] == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(token if token == _END else repr(token), self.take())

    @staticmethod
    def unexpected(wanted: str, token: str) -> OpgaugeError:
        return OpgaugeError(
            f"expected {wanted}, not {token if token == _END else repr(token[:40])}"
        )
