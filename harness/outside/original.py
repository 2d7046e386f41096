"""A model as its user has it, which a graph of ours may be too slow or too narrow to stand for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from opgauge.compiler.ir import Array, DType, Graph

Model = TypeVar("Model")
Say = Callable[[str], None]


class Sized(NamedTuple):
    """A graph, data for the inputs on which not just any will do, and its sizes in words."""

    graph: Graph
    inputs: Mapping[str, Array]
    sizes: str = ""


class Leeway(NamedTuple):
    """What a check allows besides the rounding of the model's own dtypes."""

    precision: DType | None = None
    min_sqnr: float | None = None
    max_relative_error: float | None = None


class Difference(NamedTuple):
    """`closeness` is a relative and an absolute tolerance that the result misses."""

    problem: str
    runs: bool = True
    closeness: tuple[float, float] = (1e-3, 0.0)
    feeds: Mapping[str, Any] = {}
    sizes: str = ""


class Comparison(NamedTuple):
    """`right` has the sizes at which the result was right. With none, nothing could be told."""

    right: Sequence[str]
    difference: Difference | None = None
    remarks: Sequence[str] = ()


class Excerpt(NamedTuple):
    """It stands for so many alike places. `effect` is None for a graph not rewritten like them."""

    part: Sized
    where: str
    places: int
    effect: Callable[[Graph], Hashable | None]


class Original(ABC, Generic[Model]):
    """`name` and `data` are for the verdict."""

    model: Model
    name = "the model"
    last: Any = None  # the engine's last trial of it, from which a longer search goes on

    @property
    @abstractmethod
    def data(self) -> str: ...

    @property
    @abstractmethod
    def runs(self) -> bool:
        """Whether the format's runtime takes it."""

    @abstractmethod
    def whole(self) -> Sized:
        """As a graph, whatever that costs. Raises OpgaugeError if there is none."""

    @abstractmethod
    def graphs(self) -> Iterator[Sized]:
        """At several sizes, if it is small enough for the oracle. Each exports as `model`."""

    @abstractmethod
    def masked(self, after: Model) -> Iterator[Sized]:
        """Like `graphs`, with the other kinds of mask that what a pass made of it must take."""

    @abstractmethod
    def compare(self, before: Model, after: Model, leeway: Leeway, progress: Say) -> Comparison:
        """Runs both on the format's own runtime. `before` is `model`, after any base passes.

        Raises VerifyError if `after` has other inputs or outputs.
        """

    @abstractmethod
    def excerpts(
        self, before: Model, after: Model, apply: Callable[[Model], Model], progress: Say
    ) -> tuple[list[Excerpt], int]:
        """One for each kind of place that `apply` changed, and how many places there are."""

    @abstractmethod
    def reproducer(
        self, before: Model, passes: Sequence[Any], difference: Difference, folder: Path
    ) -> Path | None:
        """As `Bridge.reproducer`."""
