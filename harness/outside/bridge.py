"""All that the engine knows of a format, and of a pass that works on one."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from opgauge.compiler.ir import Array, DType, Graph
from opgauge.compiler.passes import Pass
from opgauge.errors import OpgaugeError, PassCrash, UnsupportedError
from opgauge.harness.isolation.workers import Died, Raised, Sandbox, describe
from opgauge.harness.outside.original import Original
from opgauge.harness.programs.edits import Proposer
from opgauge.harness.programs.feedback import Feedback, Watcher, collected, collecting

Model = TypeVar("Model")
Runner = Callable[..., Sequence[Array]]
MAX_TIMEOUT = 86_400


class Evidence(NamedTuple):
    """A shrunk failure. `actual` is None if the passes gave nothing that runs.

    There are no `passes` if what runs the model is wrong by itself.
    """

    passes: Sequence["ForeignPass"]
    graph: Graph
    feeds: Sequence[Array]
    expected: Sequence[Array]
    actual: Sequence[Array] | None


class Bridge(ABC, Generic[Model]):
    """A format of models. Only `export` and `load` must be written; `make_pass` then gives passes
    that every check takes."""

    name = "the tool"
    # What passes of this format take for granted, unless they are checked strictly.
    freedoms: frozenset[str] = frozenset()
    # Changes that only this format can show, such as a size that is not known.
    proposers: Sequence[Proposer] = ()
    # Whether faults that need different attributes changed are taken to have different causes.
    causes_by_attribute = False
    slow = False  # whether running a model takes a compiler, so that shrinking must try fewer
    # Whether the passes' own tool runs the model. What that cannot run, they may crash on.
    is_back_end = False
    suffix = ""  # of its files, if it has `save` and `restore`

    @abstractmethod
    def export(self, graph: Graph) -> Model:
        """A model that a pass may be given. Raises UnsupportedError if there is none."""

    @abstractmethod
    def load(self, model: Model, graph: Graph) -> Runner:
        """A function from the feeds of `graph` to its outputs, for what passes made of its model.

        Raises VerifyError if the model is invalid. The function may raise AssertionError for what
        is wrong besides its values, and UnsupportedError if it cannot be judged.
        """

    def read(self, model: Model, graph: Graph) -> Graph:
        """The model as a graph with the inputs of `graph`. A pass of another format needs this."""
        raise UnsupportedError(f"a model of {self.name} cannot be read back as a graph")

    def save(self, model: Model, path: Path) -> None:
        """Writes a model for a command."""
        raise UnsupportedError(f"a model of {self.name} cannot be written to a file")

    def restore(self, path: Path) -> Model:
        """Reads what a command wrote. Raises VerifyError if that is not a valid model."""
        raise UnsupportedError(f"a model of {self.name} cannot be read from a file")

    def text(self, model: Model) -> str:
        return str(model)

    def key(self, model: Model) -> Hashable:
        """Equal for two models if a pass that made one of the other has not fired."""
        return self.text(model)

    def op_counts(self, model: Model) -> Counter[str]:
        """What `pass_diff` counts."""
        return Counter()

    def op_name(self, spelling: Any) -> str:
        """What `op_counts` calls the op that a key of `pass_diff` names."""
        return str(spelling)

    def observe(self, graph: Graph, feeds: Sequence[Array]) -> Sequence[Array] | None:
        """What the format itself gives for the graph, if that and not our reference defines it.

        It may go on past the outputs, with inputs that the model writes to. Raises IndexError for
        data that has no result.
        """
        return None

    def meaning(self, graph: Graph) -> Graph:
        """A graph that gives, op by op, all that `observe` does. The oracle bounds this one."""
        return graph

    def new_alias(self, runner: Runner) -> str | None:
        """Says what the last call's outputs share memory with, where the original's do not."""
        return None

    def dtypes(self, model: Model) -> set[DType]:
        """Those that it computes in. If a pass brings in narrower ones, a failure says so."""
        return set()

    def original(self, program: Any, inputs: Any) -> Original[Model] | None:
        """The program, if it is a model of this format that a pass should be given as it is."""
        return None

    def resized(self, graph: Graph) -> Iterator[Graph]:
        """Graphs that export as the same model, and have other sizes where it leaves them open."""
        return iter(())

    def accepts(self, graph: Graph) -> bool:
        """Whether a neighbour is valid in this format, so that a pass must answer for it."""
        try:
            self.export(graph)
        except UnsupportedError:
            return False
        return True

    def has_plain_inputs(self, graph: Graph) -> bool:
        """Whether the model takes just the graph's inputs, with no default for any."""
        return True

    def defines(self, graph: Graph, feeds: Sequence[Array]) -> bool:
        """Whether the format says what the graph gives for these feeds."""
        return True

    def suits(self, graph: Graph, feeds: Sequence[Array]) -> bool:
        """Whether drawn data is such as the program is meant for. A neighbour gets no other."""
        return True

    def allowances(self, model: Model, graph: Graph) -> frozenset[str]:
        """The freedoms of whatever runs the model, which are not the pass's doing."""
        return frozenset()

    def is_corner(self, graph: Graph, feeds: Sequence[Array] | None) -> bool:
        """Whether this is a case that the format's passes often do not promise to handle, so that
        a fault is only a note. There are no `feeds` if the fault shows on any."""
        return False

    def opaque(self, graph: Graph) -> Sequence[str]:
        """The name of each op in it whose bound comes only from probing, for the verdict."""
        return ()

    def ops(self) -> Sequence[str]:
        """The names of the format's own ops that neighbours may insert."""
        return ()

    def cause(self, graph: Graph) -> Iterable[str]:
        """What tells this shrunk program's fault from others of the same pass."""
        return graph.op_counts().keys() - {"constant"}

    def corpus(self) -> Mapping[str, Graph]:
        """Happy paths of its own, for a check with no program."""
        return {}

    def reproducer(self, evidence: Evidence, folder: Path) -> Path | None:
        """Writes a script that fails for as long as the fault is there, and needs no opgauge.

        With None, the reproducer is a test that imports the pass.
        """
        return None

    def make_pass(
        self,
        function: Callable[[Any], Any],
        *,
        strict: bool = False,
        apply: Callable[[Model], Model] | None = None,
        name: str | None = None,
    ) -> "ForeignPass":
        """A pass from a function of models. If it must be called in a special way, `apply` does."""
        if not callable(function):
            raise OpgaugeError(f"a pass takes a function of a model, not {function!r}")
        name = name or name_of(function)

        def transform(graph: Graph) -> Graph:
            model = made.apply(self.export(graph))
            self.load(model, graph)
            return self.read(model, graph)

        made = ForeignPass(
            name,
            transform,
            f"A pass for {self.name}.",
            freedoms=frozenset() if strict else self.freedoms,
            bridge=self,
            function=function,
            apply=apply or partial(Watcher([function]).call, partial(_call, name, function)),
            strict=strict,
        )
        return made


@dataclass(frozen=True, eq=False, kw_only=True)
class ForeignPass(Pass):
    """`function` is as the user wrote it. `apply` calls it, and raises PassCrash if it fails."""

    bridge: Bridge[Any]
    function: Callable[[Any], Any]
    apply: Callable[[Any], Any] = field(repr=False)
    strict: bool = False
    # These bring a program into the form that the pass expects, as base passes would.
    dialect: tuple[Pass, ...] = ()


def is_in_range(floats: Array, dtype: DType) -> bool:
    """Whether a cast to these integers has a result. Formats leave the others open."""
    limits, whole = np.iinfo(dtype), np.trunc(floats.astype(np.float64))
    return bool(((whole >= limits.min) & (whole < float(limits.max + 1))).all())


def check_timeout(timeout: float) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT:
        raise OpgaugeError(f"timeout must be a number of seconds up to a day, not {timeout!r}")


def name_of(function: Callable[..., Any]) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def _call(name: str, function: Callable[[Model], Model], model: Model) -> Model:
    try:
        return function(model)
    except UnsupportedError:
        raise
    except (Exception, SystemExit) as error:
        raise PassCrash(f"{name} raised {describe(error)}") from error


class Isolated(Generic[Model]):
    """Calls a pass in a child process, on models that can be pickled, and brings back feedback.

    With `again`, the call is then made here too, where debuggers and mocks work.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        call: Callable[[Model], Model],
        *,
        timeout: float,
        again: bool = False,
    ) -> None:
        check_timeout(timeout)
        self.name, self.call, self.again = name_of(function), call, again
        self.sandbox = Sandbox(partial(_observed, Watcher([function]), call), timeout)

    def __call__(self, model: Model) -> Model:
        feedback = collected()
        try:
            result, seen = self.sandbox(model, feedback is not None)
        except Died as error:
            raise PassCrash(f"{self.name} crashed: {error}") from None
        except Raised as error:
            if not self.again:
                raise PassCrash(f"{self.name} raised {error}") from None
        else:
            if feedback is not None:
                feedback.add(seen)
        return _call(self.name, self.call, model) if self.again else result


def _observed(
    watcher: Watcher, call: Callable[[Model], Model], model: Model, wanted: bool
) -> tuple[Model, Feedback]:
    with collecting(wanted) as feedback:
        return watcher.call(call, model), feedback
