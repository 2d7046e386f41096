"""Random functions with loops, as source. Most passes run; a few raise, overflow or wrap around.

Sums are only ever taken of integers, so every result is exact and needs no tolerance. One side of
a product is never a variable, so Python's ints outgrow 64 bits but not the machine's memory.
"""

import random
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass

FLOATS = ("float64", "float64", "float64", "float32")
INTEGERS = (
    "int64",
    "int64",
    "int64",
    "int32",
    "int32",
    "int16",
    "int8",
    "uint8",
    "uint32",
    "uint64",
)
VIEWS = ("[:n]",) * 5 + ("[:n].copy()", "[::2][:n]", "[::-1][:n]", "[1 : n + 1]")

# A symbol stands for one of its templates, or while there is depth left, for one of `symbol+`.
_RULES = """\
position: {counter}; {counter}; {counter}; {counter}; 0; -1; {counter} - 1; n - 1 - {counter};
    p[{counter}]; {counter} // 2; ({counter} + 1) % n; -{counter}
position+: {integer} % n
end: {counter}; {counter}; {counter} + 1; n - {counter}; 1; -1; n; {counter} - 2; p[{counter}]; 2
int_array: u; u; v; p; w[{position}]; w[:, {position}]
float_array: a; a; b; m[{position}]; m[:, {position}]; m.T[{position}]; t
small_integer: {counter}; {counter}; 1; 2; 3; 7; -1; -5; 31; n; SCALE; True; len(a);
    {int_array}[{position}]; u[{position}]; w[{position}, {position}]; text[{position}]; 100;
    (4, -2, 9)[{counter} % 3]
small_real: 0.5; -1.5; 2.0; 0.1; 3; RATE; a[{position}]; a[{position}]; b[{position}];
    m[{position}, {position}]; m[{position}][{position}]; t[{position}]
integer: {small_integer}; k; k; q
integer+: ({integer} + {integer}); ({integer} - {integer}); ({integer} * {small_integer});
    ({integer} * {small_integer}); ({integer} {bits} {integer});
    ({integer} {divide} {small_integer}); ({integer} {divide} 7); ({integer} >> {shift});
    ({integer} << {shift}); (-{integer}); (~k); abs({integer}); {extreme}({integer}, {integer});
    int({integer}); int({integer}); int({small_real}); {rounding}({small_real} * 9);
    ({integer} if {test} else {integer}); np.{integer_type}({small_integer}); ({test});
    ({small_integer} ** 2); ({integer} * 2654435761 & 0xFFFFFFFF); {int_slice}.sum();
    {int_slice}.{extreme}(); ({int_array} @ {int_array}); np.dot(u[:{counter}], v[:{counter}]);
    np.arg{extreme}({float_array}); (w * w[{position}]).sum(axis={axis})[{position}];
    np.count_nonzero({vector} > {small_real}); clamp({integer}, 0, {small_integer});
    divmod({integer}, {small_integer})[{axis}]; ({integer} or {integer}); ord(word[{position}]);
    (w[:{end}] @ u).sum(); (u[:{counter}] @ w[:{counter}])[{position}];
    first_above(a, {small_real}); ({small_integer} ** {counter}); len({float_array}[{mask}]);
    {int_array}[{mask}].sum(); np.cumsum({int_slice}).sum(); w[w > {counter}][::2].sum();
    w[:{end}].reshape(-1)[{position}]; w.reshape({counter} + 1, -1)[-1].sum();
    np.searchsorted({vector}, {small_real}); np.sort({int_array})[{position}]
real: {small_real}; x; x; y
real+: ({real} + {real}); ({real} - {real}); ({real} * {small_real}); ({real} * {small_real});
    ({real} / {real}); ({real} + {integer}); ({integer} / {small_integer});
    ({real} {divide} {small_real}); (-{real}); abs({real}); {extreme}({real}, {real});
    {extreme}({real}, 0); float({real}); float({integer}); ({real} if {test} else {real});
    (float({real}) ** 2); ({small_real} ** 2); (abs({real}) ** 0.7); math.{periodic}({real});
    math.{partial}(abs({real}) + 0.5); math.{partial}({real}); np.{periodic}({small_real});
    np.{partial}({small_real}); np.float32({real}); np.{extreme}imum({real}, {real});
    clamp({real}, -2.0, 2.0); math.atan2({real}, {real}); np.sign({real}); np.floor({real});
    (abs({vector}).{extreme}()); math.copysign({real}, 1);
    np.clip({real}, -1.5, {real}); np.median({vector}); np.linalg.det(m[:{counter}, :{counter}])
small_complex: 1j; (0.5 - 2j); c[{position}]; c[{position}]; complex({small_real}, {small_real});
    {small_real}; 2
complex: {small_complex}; g; g
complex+: ({complex} {sign} {small_complex}); ({small_complex} {sign} {complex}); (-{complex});
    ({complex} / {small_complex}); ({real} / {complex}); (complex({complex}) ** {stride});
    complex({complex}).conjugate(); np.exp(1j * {small_real}); np.conj(c[{position}]); (g * g)
complex_statement: g = {complex}; g {sign}= {complex}; c[{position}] = {complex};
    c[{position}] {sign}= {complex}; x = abs({complex}); y = c[{position}].imag + g.real;
    c[:{counter}] {sign}= {complex} * c[:{counter}][::-1]; c[:] = c * {vector} / (c + 1);
    a[:] = abs(c ** 2); k += {complex} == {complex}; c[{end}:] = np.exp(1j * {real});
    c[{end}:] += c[{end}:] - {small_complex}; c[:] = -c.copy(); c[1:] = c[:-1];
    g = (u + 1j * v) @ (p - 2j)
test: {counter} % 2; {counter} > 2; {small_real} > 0
test+: {integer} {compare} {integer}; {real} {compare} {real}; {real} {compare} {integer};
    not ({test}); ({test}) and ({test}); ({test}) or ({test}); 0 <= {integer} < n; {integer} & 1;
    {integer} in (1, 2, 5); ({vector} > {small_real}).{every}(); math.isnan({real});
    word[{position}] == word[{position}]
int_slice: {int_array}; {int_array}[:{end}]; {int_array}[{end}:]; {int_array}[{end}::{step}];
    w[:{end}, {end}:]; {int_array}[{end}:{end}:{step}]
vector: {float_array}; {float_array}; {float_array}[::-1]; {int_array}
vector+: ({vector} {sign} {vector}); ({vector} {sign} {real}); ({small_real} * {vector});
    ({vector} / {vector}); np.abs({vector}); np.{periodic}({vector} * 0.5);
    np.maximum({vector}, {small_real}); {float_array}[p];
    np.where({vector} > 0, {vector}, {small_real}); ({float_array} ** 2); np.flip({vector});
    (abs({float_array}) ** 1.5); np.sqrt(abs({float_array}));
    np.exp({float_array}[::-1]); np.clip({float_array}, 0, 2);
    {float_array}.copy(); np.zeros(n);
    abs(m).max(axis={axis}); np.roll({vector}, {small_integer}); np.cumsum({vector});
    np.roll(m, {counter}, axis={axis})[{position}]; np.arange({counter}, n + {counter});
    np.concatenate(({vector}[:{counter}], {vector}[{counter}:])); np.full(n, {small_real});
    np.diff(np.hstack([{vector}, a[:1]])); (m + np.eye(n))[{position}]; m[p][{position}];
    (m * 2).ravel()[{counter} : n + {counter}]; np.transpose(m, (1, 0))[{position}];
    np.sort({vector}); np.linalg.solve(m, {vector}); np.linalg.inv(w)[{position}]
mask: a > {small_real}; u % 2 == 0; p < {counter}; {vector} > {small_real}
statement: {int_name} = {integer}; {int_name} {sign}= {small_integer}; {int_name} += {integer};
    {int_name} {bits}= {integer}; {real_name} = {real}; {real_name} += {real}; {real_name} = {real};
    {real_name} {sign}= {small_real}; k, q = q, {integer}; x, y = {real}, x; z = {real};
    z = {integer}; {float_array}[{position}] = {real}; {float_array}[{position}] {sign}= {real};
    a[{position}] = {real}; m[{position}, {position}] += {real}; u[{position}] = {integer} % 100;
    {int_array}[{position}] = {small_integer}; w[{position}, {position}] ^= {small_integer};
    a[{position}], b[{position}] = b[{position}], a[{position}];
    swap({float_array}, {position}, {position}); {real_name} += bump({float_array}, {position});
    t = {vector} * 0.5; t, b = b, t; t = t + {vector}; {float_array}[:] = {vector};
    {float_array}[:{counter}] {sign}= {vector}[:{counter}];
    {float_array}[{counter}:] = {vector}[: n - {counter}]; {float_array}[1:] += {vector}[:-1];
    {float_array}[{end}:{end}] = {real}; {float_array}[{end}::{step}] *= {small_real};
    a[:{counter}] += {small_real} * a[:{counter}][::-1]; m[{end}:, {end}:] -= {small_real};
    m[{counter}:, :] -= np.outer(m[{counter}:, {position}], {vector}); m[1:, :] += m[:-1, :] * 0.5;
    m[:{counter}, :{counter}] = m[:{counter}, :{counter}].T; r = {float_array}[{end}:];
    r = {vector}; {int_slice}[...] += 1; w[{position}] = {int_array}; np.add({vector}, 1, out=t);
    {float_array}[{mask}] = {real}; {float_array}[p < {counter}] {sign}= {small_real};
    m[m > {small_real}] *= 0.5; m[[{position}, {position}]] = m[[{position}, {position}]];
    {float_array}[p[:{counter}]] = {vector}[:{counter}]; a[:3] = np.cross({vector}[:3], b[-3:]);
    log.append({integer}); log.append(({counter}, {real})); r = m.reshape(1, n, -1);
    m.reshape(-1)[1 : n + 1] += m[0]; np.subtract({vector}, t, t);
    r = m[:, {position}, None].T * a[:, None]; w -= w.min(axis={axis}, keepdims=True)
rare_statement: r = np.array([{real}, {integer}, 0.5]); y = max([x, {real}]);
    log.append(len(log)); {real_name} += z; k = k * 2**40 + 1; u[{integer}] = 1;
    return k, x, t; raise KeyError({integer}); a[:{end}] = b[:{end}]; z = None;
    u[{position}] = {real}; {int_name} = {real}; assert {test}; {int_name} = 2 ** {counter};
    q = ({counter}, k)[1]
loop: for {new} in range(n):; for {new} in range(n):; for {new} in range(1, n - 1):;
    for {new} in range({counter}):; for {new} in range({counter}, n):; for {new} in range(3):;
    for {new} in range(n - 1, -1, -{stride}):; for {new} in reversed(range(n)):; for {new} in p:;
    for {new}, y in enumerate({float_array}):; for {new}, q, y in zip(range(n), u, b):;
    for {new} in range(0, n, 1 + {counter}):; for {new}, r in enumerate(m[::-1]):;
    for {new}, q in ((0, 1), (2, -1)):; while {new} < n - 1:; while {new} < n - 1 and ({test}):;
    while True:; while {new} > 0 and ({test}):; while {new} > -2:
int_name: k; q
real_name: x; y
extreme: min; max
every: any; all
sign: +; -; *
bits: &; ^; |
divide: //; %
compare: <; <=; ==; !=; >; >=
shift: 1; 3; {counter}; {counter} % 5
axis: 0; 1
step: 2; -1; -2; 3
stride: 1; 2
rounding: round; math.floor; math.ceil
periodic: sin; cos; tanh
partial: sqrt; log; exp
integer_type: int64; int32; int16
"""
GRAMMAR = {
    symbol: [template.strip() for template in templates.split(";")]
    for symbol, templates in (rule.split(":", 1) for rule in re.split(r"\n(?=\w)", _RULES))
}

PRELUDE = """\
import math

import numpy as np

SCALE, RATE = 3, 0.25


def clamp(value, low, high):
    if value < low:
        return low
    return min(value, high)


def swap(array, i, j):
    array[i], array[j] = array[j], array[i]


def bump(array, i, by=1):
    array[i] += by
    return 1 / float(array[i - 1])


def first_above(array, limit):
    for i in range(len(array)):
        if array[i] > limit:
            return i
    return -1
"""
_ARGUMENTS = """\
def arguments(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(17, 21)) if seed % 3 < 2 else int(rng.integers(1, 40))
    reals = [(rng.normal(size=2 * n + 2) * 2).astype(np.{real}) for _ in range(2)]
    reals[0][rng.integers(n)] = rng.choice([1.0, 1.0, 1.0, 0.0, -0.0, np.nan, np.inf, 1e30])
    a, b = reals[0]{a}, reals[{second}]{b}
    u, v = (rng.integers(1, 100, 2 * n + 2).astype(kind){u} for kind in (np.{first}, np.{other}))
    m, w = rng.normal(size=(n, n)).astype(np.{real}){m}, rng.integers(1, 9, (n, n), np.{first})
    text, word = rng.bytes(n), "".join(rng.choice(list("abc"), n))
    c = (rng.normal(size=n) + 1j * rng.normal(size=n)).astype(np.result_type(a, 1j))
    return n, a, b, c, a + 1, u, v, m, w, rng.permutation(n), text, word, [], reals
"""
_START = "k, q, x, y, t, g, i0 = 1, {q}, 0.0, {y}, {t}, 1j, 2"
_RESULTS = "return k, q, x, y, t, g, b, {names}"


@dataclass(frozen=True)
class LoopProgram:
    arguments: str
    body: tuple[str, ...]

    @property
    def source(self) -> str:
        header = "def function(n, a, b, c, t, u, v, m, w, p, text, word, log, reals):"
        function = "\n    ".join([header, *self.body])
        return f"{PRELUDE}\n\n{self.arguments}\n\n{function}\n"


class _Writer:
    def __init__(self, seed: int) -> None:
        self.choice = random.Random(seed)
        self.counters = ["i0"]
        self.statements = ["statement", "complex_statement"][: 1 + (self.choice.random() < 0.2)]

    def expand(self, symbol: str, depth: int = 2, **given: str) -> str:
        if symbol == "counter":
            return self.choice.choice(self.counters[1:] * 3 + self.counters[-1:])
        ends, growing = GRAMMAR[symbol], GRAMMAR.get(f"{symbol}+", [])
        goes_on = growing and depth > 0 and self.choice.random() < 0.3 + 0.25 * depth
        template = self.choice.choice(growing if goes_on else ends)
        parts = []
        for text, field, _, _ in string.Formatter().parse(template):
            inner = depth - bool(growing)
            parts += [text, field and (given.get(field) or self.expand(field, inner))]
        return "".join(filter(None, parts))

    def block(self, count: int, depth: int) -> Iterator[str]:
        choice = self.choice
        for _ in range(count):
            draw = choice.random()
            if draw < 0.15 and len(self.counters) < 4 and depth < 3:
                lines = list(self.loop(choice.randint(1, 2), depth + 1))
            elif draw < 0.35 and depth < 4:
                lines = [f"if {self.expand('test')}:", *self.block(1, depth + 1)]
                if choice.random() < 0.3:
                    lines.append(f"    {choice.choice(['break', 'continue', 'continue'])}")
                if choice.random() < 0.4:
                    lines += ["else:", *self.block(1, depth + 1)]
            elif draw < 0.42:
                when = f"{self.counters[1]} == {choice.choice([2, 5, 11, 15, 99])}"
                lines = [f"if {when}:", f"    {self.expand('rare_statement')}"]
            else:
                lines = [self.expand(choice.choice(self.statements))]
            yield from (f"    {line}" for line in lines)

    def loop(self, count: int, depth: int) -> Iterator[str]:
        name = f"i{len(self.counters)}"
        header = self.expand("loop", 1, new=name)
        while not depth and ("i0" in header or "(3)" in header or "((" in header):
            header = self.expand("loop", 1, new=name)  # a short loop would be unrolled
        falls = header.startswith(f"while {name} >")
        start = self.choice.choice(["n", "n - 1", *self.counters[1:]]) if falls else "-1"
        yield from [f"{name} = {start}"] * header.startswith("while")
        yield header
        yield from [f"    {name} {'-' if falls else '+'}= 1"] * header.startswith("while")
        yield from [f"    if {name} >= n:", "        break"] * (header == "while True:")
        self.counters.append(name)
        yield from self.block(count, depth)
        self.counters.pop()
        if self.choice.random() < 0.15:
            yield from ["else:", f"    {self.expand('statement', 1)}"]


def random_loop_program(seed: int, max_statements: int = 8) -> LoopProgram:
    writer = _Writer(seed)
    pick = writer.choice.choice
    arguments = _ARGUMENTS.format(
        **{name: pick(VIEWS) for name in "abu"},
        real=pick(FLOATS),
        first=pick(INTEGERS),
        other=pick(INTEGERS[:5]),
        second=pick([0, 1, 1, 1]),
        m=pick(["", "", "", "", ".T", "[::-1]"]),
    )
    loop = list(writer.loop(writer.choice.randint(1, max(max_statements // 2, 1)), 0))
    if writer.choice.random() < 0.5:  # then the variables show where an exception came
        handler = "    log.append((repr(error), error.__traceback__.tb_lineno))"
        loop = ["try:", *(f"    {line}" for line in loop), "except Exception as error:", handler]
    start = _START.format(
        q=pick(["0", "5", "u[0]", "2**62"]),
        y=pick(["1", "1.5", "a[0]"]),
        t=pick(["t", "t", "t", "a * 1"]),
    )
    assigned = [name for name in ("z", "r", "i1") if any(f" {name} " in line for line in loop)]
    names = ", ".join(name for name in assigned if writer.choice.random() < 0.5)
    return LoopProgram(arguments, (start, *loop, _RESULTS.format(names=names).rstrip(", ")))
