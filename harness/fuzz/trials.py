"""Running one random program, and turning its failure into a small test file."""

import random
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.reference import DATA_ERRORS
from opgauge.compiler.passes import PASSES, apply_passes, as_passes
from opgauge.compiler.runtime import get_target
from opgauge.errors import UnsupportedError
from opgauge.harness.engine.reproducers import array_source
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.oracle import Expectation, Inconclusive
from opgauge.harness.oracle.gradients import check_gradients, is_differentiable
from opgauge.harness.oracle.memory_safety import run_guarded
from opgauge.harness.programs.random_graphs import random_graph

SHRINK_TRIALS = 150
LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "row-major": lambda x: x,
    "column-major": np.asfortranarray,
    "spaced": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}

_TEMPLATE = '''\
"""Found by `opgauge fuzz`. Run it with pytest or python."""

import numpy as np
{imports}
from opgauge import parse
from opgauge.harness.fuzz.trials import Setting

GRAPH = """\\
{graph}
"""


def test_reproducer():
    inputs = [{inputs}
    ]
    {setting!r}.check(parse(GRAPH), inputs)


if __name__ == "__main__":
    test_reproducer()
'''


class Outcome(NamedTuple):
    state: Literal["clean", "inconclusive", "unsupported", "failed"]
    cause: str = ""  # equal for failures that are likely to be one fault
    message: str = ""
    reproducer: str = ""


@dataclass(frozen=True)
class Setting:
    """How a graph is run. With no target, it is the graph's gradient that is checked."""

    target: str | None
    first: tuple[str, ...] = ()  # passes to run before the target's own
    optimise: bool = True  # whether the target's own passes run
    layouts: tuple[str, ...] = ("row-major",)  # for the inputs in turn

    def check(self, graph: Graph, feeds: Sequence[Array]) -> None:
        if self.target is None:
            if not is_differentiable(graph):
                raise UnsupportedError("the graph has no gradient")
            return check_gradients(graph, feeds, np.random.default_rng(0))
        target = get_target(self.target)
        feeds = [LAYOUTS[name](x) if x.ndim else x for name, x in zip(cycle(self.layouts), feeds)]
        passes = as_passes([*self.first, *(target.passes if self.optimise else ())])
        freedoms = target.freedoms.union(*(item.freedoms for item in passes))
        expectation = Expectation(graph, feeds)
        compiled = target.build(apply_passes(graph, passes))
        try:
            results = run_guarded(compiled, graph, feeds, twice=False)
        except DATA_ERRORS:
            if expectation.may_raise(freedoms):
                raise Inconclusive("an index or an exponent depends on rounding") from None
            raise
        return expectation.judge(results, freedoms=freedoms).require()


def try_graph(seed: int, target: str, max_ops: int) -> Outcome:
    choice = random.Random(f"setting {seed}")
    names = sorted({x.name for x in PASSES.values() if x.changes_structure and not x.requires})
    setting = Setting(
        target,
        tuple(choice.sample(names, choice.choice([0, 0, 0, 1, 2, 4]))),
        optimise=choice.random() < 0.9,
        layouts=tuple(choice.choices([*LAYOUTS], [15, 1, 1, 1], k=3)),
    )
    return _try(setting, *random_graph(seed, max_ops))


def try_gradient(seed: int, target: str, max_ops: int) -> Outcome:
    return _try(Setting(None), *random_graph(seed, max_ops))


def outcome_of(check: Callable[[], None]) -> Outcome:
    try:
        check()
    except Inconclusive:
        return Outcome("inconclusive")
    except UnsupportedError:
        return Outcome("unsupported")
    except AssertionError as error:
        if str(error):
            return Outcome("failed", "wrong result", str(error))
        return _raised(error)
    except Exception as error:
        return _raised(error)
    return Outcome("clean")


def _raised(error: Exception) -> Outcome:
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} in {place.name}"
    return Outcome("failed", cause, f"{error} ({place.filename}:{place.lineno})")


def _try(setting: Setting, graph: Graph, feeds: list[Array]) -> Outcome:
    def run(setting: Setting, graph: Graph, feeds: Sequence[Array]) -> Outcome:
        return outcome_of(lambda: setting.check(graph, feeds))

    found = run(setting, graph, feeds)
    if found.state != "failed":
        return found

    def still_fails(smaller: Graph, data: list[Array]) -> bool:
        with suppress(IndexError, ValueError):  # data that the reference refuses proves nothing
            Expectation(smaller, data)
            return run(setting, smaller, data).cause == found.cause
        return False

    for dropped in (None, *setting.first):
        plainer = replace(setting, first=tuple(x for x in setting.first if x != dropped))
        plainer = plainer if dropped else replace(setting, layouts=("row-major",))
        if plainer != setting and run(plainer, graph, feeds).cause == found.cause:
            setting = plainer
    graph, feeds = shrink(graph, feeds, still_fails, trials=SHRINK_TRIALS)
    source = _TEMPLATE.format(
        imports="from ml_dtypes import bfloat16\n" * any(x.dtype == "bfloat16" for x in feeds),
        graph=str(graph).replace("\\", "\\\\"),
        inputs="".join(f"\n        {array_source(x)}," for x in feeds),
        setting=setting,
    )
    where = " + ".join([*setting.first, setting.target or "grad"])
    cause = f"{found.cause} from {where}, with {', '.join(sorted(graph.op_counts())) or 'no ops'}"
    message = run(setting, graph, feeds).message or found.message
    return Outcome("failed", cause, f"{message}\n{graph}", source)
