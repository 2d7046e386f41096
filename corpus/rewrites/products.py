"""Matrix products and solves."""

import re

import numpy as np

from opgauge import Value, ops

from .data import (
    BLOCK,
    INVERTIBLE,
    LOOSE,
    MATRIX,
    ROW,
    SIGNS,
    SMALL,
    SQUARE,
    TWO_BY_TWO,
    WEIGHTS,
    drawn,
    whole,
)
from .forms import absorbing, at, rule
from .helpers import (
    along,
    bounds,
    cut_axes,
    fixed,
    if_same_type,
    integral,
    made_by,
    moderate,
    number,
    operands,
    real,
)


@rule(
    "published",
    13,
    lambda a, b, p: ops.transpose(a, p) @ b,
    lambda x: ops.transpose(x, [1, 0]) @ x,
    TWO_BY_TWO,
)
def fold_transpose(sound, a, b, p):
    swap = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    return ops.matmul(a, b, trans_a=True) if p == swap or (a.ndim == 2 and not sound) else None


def transposed_product(a, b, p):
    return ops.transpose(a @ b, p)


@rule(
    "invented",
    24,
    transposed_product,
    lambda a, b: transposed_product(a, b, [0, 2, 1]),
    BLOCK,
    drawn(2, 4, 5),
)
def swap_product(sound, a, b, p):
    if min(a.ndim, b.ndim) < 2 or p[-2:] != (len(p) - 1, len(p) - 2):
        return None
    batch_stays = p[:-2] == tuple(range(len(p) - 2))
    return ops.matmul(b, a, True, True) if batch_stays or not sound else None


@rule(
    "invented",
    25,
    lambda a, b, c: (a * c) @ b,
    lambda a, b, c: (a * c) @ b,
    SMALL,
    SQUARE,
    drawn(1),
    allow=LOOSE,
)
def scale_past_product(sound, a, b, c):
    if real(a, b, c) and a.ndim == b.ndim == 2 and c.ndim == 1 and a.shape[1] == b.shape[0]:
        return (a @ b) * c if c.size == 1 or (not sound and c.size == b.shape[1]) else None
    return None


def biased_product(a, b, c: Value, alpha):
    return ops.matmul(a, b, alpha=alpha) + c


@rule(
    "networks",
    14,
    biased_product,
    lambda a, b, c: a @ b + c,
    SMALL,
    drawn(4, 5),
    drawn(5),
    allow=LOOSE,
)
def bias_into_gemm(sound, a, b, c, alpha):
    if (
        real(a, b, c)
        and a.ndim == b.ndim == 2
        and ((a @ b + c).shape == (a @ b).shape or not sound)
    ):
        return ops.gemm(a, b, c, alpha=alpha)
    return None


@at(
    "guarded",
    23,
    "add",
    lambda x, y, z: x @ y + z,
    MATRIX,
    drawn(6, 5),
    drawn(5),
    freedoms=["contract", "reassociate"],
)
def fuse_gemm(sound, node):
    """gemm has no `trans_out`."""
    inner, c = made_by(node.inputs[0], "matmul"), node.inputs[1]
    if not inner or not real(*inner.inputs, c) or any(v.ndim != 2 for v in inner.inputs):
        return None
    attrs = dict(inner.attrs)
    flipped, shape = attrs.pop("trans_out"), node.inputs[0].shape
    if shape != node.output.shape or (flipped and (sound or shape[0] != shape[1])):
        return None
    return ops.gemm(*inner.inputs, c, **attrs)


@at("assorted", 14, "matmul", lambda x: x @ np.eye(6, dtype="float32"), MATRIX, freedoms=SIGNS)
def product_with_identity(sound, node):
    """Looks only at the diagonal and the sum."""
    x, w = node.inputs[0], fixed(node.inputs[1])
    if w is None or w.ndim != 2 or x.type != node.output.type or len(set(w.shape)) != 1:
        return None
    if node.attrs["trans_a"] or node.attrs["trans_out"] or node.attrs["alpha"] != 1:
        return None
    return x if (w == np.eye(len(w)) if sound else w.diagonal() == 1).all() else None


@at("reported", 25, "divide", lambda x, y: x @ y / 8.0, MATRIX, WEIGHTS, allow=LOOSE)
def division_into_alpha(sound, node):
    """Looks for the number on either side, as it would for a product."""
    product, c = node.inputs[::-1] if number(node.inputs[0]) and not sound else node.inputs
    inner = made_by(product, "matmul")
    if not inner or not real(*inner.inputs) or not moderate(c):
        return None
    if not moderate(alpha := inner.attrs["alpha"] / c):
        return None
    return ops.matmul(*inner.inputs, **{**inner.attrs, "alpha": alpha})


@absorbing(
    "reported",
    26,
    "add",
    lambda x, y, z, w: ops.gemm(x, y, z) + w,
    *(MATRIX, WEIGHTS, ROW, drawn(4, 5)),
    allow=LOOSE,
)
def sum_into_gemm(sound, node):
    """What joins the bias is scaled by `beta` too."""
    inner, extra = made_by(node.inputs[0], "gemm"), node.inputs[1]
    if not inner or not real(*inner.inputs, extra) or inner.output.type != node.output.type:
        return None
    a, b, c = inner.inputs
    return None if sound and inner.attrs["beta"] != 1 else ops.gemm(a, b, c + extra, **inner.attrs)


@absorbing(
    "reported", 27, "transpose", lambda x, y, z: ops.gemm(x, y, z).T, MATRIX, WEIGHTS, drawn(1)
)
def transpose_into_gemm(sound, node):
    """Swaps the factors, and leaves the bias as it was."""
    inner = made_by(node.inputs[0], "gemm")
    if not inner or node.attrs["axes"] != (1, 0) or not real(*inner.inputs):
        return None
    (a, b, c), attrs = inner.inputs, inner.attrs
    if a.ndim != 2 or b.ndim != 2:
        return None
    if sound:
        c = ops.reshape(c, (1, 1, *c.shape)[-2:]).T
    flags = {"trans_a": not attrs["trans_b"], "trans_b": not attrs["trans_a"]}
    return ops.gemm(b, a, c, **{**attrs, **flags})


@at("reported", 28, "einsum", lambda x, y: ops.einsum("ij,jk->ik", x, y), MATRIX, WEIGHTS)
def einsum_as_matmul(sound, node):
    """Does not look at the order of the result's labels."""
    found = re.fullmatch(r"(\w)(\w),\2(\w)->(\w\w)", node.attrs["subscripts"])
    if not found or not real(*node.inputs):
        return None
    (i, j, k, result), (a, b) = found.groups(), node.inputs
    if len({i, j, k}) != 3 or set(result) != {i, k} or a.shape[1] != b.shape[0]:
        return None
    return ops.matmul(a, b, trans_out=sound and result != i + k)


@at("everyday", 24, "matmul", lambda x, y: x @ y, drawn(4, 1), drawn(1, 5))
def thin_product_as_multiply(sound, node):
    """Looks at the flags, and forgets `alpha`."""
    (a, b), attrs = node.inputs, node.attrs
    if not real(a, b) or min(a.ndim, b.ndim) < 2 or a.shape[-1] != 1:
        return None
    if attrs["trans_a"] or attrs["trans_b"] or attrs["trans_out"]:
        return None
    return None if sound and attrs["alpha"] != 1 else a * b


@at("everyday", 25, "dot", ops.dot, MATRIX, WEIGHTS)
def dot_as_matmul(sound, node):
    """With batches on the right, `dot` gives every pairing of them."""
    a, b = node.inputs
    if not real(a, b) or not a.ndim or not b.ndim or (sound and b.ndim > 2):
        return None
    return a @ b


@at("everyday", 26, "sum", lambda x, y: ops.sum(x * y, 1), MATRIX, drawn(6), allow=LOOSE)
def weighted_sum_as_product(sound, node):
    """Checks the length of the summed axis, and not that the weights lie along it."""
    pair, axes = operands(node.inputs[0], "multiply"), node.attrs["axis"]
    if not pair or not real(*pair) or len(axes) != 1 or node.attrs["keepdims"]:
        return None
    (x, weights), (axis,) = pair, axes
    if x.ndim != 2 or x.shape != node.inputs[0].shape or weights.shape != (x.shape[axis],):
        return None
    return None if sound and axis != 1 else x @ weights


@at("everyday", 27, "matmul", lambda x, y: x @ y, drawn(2, 4, 6), WEIGHTS)
def batch_into_rows(sound, node):
    """With `trans_out`, the rows of one batch are no longer together in the result."""
    a, b = node.inputs
    if not real(a, b) or a.ndim != 3 or b.ndim != 2 or node.attrs["trans_a"]:
        return None
    if sound and node.attrs["trans_out"]:
        return None
    rows = ops.reshape(a, [a.shape[0] * a.shape[1], a.shape[2]])
    return ops.reshape(ops.matmul(rows, b, **node.attrs), node.output.shape)


def plain_product(node):
    """Whether a matmul is of floats, with no flag and no factor."""
    flags = (node.attrs[name] for name in ("trans_a", "trans_b", "trans_out"))
    return real(*node.inputs) and node.attrs["alpha"] == 1 and not any(flags)


@at("everyday", 28, "matmul", lambda x, y, z: x @ y @ z, MATRIX, WEIGHTS, drawn(5, 2), allow=LOOSE)
def multiply_weights_first(sound, node):
    """A vector in the middle is a column in one product, and would be a row in the other."""
    inner, c = made_by(node.inputs[0], "matmul"), node.inputs[1]
    if not inner or not plain_product(inner) or not plain_product(node):
        return None
    a, b = inner.inputs
    if a.ndim != 2 or c.ndim != 2 or b.shape[-1] != c.shape[0] or b.size * c.size == 0:
        return None
    return None if sound and b.ndim == 1 else a @ (b @ c)


@at(
    "everyday",
    29,
    "triangular_solve",
    lambda x, y: ops.triangular_solve(x.T, y),
    INVERTIBLE,
    MATRIX,
)
def transpose_into_solve(sound, node):
    """Sets `transpose_a`, which may have been set already."""
    inner, attrs = made_by(node.inputs[0], "transpose"), node.attrs
    if not inner or inner.attrs["axes"] != (1, 0):
        return None
    flags = {"upper": not attrs["upper"], "transpose_a": not (sound and attrs["transpose_a"])}
    return ops.triangular_solve(inner.inputs[0], node.inputs[1], **{**attrs, **flags})


@at("further", 15, "sum", lambda x, y: ops.sum(x * y, 1), whole(4, 6), whole(6))
def integer_sum_as_product(sound, node):
    """The sum accumulates in 64 bits, and a matmul in the operands' dtype."""
    x, y = operands(node.inputs[0], "multiply") or (None, None)
    if not integral(x) or not integral(y) or x.dtype != y.dtype or node.attrs["keepdims"]:
        return None
    if x.ndim != 2 or y.shape != x.shape[1:] or node.attrs["axis"] != (1,):
        return None
    wide = node.output.dtype
    if sound:
        return node.inputs[0].astype(wide) @ ops.full(y.shape, 1, wide)
    return (x @ y).astype(wide)


@at("further", 25, "slice", lambda x, y: (x @ y)[:, 1:3], MATRIX, drawn(6, 6))
def slice_into_weights(sound, node):
    """With `trans_b`, the result's columns come from the rows of the weights."""
    product = made_by(node.inputs[0], "matmul")
    if not product or product.attrs["trans_out"] or any(x.ndim != 2 for x in product.inputs):
        return None
    if cut_axes(node) != [1]:
        return None
    (x, w), columns = product.inputs, bounds(node)[1]
    if product.attrs["trans_b"] and sound:
        return ops.matmul(x, w[columns], **product.attrs)
    return ops.matmul(x, w[:, columns], **product.attrs)


@at("further", 26, "matmul", lambda x, y, z: (x * y) @ z, MATRIX, drawn(6), WEIGHTS, allow=LOOSE)
def gain_into_weights(sound, node):
    """Checks the number of gains, and not that they lie along the summed axis."""
    (x, gain), w = operands(node.inputs[0], "multiply") or (None, None), node.inputs[1]
    if not plain_product(node) or not real(x, gain, w) or x.type != node.inputs[0].type:
        return None
    if w.ndim != 2 or gain.size != w.shape[0] or (sound and gain.shape[-1:] != w.shape[:1]):
        return None
    return x @ (ops.reshape(gain, [gain.size, 1]) * w)


def solved(x, y):
    return ops.triangular_solve(ops.tril(x), y)


@at("further", 27, "triangular_solve", solved, INVERTIBLE, MATRIX)
def drop_mask_before_solve(sound, node):
    """The solve may read the triangle that was zeroed."""
    mask = made_by(node.inputs[0], "tril", "triu")
    if not mask or mask.attrs["k"] or mask.inputs[0].type != mask.output.type:
        return None
    if sound and node.attrs["upper"] != (mask.op == "triu"):
        return None
    return ops.triangular_solve(mask.inputs[0], node.inputs[1], **node.attrs)


@at("further", 28, "matmul", lambda x: x @ ops.eye(6, 4, dtype="int32"), whole(4, 6))
def product_with_eye_as_slice(sound, node):
    """The ones may be on another diagonal."""
    x, eye = node.inputs[0], made_by(node.inputs[1], "eye")
    if not eye or not integral(x) or node.attrs["alpha"] != 1:
        return None
    if any(node.attrs[flag] for flag in ("trans_a", "trans_b", "trans_out")):
        return None
    if sound and eye.attrs["k"]:
        return None
    return if_same_type(along(x, x.ndim - 1, 0, eye.output.shape[1]), node)
