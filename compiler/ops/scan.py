"""Running sums and products."""

from collections.abc import Sequence
from typing import Any

from opgauge.compiler.ir.types import Array, DType, TensorType, widened
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import axes_of, loop_vars
from opgauge.compiler.loops.complexes import convert
from opgauge.compiler.loops.stmt import Block, Body, nest
from opgauge.compiler.ops import reduction
from opgauge.compiler.ops.attrs import AXIS, Attr, optional
from opgauge.compiler.ops.definition import define
from opgauge.compiler.ops.layout import as_shaped, mirrored, replaced, shifted
from opgauge.compiler.ops.reduction import Accumulation, Fold, as_type


class Scan(Accumulation):
    """Every prefix of a fold, taken in order. With no axis, it runs over the flattened operand."""

    family = "scan"
    takes_complex = True
    attrs = (Attr("axis", optional(AXIS), None),)
    keywords = ("dtype",)
    scalar_has_axis = True
    fold: Fold

    def result_dtype(self, dtype: DType) -> DType:
        return self.fold.result_dtype(dtype)

    def infer(self, x: Value, *, axis: int | None) -> TensorType:
        return TensorType(self.result_dtype(x.dtype), (x.size,) if axis is None else x.shape)

    def reference(self, x: Array, *, axis: int | None) -> Any:
        dtype = self.result_dtype(x.dtype)
        accumulate: Any = self.fold.ufunc.accumulate
        running = accumulate(x.ravel() if axis is None else x, axis or 0, widened(dtype))
        return running.astype(dtype, copy=False)

    def decompose(self, x: Value, *, axis: int | None) -> Value | None:
        if axis is None:
            return self(as_shaped(x, (x.size,)), 0)
        if widened(x.dtype) != x.dtype:
            return as_type(self(reduction.as_wide(x), axis), x.dtype)
        return None

    def lower(self, out: Buffer, x: Buffer, *, axis: int) -> Body:
        if not out.size:
            return ()
        head = axes_of(f"{out.name}__first", replaced(out.shape, axis, 1))
        first = Block(f"{out.name}__first", out, head, convert(x[head], out.dtype))
        if out.shape[axis] == 1:
            return nest(loop_vars(head), first)
        previous = axes_of(out.name, replaced(out.shape, axis, out.shape[axis] - 1))
        index = replaced(previous, axis, previous[axis] + 1)
        value = self.fold.combiner_for(out.dtype).apply(out[previous], convert(x[index], out.dtype))
        carried = frozenset(loop_vars([previous[axis]]))
        rest = Block(out.name, out, index, value, carried=carried, ordered=True)
        return nest(loop_vars(head), first) + nest(loop_vars(previous), rest)

    def gradient(
        self, g: Value, result: Value, x: Value, *, axis: int | None
    ) -> Sequence[Value | None] | None:
        if axis is None or widened(x.dtype) != x.dtype:
            return None
        return [self.backward(g, result, x, axis)]

    def backward(self, g: Value, result: Value, x: Value, axis: int) -> Value:
        raise TypeError(f"op {self.name} has no gradient")


class Cumsum(Scan):
    """The running sum along `axis`, or of the flattened operand, in the dtype of `sum`."""

    name = "cumsum"
    numerics = "sum"
    fold = reduction.sum

    def backward(self, g: Value, result: Value, x: Value, axis: int) -> Value:
        return mirrored(self(mirrored(g, axis), axis), axis)


class Cumprod(Scan):
    """The running product along `axis`, or of the flattened operand, in the dtype of `prod`."""

    name = "cumprod"
    numerics = "product"
    fold = reduction.prod

    def backward(self, g: Value, result: Value, x: Value, axis: int) -> Value:
        # Solves s[i] = g[i] + x[i + 1] * s[i + 1] by doubling, as dividing would fail at 0.
        factors, reach = shifted(x, axis, -1, fill=0), 1
        while reach < x.shape[axis]:
            g = g + factors * shifted(g, axis, -reach, fill=0)
            factors, reach = factors * shifted(factors, axis, -reach, fill=0), 2 * reach
        return g * shifted(result, axis, 1, fill=1)


cumsum = define(Cumsum())
cumprod = define(Cumprod())
