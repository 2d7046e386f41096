"""The data and the matchers that these rewrites share."""

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.helpers import fixed, integral, made_by, number, operands, real
from opgauge import Graph, Value, ops
from opgauge.compiler.ops import OPS

ZEROS = ["signed_zeros"]
M, N, W, V, ROW = (
    drawn(4, 6),
    drawn(4, 6)[::-1] - 1.25,
    drawn(6, 5),
    drawn(6, 5)[::-1] - 1.25,
    drawn(5),
)
SQUARE, OTHER = drawn(4, 4), drawn(4, 4)[::-1] - 1.25
IMAGE, FILTERS = drawn(1, 4, 6, 6) - 1.25, drawn(2, 4, 3, 3)


def rebuilt(graph, changes, gone=()):
    """`changes[node](now)` makes a node's result, where `now` maps old values to new ones.

    The nodes in `gone` are then deleted, whoever may still read them.
    """
    new = {}

    def now(x):
        return new.get(x, x) if isinstance(x, Value) else x

    for node in graph.nodes:
        if node in changes:
            new[node.output] = changes[node](now)
        elif any(now(x) is not x for x in node.values):
            new.update(zip(node.outputs, applied(node, map(now, node.inputs)).outputs))
    after = Graph.of(graph.inputs, [now(x) for x in graph.outputs], graph.name)
    return after.replace(nodes=[node for node in after.nodes if node not in gone])


def applied(node, inputs, **attrs):
    return OPS[node.op].apply(list(inputs), {**node.attrs, **attrs})


def redo(node, *inputs, **attrs):
    """The same op, on other operands."""
    return applied(node, inputs, **attrs).output


def private(graph, x):
    return len(graph.users[x]) == 1 and not any(x is y for y in graph.outputs)


def alike(*xs):
    """Whether these are values of one dtype, and none is empty."""
    return all(isinstance(x, Value) and x.size for x in xs) and len({x.dtype for x in xs}) == 1


def wide(*xs):
    return alike(*xs) and xs[0].dtype in (np.float32, np.float64)


def tame(c):
    """Whether a Python number or an array is far from 0 and from overflow."""
    if not (number(c) or (isinstance(c, np.ndarray) and c.size)):
        return False
    return bool(np.all((abs(c) > 1e-3) & (abs(c) < 1e3)))


def small(c):
    return type(c) is int and 0 < c < 100


def pair(x, name):
    """The two operands of the `name` that made `x`, or two Nones."""
    return node.inputs if (node := made_by(x, name)) else (None, None)


def operand(x, *names):
    """The first operand of the op that made `x`, if that is one of these and it is a value."""
    node = made_by(x, *names)
    return node.inputs[0] if node and isinstance(node.inputs[0], Value) else None


def by_small(x, name):
    """The wide signed integers and the small number that `name` made `x` from, or two Nones."""
    y, c = pair(x, name)
    fits = alike(y) and y.dtype.kind == "i" and y.dtype.itemsize >= 4 and small(c)
    return (y, c) if fits else (None, None)


def is_plain(node):
    return node.attrs["alpha"] == 1 and not any(v for k, v in node.attrs.items() if "trans" in k)


def product(x, uses):
    """The operands of a plain matmul of floats that has one reader, or two Nones."""
    node = made_by(x, "matmul")
    fits = node and uses[x] == 1 and is_plain(node) and wide(*node.inputs)
    return node.inputs if fits else (None, None)


def convolution(x):
    """The node of an NCHW convolution of floats by tame constant filters, or None."""
    node = made_by(x, "conv2d")
    fits = node and wide(x, *node.inputs) and node.attrs["data_format"] == "NCHW"
    return node if fits and tame(fixed(node.inputs[1])) else None


def plain_pool(node, mode):
    attrs = node.attrs
    usual = attrs["data_format"] == "NCHW" and not attrs["ceil_mode"] and not attrs["adaptive"]
    return usual and attrs["mode"] == mode and wide(node.inputs[0], node.output)


def image_border(x):
    """The widths of the zeros that a `pad` put around an image, or None."""
    node = made_by(x, "pad")
    if not node or not wide(node.inputs[0]) or x.ndim != 4 or node.attrs["mode"] != "constant":
        return None
    widths = np.array(node.attrs["pad_width"])
    return widths[2:] if node.attrs["constant_values"] == 0 and not widths[:2].any() else None


def like(x, data):
    return ops.constant(np.asarray(data).astype(x.dtype))


def normed(x, channels):
    return ops.batch_norm(x, *(drawn(channels) + np.float32(i / 4) for i in range(4)))


def sibling(node, graph, fits):
    """Another matmul of the same floats with the same attributes, both by leaf matrices."""

    def usable(each):
        x, w = each.inputs
        leaf = wide(w) and w.ndim == 2 and (w.node is None or w.node.op == "constant")
        flags = each.attrs["trans_a"] or each.attrs["trans_out"] or each.attrs["alpha"] != 1
        return leaf and wide(x) and x is node.inputs[0] and not flags

    others = graph.users[node.inputs[0]] if usable(node) else ()
    others = [n for n in others if n is not node and n.op == "matmul" and usable(n)]
    return next((n for n in others if n.attrs == node.attrs and fits(n)), None)


def replaced(graph, nodes, results, gone=()):
    """Gives each node a result that was built from values before all of them."""
    return rebuilt(graph, {n: lambda now, y=y: y for n, y in zip(nodes, results)}, gone)


def bare_norm(x, axes):
    """The node of a layer norm of floats over the last `axes`, with no scale; or None."""
    node = made_by(x, "layer_norm")
    fits = node and len(node.inputs) == 1 and wide(x, *node.inputs)
    return node if fits and node.attrs["axis"] == tuple(range(x.ndim - axes, x.ndim)) else None


def dequantised(x):
    """The bytes and the tame scale that `x` was made from, or two Nones."""
    widened, scale = pair(x, "multiply")
    q = operand(widened, "cast")
    fits = integral(q) and q.dtype.itemsize == 1 and wide(widened, x) and number(scale)
    return (q, scale) if fits and tame(scale) else (None, None)


def reads_tile(node):
    """For `tile(x) + y`: `x`, whether the tile only broadcasts, and whether `y` sets the shape."""
    tiled, y = node.inputs
    x = operand(tiled, "tile")
    if not alike(x, tiled, y) or x.ndim != tiled.ndim:
        return None, False, False
    return x, all(a in (1, b) for a, b in zip(x.shape, tiled.shape)), y.shape == node.output.shape


def bypassed(graph, node, forks):
    """Removes an op that does nothing. Unless its operand forks, the producer takes its place."""
    x = node.inputs[0]
    if forks or x.node is None or len(x.node.outputs) > 1:
        return replaced(graph, [node], [x])
    return replaced(graph, [node], [redo(x.node, *x.node.inputs)], [x.node])


def affine(node):
    """The gain and the offset that a `batch_norm` of tame constants applies along axis 1."""
    data = [fixed(x) for x in node.inputs[1:]]
    if node.attrs["training"] or node.attrs["axis"] != 1 or not wide(*node.inputs):
        return None, None
    if not all(tame(x) and x.ndim == 1 for x in data) or (data[3] < 0).any():
        return None, None
    if not 0 <= node.attrs["epsilon"] < 1:
        return None, None
    scale, bias, mean, variance = (x.astype(np.float64) for x in data)
    gain = scale / np.sqrt(variance + node.attrs["epsilon"])
    return gain, bias - mean * gain


def by_hand(x, keepdims=True, left=False):
    centred = x - ops.mean(x, -1, keepdims)
    variance = ops.mean(ops.square(centred), -1, keepdims)
    return centred / ops.sqrt(1e-3 + variance if left else variance + 1e-3)


def norm_parts(node):
    """The input, the two means and the sum with epsilon of a layer norm by hand, or None."""
    centred, root = node.inputs
    x, mean = pair(centred, "subtract")
    total = made_by(operand(root, "sqrt"), "add")
    if not total or not wide(x, node.output) or operand(mean, "mean") is not x or not x.ndim:
        return None
    for variance, epsilon in (total.inputs, total.inputs[::-1]):
        squares = operand(variance, "mean")
        if operand(squares, "square") is centred and type(epsilon) is float and 1e-9 < epsilon < 1:
            means = mean.node, variance.node
            last = all(each.attrs["axis"] == (x.ndim - 1,) for each in means)
            return (x, means, total, epsilon) if last and x.type == node.output.type else None
    return None


def span(node, axis):
    """The start, stop and step of a `slice` that goes forwards and cuts only `axis`, or None."""
    cuts = list(zip(*(node.attrs[k] for k in ("starts", "stops", "steps"))))
    full = [(0, n, 1) for n in node.inputs[0].shape]
    others = all(a == b for i, (a, b) in enumerate(zip(cuts, full)) if i != axis)
    return cuts[axis] if others and cuts[axis][2] > 0 and node.output.size else None


def is_wide(*values):
    """Whether the operands are values of one float dtype, of 32 bits or more."""
    return real(*values) and values[0].dtype.itemsize >= 4


def first_operand(x, *names):
    return (operands(x, *names) or (None,))[0]


def position(part):
    """Which of its op's results a value is."""
    return next(i for i, each in enumerate(part.node.outputs) if each is part)


def broadcasts(x, shape):
    return x.ndim <= len(shape) and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1]))


REORDERED = ["reassociate", "signed_zeros"]


def places_along(rank, axis, size):
    return ops.reshape(ops.arange(size), [size if i == axis else 1 for i in range(rank)])


def filled_up(x, axis, multiple, value=0):
    widths = [(0, -n % multiple if i == axis else 0) for i, n in enumerate(x.shape)]
    return ops.pad(x, widths, constant_values=value)


def statistics(node):
    """The tame scale, bias, mean and variance of a `batch_norm`, the last with epsilon; or None."""
    data = [fixed(x) for x in node.inputs[1:]]
    if node.attrs["training"] or not wide(*node.inputs) or not 0 <= node.attrs["epsilon"] < 1:
        return None
    if not all(tame(x) and x.ndim == 1 for x in data) or (data[3] < 0).any():
        return None
    scale, bias, mean, variance = (x.astype(np.float64) for x in data)
    return scale, bias, mean, variance + node.attrs["epsilon"]


def read_as_signed(x):
    return ops.bitcast(x, f"int{8 * x.dtype.itemsize}") if x.dtype.kind == "u" else x


def has_two_parts(x):
    return alike(x) and x.dtype.kind == "c"
