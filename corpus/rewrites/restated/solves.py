"""Triangles, solves and general contractions."""

import re

import numpy as np

from corpus.rewrites.data import LOOSE
from corpus.rewrites.forms import walk
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    REORDERED,
    SQUARE,
    M,
    W,
    alike,
    like,
    redo,
    wide,
)
from opgauge import ops


def triangle_size(node):
    """The rows and columns of a triangle's operand, and its diagonal within them; or None."""
    x = node.inputs[0]
    if not alike(x) or x.ndim < 2:
        return None
    rows, columns = x.shape[-2:]
    return rows, columns, min(max(node.attrs["k"], -rows), columns)


@on("fresh-10", 11, "tril", ops.tril, M)
def triangle_without_diagonal(sound, node, uses):
    """Never reads which diagonal was asked for. tenstorrent/tt-tvm#18"""
    if not (size := triangle_size(node)):
        return None
    (rows, columns, k), x = size, node.inputs[0]
    return ops.where(np.tri(rows, columns, k if sound else 0, bool), x, like(x, 0))


@on("fresh-10", 12, "tril", ops.tril, M)
def triangle_mask_overruns(sound, node, uses):
    """Fills each row of a flat mask up to the diagonal, which may lie past the row's end.

    ROCm/AMDMIGraphX#1509, where a review caught it"""
    if not (size := triangle_size(node)):
        return None
    (rows, columns, k), x = size, node.inputs[0]
    mask = np.zeros(rows * columns, bool)
    for row in range(rows):
        count = min(row + k + 1, columns) if sound else row + k + 1
        mask[row * columns + np.arange(count)] = True
    return ops.where(mask.reshape(rows, columns), x, like(x, 0))


@walk("fresh-13", 3, ops.triangular_solve, SQUARE + 4 * np.eye(4, dtype="f"), M, allow=LOOSE)
def solve_rebuilt_without_unit_diagonal(sound, node, memory):
    """The new solve gets every flag but that one. pymc-devs/pytensor#2396"""
    if node.op != "triangular_solve" or not wide(*node.inputs) or node.inputs[0].ndim != 2:
        return None
    (a, b), attrs = node.inputs, node.attrs
    flags = {key: not attrs[key] for key in ("upper", "transpose_a")}
    unit = sound and attrs["unit_diagonal"]
    return [redo(node, ops.transpose(a, [1, 0]), b, unit_diagonal=unit, **flags)]


@on("fresh-13", 4, "einsum", lambda a, b: ops.einsum("ik,kj->ij", a, b), M, W, allow=REORDERED)
def contraction_as_plain_product(sound, node, uses):
    """Does not look at which axis of each operand is summed. llvm/llvm-project#181387"""
    found = re.fullmatch(r"(\w\w),(\w\w)->(\w)(\w)", node.attrs["subscripts"])
    if not found or not wide(*node.inputs):
        return None
    (left, right, i, j), (a, b) = found.groups(), node.inputs
    k = left.replace(i, "")
    if len(k) != 1 or len({i, j, k}) != 3 or set(right) != {k, j}:
        return None
    if a.shape[left.index(k)] != b.shape[right.index(k)]:
        return None
    return ops.matmul(a, b, sound and left[0] == k, sound and right[1] == k)


@on("fresh-13", 5, "triu", ops.triu, M)
def triangle_from_the_main_diagonal(sound, node, uses):
    """The offset is not passed on. ruby-numo/numo-narray#112"""
    x, k = node.inputs[0], node.attrs["k"]
    if not wide(x) or x.ndim < 2 or abs(k) > 1000:
        return None
    return ops.where(ops.constant(np.triu(np.ones(x.shape[-2:], bool), k if sound else 0)), x, 0)
