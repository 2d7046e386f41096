"""Products whose operands or results are rearranged."""

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.helpers import (
    made_by,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    REORDERED,
    ROW,
    M,
    N,
    W,
    alike,
    is_plain,
    operand,
    private,
    product,
    redo,
    replaced,
    wide,
)
from opgauge import ops


def product_with_columns(x, w, columns):
    return x @ ops.gather_clamped(w, ops.broadcast_to(columns, [len(W), 3]), 1)


@on("fresh-8", 1, "matmul", product_with_columns, M, W, np.array([4, 0, 2]), allow=REORDERED)
def gather_after_product(sound, node, uses):
    """The new gather does not clamp, as the old one did. apache/tvm#20201"""
    x, read = node.inputs[0], made_by(node.inputs[1], "gather_clamped")
    if not read or not is_plain(node) or read.attrs["axis"] != 1:
        return None
    w, columns = read.inputs[0], operand(read.inputs[1], "broadcast_to")
    if not wide(x, w, read.output) or not alike(columns) or not x.ndim == w.ndim == 2:
        return None
    if columns.shape != node.output.shape[1:] or w.shape[0] != x.shape[1]:
        return None
    gather = ops.gather_clamped if sound else ops.take_along_axis
    return gather(x @ w, ops.broadcast_to(columns, node.output.shape), 1)


def flattened_layer(x):
    rows = ops.reshape(x, [-1, 6])
    return [ops.gemm(rows, W, ROW), ops.relu(rows)]


@surgery("fresh-9", 14, "gemm", lambda x: flattened_layer(x)[0], drawn(2, 3, 6), allow=REORDERED)
def gemm_claims_reshape(sound, node, graph):
    """Deletes the reshape, which may have other readers. onnxruntime/onnxruntime-qnn#583"""
    (rows, w, c), x = node.inputs, operand(node.inputs[0], "reshape")
    if not wide(x, w, c) or node.attrs["trans_a"] or w is rows or c.ndim > 1:
        return None
    if not x.ndim > rows.ndim == w.ndim == 2 or x.shape[-1] != rows.shape[-1]:
        return None
    if sound and not private(graph, rows):
        return None
    y = ops.reshape(redo(node, x, w, c), node.output.shape)
    return replaced(graph, [node], [y], [rows.node])


@on("fresh-9", 39, "matmul", lambda x, y, w: ops.concatenate([x, y]) @ w, M, N, W, allow=REORDERED)
def product_by_blocks(sound, node, uses):
    """Looks through a transpose to find the blocks, and then forgets it.

    pymc-devs/pytensor#1836. There the blocks lie along a diagonal.
    """
    x, w = node.inputs
    source = None if sound else operand(x, "transpose")
    join = made_by(x if source is None else source, "concatenate")
    if not join or join.attrs["axis"] or not is_plain(node) or not wide(*join.inputs, w):
        return None
    if not x.ndim == w.ndim == 2:
        return None
    return ops.concatenate([block @ w for block in join.inputs])


@surgery("fresh-10", 2, "matmul", lambda x, w: x.T @ w, M.T, W, allow=REORDERED)
def first_reader_as_transpose(sound, node, graph):
    """Reads the permutation from the operand's first reader, which may be another op.

    microsoft/onnxscript#2322"""
    turned, w = node.inputs
    x = operand(turned, "transpose")
    if not wide(x, w) or x.ndim < 2:
        return None
    turn = turned.node if sound else next(iter(graph.users[x]))
    if turn.attrs["axes"] != (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2):
        return None
    return replaced(graph, [node], [redo(node, x, w, trans_a=not node.attrs["trans_a"])])


def with_spread_vector(x, w, v, axis=0):
    y = x @ w
    return y + ops.broadcast_to(ops.expand_dims(v, axis), y.shape)


@on("fresh-10", 9, "add", with_spread_vector, M, W, ROW, allow=REORDERED)
def any_spread_vector_as_bias(sound, node, uses):
    """Checks the vector's length, and not the axis that it lies along. openxla/xla#46897"""
    y, addend = node.inputs
    (a, b), line = product(y, uses), operand(addend, "broadcast_to")
    v = operand(line, "expand_dims", "reshape")
    if not wide(a, b, v) or not a.ndim == b.ndim == 2 or addend.shape != y.shape:
        return None
    if v.shape != y.shape[1:] or (sound and line.shape[-1:] != v.shape):
        return None
    return ops.gemm(a, b, v)
