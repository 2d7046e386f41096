"""ONNX's recurrent layers, unrolled over the sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ops.onnx.definition import Unwritten
from opgauge.compiler.ops.onnx.written import onnx_op, require, same_dtype
from opgauge.errors import UnsupportedError

ACTIVATIONS = ("relu", "sigmoid", "tanh")
MAX_STEPS = 4096

# From a direction's number, the weighted input, R, its bias and the states: the next states.
Cell = Callable[[int, Value, Value, Value, Sequence[Value]], Sequence[Value]]


@dataclass(frozen=True)
class Layer:
    activations: tuple[str, ...] | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: bool = False

    def functions(self, direction: int, *defaults: str) -> list[Callable[[Value], Value]]:
        """The activations of the direction with that number."""
        count = len(defaults)
        names = self.activations[direction * count :][:count] if self.activations else defaults
        require(len(names) == count, f"needs {count} activations for each direction")
        for name in names:
            if name.lower() not in ACTIVATIONS:
                raise Unwritten(f"the activation {name!r} is not supported")
        return [ops.get_op(name.lower()) for name in names]


def _unrolled(
    cell: Cell,
    layer: Layer,
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    *initial: Value | None,
) -> list[Value]:
    """The first state at every step, then the last value of each state."""
    x, w, r, bias, lengths = operands
    same_dtype(x, w, r, bias, *initial)
    backwards = {"forward": [False], "reverse": [True]}.get(layer.direction, [False, True])
    count, gates, hidden = r.shape
    require(
        count == len(backwards) and layer.hidden_size in (None, hidden), "R has the wrong shape"
    )

    def time_first(value: Value) -> Value:
        return ops.transpose(value, (1, 0, 2)) if layer.layout else value

    x = time_first(x)
    steps, batch, _ = x.shape
    if steps > MAX_STEPS:
        raise UnsupportedError(f"a sequence of {steps:,} steps is over the limit of {MAX_STEPS:,}")
    biases = ops.full((count, 2 * gates), 0, x.dtype) if bias is None else bias
    zeros = ops.full((count, batch, hidden), 0, x.dtype)
    starts = [zeros if state is None else time_first(state) for state in initial]
    sequences, finals = [], []
    for d, backward in enumerate(backwards):
        weighted = ops.matmul(x, w[d], trans_b=True) + biases[d, :gates]
        states, shown = [state[d] for state in starts], {}
        for t in range(steps)[:: -1 if backward else 1]:
            new = list(cell(d, weighted[t], r[d], biases[d, gates:], states))
            shown[t] = new[0]
            if lengths is not None:
                live = lengths[:, None] > t
                shown[t] = ops.where(live, new[0], 0)
                new = [ops.where(live, *pair) for pair in zip(new, states)]
            states = new
        sequences.append(ops.stack([shown[t] for t in range(steps)]))
        finals.append(states)
    y = ops.stack(sequences, 1)
    lasts = [time_first(ops.stack(list(each))) for each in zip(*finals)]
    return [ops.transpose(y, (2, 0, 1, 3)) if layer.layout else y, *lasts]


def _linear(h: Value, r: Value, bias: Value) -> Value:
    return ops.matmul(h, r, trans_b=True) + bias


def _parts(x: Value, count: int, axis: int = -1) -> list[Value]:
    size = x.shape[axis] // count
    return [ops.slice(x, i * size, (i + 1) * size, 1, axis) for i in range(count)]


@onnx_op("RNN", widen=True)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    layer: Layer,
) -> list[Value]:
    def cell(d: int, weighted: Value, r: Value, rb: Value, states: Sequence[Value]) -> list[Value]:
        (f,) = layer.functions(d, "tanh")
        return [f(weighted + _linear(states[0], r, rb))]

    return _unrolled(cell, layer, (x, w, r, bias, lengths), initial_h)


@onnx_op("GRU", widen=True)
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    layer: Layer,
    linear_before_reset: bool = False,
) -> list[Value]:
    def cell(d: int, weighted: Value, r: Value, rb: Value, states: Sequence[Value]) -> list[Value]:
        f, g = layer.functions(d, "sigmoid", "tanh")
        (h,), inputs = states, _parts(weighted, 3)
        layers = list(zip(_parts(r, 3, 0), _parts(rb, 3)))
        keep, reset = (f(inputs[i] + _linear(h, *layers[i])) for i in (0, 1))
        if linear_before_reset:
            recalled = reset * _linear(h, *layers[2])
        else:
            recalled = _linear(reset * h, *layers[2])
        return [(1 - keep) * g(inputs[2] + recalled) + keep * h]

    return _unrolled(cell, layer, (x, w, r, bias, lengths), initial_h)


@onnx_op("LSTM", widen=True)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    layer: Layer,
    input_forget: bool = False,
) -> list[Value]:
    def cell(d: int, weighted: Value, r: Value, rb: Value, states: Sequence[Value]) -> list[Value]:
        f, g, shown = layer.functions(d, "sigmoid", "tanh", "tanh")
        h, c = states
        inputs = _parts(weighted + _linear(h, r, rb), 4)

        def gate(i: int, seen: Value) -> Value:
            if peepholes is None:
                return f(inputs[i])
            return f(inputs[i] + _parts(peepholes[d], 3)[i] * seen)

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(inputs[3])
        return [gate(1, c) * shown(c), c]

    return _unrolled(cell, layer, (x, w, r, bias, lengths), initial_h, initial_c)
