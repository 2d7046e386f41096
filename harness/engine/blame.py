"""Finding the first pass, and in it the one rule application, that breaks a graph."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from opgauge.compiler.ir import Array
from opgauge.compiler.patterns import Firing
from opgauge.harness.engine.trial import UNSTABLE, Fault, Trial


class Culprit(NamedTuple):
    """A pass that rewrites by its own means has no `rule`."""

    pass_name: str
    rule: str | None = None

    def __str__(self) -> str:
        if self.rule is None:
            return f"pass {self.pass_name}"
        return f"rule {self.rule}" + f" in pass {self.pass_name}" * (self.rule != self.pass_name)


class Blame(NamedTuple):
    culprit: Culprit
    application: str = ""


def blame(trial: Trial, feeds: Sequence[Array], fault: Fault) -> Blame:
    subject, before = trial.subject, trial.before
    if fault.kind == UNSTABLE or fault.dear:
        return Blame(Culprit(subject.label))
    earlier = 0  # how many rules fired in the passes that are innocent
    for count in range(1, len(subject.tested)):
        first = subject.replace(tested=subject.tested[:count]).run(before)
        if found := first.check(feeds):
            trial, fault = first, found
            break
        earlier = len(first.log.firings)
    name, firings = trial.subject.tested[-1].name, trial.log.firings

    def fails(limit: int) -> bool:
        return trial.subject.run(before, limit).check(feeds) is not None

    if fault.rule is not None:
        return Blame(Culprit(name, fault.rule))
    if len(firings) == earlier or fails(earlier):
        return Blame(Culprit(name))
    # With one firing fewer than this the graph is right.
    limits = range(earlier + 1, len(firings))
    position = earlier + bisect_left(limits, True, key=fails)
    where = _describe(firings[position], position - earlier, len(firings) - earlier)
    return Blame(Culprit(name, firings[position].rule), where)


def _describe(firing: Firing, position: int, count: int) -> str:
    name = firing.node.output.name
    node = f"the {firing.node.op} %{name}" if name else f"a new {firing.node.op}"
    return f"rewrite {position + 1} of {count}, {firing.rule} on {node}"
