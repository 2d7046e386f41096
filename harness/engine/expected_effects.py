"""What an author expects a pass to do to the program: fire, and remove so many ops or kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops import get_op
from opgauge.errors import OpgaugeError
from opgauge.harness.arguments import check_flag
from opgauge.harness.engine.trial import Trial

PassDiff: TypeAlias = int | Mapping[str, int] | None


def count_kernels(graph: Graph) -> int:
    """Fused groups and library calls. A constant is only data."""
    return sum(group[0].op != "constant" for group in graph.groups)


def removed_ops(trial: Trial) -> dict[str, int]:
    old, new = trial.op_counts
    return {op: old[op] - new[op] for op in sorted({*old, *new}) if old[op] != new[op]}


@dataclass(frozen=True)
class Effects:
    pass_diff: PassDiff = None
    kernels: tuple[int, int] | None = None
    fires: bool | None = None

    def __post_init__(self) -> None:
        check_flag("fires", self.fires, or_none=True)
        diff, kernels = self.pass_diff, self.kernels
        counts = diff.values() if isinstance(diff, Mapping) else [0 if diff is None else diff]
        if not all(map(_is_count, counts)):
            raise OpgaugeError(f"pass_diff must be a count, or a dict of them by op, not {diff!r}")
        pair = kernels if isinstance(kernels, tuple | list) else ()
        if kernels is not None and [_is_count(n) and n >= 0 for n in pair] != [True, True]:
            raise OpgaugeError(f"kernels must be two counts, (before, after), not {kernels!r}")

    def check(self, graph: Graph, trial: Trial) -> None:
        __tracebackhide__ = True
        label = trial.subject.label
        must_fire = self.pass_diff not in (0, {}) if self.fires is None else self.fires
        if must_fire and not trial.fired:
            reason = why_not(graph, trial) or "; if that is what you expect, pass fires=False"
            raise AssertionError(f"{label} did not fire{reason}")
        if self.fires is False and trial.fired:
            raise AssertionError(f"{label} changed the graph, but fires=False")
        self._check_ops(label, trial)
        if self.kernels is not None:
            if trial.after is None:
                raise OpgaugeError("kernels= counts our own kernels, and this pass is not ours")
            counts = count_kernels(trial.before), count_kernels(trial.after)
            if tuple(self.kernels) != counts:
                wanted = tuple(self.kernels)
                raise AssertionError(f"{label}: expected kernels={wanted}, but got {counts}")

    def _check_ops(self, label: str, trial: Trial) -> None:
        __tracebackhide__ = True
        by_op, diff = removed_ops(trial), self.pass_diff
        if isinstance(diff, Mapping):
            foreign = trial.subject.adapter is not None
            if by_op != {op if foreign else get_op(op).name: n for op, n in diff.items() if n}:
                raise AssertionError(f"{label} removed {by_op}, but pass_diff is {dict(diff)}")
        elif diff is not None and diff != sum(by_op.values()):
            old, new = (counts.total() for counts in trial.op_counts)
            raise AssertionError(
                f"{label} removed {old - new} op(s), but pass_diff is {diff}: "
                f"{old} before and {new} after; by op, {by_op}"
            )


def _is_count(item: object) -> bool:
    return isinstance(item, Integral) and not isinstance(item, bool)


def why_not(graph: Graph, trial: Trial) -> str:
    """What follows "did not fire" in a message, if the reason is known."""
    subject = trial.subject
    if declines := dict.fromkeys(trial.log.declines):
        return ": " + "; ".join(f"{rule} declined ({why})" for rule, why in declines)
    for count in reversed(range(len(subject.base))):
        earlier = subject.replace(base=subject.base[:count]).trial(graph)
        if earlier and earlier.fired and not earlier.fault:
            name = subject.base[count].name
            return f": the base pass {name} removed its pattern; leave it out of base_passes"
    return ""
