"""What an author expects a pass to do to the program: fire, and remove so many ops or kernels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops import get_op
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.arguments import check_flag
from opgauge.harness.engine.passes import Passes, PassRun

PassDiff: TypeAlias = int | Mapping[str, int] | None


def count_kernels(graph: Graph) -> int:
    """Fused groups and library calls. A constant is only data."""
    return sum(group[0].op != "constant" for group in graph.groups)


def removed_ops(run: PassRun) -> dict[str, int]:
    old, new = run.counts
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

    @property
    def must_fire(self) -> bool:
        return self.pass_diff not in (0, {}) if self.fires is None else self.fires

    def check(self, graph: Graph, run: PassRun) -> None:
        __tracebackhide__ = True
        label = run.subject.label
        if self.must_fire and not run.changed:
            reason = why_not(graph, run) or "; if that is what you expect, pass fires=False"
            raise AssertionError(f"{label} did not fire{reason}")
        if self.fires is False and run.changed:
            raise AssertionError(f"{label} changed the graph, but fires=False")
        self._check_ops(label, run)
        if self.kernels is not None:
            if run.after is None or run.subject.bridge:
                raise OpgaugeError("kernels= counts our own kernels, and this pass is not ours")
            counts = count_kernels(run.before), count_kernels(run.after)
            if tuple(self.kernels) != counts:
                wanted = tuple(self.kernels)
                raise AssertionError(f"{label}: expected kernels={wanted}, but got {counts}")

    def _check_ops(self, label: str, run: PassRun) -> None:
        __tracebackhide__ = True
        by_op, diff = removed_ops(run), self.pass_diff
        if diff is not None and run.changed and run.foreign and not any(run.counts):
            raise OpgaugeError(f"the ops that {label} works on cannot be counted; drop pass_diff")
        if isinstance(diff, Mapping):
            bridge = run.subject.bridge or (run.foreign[-1].bridge if run.after is None else None)
            name = bridge.op_name if bridge else lambda op: get_op(op).name
            if by_op != {name(op): n for op, n in diff.items() if n}:
                raise AssertionError(f"{label} removed {by_op}, but pass_diff is {dict(diff)}")
        elif diff is not None and diff != sum(by_op.values()):
            old, new = (counts.total() for counts in run.counts)
            raise AssertionError(
                f"{label} removed {old - new} op(s), but pass_diff is {diff}: "
                f"{old} before and {new} after; by op, {by_op}"
            )


def _is_count(item: object) -> bool:
    return isinstance(item, Integral) and not isinstance(item, bool)


def fires(subject: Passes, graph: Graph) -> bool:
    with suppress(UnsupportedError):
        return (before := subject.prepared(graph)) is not None and subject.run(before).changed
    return False


def why_not(graph: Graph, run: PassRun) -> str:
    """What follows "did not fire" in a message, if the reason is known."""
    subject = run.subject
    if declines := dict.fromkeys(run.log.declines):
        return ": " + "; ".join(f"{rule} declined ({why})" for rule, why in declines)
    for count in reversed(range(len(subject.base))):
        if fires(subject.replace(base=subject.base[:count]), graph):
            name = subject.base[count].name
            return f": the base pass {name} removed its pattern; leave it out of base_passes"
    return ""
