"""Random NumPy functions with views, writes and aliased arguments, for `jit` against Python."""

import copy
import linecache
import math
import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from opgauge.compiler import tracer
from opgauge.harness.engine.reproducers import framed
from opgauge.harness.fuzz.trials import Outcome, outcome_of

SIZES = (1, 2, 3, 3, 4, 4, 5, 9, 17)
DTYPES = (*("float32", "float64") * 3, "int64", "int64", "int32", "int16", "int8", "uint8", "bool")
ATTEMPTS = 30
MAX_ELEMENTS = 5000
# Both NumPy and `jit` treat large arrays otherwise. So a few functions are grown on arrays of a
# few elements, which cannot broadcast to anything huge, and then have each axis lengthened.
LARGE_SHARE, SEED_ELEMENTS, SCALE = 0.05, 170, 32
# Data is made of small whole numbers, and a value may not outgrow this. Then every sum and
# product is exact in any order, and no tolerance is needed.
LARGEST = 1024

VIEWS = (
    *("{x}[{key}]",) * 4,
    *("{x}.T", "{x}.reshape(-1)", "{x}.ravel()", "{x}[...]", "{x}[None]", "{x}", "np.asarray({x})"),
    *("{x}.swapaxes(0, -1)", "np.squeeze({x})", "np.flip({x}, {axis})", "{x}.reshape({y}.shape)"),
    *("np.ascontiguousarray({x})", "{x}.astype({x}.dtype, copy=False)", "np.moveaxis({x}, 0, -1)"),
    *("np.broadcast_to({x}, (3, *{x}.shape))", "np.broadcast_to({x}[:1], {x}.shape)"),
    *("np.broadcast_to({x}[..., :1], {y}.shape)", "{x}.diagonal()", "{x}.ravel('K')"),
)
COMPUTATIONS = (
    *("{x} {operator} {operand}",) * 4,
    *(
        "{x}.copy()",
        "{x} * 1",
        "{x} + 0",
        "-{x}",
        "+{x}",
        "abs({x})",
        "{x}.flatten()",
        "{x} @ {y}.T",
    ),
    *("np.maximum({x}, {operand})", "np.where({x} > {number}, {x}, {operand})", "{x}.max()"),
    *("{x}.sum({axis})", "{x}.min({axis}, keepdims=True)", "{x}.astype(np.{dtype})"),
    *("np.zeros_like({x})", "np.array({x})", "np.concatenate([{x}, {y}], {axis})"),
    *("np.cumsum({x}, {axis})", "np.clip({x}, 0, 3)", "{x}[[0, -1]]", "np.roll({x}, 1, {axis})"),
    *("{x} > {number}", "{x}[{mask}].sum()", "{x}.sum({axis}, where={mask})", "{x}[{mask}]"),
    *("({x} * 37.5 - 100).astype(np.{dtype})", "np.zeros({x}.shape, np.{dtype})", "{x} ** 2"),
    *("{x}.T * 2 {operator} {y}", "{y} {operator} ({x}.T + 1)", "np.sort({x}, {axis})"),
    *("{x}.prod({axis})", "np.sign({x}).cumprod({axis})", "np.stack([{x}, {y}], {axis})"),
    # Whether these overflow depends on the order of their factors.
    *("np.isnan(({x} * 2.0**100).prod())", "np.isinf((2.0 ** ({x} * 40.0 - 120)).prod({axis}))"),
)
WRITES = (
    *("{x} {operator}= {operand}",) * 3,
    *("{x}[{key}] = {operand}", "{x}[{key}] = {y}[{other_key}]") * 2,
    *("{x}[{key}] {operator}= {operand}", "{x}[{key}] {operator}= {x}[{other_key}]"),
    *("{x}[...] = {y} {operator} {operand}", "{x}[1:] = {x}[:-1]", "{x}[:-1] += {x}[1:]"),
    *("np.add({y}, {operand}, out={x})", "np.negative({y}, out={x})", "{x}.fill({number})"),
    *("np.copyto({x}, {y})", "{x}[{x} > {number}] = {number}", "{x}[[0, -1, 0]] += 1"),
    *("{x}[...] = {x}.T", "{x}[...] = {y}.T", "{x}[...] = {y} * 37.5 - 100"),
    *("{x}[{mask}] = {number}", "{x}[{mask}] {operator}= 2", "{x}[{mask}] = {y}[{mask}] + 1"),
    *("np.copyto({x}, {y}, where={mask})", "np.add({y}, {operand}, out={x}, where={mask})"),
    *("{x}[{key}][{y}[{key}] > {number}] = {number}", "np.fill_diagonal({x}, {number})"),
    *("np.add.at({x}, [0, -1, 0], 1)", "{x}[..., [-1, 0]] = {number}"),
)
MASKS = ("{x} > {number}", "{y} == {number}", "{y} < {x}", "{y}", "({y} > {number}).any(-1)")
CONTROL = (
    "for _ in range(2): {statement}",
    "if {x}.sum() > {number}: {statement}",
    "if {x}.ndim > 1: {statement}",
    "for row in {x}: row += {number}",
    "log.append({x})",
    "log.append(float({x}.sum()))",
)
KEYS = (":", ":", "1:", ":-1", "::2", "::-1", "1::2", "0", "-1", "1:2", "None", "...", "2:0:-1")


@dataclass(frozen=True)
class Function:
    """Lines of Python: those that make the arguments, and those of the function."""

    setup: tuple[str, ...]
    body: tuple[str, ...]
    results: tuple[str, ...]
    sizes: tuple[int, ...]  # `m` and `n`, of which the arguments' shapes are made

    @property
    def source(self) -> str:
        names = ", ".join(line.partition(" ")[0] for line in self.setup)
        lines = [
            *("import numpy as np", "", "", "def arguments(shift):", f"    m, n = {self.sizes}"),
            *(f"    {line}" for line in (*self.setup, f"return {names}, []")),
            *("", "", f"def function({names}, log):"),
            *(f"    {line}" for line in (*self.body, f"return [{', '.join(self.results)}]")),
        ]
        return "\n".join(lines) + "\n"

    def load(self) -> tuple[Callable[..., Any], Callable[[int], Any]]:
        """The function, and the one that makes its arguments."""
        name, module = "<fuzzed function>", dict[str, Any](__name__="fuzzed")
        linecache.cache[name] = (0, None, self.source.splitlines(keepends=True), name)
        exec(compile(self.source, name, "exec"), module)
        return module["function"], module["arguments"]

    def run(self, shift: int = 0, most: float = math.inf) -> Any:
        """Its results in plain Python, or None if it fails or leaves the exact range."""
        function, arguments = self.load()
        try:
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                given = arguments(shift)
                results = function(*given)
        except Exception:
            return None
        arrays = [np.asarray(x, np.float64) for x in (*results, *given[:-1])]
        small = all(x.size <= most and (np.abs(x) <= LARGEST).all() for x in arrays)
        return results if small else None


def random_function(seed: int, max_statements: int = 8) -> Function:
    choice = random.Random(seed)
    is_large = choice.random() < LARGE_SHARE
    sizes = (
        (8, choice.choice([8, 9])) if is_large else (choice.choice(SIZES), choice.choice(SIZES[:6]))
    )
    most = SEED_ELEMENTS if is_large else MAX_ELEMENTS
    dtype = choice.choice(DTYPES)

    def fill(template: str, names: Sequence[str]) -> str:
        keys = (", ".join(choice.choices(KEYS, k=choice.choice([1, 1, 2]))) for _ in range(2))
        fields = {
            "x": choice.choice([*names, names[-1]]),
            "y": choice.choice(names),
            "operand": choice.choice([*names, "2", "1", "3.0", "-1"]),
            "operator": choice.choice("++-*"),
            "number": choice.randint(0, 4),
            "axis": choice.choice([0, 0, -1, 1]),
            "dtype": choice.choice(DTYPES),
            **dict(zip(("key", "other_key"), keys)),
        }
        fields["mask"] = choice.choice(MASKS).format(**fields)
        if "{statement}" in template:
            fields["statement"] = fill(choice.choice(WRITES), names)
        return template.format(**fields)

    def fresh() -> str:
        shape = choice.choices(
            "mn", k=choice.choice([1, 2, 2, 2] if is_large else [1, 1, 2, 2, 2, 3])
        )
        kind = dtype if choice.random() < 0.85 else choice.choice(DTYPES)
        numbers = f"(np.arange({' * '.join(shape)}) * {choice.randint(1, 6)} + shift) % 7"
        order = ', order="F"' * (choice.random() < 0.1)
        return f"({numbers}).reshape({', '.join(shape)}).astype(np.{kind}{order})"

    def grown(function: Function, propose: Callable[[], Function]) -> Function:
        proposals = (propose() for _ in range(ATTEMPTS))
        return next((x for x in proposals if x.run(0, most) and x.run(1, most)), function)

    function = Function((f"a = {fresh()}",), (), ("a",), sizes)

    def with_argument() -> Function:
        name = "abc"[len(function.setup)]
        made = fill(choice.choice(VIEWS), function.results) if choice.random() < 0.35 else fresh()
        setup = (*function.setup, f"{name} = {made}")
        return replace(function, setup=setup, results=(*function.results, name))

    def with_statement() -> Function:
        group = choice.choices([VIEWS, COMPUTATIONS, WRITES, CONTROL], [4, 4, 6, 1])[0]
        line, names = fill(choice.choice(group), function.results), function.results
        if group in (VIEWS, COMPUTATIONS):
            names += (f"v{len(function.body)}",)
            line = f"{names[-1]} = {line}"
        return replace(function, body=(*function.body, line), results=names)

    for _ in range(choice.randint(0, 2)):
        function = grown(function, with_argument)
    for _ in range(choice.randint(1, max_statements)):
        function = grown(function, with_statement)
    if is_large:
        large = replace(function, sizes=tuple(size * SCALE for size in sizes))
        function = large if large.run(0) and large.run(1) else function
    kept = [name for name in function.results[:-1] if choice.random() < 0.3]
    return replace(function, results=(*kept, function.results[-1]))


def try_function(seed: int, target: str, max_statements: int) -> Outcome:
    def run(function: Function) -> Outcome:
        return outcome_of(lambda: check_function(*function.load(), target))

    function = random_function(seed, max_statements)
    found = run(function)
    if found.state != "failed":
        return found
    function = shrink_function(function, lambda smaller: run(smaller).cause == found.cause)
    code = function.source.split("\n\n\n", 1)[1].replace("\n\n", "")
    message = run(function).message or found.message
    head = f"from {__name__} import check_function\n\n{function.source}"
    source = framed(
        "Found by `opgauge fuzz`", head, f"check_function(function, arguments, {target!r})"
    )
    cause = f"{found.cause} from jit on {target}, with {'; '.join(function.body)}"
    return Outcome("failed", cause, f"{message}\n{code}", source)


def shrink_function(function: Function, still_fails: Callable[[Function], bool]) -> Function:
    """Drops statements, results and arguments for as long as the function runs and fails."""
    while True:
        smaller = (
            replace(function, **{part: (*lines[:i], *lines[i + 1 :])})
            for part in ("results", "body", "setup")
            for lines in [getattr(function, part)]
            for i in reversed(range(len(lines)))
            if part != "setup" or len(lines) > 1
        )
        found = next((x for x in smaller if x.run() is not None and still_fails(x)), None)
        if found is None:
            return function
        function = found


def check_function(
    function: Callable[..., Any], arguments: Callable[[int], Any], target: str
) -> None:
    """Three calls: one that traces, one that reuses the code, and one with other aliasing."""
    compiled = tracer.jit(function, target=target)
    for shift, separate in ((0, False), (1, False), (0, True)):
        runs = []
        for each in (function, compiled):
            given = arguments(shift)
            given = copy.deepcopy(given) if separate else given
            runs.append(observed(each, given))
        for label in runs[0] | runs[1]:
            wanted, got = (run.get(label) for run in runs)
            if got != wanted:
                call = shift + 1 + 2 * separate
                raise AssertionError(
                    f"in call {call}, {label} is {got!s:.999}, not {wanted!s:.999}"
                )


def observed(function: Callable[..., Any], arguments: Sequence[Any]) -> dict[str, Any]:
    """All that a caller can see: each value, and which arrays are one or share memory."""
    results, raised = [], None
    try:
        # `jit` only warns if compiling fails.
        with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
            results = function(*arguments)
    except (ValueError, IndexError, TypeError) as error:  # other aliasing may take another branch
        raised = type(error).__name__
    groups = {"argument": arguments[:-1], "result": results, "log entry": arguments[-1]}
    items = {f"{name} {i}": x for name, group in groups.items() for i, x in enumerate(group)}
    seen: dict[str, Any] = {"the exception": raised}
    seen |= {
        label: (type(x).__name__, np.asarray(x).dtype.name, np.shape(x), np.asarray(x).tolist())
        for label, x in items.items()
    }
    arrays = [(label, x) for label, x in items.items() if isinstance(x, np.ndarray)]
    for label, x in arrays:
        steps = [step for step, size in zip(x.strides, x.shape) if size > 1 and x.size]
        seen[f"the layout of {label}"] = steps, "writeable" if x.flags.writeable else "read-only"
    for (first, a), (second, b) in combinations(arrays, 2):
        shared = "the same array" if a is b else "shared" if np.shares_memory(a, b) else "separate"
        seen[f"the memory of {first} and {second}"] = shared
    return seen
