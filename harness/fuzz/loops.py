"""Random loops under `jit`, against plain Python: types, bits, effects and exceptions."""

import linecache
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.ops import OPS
from opgauge.compiler.passes import PassLike
from opgauge.compiler.runtime import Target, get_target
from opgauge.compiler.runtime.launcher import Launch
from opgauge.compiler.tracer import Explanation
from opgauge.compiler.tracer.dispatch import kernels
from opgauge.compiler.tracer.dispatch.api import wrap
from opgauge.harness.fuzz.trials import Outcome, outcome_of
from opgauge.harness.oracle.python_state import Numbers, Walk
from opgauge.harness.programs.random_loops import LoopProgram, random_loop_program

CALLS = 6
_FILE = "<fuzzed loop>"
_TEMPLATE = '''\
"""Found by `opgauge fuzz`. Run it with pytest or python."""

from opgauge.harness.fuzz.loops import check_loops

{source}

def test_reproducer():
    check_loops(function, arguments, {target!r})


if __name__ == "__main__":
    test_reproducer()
'''


def load(program: LoopProgram) -> tuple[Callable[..., Any], Callable[[int], Any]]:
    """The function, and the one that makes its arguments."""
    module = dict[str, Any](__name__="fuzzed")
    linecache.cache[_FILE] = (0, None, program.source.splitlines(keepends=True), _FILE)
    exec(compile(program.source, _FILE, "exec"), module)
    return module["function"], module["arguments"]


def _in_numpy(kernel: kernels.Kernel, target: Target, passes: Sequence[PassLike]) -> Launch:
    """Graphs around the loops may round in their own way, so NumPy runs them. Where it picks
    among loops that differ in a bit, or the sign of a zero is open, Python takes over."""
    names, is_complex = kernel.graph.op_counts(), has_complex(kernel.graph.users)
    if is_complex or any(x in ("power", "clip") or OPS[x].numerics == "extreme" for x in names):
        return lambda *arrays: None
    reference = get_target("reference")
    built: dict[object, Launch] = {}

    def run(*arrays: Array) -> tuple[Array, ...] | None:
        if (shapes := tuple(x.shape for x in arrays)) not in built:
            built[shapes] = kernels.build(kernel.given(arrays), reference, passes)
        return built[shapes](*arrays)

    return run


def check_loops(
    function: Callable[..., Any], arguments: Callable[[int], Any], target: str
) -> Explanation:
    """Several calls, with other sizes and data."""
    report = Explanation(get_target(target))
    compiled = wrap(function, report.target, thorough=True, watch=report.note, build=_in_numpy)
    for call in range(CALLS):
        wanted, got = (_observed(each, arguments(call)) for each in (function, compiled))
        for label in wanted | got:
            x, y = got.get(label), wanted.get(label)
            if _bits(x) != _bits(y) and (x := _shown(x)) != (y := _shown(y)):
                raise AssertionError(f"in call {call + 1}, {label} is {x!s:.999}, not {y!s:.999}")
    return report


def _bits(leaf: object) -> object:
    return (leaf.facts, np.asarray(leaf.data).tobytes()) if isinstance(leaf, Numbers) else leaf


def _shown(leaf: object) -> object:
    """The shortest text of a float tells all its bits apart, but for those of a NaN."""
    return (leaf.facts, repr(np.asarray(leaf.data).tolist())) if isinstance(leaf, Numbers) else leaf


def _observed(function: Callable[..., Any], arguments: Any) -> dict[str, Any]:
    result, raised = None, None
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        raised = repr(error), {x.name: x.lineno for x in frames if "opgauge" not in x.filename}
    return {"the exception": raised} | Walk({"arguments": arguments, "result": result}, "").leaves


def _smaller(program: LoopProgram) -> Iterator[LoopProgram]:
    """Without one statement. The counter of a `while` stays, so that the loop still ends."""
    body = program.body
    indents = [len(line) - len(line.lstrip()) for line in body]
    for start in range(1, len(body) - 1):
        end = next(n for n in range(start + 1, len(body)) if indents[n] <= indents[start])
        if not any("while " in x for x in (*body[max(start - 2, 0) : start], body[start + 1])):
            yield replace(program, body=(*body[:start], *body[end:]))


def try_loops(seed: int, target: str, max_statements: int) -> Outcome:
    def run(program: LoopProgram) -> Outcome:
        return outcome_of(lambda: check_loops(*load(program), target))

    program = random_loop_program(seed, max_statements)
    if (found := run(program)).state != "failed":
        return found
    while smaller := next((x for x in _smaller(program) if run(x).cause == found.cause), None):
        program = smaller
    code = "\n".join(program.body)
    source = _TEMPLATE.format(source=program.source, target=target)
    cause = f"{found.cause} from a loop on {target}, with {code}"
    return Outcome("failed", cause, run(program).message or found.message, source)
