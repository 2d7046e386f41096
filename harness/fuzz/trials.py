"""Running one random program, and turning its failure into a small test file."""

import random
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Literal, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.passes import PASSES, as_passes
from opgauge.compiler.runtime import get_target
from opgauge.errors import UnsupportedError
from opgauge.harness.engine.findings import Failure, blamed, finding_of
from opgauge.harness.engine.reproducers import source_of
from opgauge.harness.engine.targets import Gradient, OnTarget
from opgauge.harness.oracle import Inconclusive
from opgauge.harness.programs.random_graphs import random_graph

LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "row-major": lambda x: x,
    "column-major": np.asfortranarray,
    "spaced": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


class Outcome(NamedTuple):
    state: Literal["clean", "inconclusive", "unsupported", "failed"]
    cause: str = ""  # equal for failures that are likely to be one fault
    message: str = ""
    reproducer: str = ""


class _Failed(AssertionError):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.fault.message)
        self.failure = failure


@dataclass(frozen=True)
class Setting:
    """How a graph is run. With no target, it is the graph's gradient that is checked."""

    target: str | None
    first: tuple[str, ...] = ()  # passes to run before the target's own
    optimise: bool = True  # whether the target's own passes run
    layouts: tuple[str, ...] = ("row-major",)  # for the inputs in turn

    def check(self, graph: Graph, feeds: Sequence[Array]) -> None:
        feeds = [LAYOUTS[name](x) if x.ndim else x for name, x in zip(cycle(self.layouts), feeds)]
        if self.target is None:
            run = Gradient().run(graph)
        else:
            target = get_target(self.target)
            own, extra = (tuple(as_passes(x)) for x in (target.passes * self.optimise, self.first))
            run = OnTarget(target=target, pipeline=own, extra=extra).run(graph)
        fault, verdict, _ = run.check(feeds)
        if fault:
            raise _Failed(blamed(graph, run, feeds, fault))
        if verdict:
            verdict.require()


def try_graph(seed: int, target: str, max_ops: int) -> Outcome:
    choice = random.Random(f"setting {seed}")
    names = sorted({x.name for x in PASSES.values() if x.changes_structure and not x.requires})
    setting = Setting(
        target,
        tuple(choice.sample(names, choice.choice([0, 0, 0, 1, 2, 4]))),
        optimise=choice.random() < 0.9,
        layouts=tuple(choice.choices([*LAYOUTS], [15, 1, 1, 1], k=3)),
    )
    return outcome_of(lambda: setting.check(*random_graph(seed, max_ops)))


def try_gradient(seed: int, target: str, max_ops: int) -> Outcome:
    return outcome_of(lambda: Setting(None).check(*random_graph(seed, max_ops)))


def outcome_of(check: Callable[[], object]) -> Outcome:
    try:
        check()
    except Inconclusive:
        return Outcome("inconclusive")
    except UnsupportedError:
        return Outcome("unsupported")
    except _Failed as failed:
        return _shrunk(failed.failure)
    except Exception as error:
        if isinstance(error, AssertionError) and str(error):
            return Outcome("failed", "wrong result", str(error))
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {place.name}"
        return Outcome("failed", cause, f"{error} ({place.filename}:{place.lineno})")
    return Outcome("clean")


def _shrunk(failure: Failure) -> Outcome:
    small = finding_of(failure).shrunk
    ops = ", ".join(sorted(small.graph.op_counts())) or "no ops"
    cause = f"{small.fault.kind} from {small.blame.culprit}, with {ops}"
    call = small.run.subject.call(small.graph, small.run, small.fault)
    source = source_of("Found by `opgauge fuzz`", call, small.feeds) if call else ""
    return Outcome("failed", cause, f"{small.fault.message}\n{small.graph}", source)
