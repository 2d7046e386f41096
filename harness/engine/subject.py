"""What is under test, one run of it on one graph, and what can be wrong with that."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from opgauge.compiler.ir import Array, DType, Graph, Value
from opgauge.compiler.ops import OPS
from opgauge.compiler.passes import FREEDOMS, as_freedoms
from opgauge.compiler.patterns.rewriter import Log
from opgauge.compiler.runtime import Target
from opgauge.harness.arguments import check_flag, explicit_tolerance, lossy_tolerance
from opgauge.harness.oracle import Expectation, Verdict
from opgauge.harness.oracle.lossy import is_in_range, judge_by_sqnr, narrowing_hint
from opgauge.harness.programs.feedback import Feedback

WRONG_VALUES, WRONG_TYPE, WRONG_GRADIENT = (
    "wrong values",
    "wrong shape or dtype",
    "a wrong gradient",
)
CRASH, INVALID, DOES_NOT_RUN = "a crash", "an invalid graph", "a graph that does not run"
RENAMED, REPEATED, UNSTABLE = "changed inputs", "repeated work", "an unrepeatable result"
ENDLESS, TOO_SLOW = "endless rewriting", "a hang"
ALIASED = "shared memory"
MISBEHAVES = "a broken promise"  # such as leaving its inputs alone, or refusing a bad index


class Fault(NamedTuple):
    kind: str
    problem: str
    rule: str | None = None  # known here only if the rule itself raised
    verdict: Verdict | None = None
    error: BaseException | None = None
    hint: str = ""

    @property
    def dear(self) -> bool:
        """Whether seeing it again takes long."""
        return self.kind in (ENDLESS, TOO_SLOW)

    @property
    def message(self) -> str:
        """With the freedom that would excuse it, which takes time to find."""
        text = self.verdict.message if self.verdict else self.problem
        return f"{text}\n{self.hint}" if self.hint else text


class Judgement(NamedTuple):
    """There is a `verdict` only if the results differed, so that the oracle had to decide."""

    fault: Fault | None = None
    verdict: Verdict | None = None
    is_vacuous: bool = False  # nothing but NaN was expected, which most wrong programs give too

    @classmethod
    def of(cls, verdict: Verdict) -> Judgement:
        kind = WRONG_TYPE if verdict.kind in ("count", "dtype", "shape") else WRONG_VALUES
        return cls(None if verdict.ok else Fault(kind, verdict.problem, verdict=verdict), verdict)


class RefusedData(Exception):
    """The program has no result for these feeds: an index is out of range, say."""


@dataclass(frozen=True)
class Tolerance:
    """What results are held to."""

    freedoms: frozenset[str] = frozenset()
    max_relative_error: float | None = None
    all_equal: bool = False
    equal_nan: bool = True
    precision: DType | None = None
    min_sqnr: float | None = None

    @classmethod
    def of(
        cls,
        allow: Iterable[str] = (),
        max_relative_error: float | None = None,
        all_equal: bool = False,
        equal_nan: bool = True,
        precision: DTypeLike | None = None,
        min_sqnr: float | None = None,
    ) -> Tolerance:
        """From the keywords of a check."""
        explicit = explicit_tolerance(max_relative_error, all_equal)
        lossy = lossy_tolerance(precision, min_sqnr, explicit)
        check_flag("equal_nan", equal_nan)
        number = None if max_relative_error is None else float(max_relative_error)
        return cls(as_freedoms(allow), number, bool(all_equal), bool(equal_nan), *lossy)

    def replace(self, **changes: Any) -> Tolerance:
        return dataclasses.replace(self, **changes)

    @property
    def is_explicit(self) -> bool:
        return self.all_equal or self.max_relative_error is not None

    @property
    def is_lossy(self) -> bool:
        return self.precision is not None or self.min_sqnr is not None

    @property
    def computed(self) -> Tolerance:
        return self.replace(max_relative_error=None, all_equal=False)

    def allowing(self, *freedoms: Iterable[str]) -> Tolerance:
        more = self.freedoms.union(*freedoms)
        return self if more == self.freedoms else self.replace(freedoms=more)

    def judge(
        self, expectation: Expectation, actual: Any, against: Sequence[Array] | None = None
    ) -> Verdict:
        """`precision` is for whoever makes the expectation."""
        if self.min_sqnr is not None:
            return judge_by_sqnr(against or expectation.reference, actual, self.min_sqnr)
        options = {key: x for key, x in vars(self).items() if key not in ("precision", "min_sqnr")}
        return expectation.judge(actual, against=against, **options)

    def speaks_of(self, graph: Graph, feeds: Sequence[Array], known: Mapping[Value, Array]) -> bool:
        """Whether the pass promises anything for these values of a neighbour."""
        values = {**dict(zip(graph.inputs, feeds)), **known}
        if "finite" in self.freedoms:  # a NaN spreads if a rewrite gives it a weight of 0
            mixed = (x for node in graph.nodes if not OPS[node.op].elementwise for x in node.values)
            if not all(np.isfinite(values[x]).all() for x in mixed if x in values):
                return False
        if self.precision is None:
            return self.min_sqnr is None
        given = {*graph.inputs, *(node.output for node in graph.nodes if not node.inputs)}
        return all(is_in_range(x, self.precision, is_given=v in given) for v, x in values.items())

    def hint(self, old: set[DType], new: set[DType]) -> str:
        """Which option a pass needs if it brings in narrower dtypes on purpose."""
        return "" if self.is_lossy else narrowing_hint(old, new)

    def keywords(self) -> dict[str, str]:
        """As the source of the keywords of a check."""
        given = {"allow": sorted(self.freedoms & {*FREEDOMS}), **vars(self)}
        given["precision"] = None if self.precision is None else self.precision.name
        defaults = {"allow": [], **vars(Tolerance()), "freedoms": self.freedoms}
        return {key: repr(item) for key, item in given.items() if item != defaults[key]}


class Result(Protocol):
    """What a subject made of a graph. Calling it runs that on the graph's feeds."""

    @property
    def text(self) -> str: ...

    @property
    def op_counts(self) -> Counter[str]: ...

    def __call__(self, *feeds: Array) -> Sequence[Array]: ...


@dataclass(frozen=True, eq=False)
class Run:
    """There is no `result` if the subject failed before it had one."""

    subject: Subject
    before: Graph
    result: Result | None = None
    changed: bool = True
    fault: Fault | None = None  # one that needs no data to show
    feedback: Feedback = field(default_factory=Feedback)
    log: Log = field(default_factory=Log)

    @property
    def text(self) -> str:
        return self.result.text if self.result else ""

    @property
    def op_counts(self) -> Counter[str]:
        return self.result.op_counts if self.result else Counter()

    def __call__(self, *feeds: Array) -> Sequence[Array]:
        assert self.result is not None
        return self.result(*feeds)

    def check(self, feeds: Sequence[Array]) -> Judgement:
        return self.subject.check(self, feeds)


class Call(NamedTuple):
    """A call of a public check, as source. The first of `graphs` is its program."""

    check: str
    graphs: Mapping[str, Graph]
    keywords: Mapping[str, str]
    target: Target | None = None
    remark: str = ""


@dataclass(frozen=True, kw_only=True)
class Subject(ABC):
    """Passes, a target or a gradient. The engine knows no more of them than this."""

    tolerance: Tolerance = Tolerance()

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def run(self, before: Graph) -> Run:
        """Raises UnsupportedError if the subject says that it lacks something."""

    @abstractmethod
    def check(self, run: Run, feeds: Sequence[Array]) -> Judgement:
        """Raises RefusedData, or if it cannot tell, Inconclusive or UnsupportedError."""

    @abstractmethod
    def call(self, graph: Graph, run: Run, fault: Fault) -> Call | None:
        """The check that shows a failure again, or None if the subject cannot be imported."""

    def script(self, run: Run, feeds: Sequence[Array], folder: Path) -> Path | None:
        """Writes a reproducer that needs no opgauge, if the subject has a way to."""
        return None

    def prepared(self, graph: Graph) -> Graph | None:
        """What it is run on for this program, or None if it is not to answer for that."""
        return graph

    def baseline(self, run: Run) -> Run | None:
        """What runs the result, by itself. Where that is wrong too, the subject is not blamed."""
        return None

    def culprit(self, run: Run, feeds: Sequence[Array], fault: Fault) -> Blame:
        return Blame(run, fault, self.label)

    def simpler(self, graph: Graph, run: Run) -> Iterator[tuple[Subject, Graph]]:
        """Subjects with fewer parts, each with a program on which it may fail in the same way."""
        return iter(())

    def is_note(self, run: Run, feeds: Sequence[Array], fault: Fault) -> bool:
        """Whether the fault is in a case that the subject does not promise to handle."""
        return False

    def signs(self, run: Run) -> Iterable[str]:
        """What tells a shrunk fault from the culprit's others, where no rule can be named."""
        return run.before.op_counts().keys() - {"constant"}

    @property
    def causes_by_attribute(self) -> bool:
        return False

    @property
    def shrink_trials(self) -> int:
        return 400

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


class Blame(NamedTuple):
    """The smallest part of a subject that is at fault, with its own run."""

    run: Run
    fault: Fault
    culprit: str
    application: str = ""  # the rewrite before which the graph was right
    is_baseline: bool = False
