"""Every op, as a function from values to values: `ops.transpose(x, [1, 0])`.

Each module below defines its ops with `define`, which is all that it takes to add one.
"""

from typing import Any

from opgauge.compiler.ir.values import Equality, Operators, Value
from opgauge.compiler.ops import (  # noqa: F401
    activations,
    arithmetic,
    checks,
    comparison,
    complexes,
    contraction,
    creation,
    elementwise,
    gather,
    images,
    indexing,
    layout,
    linalg,
    logic,
    network,
    ordering,
    padding,
    reduction,
    rounding,
    sampling,
    scan,
    shaping,
    sliding,
    transcendental,
    triangles,
)
from opgauge.compiler.ops.attrs import Axes, Perm
from opgauge.compiler.ops.definition import ALIASES, OPS, Op, define, get_op, is_library_call

__all__ = ["ALIASES", "OPS", "Axes", "Op", "Perm", "define", "get_op", "is_library_call"]

# Any other op is defined in code that the kernel cache does not watch.
SHIPPED = frozenset(OPS)


def __getattr__(name: str) -> Op:
    if name not in OPS and name not in ALIASES:
        raise AttributeError(f"there is no op named {name!r}")
    return get_op(name)


def _dispatch(name: str, *args: Any) -> Value:
    if name != "getitem":
        return get_op(name)(*args)
    x, key = args
    return layout.getitem(x.applied() if isinstance(x, Equality) else x, key)


Operators.dispatch = _dispatch
