"""The result tables, as data. The terminal, Markdown and the page all show these."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from opgauge.reports import checks, history
from opgauge.reports.cells import Accuracy, Cell, Items, Link, Table, Tally, counted, failing_first
from opgauge.reports.checks import Check
from opgauge.reports.compare import Change, Kind
from opgauge.reports.lists import causes, listing, tolerances
from opgauge.reports.query import (
    FORGIVEN,
    UNLABELLED,
    Selection,
    grouped,
    pass_name,
    primitive_names,
    rows_of,
    vanished_rows,
)
from opgauge.reports.records import Point, Results, State, visible

UNLABELLED_NOTE = f"{UNLABELLED} is the cases that ended without saying what they check."
_DTYPE_ORDER = ("bool", "int", "uint", "bfloat", "float")
# Up to this many cases get a row each. More are summed, a row for each pass or suite.
_FEW = 20
_CHANGES = dict(zip(Kind, ["regressed", "fixed", "changed", "new", "vanished"], strict=True))


class Tables:
    def __init__(self, results: Results, changes: Sequence[Change] | None = None) -> None:
        self.results, self.changes = results, changes
        self.targets = [visible(target) for target in results.targets]
        self.about = dict(zip(self.targets, results.targets.values(), strict=True))
        self.all = Selection(rows_of(results, changes))
        self.gone = vanished_rows(changes or ())
        self.total = Tally(self.all)

    @cached_property
    def failed(self) -> bool:
        """Against a baseline, the failures that it had too are forgiven."""
        if self.changes is None:
            return self.results.failed
        return bool(self.results.problems) or any(change.fails for change in self.changes)

    @cached_property
    def verdict(self) -> tuple[str, str]:
        """Its tone and its words."""
        if self.failed:
            return "bad", "failed"
        if self.total.failed:
            return "known", "failures forgiven"
        return ("good", "passed") if self.total.ran else ("idle", "nothing ran")

    @cached_property
    def sentence(self) -> list[str | Link]:
        shard, passed = self.results.shard, self.all.where("state", State.PASS)
        parts: list[str | Link] = [f"Shard {shard}: " if shard else "", counted(passed), " of "]
        parts += [counted(self.total.score.cases), " passed, ", counted(self.failing, "failed")]
        if self.total.tones["idle"]:
            parts += [", ", counted(self.all.where("tone", "idle"), "not run")]
        parts.append(".")
        if self.changes is not None:
            for kind, word in _CHANGES.items():
                parts.append(" Since the baseline: " if kind is Kind.REGRESSION else ", ")
                parts.append(counted(self._changed(kind), word))
            parts.append(".")
        if forgiven := self._changed(FORGIVEN):
            parts += [" ", counted(forgiven, FORGIVEN), " for failing in the baseline too."]
        return parts

    @property
    def headline(self) -> str:
        return "".join(map(str, self.sentence))

    @cached_property
    def columns(self) -> dict[str, Tally]:
        """By target. Cases that ran once are set apart, so that the totals agree."""
        targets = self.all.by("target")
        found = {name: targets[name] for name in self.targets if name in targets}
        if len(self.targets) > 1 and (once := self.all.where("once", "on")):
            found = {name: cases.only("once", "off") for name, cases in found.items()}
            found[history.RUN_ONCE] = once
        return {name: Tally(cases) for name, cases in found.items() if cases}

    @cached_property
    def summary(self) -> Table:
        counts = {name: tally.cases.by("state") for name, tally in self.columns.items()}
        states = [s for s in (*State, "unexpected pass") if any(s in c for c in counts.values())]
        states = list(dict.fromkeys([State.PASS, *states]))
        rows = []
        for name, tally in self.columns.items():
            sizes = [len(tally.cases), *(len(counts[name].get(state, ())) for state in states)]
            rows.append([name, *map(str, sizes), self.about.get(name, "")])
        return Table("Summary", ["target", "cases", *states, "about"], rows).pruned()

    @cached_property
    def suites(self) -> Table:
        rows = [[Link(name, x), *self._tallies(x)] for name, x in self.all.by("suite").items()]
        return Table("Suites", ["suite", *self.targets], failing_first(rows), "Cases passed / run.")

    @cached_property
    def grid(self) -> dict[tuple[str, str, str], Tally]:
        """By target, op and dtype."""
        return {
            (target, op, dtype): Tally(cell, _marks(cell))
            for op, row in self.ops.items()
            for target, column in row.by("target").items()
            for dtype, cell in column.by("dtype").items()
        }

    @cached_property
    def ops(self) -> dict[str, Selection]:
        """Those that fail come first."""
        found = self._named("op")
        return dict(sorted(found.items(), key=lambda pair: not Tally(pair[1]).failed))

    def dtypes(self, target: str | None = None) -> list[str]:
        return sorted({key[2] for key in self.grid if target in (None, key[0])}, key=_dtype_rank)

    @cached_property
    def op_tables(self) -> list[Table]:
        tables = []
        for target, about in self.about.items():
            dtypes = self.dtypes(target)
            rows = [[op, *(self.grid.get((target, op, d), "") for d in dtypes)] for op in self.ops]
            title = f"Ops on {target}" + f" ({about})" * bool(about)
            note = "Cases passed / run. * is a library call, and † a tolerance given by the test."
            rows = [row for row in rows if any(row[1:])]
            tables.append(self._table(title, ["op", *dtypes], rows, note))
        return tables

    @cached_property
    def accuracy(self) -> Table:
        found = {op: list(map(_accuracy, self._tallies(x))) for op, x in self.ops.items()}
        rows: list[tuple[float, list[Cell]]] = []
        for op, row in found.items():
            cells = [cell for cell in row if isinstance(cell, Accuracy)]
            largest = max(cell.share or 0 for cell in cells)
            if largest or any(cell.tally.tone in ("bad", "known") for cell in cells):
                rows.append((largest, [Link(op, self.ops[op]), *row]))
        note = (
            "The largest error of each op's passing cases, as a share of what their checks allow, "
            "and the dtype where it arose. Ops with no error on any target are left out."
        )
        ordered = [row for _, row in sorted(rows, key=lambda pair: -pair[0])]
        return self._table("Error bound used", ["op", *self.targets], ordered, note)

    def passes(self, *, by_case: bool | None = None) -> Table:
        def cells(name: str, cases: Selection) -> list[Cell]:
            found = [check for check in self._checks(cases, "pass") if pass_name(check) == name]
            tried = [n for check in found for n in checks.mapping(check, "neighbours").values()]
            freedoms = sorted({f for check in found for f in checks.name_list(check, "freedoms")})
            given = [t for check in found if (t := checks.number(check, "tolerance"))]
            return [
                _arrow(found, "ops"),
                *(
                    Items(ops[:4] + ["…"] * (len(ops) > 4))
                    for ops in checks.removed_and_added(found)
                ),
                _arrow(found, "kernels"),
                Items(f"{n} {what}" for what, n in _neighbour_counts(tried).items() if n != "0"),
                Items([*freedoms, *([f"tolerance {max(given):g}"] if given else [])]),
            ]

        header = ["ops", "ops removed", "ops added", "kernels", "neighbours", "allowed"]
        note = (
            "Cases passed / run, then sums over the cases, with counts before → after the pass. "
            "Neighbours are programs derived from each test; the pass fired on those it changed. "
            "Allowed are the freedoms and tolerance that the results could use."
        )
        return self._by_name("Passes", "passes", ["pass", *header], cells, note, by_case)

    @cached_property
    def neighbours(self) -> Table:
        tested = (row for row in self.all.rows if row.labels.passes)
        found = self._checks(Selection(list(tested)), "pass")
        pairs = (pair for check in found for pair in checks.mapping(check, "neighbours").items())
        kinds = grouped(pairs, lambda pair: pair[0])
        rows = [[k, *_neighbour_counts([n for _, n in kinds[k]]).values()] for k in sorted(kinds)]
        return Table("Neighbours", ["variation", "ran", "pass fired", "failed"], rows)

    def tracer(self, *, by_case: bool | None = None) -> Table:
        def cells(name: str, cases: Selection) -> list[Cell]:
            found = self._checks(cases, "trace")
            return [str(sum(checks.count(check, key) for check in found)) for key in keys]

        keys = ("graphs", "breaks", "rollbacks")
        note = "Rollbacks are the points at which a break was forced and the results checked."
        return self._by_name("Tracer", "traced", ["suite", *keys], cells, note, by_case)

    @cached_property
    def schedules(self) -> Table:
        def cells(name: str, cases: Selection) -> list[Cell]:
            found = self._checks(cases, "schedule")
            return [str(sum(primitive_names(check).count(name) for check in found))]

        return self._by_name("Schedules", "primitive", ["primitive", "uses"], cells, "", False)

    @cached_property
    def listings(self) -> list[Table]:
        """The failures, and what changed since the baseline. What fails the run comes first."""
        if self.changes is None:
            return [listing("Failures", self.failing)]
        new = self._changed(Kind.NEW)
        return [
            listing("Regressions", self._changed(Kind.REGRESSION)),
            listing("New cases that fail", new.where("failed", "on")),
            listing("Forgiven failures", self._changed(FORGIVEN)),
            listing("Fixes", self._changed(Kind.FIX)),
            listing("Other changes", self._changed(Kind.CHANGED)),
            listing("New cases", new.only("failed", "off")),
            listing("Vanished cases", self._changed(Kind.VANISHED)),
        ]

    @cached_property
    def caveats(self) -> list[Table]:
        return [causes(self.all), tolerances(self.all)]

    @cached_property
    def points(self) -> list[Point]:
        """The history, with this run at its end. A first run has none."""
        earlier = self.results.history
        return [*earlier, history.point(self.results)] if earlier else []

    @cached_property
    def failing(self) -> Selection:
        return self.all.where("failed", "on")

    @cached_property
    def _changes(self) -> dict[str, Selection]:
        return (
            Selection([*self.all.rows, *self.gone]).by("change") if self.changes is not None else {}
        )

    def _changed(self, kind: str) -> Selection:
        return self._changes.get(kind) or Selection((), (("change", kind),))

    def _tallies(self, cases: Selection) -> list[str | Tally]:
        found = cases.by("target")
        return [Tally(found[target]) if target in found else "" for target in self.targets]

    def _named(self, facet: str) -> dict[str, Selection]:
        """Cases with no label get a row in a table, but make no table by themselves."""
        found = {name: cases for name, cases in sorted(self.all.by(facet).items()) if name}
        return found if found.keys() - {UNLABELLED} else {}

    def _table(
        self, title: str, header: list[str], rows: Sequence[Sequence[Cell]], note: str
    ) -> Table:
        if any(str(row[0]) == UNLABELLED for row in rows):
            note += f" {UNLABELLED_NOTE}"
        return Table(title, header, failing_first(rows), note.strip()).pruned()

    def _by_name(
        self,
        title: str,
        facet: str,
        header: list[str],
        cells: Callable[[str, Selection], list[Cell]],
        note: str,
        by_case: bool | None,
    ) -> Table:
        """A row for each value of `facet`, or for each of their cases. Verdicts come first."""
        groups = self._named(facet)
        if by_case is None:
            by_case = len({case for cases in groups.values() for case in cases.cases}) <= _FEW
        rows: list[list[Cell]] = []
        for name, group in groups.items():
            whole = {f"{len(group.cases):,}": group}
            for label, cases in (group.by("case") if by_case else whole).items():
                which = Link(label.partition("::")[2] or label, cases)
                rows.append([Link(name, group), which, *self._tallies(cases), *cells(name, cases)])
        header = [header[0], "case" if by_case else "cases", *self.targets, *header[1:]]
        return self._table(title, header, rows, note)

    def _checks(self, cases: Selection, kind: str) -> list[Check]:
        """One copy for each case, from the target that has most to say about it."""
        fullest = (
            max(records, key=lambda r: (sum(map(len, r.checks)), r.failed))
            for records in grouped(cases.records, lambda record: record.id).values()
        )
        return [check for record in fullest for check in record.checks if check["kind"] == kind]


def _accuracy(tally: str | Tally) -> str | Accuracy:
    if isinstance(tally, str):
        return tally
    measured = [
        (used, row.record.dtype)
        for row in tally.cases.rows
        if row.outcome.tone == "good"
        for check in row.record.checks
        if check["kind"] == "op" and (used := checks.number(check, "bound_used")) is not None
    ]
    return Accuracy(tally, *max(measured)) if measured else Accuracy(tally, None, "")


def _marks(cases: Selection) -> str:
    found = [check for row in cases.rows for check in row.record.checks]
    marks = {"*": "libraries", "†": "tolerance"}
    return "".join(mark for mark, key in marks.items() if any(check.get(key) for check in found))


def _arrow(found: Iterable[Check], key: str) -> str:
    pairs = [pair for check in found if (pair := checks.before_and_after(check, key))]
    return f"{sum(p[0] for p in pairs)} → {sum(p[1] for p in pairs)}" if pairs else ""


def _neighbour_counts(found: Sequence[object]) -> dict[str, str]:
    return {k: str(sum(checks.count(n, k) for n in found)) for k in ("ran", "fired", "failed")}


def _dtype_rank(dtype: str) -> tuple[int, int, str]:
    named = re.fullmatch(f"({'|'.join(_DTYPE_ORDER)})([0-9]{{0,3}})", dtype)
    if not named:
        return len(_DTYPE_ORDER), 0, dtype
    return _DTYPE_ORDER.index(named[1]), int(named[2] or 0), dtype
