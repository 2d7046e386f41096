"""Random valid graphs with data, drawn from the op definitions.

An application is proposed at random, and kept if the op's type rule and reference accept it.
So a new op is fuzzed as soon as it is defined.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, Shape, TensorType, Value
from opgauge.compiler.ir.types import BOOL, DTYPES, F16, F32, F64, I32, I64
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.attrs import ARRAY, REQUIRED, Attr
from opgauge.compiler.ops.candidates import Dice
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate_node
from opgauge.errors import OpgaugeError
from opgauge.harness.programs.repair import INDEX_OPERANDS
from opgauge.harness.programs.search import own_ops
from opgauge.harness.programs.values import STYLES

# Around the widths of vectors and tiles. A program draws three, so that its shapes often fit.
SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 64, 70, 130)
NUMBERS = (0, 1, 1, 2, 3, -1, -2, 0.0, -0.0, 1.0, 0.5, 2.0, -1.5, 0.1, 1e-3, 49.0, 100, math.inf)
# Passes and schedules have the most to say about these, so they come up more often.
COMMON = (
    *("add", "subtract", "multiply", "divide", "maximum", "where", "cast", "exp", "negative"),
    *("transpose", "reshape", "broadcast_to", "slice", "concatenate", "sum", "max", "matmul"),
    *("full", "mean", "scale"),
)
MAX_ELEMENTS = 40_000
ATTEMPTS = 60


def random_graph(
    seed: int, max_ops: int = 8, ops: Sequence[Op] | None = None
) -> tuple[Graph, list[Array]]:
    """A graph and data on which the reference runs. The same seed gives the same program."""
    maker = _Maker(seed)
    everything = list(ops or own_ops())
    common = everything if ops else [OPS[name] for name in COMMON]
    count, op = maker.dice.randint(1, max_ops), None
    with np.errstate(all="ignore"):
        for _ in range(4 * count + 20):
            if len(maker.nodes) < count:
                if op is None or not maker.chance(0.15):  # a repeat is the pattern of many rules
                    op = maker.pick(common if maker.chance(0.5) else everything)
                maker.add(op)
    return maker.finish()


class _Maker:
    def __init__(self, seed: int) -> None:
        # Python's generator makes single choices several times faster than NumPy's.
        self.dice, self.rng = Dice(seed), np.random.default_rng(seed)
        self.pick, self.chance = self.dice.pick, self.dice.chance
        self.sizes = [self.pick(SIZES[:8]), self.pick(SIZES[:14]), self.pick(SIZES)]
        self.sizes += [0] * self.chance(0.03)
        floats = [F16, DTYPES["bfloat16"], F32, F64]
        self.dtype = self.pick([F32, F32, F32, F64, I32, *floats, self.pick([*DTYPES.values()])])
        self.style = self.pick([*STYLES]) if self.chance(0.5) else "ordinary"
        self.data: dict[Value, Array] = {}
        self.nodes: list[Node] = []

    def add(self, op: Op) -> None:
        for attempt in range(ATTEMPTS):
            operands = self.operands(op, fresh=attempt > ATTEMPTS // 3)
            first = next((x.shape for x in operands if isinstance(x, Value)), self.shape())
            try:
                node = op.apply(operands, self.attributes(op, operands))
            except OpgaugeError:
                continue
            if max(x.size for x in (*node.values, *node.outputs)) > MAX_ELEMENTS:
                continue
            names = [*op.operands, *op.operands[-1:] * len(operands)]
            new = {
                x: self.feed(op, name, x, first)
                for name, x in zip(names, operands)
                if isinstance(x, Value) and x not in self.data
            }
            known = self.data | new
            try:
                results = evaluate_node(
                    node, [known[x] if isinstance(x, Value) else x for x in operands]
                )
            except DATA_ERRORS:  # data that the op refuses, as NumPy would
                continue
            self.data = known | dict(zip(node.outputs, results))
            self.nodes.append(node)
            return

    def finish(self) -> tuple[Graph, list[Array]]:
        if not self.nodes:
            self.add(OPS["identity"])
        inputs = [x for x in self.data if x.node is None]
        read = {x for node in self.nodes for x in node.values}
        results = [x for node in self.nodes for x in node.outputs]
        outputs = [x for x in results[:-1] if self.chance(0.15 if x in read else 0.9)]
        outputs += [results[-1], *[self.pick([*self.data])] * self.chance(0.04)]
        graph = Graph("fuzzed", tuple(inputs), tuple(self.nodes), tuple(outputs))
        return graph, [self.data[x] for x in inputs]

    def shape(self, rank: int | None = None) -> Shape:
        rank = self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4]) if rank is None else rank
        return tuple(self.pick(self.sizes) for _ in range(rank))

    def related(self, shape: Shape) -> Shape:
        """A shape that often goes with `shape`, in one op or another."""
        axis = self.dice.randrange(len(shape) or 1)
        options: list[Callable[[], Shape]] = [
            *[lambda: shape] * 3,
            lambda: shape[axis:],
            lambda: shape[axis : axis + 1],
            lambda: (),
            lambda: tuple(1 if self.chance(0.5) else n for n in shape),
            lambda: (*shape[:axis], self.pick(self.sizes), *shape[axis + 1 :]),
            lambda: (*shape[-1:], self.pick(self.sizes)),
            lambda: (
                self.pick(self.sizes),
                *shape[1:2],
                *(self.pick([1, 2, 3]) for _ in shape[2:]),
            ),
            lambda: self.shape(len(shape)),
        ]
        return self.pick(options)()

    def operands(self, op: Op, fresh: bool) -> list[Any]:
        names = list(op.operands[: len(op.operands) - self.dice.randint(0, op.optional_operands)])
        names *= self.dice.randint(1, 3) if op.variadic else 1
        pool, chosen = list(self.data), list[Any]()
        for name in names:
            values = [x for x in chosen if isinstance(x, Value)]
            dtype = next((x.dtype for x in values if x.dtype != BOOL), self.dtype)
            if name in INDEX_OPERANDS:
                dtype = self.pick([I64, I64, I32, DTYPES["int8"], DTYPES["uint8"]])
            elif self.chance(0.3 if fresh and not values else 0.06):
                dtype = self.pick([F32, *DTYPES.values()])
            if op.library == "LAPACK" and not values:
                chosen.append(Value(TensorType(dtype, (*self.shape()[:1], *self.shape(1) * 2))))
            elif values and op.elementwise and self.chance(0.25):
                chosen.append(self.pick(NUMBERS))
            elif pool and not fresh and self.chance(0.5 if values else 0.92):
                chosen.append(self.pick(pool if values or self.chance(0.3) else pool[-1:]))
            elif len(values) > 1 and self.chance(0.5):
                chosen.append(Value(TensorType(dtype, values[-1].shape)))
            else:
                shape = self.related(values[0].shape) if values else self.shape()
                chosen.append(Value(TensorType(BOOL if name == "condition" else dtype, shape)))
        if op.elementwise and len(chosen) == 2 and self.chance(0.3):
            chosen.reverse()
        return chosen

    def attributes(self, op: Op, operands: Sequence[Any]) -> dict[str, Any]:
        shapes = [x.shape for x in operands if isinstance(x, Value)] or [self.shape()]
        return {
            attr.name: self.attribute(attr, shapes)
            for attr in op.attrs
            if attr.default is REQUIRED or self.chance(0.5)
        }

    def attribute(self, attr: Attr, shapes: list[Shape]) -> Any:
        if attr.kind.name == ARRAY.name:
            return self.drawn(TensorType(self.dtype, self.related(shapes[0])[-3:]))
        if attr.kind.name == "dtype" and self.chance(0.4):
            return self.dtype
        return attr.kind.candidate(self.dice, None, shapes)

    def feed(self, op: Op, operand: str, value: Value, first: Shape) -> Array:
        if operand in INDEX_OPERANDS:
            size = max(min(first, default=1), 1)
            low = -size * (value.dtype.kind == "i")
            return np.asarray(self.rng.integers(low, size, value.shape)).astype(value.dtype)
        if op.library == "LAPACK" and operand == op.operands[0]:
            size = value.shape[-1]
            matrix = self.rng.uniform(-1, 1, value.shape) + (size + 1) * np.eye(size)
            return np.asarray(matrix.astype(value.dtype))
        return self.drawn(value.type)

    def drawn(self, kind: TensorType) -> Array:
        style = self.style if self.chance(0.7) else "ordinary"
        return np.asarray(STYLES[style](self.rng, kind, ())).astype(kind.dtype)
