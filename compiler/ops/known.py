"""Keeping the data that type rules work out, such as the shape operand of an ONNX op."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from opgauge.compiler.ir import Array, Value


class Known(NamedTuple):
    data: dict[Value, Array]
    sources: dict[Value, tuple[Value, ...]]  # the graph inputs whose data each value needs


_known: ContextVar[Known | None] = ContextVar("known", default=None)


@contextmanager
def binding(data: Mapping[Value, Array]) -> Iterator[None]:
    """Inside the block, shapes may depend on these graph inputs, and what is worked out is kept."""
    token = _known.set(Known(dict(data), {}))
    try:
        yield
    finally:
        _known.reset(token)


def known_so_far() -> Known:
    """What the enclosing `binding` holds. The caller adds to it."""
    return _known.get() or Known({}, {})
