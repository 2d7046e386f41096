"""The tables for a terminal, and as Markdown."""

import html
import re
from collections.abc import Callable, Iterator

from tabulate import tabulate

from opgauge.reports.cells import Table
from opgauge.reports.lists import LISTED
from opgauge.reports.query import FORGIVEN
from opgauge.reports.records import visible
from opgauge.reports.selectors import rerun_command
from opgauge.reports.tables import Tables

SUMMARY_LIMIT = 1024 * 1024  # bytes; GitHub drops a larger step summary whole
_GRID_ROWS = 1000
_CELL_WIDTH = 160
_DETAILED_FAILURES = 20
# Signs, an underscore at the edge of a word, and what makes GitHub link a bare address.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_SIGNS = {"bad": "❌", "known": "⚠️", "good": "✅", "idle": "➖"}
_CUT = "Some tables are left out for size. report.html has them all."


def terminal(tables: Tables) -> str:
    """What matters most comes last, where it stays on the screen."""
    lists = _lists(tables)[::-1]
    shown = [*((table, _GRID_ROWS) for table in _grids(tables)[::-1]), *((t, 25) for t in lists)]
    parts = [
        "\n".join(filter(None, [visible(table.title), table.note, "\n" + _grid(table, limit)]))
        for table, limit in [*shown, (tables.summary, _GRID_ROWS)]
        if table.rows
    ]
    parts += [f"PROBLEM: {visible(problem)}" for problem in tables.results.problems]
    return "\n\n".join([*parts, tables.headline])


def markdown(tables: Tables, limit: int = SUMMARY_LIMIT) -> str:
    """What matters most comes first. A section that would pass `limit` bytes is left out."""
    parts, room, cut = [], limit - len(_CUT) - 2, False
    for section in _sections(tables):
        size = len(section.encode()) + 2
        if size <= room:
            parts.append(section)
            room -= size
        else:
            cut = True
    return "".join(f"{part}\n\n" for part in [*parts, *[_CUT] * (cut and room >= 0)])


def _sections(tables: Tables) -> Iterator[str]:
    results = tables.results
    yield f"# Conformance results\n\n{_SIGNS[tables.verdict[0]]} {tables.headline}"
    yield from (f"**Problem:** {_escaped(problem)}" for problem in results.problems)
    for table in [tables.summary, *_lists(tables)]:
        yield from _section(table, LISTED)
    new_first = sorted(tables.failing.rows, key=lambda row: FORGIVEN in row.outcome.change)
    for record, _, _ in new_first[:_DETAILED_FAILURES]:
        text = f"{record.message[:4000]}\n\n$ {rerun_command(record, results.seed)}"
        block = html.escape(visible(text, lines=True), quote=False)
        yield f"### {_escaped(record.id)} on {_escaped(record.target)}\n\n<pre>\n{block}\n</pre>"
    for table in _grids(tables):
        yield from _section(table, _GRID_ROWS)
    hardware = dict.fromkeys(line for run in results.runs for line in run.hardware)
    versions = dict.fromkeys(" ".join(pair) for r in results.runs for pair in r.versions.items())
    facts = [f"Seed {results.seed}", "; ".join(hardware), ", ".join(versions)]
    yield " · ".join(_escaped(fact) for fact in facts if fact)


def _lists(tables: Tables) -> list[Table]:
    return [*tables.listings, *tables.caveats]


def _grids(tables: Tables) -> list[Table]:
    first = [tables.suites, tables.passes(), tables.neighbours]
    return [*first, tables.tracer(), tables.schedules, *tables.op_tables]


def _section(table: Table, limit: int) -> Iterator[str]:
    if table.rows:
        grid = _grid(table, limit, "github", _escaped)
        yield "\n\n".join(filter(None, [f"## {_escaped(table.title)}", table.note, grid]))


def _grid(
    table: Table, limit: int, style: str = "simple", escape: Callable[[str], str] = visible
) -> str:
    def shown(cell: object) -> str:
        text = str(cell)
        return escape(text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 1] + "…")

    header, *rows = ([shown(cell) for cell in row] for row in (table.header, *table.rows[:limit]))
    grid = tabulate(rows, header, tablefmt=style, disable_numparse=True)
    if style == "github":  # padding to the widest cell would use up the step summary
        grid = re.sub(r"(?<=\|)-{4,}", "---", re.sub(r" {2,}\|", " |", grid))
    more = table.size - limit
    return grid + f"\n\n... and {more:,} more, in report.html" * (more > 0)


def _escaped(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", visible(text)), quote=False)
