"""Questions that many rewrites ask of a node or an operand."""

from typing import Any

import numpy as np

from opgauge import Value, ops


def number(x: Any) -> bool:
    """Whether an operand is a Python number, which leaves a float's dtype as it is."""
    return type(x) in (int, float)


def real(*operands: Any) -> bool:
    """Whether the operands are values of one float dtype."""
    dtypes = {x.dtype if isinstance(x, Value) else np.dtype(bool) for x in operands}
    return len(dtypes) == 1 and dtypes.pop().kind == "f"


def integral(x, kinds="iu"):
    return isinstance(x, Value) and x.dtype.kind in kinds


def made_by(x, *names):
    return x.node if isinstance(x, Value) and x.node and x.node.op in names else None


def fixed(x):
    return node.attrs["value"] if (node := made_by(x, "constant")) else None


def spelled(item):
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    return item if isinstance(item, Value) else repr(item)


def key_of(node, operand=spelled, attribute=spelled, without=()):
    attrs = tuple((k, attribute(v)) for k, v in node.attrs.items() if k not in without)
    return node.op, tuple(map(operand, node.inputs)), attrs, tuple(x.type for x in node.outputs)


def modest(*numbers):
    return all(number(c) and (c == 0 or 1e-3 < abs(c) < 1e3) for c in numbers)


def fill_of(x):
    """The first element of a constant, and whether all its elements are that."""
    array = x.node.attrs["value"] if x.node and x.node.op == "constant" else np.zeros(0)
    return (array.flat[0], bool((array == array.flat[0]).all())) if array.size else (None, False)


def operands(x, *names):
    """The operands of the op that made `x`, if it is one of these."""
    return node.inputs if (node := made_by(x, *names)) else ()


def with_number(x, name):
    """The value and the Python number that `name` made `x` from, in that order; or two Nones."""
    pair = operands(x, name)
    return pair if pair and isinstance(pair[0], Value) and number(pair[1]) else (None, None)


def moderate(c):
    return number(c) and 1e-3 < abs(c) < 1e3


def if_same_type(result, node):
    return result if result.type == node.output.type else None


def bounds(node):
    """The Python slices of a `slice` op, one for each axis."""
    return tuple(map(slice, node.attrs["starts"], node.attrs["stops"], node.attrs["steps"]))


def along(x, axis, start, stop):
    return ops.slice(x, [start], [stop], axes=[axis])


def reads(node):
    """The positions that a `slice` or a `slice_assign` covers, for each axis."""
    return [range(n)[part] for n, part in zip(node.inputs[0].shape, bounds(node))]


def cut_axes(node):
    """The axes that a `slice` does not keep as they are."""
    shape = node.inputs[0].shape
    return [axis for axis, read in enumerate(reads(node)) if read != range(shape[axis])]
