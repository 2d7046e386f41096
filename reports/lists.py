"""The tables that are lists: of cases, of causes and of runs."""

from collections.abc import Sequence

from opgauge.reports import checks, history
from opgauge.reports.cells import Cell, Link, Table, Tally, counted
from opgauge.reports.compare import Kind
from opgauge.reports.query import FORGIVEN, Row, Selection
from opgauge.reports.records import Point, State, visible

LISTED = 200  # the most rows that a list of cases has


def listing(title: str, cases: Selection) -> Table:
    header = ["case", "target", "was", "state", "message", "failing since"]
    return Table(title, header, [_line(row) for row in cases.rows[:LISTED]], "", cases).pruned()


def _line(row: Row) -> list[Cell]:
    record, _, outcome = row
    case = visible(record.id)
    itself = Selection([row]).where("case", case).where("target", outcome.target)
    gone = outcome.state == Kind.VANISHED
    older = record.since and (FORGIVEN in outcome.change or not outcome.change)
    return [
        Link(case, itself.where("change", Kind.VANISHED) if gone else itself),
        record.target,
        outcome.was,
        "" if gone else Link(outcome.state, itself, outcome.tone),
        "" if gone else record.headline,
        str(record.since) if older else "",
    ]


def causes(every: Selection) -> Table:
    """Why the other cases did not pass, so that no low score is left unexplained."""
    found = [
        (target, state, cause, cases)
        for state, alike in every.by("state").items()
        if state != State.PASS
        for target, column in alike.only("failed", "off").by("target").items()
        for cause, cases in column.by("cause").items()
    ]
    found.sort(key=lambda item: -len(item[3]))
    rows: list[list[Cell]] = [
        [target, Link(state, cases, Tally(cases).tone), counted(cases), cause]
        for target, state, cause, cases in found
    ]
    return Table("Unsupported, known or not run", ["target", "state", "cases", "cause"], rows)


def tolerances(every: Selection) -> Table:
    """The op cases that set their own tolerance. The pass table shows those of passes."""
    given = {
        (visible(record.id), tolerance)
        for record, _, _ in every.rows
        for check in record.checks
        if check.get("tolerance") and check["kind"] == "op"
        if (tolerance := checks.number(check, "tolerance"))
    }
    cases = every.by("case") if given else {}
    ordered = sorted(given, key=lambda pair: (-pair[1], pair[0]))
    rows: list[list[Cell]] = [[Link(case, cases[case]), f"{t:g}"] for case, t in ordered]
    return Table("Tolerances given by tests", ["case", "relative error allowed"], rows)


def runs(points: Sequence[Point], every: Selection) -> Table:
    began = every.by("since") if points else {}
    names = dict.fromkeys(name for point in reversed(points) for name in point.scores)
    rows: list[list[Cell]] = []
    for (number, started, commit), scores in reversed(points):
        rates = [history.rate(*scores.get(name, (0, 0))) for name in names]
        broken = counted(began[str(number)]) if str(number) in began else ""
        rows.append([str(number), started[:16].replace("T", " "), commit, *rates, broken])
    header = ["run", "started (UTC)", "commit", *names, "cases that began to fail, and still do"]
    note = f"The share of cases that passed. The last {history.LONGEST} runs are kept."
    return Table("History", header, rows, note).pruned()
