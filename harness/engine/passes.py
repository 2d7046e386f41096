"""Passes as a subject: ours, other people's, or any chain of both."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph, TensorType, Value
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate_values
from opgauge.compiler.passes import Pass
from opgauge.compiler.patterns import recording
from opgauge.compiler.runtime import Target
from opgauge.errors import (
    OpgaugeError,
    UnsupportedError,
    VerifyError,
)
from opgauge.harness.engine import contract, subject
from opgauge.harness.engine.applying import advanced, fault_of
from opgauge.harness.engine.stages import Foreign, Native, Stage
from opgauge.harness.engine.subject import (
    Blame,
    Call,
    Fault,
    Judgement,
    RefusedData,
    Run,
    Subject,
    Tolerance,
)
from opgauge.harness.isolation.cpu_limit import OutOfTime
from opgauge.harness.oracle import Expectation, Inconclusive, Verdict
from opgauge.harness.outside.bridge import Bridge, Evidence, ForeignPass
from opgauge.harness.outside.original import Original
from opgauge.harness.pass_sources import spelling
from opgauge.harness.programs.feedback import collecting

# The rewrites that the passes may make in all. A rule may push each op through all the others.
MAX_FIRINGS = 2500
# Each is told of every run, with its feedback. Mutation listens here.
LISTENERS: list[Callable[[PassRun], None]] = []


@dataclass(frozen=True, eq=False)
class PassRun(Run):
    subject: Passes
    result: Stage | None = None
    # Only a foreign pass that did something has a say in how the result is judged.
    foreign: tuple[ForeignPass, ...] = ()
    is_baseline: bool = False

    @property
    def after(self) -> Graph | None:
        return self.result.graph if isinstance(self.result, Native) else None

    @property
    def tolerance(self) -> Tolerance:
        runner = self.result.allowances if self.result else ()
        return self.subject.tolerance.allowing(runner, *(item.freedoms for item in self.foreign))

    @cached_property
    def only_kernels(self) -> bool:
        """Whether the passes changed how the ops run, and no op. The reference cannot show that."""
        if not self.changed or self.after is None or self.after.structure != self.before.structure:
            return False
        return contract.kernel_plan(self.after) != contract.kernel_plan(self.before)

    @cached_property
    def counts(self) -> tuple[Counter[str], Counter[str]]:
        """Before and after, under the names that the passes know."""
        bridge = self.result.bridge if isinstance(self.result, Foreign) else None
        bridge = bridge or (None if self.changed else self.subject.bridge)
        old = bridge.op_counts(bridge.export(self.before)) if bridge else self.before.op_counts()
        return old, self.op_counts if self.changed and self.result else old

    @cached_property
    def unchanged(self) -> Native:
        return Native(self.before, self.subject.target)

    def at(self, graph: Graph) -> PassRun:
        """The same foreign result, for a graph that is the same model at other sizes."""
        assert isinstance(self.result, Foreign)
        bridge, model = self.result.bridge, self.result.model
        try:
            result = Foreign(bridge, model, graph, bridge.load(model, graph))
        except VerifyError as error:
            return replace(self, before=graph, result=None, fault=fault_of(error, None, graph))
        return replace(self, before=graph, result=result)

    def on(self, target: Target) -> PassRun:
        assert self.after is not None
        return replace(
            self, subject=self.subject.replace(target=target), result=Native(self.after, target)
        )


@dataclass(frozen=True, kw_only=True)
class Passes(Subject):
    tested: tuple[Pass, ...]
    base: tuple[Pass, ...] = ()
    target: Target | None = None  # where results run, if not on the reference
    may_repeat_work: bool = False
    on_neighbours: bool = False  # then a foreign pass is spared what its format does not accept
    most_trials: int = 400  # for shrinking one failure

    @property
    def label(self) -> str:
        return " + ".join(item.name for item in self.tested)

    @cached_property
    def foreign(self) -> list[ForeignPass]:
        return [item for item in self.tested if isinstance(item, ForeignPass)]

    @property
    def bridge(self) -> Bridge[Any] | None:
        """The format of the passes, if they are all foreign."""
        return self.foreign[0].bridge if len(self.foreign) == len(self.tested) else None

    def original(self, program: Any, inputs: Any) -> Original[Any] | None:
        """The program as its user has it, if all the passes are of its format."""
        bridges = {
            x.bridge if isinstance(x, ForeignPass) else None for x in (*self.base, *self.tested)
        }
        return self.bridge.original(program, inputs) if self.bridge and len(bridges) == 1 else None

    def after_base(self, graph: Graph, *, check: bool = False) -> Graph:
        stage: Stage = Native(graph)
        for item in (*self.base, *getattr(self.tested[0], "dialect", ())):
            stage = advanced(stage, item, check)
        return stage.graph

    def prepared(self, graph: Graph) -> Graph | None:
        try:
            before = self.after_base(graph)
        except (Exception, SystemExit, OutOfTime):  # a base pass has tests of its own
            return None
        return before if self.bridge is None or self.bridge.accepts(before) else None

    def run(self, before: Graph, limit: int | None = None, *, observed: bool = False) -> PassRun:
        """At most `limit` rules fire."""
        most = MAX_FIRINGS + len(before.nodes) * (20 + len(before.nodes))
        stage: Stage = Native(before)
        fault, foreign = None, list[ForeignPass]()
        # Past the limit no rule fires, which ends a loop that waits for a fixed point.
        rewrites = recording(most if limit is None else limit)
        with rewrites as log, collecting(observed or bool(LISTENERS)) as feedback:
            try:
                for item in self.tested:
                    if not self._spares(item, stage):
                        last, stage = stage, advanced(stage, item, True)
                        foreign += (
                            [item] if isinstance(item, ForeignPass) and stage is not last else []
                        )
            except UnsupportedError:
                raise
            except (Exception, SystemExit, OutOfTime) as error:
                fault = fault_of(error, log.running, before)
                foreign += [item] if isinstance(item, ForeignPass) else []
        if len(log.firings) >= most:
            rules = ", ".join(sorted({firing.rule for firing in log.firings[-100:]}))
            problem = f"after {most} rewrites, these rules still fire: {rules}"
            fault = Fault(subject.ENDLESS, f"{problem}; make one decline the others' results")
        result = None if fault else stage
        changed = not isinstance(result, Native) or contract.differ(before, result.graph)
        if isinstance(result, Native):
            fault, result = self._breach(before, result.graph), Native(result.graph, self.target)
        run = PassRun(
            self, before, result, changed or bool(fault), fault, feedback, log, tuple(foreign)
        )
        for listener in LISTENERS:
            listener(run)
        return run

    def _spares(self, item: Pass, stage: Stage) -> bool:
        if not self.on_neighbours or self.bridge or not isinstance(item, ForeignPass):
            return False
        return isinstance(stage, Native) and not item.bridge.accepts(stage.graph)

    def _breach(self, before: Graph, after: Graph) -> Fault | None:
        if after is before:
            return None
        if problem := contract.renamed_inputs(before, after):
            return Fault(subject.RENAMED, problem)
        problem = None if self.may_repeat_work else contract.repeated_work(before, after)
        return Fault(subject.REPEATED, problem) if problem else None

    def check(
        self, run: Run, feeds: Sequence[Array], worth: Callable[..., bool] | None = None
    ) -> Judgement:
        """`worth` is given results that differ, and says whether to ask the oracle about them."""
        assert isinstance(run, PassRun)
        if not run.changed:
            return Judgement()
        if not all(item.bridge.defines(run.before, feeds) for item in run.foreign):
            raise RefusedData("the result is undefined")
        if self.on_neighbours and not all(x.bridge.suits(run.before, feeds) for x in run.foreign):
            raise RefusedData("the program is not meant for such data")
        known: dict[Value, Array] = {}  # so that the ops which a pass left alone run only once
        try:
            observed = self._observed(run, feeds)
            expected = observed or evaluate_values(run.before, feeds, known)
        except DATA_ERRORS as error:
            raise RefusedData(error) from None
        if run.fault:  # only now is the graph known to be a program that means something
            return Judgement(run.fault)
        try:
            if run.after is not None and self.target is None:
                actual = evaluate_values(run.after, feeds, known)
            else:
                actual = [np.asarray(result) for result in run(*feeds)]
        except UnsupportedError:
            raise
        except AssertionError as error:
            return Judgement(Fault(subject.MISBEHAVES, str(error)))
        except Exception as error:
            freedoms = run.tolerance.freedoms
            if isinstance(error, DATA_ERRORS) and Expectation(run.before, feeds).may_raise(
                freedoms
            ):
                raise RefusedData("rounding decides whether there is a result") from None
            return Judgement(Fault(subject.DOES_NOT_RUN, f"{type(error).__name__}: {error}"))
        old, new = ([TensorType(x.dtype, x.shape) for x in side] for side in (expected, actual))
        if old != new:
            texts = [", ".join(map(str, side)) for side in (old, new)]
            return Judgement(
                Fault(subject.WRONG_TYPE, "the outputs were {}, and are now {}".format(*texts))
            )
        # Most rewrites change no bit, and then there is nothing for the oracle to weigh.
        is_plain = all(a.tobytes() == b.tobytes() for a, b in zip(expected, actual))
        is_plain |= self.on_neighbours and not self.tolerance.speaks_of(run.before, feeds, known)
        if is_plain or (worth and not worth(expected, actual)):
            judgement = Judgement()
        else:
            judgement = Judgement.of(self._weighed(run, feeds, actual, observed))
        is_strict = judgement.fault and self.tolerance.is_explicit and self.target is None
        if is_strict and run.after and contract.agree_when_dense(run.before, run.after, feeds):
            return Judgement()
        if judgement.fault and run.result:
            hint = self.tolerance.hint(run.unchanged.dtypes, run.result.dtypes)
            return judgement._replace(fault=judgement.fault._replace(hint=hint))
        if isinstance(stage := run.result, Foreign) and not judgement.fault:
            alias = stage.bridge.new_alias(stage.runner)
            return Judgement(Fault(subject.ALIASED, alias)) if alias else judgement
        return judgement

    def _observed(self, run: PassRun, feeds: Sequence[Array]) -> Sequence[Array] | None:
        bridges = [item.bridge for item in self.foreign]
        if self.bridge and all(each == self.bridge for each in bridges):
            return self.bridge.observe(run.before, feeds)
        if any(each.meaning(run.before) is not run.before for each in bridges):
            raise UnsupportedError("only passes of its own format can take a program that writes")
        return None

    def _weighed(
        self,
        run: PassRun,
        feeds: Sequence[Array],
        actual: Sequence[Array],
        observed: Sequence[Array] | None,
    ) -> Verdict:
        tolerance, precision = run.tolerance, run.tolerance.precision
        if observed and self.bridge:
            with suppress(*DATA_ERRORS):  # its runtime may refuse what the oracle tries
                expectation = Expectation(
                    self.bridge.meaning(run.before), feeds, precision=precision
                )
                if tolerance.computed.judge(expectation, observed).ok:
                    return tolerance.judge(expectation, actual, observed)
            raise Inconclusive("inconclusive: the results differ, and the program has no bound")
        expectation = Expectation(run.before, feeds, precision=precision)
        # A target's exp and sums are not NumPy's to the bit, so it is measured from itself.
        against = run.unchanged(*feeds) if self.target and tolerance.is_explicit else None
        verdict = tolerance.judge(expectation, actual, against)
        if verdict.ok and self.target and tolerance.all_equal:
            verdict = tolerance.computed.judge(expectation, actual)
        return verdict

    def unstable(self, run: PassRun) -> Fault | None:
        again = self.run(run.before)
        if run.after is not None and again.after is not None and not run.foreign:
            same = not contract.differ(run.after, again.after)
        else:  # a foreign tool may make up new names each time
            same = (bool(again.fault), again.changed) == (bool(run.fault), run.changed)
        second = again.fault.problem if again.fault else again.text
        problem = f"a second run on the same graph gave\n{second}"
        return None if same else Fault(subject.UNSTABLE, problem)

    def baseline(self, run: Run) -> PassRun | None:
        assert isinstance(run, PassRun)
        stage: Stage = run.unchanged
        bridge = run.result.bridge if isinstance(run.result, Foreign) else None
        if run.fault:
            bridge = next((x.bridge for x in run.foreign[-1:] if x.bridge.is_back_end), None)
        if bridge:
            model = bridge.export(run.before)
            stage = Foreign(bridge, model, run.before, bridge.load(model, run.before))
            # A back end may go wrong only on a later call, so this one gets the same past.
            for feeds in run.result.past if isinstance(run.result, Foreign) else ():
                with suppress(OpgaugeError):
                    stage(*feeds)
        elif self.target is None or run.fault:
            return None
        return PassRun(self, run.before, stage, foreign=run.foreign, is_baseline=True)

    def culprit(self, run: Run, feeds: Sequence[Array], fault: Fault) -> Blame:
        """The first pass, and in it the one rule application, that breaks the graph."""
        if fault.kind == subject.UNSTABLE or fault.dear:
            return Blame(run, fault, f"pass {self.label}")
        guilty, earlier = self, 0  # how many rules fired in the passes that are innocent
        for count in range(1, len(self.tested)):
            first = self.replace(tested=self.tested[:count]).run(run.before)
            if found := first.check(feeds).fault:
                guilty, run, fault = first.subject, first, found
                break
            earlier = len(first.log.firings)
        name, firings = guilty.tested[-1].name, run.log.firings

        def fails(limit: int) -> bool:
            return guilty.run(run.before, limit).check(feeds).fault is not None

        rule, where = fault.rule, ""
        if rule is None and len(firings) > earlier and not fails(earlier):
            # With one firing fewer than this the graph is right.
            at = bisect_left(range(earlier + 1, len(firings)), True, key=fails)
            rule, node = firings[earlier + at]
            what = f"the {node.op} %{node.output.name}" if node.output.name else f"a new {node.op}"
            where = f"rewrite {at + 1} of {len(firings) - earlier}, {rule} on {what}"
        culprit = f"rule {rule}" + f" in pass {name}" * (rule != name) if rule else f"pass {name}"
        return Blame(run, fault, culprit, where)

    def simpler(self, graph: Graph, run: Run) -> Iterator[tuple[Subject, Graph]]:
        if any(item.requires for item in self.tested):
            return
        if self.base:  # the fault may need only a part of what they made, or none of it
            yield from ((self.replace(base=()), each) for each in (graph, run.before))
        for at in range(len(self.tested) - 1):
            yield self.replace(tested=self.tested[:at] + self.tested[at + 1 :]), graph

    def is_note(self, run: Run, feeds: Sequence[Array], fault: Fault) -> bool:
        blamed, data = self.tested[-1], feeds if fault.kind == subject.WRONG_VALUES else None
        lenient = isinstance(blamed, ForeignPass) and not blamed.strict
        # A lossy pass is made for models like the author's. On others it may fail aloud.
        is_loud = fault.kind in (subject.CRASH, subject.INVALID, subject.DOES_NOT_RUN)
        if fault.kind == subject.ALIASED or (
            is_loud and self.on_neighbours and self.tolerance.is_lossy
        ):
            return lenient
        return lenient and self.foreign[-1].bridge.is_corner(run.before, data)

    def signs(self, run: Run) -> Iterable[str]:
        blamed = self.tested[-1]
        return blamed.bridge.cause(run.before) if isinstance(blamed, ForeignPass) else ()

    @property
    def causes_by_attribute(self) -> bool:
        return any(item.bridge.causes_by_attribute for item in self.foreign)

    @property
    def shrink_trials(self) -> int:
        if self.target:
            return 12 if self.target.slow else 60
        return min(self.most_trials, 60 if any(x.bridge.slow for x in self.foreign) else 400)

    def call(self, graph: Graph, run: Run, fault: Fault) -> Call | None:
        assert isinstance(run, PassRun)
        keywords = self.tolerance.keywords()
        if passes := self.spelled():
            return Call("replay", {"GRAPH": graph}, passes | keywords, self.target)
        if run.after is None or fault.kind == subject.UNSTABLE or fault.dear:
            return None
        remark = " The pass cannot be imported, so the file holds the graph that it returned."
        keywords = {"test_passes": "[lambda graph: parse(RETURNED)]", **keywords}
        return Call(
            "replay", {"GRAPH": run.before, "RETURNED": run.after}, keywords, self.target, remark
        )

    def spelled(self) -> dict[str, str] | None:
        """The passes as keywords of a check, or None if one of them cannot be imported."""
        groups = {"test_passes": self.tested, "base_passes": self.base}
        texts = {key: [spelling(item) or "" for item in passes] for key, passes in groups.items()}
        if any("" in each for each in texts.values()):
            return None
        return {key: f"[{', '.join(each)}]" for key, each in texts.items() if each}

    def script(self, run: Run, feeds: Sequence[Array], folder: Path) -> Path | None:
        if not self.bridge or any(item.bridge != self.bridge for item in self.foreign):
            return None
        expected = self.bridge.observe(run.before, feeds) or evaluate_values(run.before, feeds, {})
        actual = None
        with suppress(Exception):  # that may be the fault
            actual = run(*feeds)
        passes = () if isinstance(run, PassRun) and run.is_baseline else self.foreign
        return self.bridge.reproducer(Evidence(passes, run.before, feeds, expected, actual), folder)
