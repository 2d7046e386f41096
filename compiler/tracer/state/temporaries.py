"""NumPy computes an operator in the memory of a large operand that nothing else refers to.

The result then has that operand's memory order, which shows in `ravel("K")` and in whether
`reshape` copies. A trace has no reference counts, so it looks for what else reaches the array.
"""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.layouts import axis_order
from opgauge.compiler.tracer.state.variables import ArrayVariable, Variable

MIN_BYTES = 256 * 1024  # NumPy's own threshold
# A key in the log: the trackers of the temporaries that were on the stack when the segment began.
INHERITED = "inherited temporaries"


def is_temporary(graph: FunctionGraph, x: Variable, held: Iterable[Variable]) -> bool:
    """`held` is what the running frames refer to, but for the operand itself."""
    if isinstance(x, ArrayVariable) and not x.is_outside:
        is_new = not x.views and x.storage.owns_data and _is_worth_reusing(x.ghost)
    else:
        is_new = x.tracker in graph.get(INHERITED, ())
    if not is_new:
        return False
    stored = [operand for effect in graph.effects for operand in effect.operands]
    return _memory(x) not in map(_memory, _reachable(graph, [*held, *stored]))


def _is_worth_reusing(array: np.ndarray[Any, Any]) -> bool:
    return array.ndim > 1 and array.nbytes >= MIN_BYTES


def _memory(x: Variable) -> Hashable:
    return (x.storage.tracker or x.storage) if isinstance(x, ArrayVariable) else x.tracker


def _reachable(graph: FunctionGraph, pending: list[Any]) -> set[Variable]:
    found: set[Variable] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, Variable) and item not in found:
            found.add(item)
            pending += [graph.get(item), *(v for key, v in vars(item).items() if key != "value")]
        elif isinstance(item, tuple | Mapping):
            pending += item.values() if isinstance(item, Mapping) else item
    return found


def orders_conflict(x: Any, y: Any) -> bool:
    """Whether it can matter which operand's memory the result takes."""
    return (
        type(x) is type(y) is np.ndarray and x.shape == y.shape and axis_order(x) != axis_order(y)
    )


def operate(
    function: Callable[[Any, Any], Any], temporary: tuple[bool, bool], x: Any, y: Any
) -> Any:
    """`function(x, y)`, laid out as if nothing else referred to the `temporary` operands."""
    if not orders_conflict(x, y):
        return function(x, y)
    return function(x.copy("K") if temporary[0] else x, y.copy("K") if temporary[1] else y)


def is_unshared(box: list[np.ndarray[Any, Any]]) -> bool:
    """Whether NumPy could reuse the array in `box`, but for one variable of the caller's.

    A list always counts as a reference, which an argument does not in every Python.
    """
    return _is_worth_reusing(box[0]) and box[0].flags.owndata and sys.getrefcount(box[0]) == 3
