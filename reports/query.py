"""Selecting records by their facets, such as target, state or op.

Every count in a report is the size of a `Selection`, and its link is that selection's query. The
page's script matches a query against these same facets, so the two cannot disagree.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from opgauge.reports import checks
from opgauge.reports.compare import Change
from opgauge.reports.records import Record, Results, State, visible

K = TypeVar("K")
T = TypeVar("T")

UNLABELLED = "(unlabelled)"
NO_DTYPE = "(none)"
FORGIVEN = "forgiven"
_FLAG = {True: "on", False: "off"}


class Labels(NamedTuple):
    """What a case checks. A facet that is a tuple matches each of its items."""

    suite: str
    op: str = ""
    dtype: str = ""
    passes: tuple[str, ...] = ()
    primitive: tuple[str, ...] = ()
    traced: tuple[str, ...] = ()  # the suite, if the case checks the tracer


class Outcome(NamedTuple):
    """How a case came out on one target. Flags are "on" or "off", as they are in an address."""

    target: str
    state: str
    tone: str
    failed: str = "off"
    ran: str = "on"
    once: str = "off"
    cause: str = ""  # why it did not pass, if that does not fail the run
    changed: str = "off"
    change: tuple[str, ...] = ()
    was: str = ""
    since: str = ""  # the number of the run in which it began to fail


class Row(NamedTuple):
    record: Record
    labels: Labels
    outcome: Outcome


_FACETS: dict[str, Callable[[Row], str | tuple[str, ...]]] = {
    "case": lambda row: visible(row.record.id)
}
_FACETS |= {name: attrgetter(f"labels.{name}") for name in Labels._fields}
_FACETS |= {name: attrgetter(f"outcome.{name}") for name in Outcome._fields}


class Selection:
    """Some rows, and the query that gives exactly them."""

    __slots__ = ("query", "rows")

    def __init__(self, rows: Sequence[Row], query: tuple[tuple[str, str], ...] = ()) -> None:
        self.rows, self.query = rows, query

    def __len__(self) -> int:
        return len(self.rows)

    def by(self, facet: str) -> dict[str, "Selection"]:
        groups: dict[str, list[Row]] = {}
        for value, rows in grouped(self.rows, _FACETS[facet]).items():
            for name in (value,) if isinstance(value, str) else value:
                groups.setdefault(name, []).extend(rows)
        return {name: Selection(r, (*self.query, (facet, name))) for name, r in groups.items()}

    def where(self, facet: str, value: str) -> "Selection":
        return self.by(facet).get(value) or Selection((), (*self.query, (facet, value)))

    def only(self, facet: str, value: str) -> "Selection":
        """As `where`, but a term that leaves nothing out stays out of the query."""
        found = self.where(facet, value)
        return self if len(found) == len(self) else found

    @property
    def records(self) -> list[Record]:
        return [row.record for row in self.rows]

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(row.record.id for row in self.rows))


def rows_of(results: Results, changes: Sequence[Change] | None) -> list[Row]:
    changed = {change.record.key: change for change in changes or ()}
    passed: dict[tuple[str, bool], Outcome] = {}  # most records, which differ in nothing else
    rows = []
    for records in grouped(results.records, attrgetter("id")).values():
        common = _labels(records)
        for record in records:
            change, kind = (
                changed.get(record.key) if changed else None,
                (record.target, record.once),
            )
            if record.state is not State.PASS or record.failed or change or record.since:
                outcome = _outcome(record, change, changes is not None)
            else:
                outcome = passed.get(kind) or passed.setdefault(kind, _outcome(record, None, False))
            rows.append(Row(record, _own_labels(record, common), outcome))
    return rows


def vanished_rows(changes: Iterable[Change]) -> list[Row]:
    """The cases that only the baseline has."""
    rows = []
    for kind, old, new, _ in changes:
        if old and not new:
            outcome = Outcome(visible(old.target), kind, "idle", ran="off", changed="on")
            outcome = outcome._replace(change=(kind,), was=old.verdict)
            rows.append(Row(old, _labels([old]), outcome))
    return rows


def _labels(records: Sequence[Record]) -> Labels:
    """From all of a case's targets, since a record that ended early says little of itself."""
    suite = visible(records[0].id.partition("::")[0])
    passes: list[str] = []
    primitives: list[str] = []
    traced: tuple[str, ...] = ()
    for check in [check for record in records for check in record.checks]:
        if check["kind"] == "pass":
            passes.append(pass_name(check))
        elif check["kind"] == "schedule":
            primitives += primitive_names(check)
        elif check["kind"] == "trace":
            traced = (suite,)
    named = max(records, key=lambda record: (bool(record.op), bool(record.dtype)))
    op, dtype = (visible(named.op), visible(named.dtype) or NO_DTYPE) if named.op else ("", "")
    unique = (tuple(dict.fromkeys(passes)), tuple(dict.fromkeys(primitives)))
    return Labels(suite, op, dtype, *unique, traced)


def _own_labels(record: Record, common: Labels) -> Labels:
    if record.op:
        if record.op == common.op and record.dtype == common.dtype:
            return common
        dtype = visible(record.dtype) or common.dtype
        return common._replace(op=visible(record.op), dtype=dtype)
    if record.tone in ("good", "idle") or any(common[1:]):
        return common
    # It could belong in any table, so it gets a row in each.
    return Labels(common.suite, UNLABELLED, NO_DTYPE, *[(UNLABELLED,)] * 3)


def pass_name(check: checks.Check) -> str:
    return visible(" + ".join(checks.name_list(check, "passes"))) or UNLABELLED


def primitive_names(check: checks.Check) -> list[str]:
    return [visible(name) for name in checks.name_list(check, "primitives")] or [UNLABELLED]


def _outcome(record: Record, change: Change | None, compared: bool) -> Outcome:
    cause = ""
    if not record.failed and record.state is not State.PASS:
        cause = visible(record.known.reason if record.known and record.ran else record.headline)
    kinds: tuple[str, ...] = (change.kind.value,) if change else ()
    forgiven = compared and record.failed and not (change and change.fails)
    return Outcome(
        visible(record.target),
        record.verdict,
        record.tone,
        _FLAG[record.failed],
        _FLAG[record.ran],
        _FLAG[record.once],
        cause,
        _FLAG[change is not None],
        (*kinds, FORGIVEN) if forgiven else kinds,
        change.old.verdict if change and change.old else "",
        str(record.since.number) if record.since else "",
    )


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
