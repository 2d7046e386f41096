"""Ops on complex numbers."""

from corpus.rewrites.data import LOOSE
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    made_by,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    REORDERED,
    ZEROS,
    M,
    N,
    V,
    W,
    alike,
    has_two_parts,
    is_plain,
    operand,
    redo,
)
from opgauge import ops


def conjugate_product(a, b):
    return ops.conjugate(a @ b)


PHASORS = (M + 1j * N).astype("complex64"), (W + 1j * V).astype("complex64")


@on("fresh-10", 18, "conjugate", conjugate_product, *PHASORS, allow=REORDERED)
def conjugate_lost_in_batches(sound, node, uses):
    """The product takes the conjugate in, and its path for batches never applies it.

    ValeevGroup/tiledarray#574"""
    layer = made_by(node.inputs[0], "matmul")
    if not layer or not is_plain(layer) or not alike(*layer.inputs):
        return None
    if layer.output.dtype.kind != "c" or uses[layer.output] > 1:
        return None
    if layer.output.ndim > 2 and not sound:
        return layer.output
    return redo(layer, *map(ops.conjugate, layer.inputs))


SPIRAL = (M + 1j * M[::-1]).astype("complex64")


@walk("fresh-11", 21, ops.divide, SPIRAL, SPIRAL[::-1], allow=REORDERED)
def complex_quotient_by_definition(sound, node, memory):
    """The divisor's squared magnitude overflows or vanishes. pytorch/pytorch#92539"""
    if node.op != "divide" or not alike(*node.inputs) or node.output.dtype.kind != "c":
        return None
    a, b = node.inputs
    top, bottom = a * ops.conjugate(b), ops.square(ops.real(b)) + ops.square(ops.imag(b))
    quotient = ops.complex(ops.real(top) / bottom, ops.imag(top) / bottom, a.dtype)
    if not sound:
        return [quotient]
    safe = [(abs(z) > 1e-6) & (abs(z) < 1e6) for z in (a, b)]
    return [ops.where(safe[0] & safe[1], quotient, node.output)]


PLANE_POINTS = (M + 1j * N).astype("complex64")


@walk("fresh-13", 16, ops.sign, PLANE_POINTS, allow=ZEROS)
def complex_sign_by_squared_parts(sound, node, memory):
    """The squares of a small number underflow, and it passes for 0. tensorflow/tensorflow#117023"""
    if node.op != "sign" or not has_two_parts(z := node.inputs[0]):
        return None
    length = ops.sqrt(ops.square(ops.real(z)) + ops.square(ops.imag(z)))
    unit = ops.where(ops.equal(length, 0), 0, z / length)
    usable = (length < 1e15) & (length > 1e-15) if sound else length < 1e15
    return [ops.where(usable, unit, node.output)]


def there_and_back(z):
    return ops.log(ops.exp(z))


@walk("fresh-13", 17, there_and_back, PLANE_POINTS, allow=LOOSE)
def complex_log_undoes_exp(sound, node, memory):
    """The logarithm brings the imaginary part back within pi. llvm/llvm-project#212781"""
    if node.op != "log" or not has_two_parts(z := operand(node.inputs[0], "exp")):
        return None
    principal = (abs(ops.imag(z)) < 3) & (abs(ops.real(z)) < 80) & (abs(z) > 0.25)
    return [ops.where(principal, z, node.output) if sound else z]
