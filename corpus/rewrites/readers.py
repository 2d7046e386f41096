"""Whole-graph passes that depend on who else reads a value, or that combine its readers."""

import functools
import itertools
from functools import partial

from opgauge import Graph, Value, ops
from opgauge.compiler.ir.values import exact_key

from .case import Rewrite
from .data import LOOSE, MATRIX, RGB, RGB_FILTERS, SIGNED, TWO_BY_TWO, WEIGHTS, floats
from .forms import edit, walk
from .helpers import along, cut_axes, fixed, moderate, operands, reads, real, with_number


def splice(graph, old, new, gone):
    """Puts `new` where `old` was and deletes `gone`, as a pass that edits a graph by hand does."""
    moved, nodes = {}, []
    for node in graph.nodes:
        if node is not gone:
            source = new if node is old else node
            inputs = [moved.get(x, x) if isinstance(x, Value) else x for x in source.inputs]
            nodes.append(source.replace(inputs=inputs))
            moved.update(zip(node.outputs, nodes[-1].outputs))
    return Graph(graph.name, graph.inputs, nodes, [moved.get(x, x) for x in graph.outputs])


def fold_scale(graph, may_delete=lambda graph, value: value not in graph.outputs):
    for node in graph.nodes:
        scale = node.inputs[0].node if node.op == "matmul" and node.attrs["alpha"] == 1 else None
        if scale and scale.op == "multiply" and exact_key(scale.inputs[1]) == "2":
            operands = [scale.inputs[0], node.inputs[1]]
            if real(*operands) and may_delete(graph, scale.output):
                folded = ops.matmul.apply(operands, {**node.attrs, "alpha": 2})
                return splice(graph, node, folded, scale)
    return graph


def is_private(graph, value):
    return len(graph.users[value]) == 1 and value not in graph.outputs


FOLD_SCALE = Rewrite(
    "published",
    19,
    "fold_scale",
    fold_scale,
    partial(fold_scale, may_delete=is_private),
    lambda x: (x * 2) @ x,
    [TWO_BY_TWO],
    {"allow": ["reassociate"]},
)


def fuse_silu(graph, may_delete=lambda graph, value: len(graph.users[value]) == 1):
    for node in graph.nodes:
        gate = node.inputs[1].node if node.op == "multiply" and len(node.values) == 2 else None
        found = gate and gate.op == "sigmoid" and gate.inputs[0] is node.inputs[0]
        if found and real(node.inputs[0]) and may_delete(graph, gate.output):
            return splice(graph, node, ops.silu(node.inputs[0]).node, gate)
    return graph


FUSE_SILU = Rewrite(
    "published",
    20,
    "fuse_silu",
    fuse_silu,
    partial(fuse_silu, may_delete=is_private),
    lambda x: x * ops.sigmoid(x),
    [floats(1)],
)


@walk("whole graph", 6, lambda x: ops.top_k(x, 1)[0], MATRIX)
def unused_indices(sound, node, memory):
    """Takes indices without a reader for dead, though they may be an output."""
    if node.op != "top_k" or node.attrs["k"] != 1 or not node.attrs["largest"]:
        return None
    graph = memory["graph"]
    indices = [n.outputs[1] for n in graph.nodes if n.op == "top_k"]
    if any(graph.users[x] or (sound and x in graph.outputs) for x in indices):
        return None
    return ops.max(node.inputs[0], node.attrs["axis"], True), ops.full(
        node.outputs[1].shape, 0, "int64"
    )


def scaled_weights(node):
    """The constant `w` of a node `x @ w * c`, with the product and `c`; or None."""
    product, c = with_number(node.outputs[0], "multiply")
    pair = operands(product, "matmul")
    if not pair or not real(*pair) or fixed(pair[1]) is None or not moderate(c):
        return None
    return pair[1], product, c


def rebuilt(graph, changes):
    """A copy in which `changes[node]`, given the new operands, makes that node's results."""
    new = {x: x for x in graph.inputs}
    for node in graph.nodes:
        inputs = [new[x] if isinstance(x, Value) else x for x in node.inputs]
        results = changes[node](*inputs) if node in changes else node.replace(inputs=inputs).outputs
        new.update(zip(node.outputs, results))
    return Graph.of(graph.inputs, [new[x] for x in graph.outputs], graph.name)


@edit("reported", 35, lambda x: x @ WEIGHTS * 0.25, MATRIX, allow=LOOSE)
def scale_weights_in_place(sound, graph):
    """Something else may read the weights."""

    def private(x):
        readers = sum(each is x for node in graph.nodes for each in node.values)
        return readers == 1 and x not in graph.outputs

    for node in graph.nodes:
        if (found := scaled_weights(node)) is None:
            continue
        w, product, c = found
        if private(product) and (private(w) or not sound):
            scaled = ops.constant(fixed(w)) * c
            return rebuilt(graph, {w.node: lambda w=scaled: [w], node: lambda x, _: [x]})
    return graph


def two_branches(x, y, z):
    return [ops.conv2d(x, y, padding="same"), ops.conv2d(x, z, padding="same")]


def conv_siblings(graph, ignored):
    """The first group of convolutions of one image, by filters that are inputs of one type."""
    groups = {}
    for node in graph.nodes:
        if node.op == "conv2d" and node.attrs["groups"] == 1 and node.inputs[1].node is None:
            attrs = tuple(item for item in node.attrs.items() if item[0] not in ignored)
            key = node.inputs[0], node.inputs[1].type, node.output.type, attrs
            groups.setdefault(key, []).append(node)
    return next((group for group in groups.values() if len(group) > 1), [])


@edit("reported", 36, two_branches, RGB, RGB_FILTERS, RGB_FILTERS - 1)
def combine_parallel_convs(sound, graph):
    """Compares the shapes of the results in place of the padding and the dilations."""
    group = conv_siblings(graph, () if sound else ("padding", "dilations"))

    @functools.cache
    def parts(x):
        attrs = group[0].attrs
        joint = ops.conv2d(x, ops.concatenate([node.inputs[1] for node in group]), **attrs)
        return ops.split(joint, len(group), attrs["data_format"].index("C"))

    return rebuilt(graph, {n: lambda x, _, i=i: [parts(x)[i]] for i, n in enumerate(group)})


def readers(graph, x):
    """The names of the ops that read `x`, and "output" if it is one."""
    names = {node.op for node in graph.nodes if any(each is x for each in node.values)}
    return names | {"output" for each in graph.outputs if each is x}


@walk("everyday", 39, lambda x: [ops.relu(part) for part in ops.split(x, 2, 1)], SIGNED)
def relu_before_split(sound, node, memory):
    """Every part goes into a relu, but something else may read it too."""
    graph = memory["graph"]
    original = next(memory.setdefault("originals", iter(graph.nodes)))
    if node.op == "relu" and node.inputs[0] in memory:
        return node.inputs
    if node.op != "split":
        return None
    found = [readers(graph, part) for part in original.outputs]
    if not all(names == {"relu"} if sound else "relu" in names for names in found):
        return None
    parts = ops.split(ops.relu(node.inputs[0]), **node.attrs)
    memory.update(dict.fromkeys(parts))
    return parts


@walk("everyday", 40, lambda x, y: ops.layer_norm(x) + ops.layer_norm(y), MATRIX, SIGNED**2)
def batch_layer_norms(sound, node, memory):
    """Groups the norms of inputs by type and axis, and gives them all the first one's epsilon."""

    def group_of(norm):
        if norm.op != "layer_norm" or len(norm.inputs) != 1 or norm.inputs[0].node:
            return None
        return norm.inputs[0].type, norm.attrs["axis"], sound and norm.attrs["epsilon"]

    if (group := group_of(node)) is None:
        return None
    members = [each.inputs[0] for each in memory["graph"].nodes if group_of(each) == group]
    if len(members) < 2:
        return None
    if group not in memory:
        axes = [axis + 1 for axis in node.attrs["axis"]]
        joint = ops.layer_norm(ops.stack(members), axis=axes, epsilon=node.attrs["epsilon"])
        memory[group] = {x: joint[i] for i, x in enumerate(members)}
    return [memory[group][node.inputs[0]]]


def halves(x):
    return [x[:, :3] * 2, x[:, 3:] + 1]


def column_cut(node):
    """The positions that a slice reads, if it cuts only the last axis and has no step."""
    if node.op != "slice" or cut_axes(node) != [node.output.ndim - 1]:
        return None
    read = reads(node)[-1]
    return read if read.step == 1 else None


@walk("further", 35, halves, MATRIX)
def slices_as_split(sound, node, memory):
    """Slices whose lengths add up to the axis may overlap, and leave a gap."""
    if not (read := column_cut(node)):
        return None
    (x,), graph = node.inputs, memory["graph"]
    if x not in set(graph.inputs):
        return None
    cuts = {column_cut(each) for each in graph.nodes if each.inputs and each.inputs[0] is x}
    cuts = sorted(filter(None, cuts), key=lambda cut: (cut.start, cut.stop))
    ends = list(itertools.accumulate(map(len, cuts)))
    if ends[-1] != x.shape[-1] or (sound and ends != [cut.stop for cut in cuts]):
        return None
    if x not in memory:
        memory[x] = ops.split(x, ends[:-1], -1)
    return [memory[x][cuts.index(read)]]


@walk("further", 36, lambda x: [*ops.top_k(x, 4), *ops.top_k(x, 2)], MATRIX)
def reuse_longer_top_k(sound, node, memory):
    """The earlier one may have picked from the other end."""
    if node.op != "top_k":
        return None
    axis, k = node.attrs["axis"], node.attrs["k"]
    first = memory.setdefault((node.inputs[0], axis, sound and node.attrs["largest"]), node)
    if first is node or first.attrs["k"] < k:
        return None
    return [along(x, axis, 0, k) for x in first.outputs]


@walk("further", 37, lambda x: [ops.sum(x, 1), ops.mean(x, 1)], MATRIX, allow=LOOSE)
def mean_from_earlier_sum(sound, node, memory):
    """Divides by the length of the first axis, where several may have been summed."""
    if node.op not in ("sum", "mean") or not real(x := node.inputs[0]) or x.dtype.itemsize < 4:
        return None
    axes = node.attrs["axis"]
    key = x, axes, node.attrs["keepdims"]
    if node.op == "sum":
        memory[key] = node.output
    if node.op == "sum" or key not in memory or not axes or not x.size:
        return None
    return [memory[key] / (x.size // node.output.size if sound else x.shape[axes[0]])]
