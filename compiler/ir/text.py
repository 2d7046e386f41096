"""The text form of a graph. `frontend.parser` is its inverse."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from opgauge.compiler.ir.types import NAMES, Array, TensorType, as_parts, is_float
from opgauge.compiler.ir.values import Node, Value

PLAIN_NAME = r"[A-Za-z_][A-Za-z0-9_.]*"
_is_plain = re.compile(PLAIN_NAME).fullmatch
# Reading goes through float64, and so rounds twice. This float32 then needs one digit more.
_MISREAD, _LONGER = "7.038531e-26", "7.0385307e-26"


class Printable(Protocol):
    """What the printers read from a `Graph`, which itself imports them."""

    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> tuple[Value, ...]: ...
    @property
    def nodes(self) -> tuple[Node, ...]: ...
    @property
    def outputs(self) -> tuple[Value, ...]: ...
    @property
    def attrs(self) -> Mapping[str, Any]: ...
    @property
    def names(self) -> Mapping[Value, str]: ...


def format_graph(graph: Printable) -> str:
    names = graph.names
    inputs = ", ".join(f"{_reference(value, names)}: {value.type}" for value in graph.inputs)
    lines = [f"graph {quoted(graph.name)}({inputs}) {{"]
    lines += [f"  {format_node(node, names)}" for node in graph.nodes]
    lines.append(f"  return {', '.join(_reference(value, names) for value in graph.outputs)}")
    for key, item in graph.attrs.items():
        try:
            lines.append(f"  attr {quoted(key)} = {format_literal(item)}")
        except TypeError:
            lines.append(f"  # attr {quoted(key)} has no text form")
    return "\n".join([*lines, "}"])


def format_node(node: Node, names: Mapping[Value, str]) -> str:
    parts = [
        _reference(x, names) if isinstance(x, Value) else format_literal(x) for x in node.inputs
    ]
    parts += [f"{key}={format_literal(item)}" for key, item in node.attrs.items()]
    results = ", ".join(_reference(value, names) for value in node.outputs)
    types = ", ".join(str(value.type) for value in node.outputs)
    mark = "library " if node.library else ""
    return f"{results} = {mark}{node.op}({', '.join(parts)}) : {types}"


def format_literal(item: object) -> str:
    if isinstance(item, np.generic):
        return f"{NAMES[item.dtype]}({_elements(as_parts(np.asarray(item)))})"
    if isinstance(item, np.ndarray):
        return f"{TensorType(item.dtype, item.shape)}({_elements(as_parts(item))})"
    if isinstance(item, np.dtype):
        return NAMES[item]
    if isinstance(item, tuple):
        return f"({', '.join(map(format_literal, item))}{',' if len(item) == 1 else ''})"
    if isinstance(item, str):
        return json.dumps(item)
    if isinstance(item, complex):
        return f"complex{format_literal((item.real, item.imag))}"
    if isinstance(item, float) and item != item and np.signbit(item):
        return "-nan"
    if item is None or isinstance(item, int | float):
        return repr(item)
    raise TypeError(f"a {type(item).__name__} has no text form")


def _elements(array: Array) -> str:
    if not is_float(array.dtype):
        return ", ".join(map(repr, array.ravel().tolist()))
    # The shortest digits that read back as the same number. bfloat16 has no such printer.
    with np.errstate(invalid="ignore"):  # a signalling NaN
        exact = array if array.dtype.kind == "f" else array.astype(np.float32)
        words, nans = exact.astype(str).ravel().tolist(), np.flatnonzero(np.isnan(exact))
    for i in nans:
        words[i] = _nan(array.flat[i])
    text = ", ".join(words)
    return text.replace(_MISREAD, _LONGER) if exact.dtype == np.float32 else text


def _nan(number: Any) -> str:
    """One with a payload is written as its bits."""
    for word in ("nan", "-nan"):
        if number.tobytes() == np.array(float(word), number.dtype).tobytes():
            return word
    return hex(number.view(f"u{number.itemsize}"))


def _reference(value: Value, names: Mapping[Value, str]) -> str:
    # A broken graph must still print, so that the verifier can show it.
    name = names.get(value)
    return "%" + quoted(f"{value.name or 'value'}.undefined" if name is None else name)


def quoted(name: str) -> str:
    return name if _is_plain(name) else json.dumps(name)
