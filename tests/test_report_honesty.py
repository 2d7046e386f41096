"""No view is greener than the records, however little a record says of itself."""

import csv
import re
from xml.etree import ElementTree as ET

from hypothesis import given, settings
from hypothesis import strategies as st
from sample_results import record, results

from opgauge.reports.cells import Accuracy, Tally
from opgauge.reports.compare import compare
from opgauge.reports.exports import to_badge, to_csv, to_junit
from opgauge.reports.page import to_html
from opgauge.reports.records import State
from opgauge.reports.tables import Tables
from opgauge.reports.text import markdown, terminal

CHECKS = [
    {"kind": "op", "bound_used": 0.0},
    {"kind": "op", "bound_used": 0.5},
    {"kind": "pass", "passes": ["A"]},
    {"kind": "trace"},
    {"kind": "schedule", "primitives": ["split"]},
    *({"kind": kind} for kind in ("op", "pass", "schedule")),
]


@st.composite
def runs(draw):
    """Each case checks one thing. A record that did not pass may have lost any part of that."""
    records, kinds = [], {}
    for n in range(draw(st.integers(1, 5))):
        check = draw(st.sampled_from(CHECKS))
        kinds[f"m::t{n}"] = check["kind"]
        labels = {"op": "add", "dtype": draw(st.sampled_from(["", "int8"]))}
        said = {"checks": [check], **(labels if check["kind"] == "op" else {})}
        for target in draw(st.sampled_from([["cpu"], ["cpu", "xla"]])):
            state = draw(st.sampled_from([State.PASS, *State]))
            fields = said if state is State.PASS else draw(st.sampled_from([said, {}]))
            if state in (State.PASS, State.UNSUPPORTED):
                fields = {**fields, "failed": draw(st.booleans())}
            records.append(record(f"m::t{n}", state, target, once=n == 4, **fields))
    return results(*records), kinds


def tallies(*tables):
    cells = (cell for table in tables for row in table.rows for cell in row)
    found = (cell.tally if isinstance(cell, Accuracy) else cell for cell in cells)
    return [cell for cell in found if isinstance(cell, Tally)]


def passed(record):
    return record.state is State.PASS and not record.failed


@settings(derandomize=True, max_examples=50, database=None, deadline=None)
@given(runs(), st.booleans())
def test_no_view_is_greener_than_the_records(run, with_baseline):
    found, kinds = run
    tables = Tables(found, compare(found, found) if with_baseline else None)
    failed = [r for r in found.records if r.failed]
    broken = [r for r in found.records if r.failed or r.state is State.KNOWN_FAILURE]
    good = sum(map(passed, found.records))
    views = [
        ("op", tallies(*tables.op_tables)),
        ("op", tallies(tables.accuracy)),
        *(("pass", tallies(tables.passes(by_case=each))) for each in (False, True)),
        *(("trace", tallies(tables.tracer(by_case=each))) for each in (False, True)),
        ("schedule", tallies(tables.schedules)),
        *((kind, tallies(tables.suites)) for kind in set(kinds.values())),
        *((kind, list(tables.columns.values())) for kind in set(kinds.values())),
    ]
    for kind, cells in views:
        shown = {r.key for cell in cells for r in cell.cases.records}
        assert not cells or {r.key for r in broken if kinds[r.id] == kind} <= shown
        for cell in cells:
            ran = [r for r in cell.cases.records if r.ran]
            whole = bool(ran) and all(map(passed, ran))
            assert (cell.tone == "good") == whole == bool(re.fullmatch(r"(\d+)/\1", str(cell)))
            assert (cell.tone == "bad") == any(r.failed for r in ran)
            assert (cell.tone == "bad") == any(letter.isupper() for letter in str(cell))
    summary = tables.summary
    assert sum(int(row[summary.header.index("pass")]) for row in summary.rows) == good

    page, text, badge = to_html(tables), markdown(tables), to_badge(tables)
    assert all(f"{good} of" in x and f"{len(failed)} failed" in x for x in (text, terminal(tables)))
    assert not failed or ("✅" not in text and "✓ passed" not in page and "#cf222e" in badge)
    assert not broken or "#1a7f37" not in badge
    accuracy = page.partition('data-tab="accuracy"')[2].partition("</section>")[0]
    flawless = re.findall(r'data-name="(\w+)"><span class="note">no error', accuracy)
    assert not {r.target for r in broken if r.op} & set(flawless)
    assert "no error" not in re.sub(r'"><span class="note">no error|with no error', "", accuracy)
    cases = [*ET.fromstring(to_junit(found)).iter("testcase")]
    assert sum(len(case) == 0 for case in cases) == good
    assert sum(c[0].tag != "skipped" for c in cases if len(c)) == len(failed)
    rows = csv.DictReader(to_csv(found).splitlines())
    assert [row["failed"] == "true" for row in rows] == [r.failed for r in found.records]


def test_a_crash_counts_in_the_cell_of_its_op():
    exp = {"op": "exp", "dtype": "float16"}
    tables = Tables(
        results(
            record("m::small", **exp),
            record("m::large", "crash"),
            record("m::large", target="xla", **exp),
            record("m::untyped", "wrong", op="exp"),
            record("m::nameless", "crash"),
        )
    )
    table = tables.op_tables[0]
    assert [list(map(str, row)) for row in (table.header, *table.rows)] == [
        ["op", "float16", "(none)"],
        ["(unlabelled)", "", "CRASH"],
        ["exp", "1/2 (1 CRASH)", "WRONG"],
    ]
