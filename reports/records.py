"""One record for each case and target, and the results that hold them."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

# From worst to best: fails the run, known to be wrong, unsupported, passed, not run.
TONES = ("bad", "known", "partial", "good", "idle")


class State(enum.StrEnum):
    PASS = "pass"
    WRONG = "wrong"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known failure"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


class Known(NamedTuple):
    """What the known-failures file expects of a case."""

    state: State  # once the case has run, the one that it gave, if that was expected
    reason: str
    others: tuple[State, ...] = ()  # expected too

    @property
    def states(self) -> tuple[State, ...]:
        return self.state, *self.others


class Stamp(NamedTuple):
    """One of the runs that a site has published."""

    number: int  # from 1
    started: str = ""
    commit: str = ""

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.started[:10], self.commit]))
        return f"run {self.number}" + f" ({details})" * bool(details)


class Record(NamedTuple):
    id: str
    target: str
    state: State
    # Whether it fails the run. The state alone cannot say: a known failure that passes does.
    failed: bool = False
    message: str = ""
    traceback: str = ""
    op: str = ""
    dtype: str = ""
    file: str = ""  # from the project's root; the shipped suites have none
    once: bool = False  # not repeated for each target
    seconds: float = 0.0
    known: Known | None = None
    checks: Sequence[Mapping[str, Any]] = ()
    options: Sequence[str] = ()  # of `opgauge run`, which a rerun of a case that did not pass needs
    since: Stamp | None = None  # the run in which it began to fail, if there is a history

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.target

    @property
    def ran(self) -> bool:
        return self.state is not State.NOT_RUN

    @property
    def headline(self) -> str:
        line = self.message.lstrip().partition("\n")[0]
        return line if len(line) <= 160 else line[:159] + "…"

    @property
    def verdict(self) -> str:
        return "unexpected pass" if self.failed and self.state is State.PASS else self.state.value

    @property
    def tone(self) -> str:
        """One of `TONES`."""
        if self.failed or not self.ran:
            return "bad" if self.failed else "idle"
        if self.state is State.PASS:
            return "good"
        gave = self.known.state if self.known and self.state is State.KNOWN_FAILURE else self.state
        return "partial" if gave is State.UNSUPPORTED else "known"


class Shard(NamedTuple):
    number: int  # from 1
    total: int
    collection: str  # a digest of the cases before they were dealt out

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@dataclass(frozen=True)
class Run:
    """When and where some of the records were made."""

    started: str = ""
    seconds: float = 0.0
    versions: Mapping[str, str] = field(default_factory=dict)
    hardware: Sequence[str] = ()  # one line for each kind of machine that ran cases


class Point(NamedTuple):
    """What the history keeps of a run."""

    stamp: Stamp
    scores: Mapping[str, tuple[int, int]]  # cases passed and run, by target


@dataclass(frozen=True)
class Results:
    records: Sequence[Record]
    targets: Mapping[str, str]  # descriptions by name, in the order of the columns
    seed: int = 0
    runs: Sequence[Run] = ()
    shard: Shard | None = None
    problems: Sequence[str] = ()  # what fails the run and belongs to no one case
    # Problems that hold only if all shards agree: the cases here that show each, of those needed.
    suspicions: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    history: Sequence[Point] = ()  # the runs before this one, oldest first

    @property
    def failed(self) -> bool:
        return bool(self.problems) or any(record.failed for record in self.records)


def in_order(records: Iterable[Record]) -> list[Record]:
    """An order that does not depend on which worker or shard ran what."""
    return sorted(records, key=itemgetter(0, 1))


def visible(text: str, *, lines: bool = False) -> str:
    """A user's text, with control characters spelled out so that nothing acts on them."""
    if (text.replace("\n", "") if lines else text).isprintable():
        return text
    if "\n" in text:
        parts = [visible(line, lines=lines) for line in text.split("\n")]
        return ("\n" if lines else "\\n").join(parts)
    return "".join(c if c.isprintable() or (lines and c == "\t") else ascii(c)[1:-1] for c in text)
