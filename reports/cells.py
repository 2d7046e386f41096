"""What tables are made of. Each cell prints as text, and the page also makes links of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgauge.reports.query import Selection
from opgauge.reports.records import TONES, State


class Link(NamedTuple):
    """A name or a count, with the cases that it stands for."""

    text: str
    cases: Selection
    tone: str = ""

    def __str__(self) -> str:
        return self.text


def counted(cases: Selection, what: str = "", tone: str = "") -> Link:
    return Link(f"{len(cases):,} {what}".strip(), cases, tone)


class Tally:
    """How some records came out. Its tone is that of the worst."""

    __slots__ = ("cases", "marks", "tone", "tones")

    def __init__(self, cases: Selection, marks: str = "") -> None:
        self.cases, self.marks = cases, marks
        self.tones = Counter([row.outcome.tone for row in cases.rows])
        self.tone = min(self.tones, key=TONES.index, default="idle")

    @property
    def passed(self) -> int:
        return self.tones["good"]

    @property
    def failed(self) -> int:
        return self.tones["bad"]

    @property
    def ran(self) -> int:
        return len(self.cases) - self.tones["idle"]

    @property
    def score(self) -> Link:
        cases = self.cases.where("ran", "on") if self.tones["idle"] else self.cases
        return Link(f"{self.passed}/{self.ran}{self.marks}", cases, self.tone)

    def states(self) -> list[Link]:
        """A count for each state, the worst first."""
        found = []
        for state, cases in self.cases.by("state").items():
            tones = cases.by("tone")
            for tone, part in tones.items():
                lacking = (state, tone) == (State.KNOWN_FAILURE, "partial")
                name = "known unsupported" if lacking else state
                found.append(counted(part if len(tones) > 1 else cases, name, tone))
        return sorted(found, key=lambda link: (TONES.index(link.tone), link.text.split()[1:]))

    def troubles(self) -> list[Link]:
        found = self.states() if self.passed < self.ran else []
        return [link for link in found if link.tone not in ("good", "idle")]

    def __str__(self) -> str:
        """States that fail the run are in capitals."""
        if not self.ran:
            return State.NOT_RUN.value
        words = [link.text.upper() if link.tone == "bad" else link.text for link in self.troubles()]
        if not self.passed and len(words) == 1:
            return words[0].partition(" ")[2]
        return self.score.text + f" ({', '.join(words)})" * bool(words)


class Accuracy(NamedTuple):
    """The largest share of an error bound that some cases used. Only a pass measures one."""

    tally: Tally
    share: float | None
    dtype: str


class Items(tuple[str, ...]):
    """A list, which the page breaks only between its items."""

    def __str__(self) -> str:
        return ", ".join(self)


Cell = str | Items | Link | Tally | Accuracy


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    cases: Selection | None = (
        None  # if it has a row for each of these, of which `rows` is the start
    )

    @property
    def size(self) -> int:
        return len(self.rows if self.cases is None else self.cases)

    def pruned(self) -> "Table":
        """Without the columns that are empty all the way down."""
        kept = [i for i in range(len(self.header)) if any(row[i] for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return self._replace(header=[self.header[i] for i in kept], rows=rows)


def failing_first(rows: Iterable[Sequence[Cell]]) -> list[Sequence[Cell]]:
    """So that no failure is among the rows that a long table leaves out."""

    def fails(cell: Cell) -> bool:
        tally = cell.tally if isinstance(cell, Accuracy) else cell
        return isinstance(tally, Tally) and tally.tone == "bad"

    return sorted(rows, key=lambda row: not any(map(fails, row)))
