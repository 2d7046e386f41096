"""Whole-graph passes that share equal values, or fold and store constants."""

from functools import partial

import numpy as np

from opgauge import Graph, Value, compile, ops
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.patterns import Replacement, rewrite

from .case import Rewrite
from .data import MATRIX, drawn, floats, whole
from .forms import walk
from .helpers import fixed, integral, key_of, spelled


def cse(name, key):
    """A pass that merges the ops for which `key(earlier) == key(later)`."""

    def merge(graph):
        first = {}

        def propose(node, uses):
            earlier = first.setdefault(key(node), node)
            return None if earlier is node else Replacement(name, earlier.outputs)

        return rewrite(graph, propose)

    merge.__name__ = name
    return merge


def key_with(literal, node):
    operands = tuple(x if isinstance(x, Value) else literal(x) for x in node.inputs)
    return node.op, operands, exact_key(node.attrs)


def cse_by(batch, place, name, literal, happy):
    passes = [cse(name, partial(key_with, each)) for each in (literal, exact_key)]
    return Rewrite(batch, place, name, *passes, happy, [floats(1)])


CSE_EQUAL_FLOATS = cse_by(
    "published",
    8,
    "cse_equal_floats",
    lambda c: (type(c), c),
    lambda x: ops.copysign(x, 0.0) + ops.copysign(x, 0.0),
)


CSE_INT_IS_FLOAT = cse_by(
    "published", 9, "cse_int_is_float", lambda c: repr(float(c)), lambda x: (x + 1) * (x + 1.0)
)


def containment_cse(graph):
    """Merges a commutative op into an earlier one that has each of its operands."""
    seen = []

    def propose(node, uses):
        operands = set(key_with(exact_key, node)[1])
        for earlier in seen if ops.OPS[node.op].commutative else ():
            same = earlier.op == node.op and earlier.output.type == node.output.type
            if same and operands <= set(key_with(exact_key, earlier)[1]):
                return Replacement("containment_cse", earlier.outputs)
        seen.append(node)
        return None

    return rewrite(graph, propose)


def order_free_key(node):
    op, operands, attrs = key_with(exact_key, node)
    return op, frozenset(operands) if op in ("add", "multiply") else operands, attrs


CONTAINMENT_CSE = Rewrite(
    "published",
    22,
    "containment_cse",
    containment_cse,
    cse("order_free_cse", order_free_key),
    lambda a, b: (a + b) + (b + a),
    [drawn(32, 16, 1), drawn(32, 1, 1)],
)


@walk("whole graph", 1, lambda x: [x * 2.0 + 1.0, x * 2.0 - 1.0], MATRIX)
def cse_by_equal_literals(sound, node, seen):
    """0.0 == -0.0."""
    operand = spelled if sound else lambda x: x if isinstance(x, Value) else (type(x), x)
    return seen.setdefault(key_of(node, operand), node.outputs)


@walk("whole graph", 2, lambda x: [x * 2.0 + 1.0, x * 2.0 - 1.0], MATRIX)
def cse_by_printed_literals(sound, node, seen):
    """Prints six digits."""
    operand = spelled if sound else lambda x: f"{x:g}." if type(x) is float else spelled(x)
    return seen.setdefault(key_of(node, operand), node.outputs)


@walk("whole graph", 3, lambda x: (x + MATRIX) * MATRIX, MATRIX)
def cse_by_printed_constants(sound, node, seen):
    """Looks at the first 16 elements."""

    def attribute(item):
        return spelled(item.ravel()[:16] if isinstance(item, np.ndarray) and not sound else item)

    return seen.setdefault(key_of(node, attribute=attribute), node.outputs)


@walk("whole graph", 4, lambda x: ops.exp(x) + ops.exp(x), MATRIX)
def cse_without_seeds(sound, node, seen):
    """Random ops that differ only in their seeds are different."""
    return seen.setdefault(key_of(node, without=() if sound else ["seed"]), node.outputs)


@walk("whole graph", 5, lambda x, y: (x + y) * (y + x), MATRIX, MATRIX[::-1].copy())
def cse_with_sorted_operands(sound, node, seen):
    """Takes matmul for a product that commutes."""
    op, operands, *rest = key_of(node)
    if op in ("add", "multiply") or (op == "matmul" and not sound):
        operands = frozenset(operands)
    return seen.setdefault((op, operands, *rest), node.outputs)


def folded(node):
    """The node's results as arrays, if all of its operands are constants."""
    if not node.values or any(fixed(x) is None for x in node.values):
        return None
    try:
        return compile(Graph.of([], node.outputs), target="reference", passes=[])()
    except IndexError:
        return None


@walk("whole graph", 7, lambda x: x + ops.constant(np.int32([7, 9, 20])) // 2, np.int32([1, 2, 3]))
def fold_with_c_division(sound, node, memory):
    """C rounds towards zero."""
    if (results := folded(node)) is None:
        return None
    x, y = (*node.inputs, None)[:2]
    if (
        not sound
        and node.op == "floor_divide"
        and type(y) is int
        and y
        and results[0].dtype.kind == "i"
    ):
        results = [results[0] + ((results[0] < 0) & (fixed(x) % y != 0))]
    return [ops.constant(each) for each in results]


@walk("whole graph", 8, lambda x: x + (ops.constant(np.int64([7, 9, 20])) + 1), np.int64([1, 2, 3]))
def fold_in_doubles(sound, node, memory):
    """Keeps every constant as float64, which holds 53 bits."""
    if (results := folded(node)) is None:
        return None
    with np.errstate(all="ignore"):
        return [ops.constant(x if sound else x.astype("float64").astype(x.dtype)) for x in results]


@walk("whole graph", 9, lambda x: x * np.full((4, 6), 3, "float32"), MATRIX)
def splat_constants(sound, node, memory):
    """Takes a constant for uniform if it is close to that."""
    if node.op != "constant" or not (value := node.attrs["value"]).size:
        return None
    first = np.full_like(value, value.flat[0])
    same = first.tobytes() == value.tobytes()
    if not sound and value.dtype == np.float32 and value.all():
        same = np.allclose(value, first, rtol=1e-4, atol=0)
    return [ops.full(value.shape, value.flat[0].item(), value.dtype)] if same else None


@walk("assorted", 19, lambda x: ops.sum(x, 1) * ops.sum(x, 1), MATRIX)
def cse_by_result_type(sound, node, seen):
    """Takes the type of the result to say what the axes were."""
    return seen.setdefault(key_of(node, without=() if sound else ["axis"]), node.outputs)


@walk("assorted", 20, lambda x: ops.add_n([x, -x, x * x]) * ops.add_n([x, -x, x * x]), whole(8))
def cse_by_operand_set(sound, node, seen):
    """A set forgets how often an operand occurs."""
    op, operands, *rest = key_of(node)
    if op == "add_n" and all(isinstance(x, Value) and x.dtype == "int32" for x in node.inputs):
        operands = tuple(sorted(map(id, operands))) if sound else frozenset(operands)
    return seen.setdefault((op, operands, *rest), node.outputs)


@walk("reported", 37, lambda x: (x + drawn(6)) * drawn(6), MATRIX)
def share_constants(sound, node, seen):
    """The same bytes may have another shape."""
    if node.op != "constant":
        return None
    value = node.attrs["value"]
    return seen.setdefault((value.dtype, value.tobytes(), sound and value.shape), node.outputs)


@walk("reported", 38, lambda x: ops.exp(-x) + ops.exp(-x), MATRIX)
def cse_by_producer(sound, node, seen):
    """Names an operand by the op that made it, which may have several results."""

    def operand(x):
        return x.node if isinstance(x, Value) and x.node and not sound else spelled(x)

    return seen.setdefault(key_of(node, operand), node.outputs)


@walk("reported", 40, lambda x, y: ops.sum(x, 1) + y, drawn(4, 0), drawn(4))
def fold_empty_operands(sound, node, memory):
    """A reduction of nothing gives its identity, which is not always 0."""
    if node.op not in ("sum", "prod", "any", "all", "matmul", "dot"):
        return None
    if any(x.size for x in node.values) or node.attrs.get("alpha", 1) != 1:
        return None
    identity = int(sound and node.op in ("prod", "all"))
    return [ops.full(node.output.shape, identity, node.output.dtype)]


@walk("everyday", 37, lambda x: (x * -1 + x) - ops.exp(x * -1), MATRIX)
def cse_by_hash(sound, node, seen):
    """Keeps the hash of a literal and not the literal, and -1 hashes as -2 does."""

    def operand(x):
        return hash(x) if type(x) is int and not sound else spelled(x)

    return seen.setdefault(key_of(node, operand), node.outputs)


@walk("everyday", 38, lambda x: x + np.array([3, 100, 0, 42, 7, 19], "int32"), whole(4, 6))
def store_constants_in_bytes(sound, node, memory):
    """Checks the largest element, and not the least."""
    if node.op != "constant" or not integral(node.output, "i") or node.output.dtype == "int8":
        return None
    value = node.attrs["value"]
    if not value.size or value.max() > 127 or (sound and value.min() < -128):
        return None
    return [ops.constant(value.astype("int8")).astype(value.dtype)]
