"""Reading, merging, comparing and rendering results."""

import csv
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree as ET

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from projects import SCHEMA
from sample_results import many, record, results

from opgauge.errors import OpgaugeError
from opgauge.harness.cli import main
from opgauge.reports.compare import compare
from opgauge.reports.history import continued
from opgauge.reports.known import KnownFailures
from opgauge.reports.records import Known, Run, Shard, State, visible
from opgauge.reports.selectors import Index, Selector, exactly
from opgauge.reports.storage import dump_results, read_results
from opgauge.reports.tables import Tables
from opgauge.reports.text import SUMMARY_LIMIT, markdown, terminal

OUT = Path("opgauge-report")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def save(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(dump_results(content))
    return str(name)


# As the first release wrote it, with fields of some later release. It must always open.
FIRST_RELEASE = """{
 "format": "opgauge-results", "version": 1, "seed": 3, "later": 1, "problems": ["oh"],
 "targets": [{"name": "cpu", "description": "fast"}],
 "runs": [{"started": "2027-01-01T00:00:00+00:00", "seconds": 2, "versions": {"opgauge": "0.1.0"},
           "hardware": ["a machine"]}],
 "shard": {"number": 1, "total": 1, "collection": "ab"},
 "records": [
  {"id": "m::a", "target": "cpu", "state": "pass", "later": 1, "checks": [{"kind": "later"}]},
  {"id": "m::b", "target": "cpu", "state": "wrong", "failed": true, "message": "m",
   "traceback": "t", "op": "add", "dtype": "int8", "file": "m.py", "once": true, "seconds": 0.5,
   "known": {"state": "crash", "reason": "r"}}]}"""


def test_the_first_format_opens_and_round_trips():
    jsonschema.validate(json.loads(FIRST_RELEASE), SCHEMA)
    Path("old.json").write_bytes(("\ufeff" + FIRST_RELEASE.replace("\n", "\r\n")).encode())
    found = read_results(Path("old.json"))
    assert (found.seed, found.shard, found.targets) == (3, (1, 1, "ab"), {"cpu": "fast"})
    details = {"message": "m", "traceback": "t", "op": "add", "dtype": "int8", "file": "m.py"}
    known = Known(State.CRASH, "r")
    assert found.records == [
        record("m::a", checks=[{"kind": "later"}]),
        record("m::b", "wrong", **details, once=True, seconds=0.5, known=known),
    ]
    assert read_results(Path(save("new.json", found))) == found
    jsonschema.validate(json.loads(dump_results(many(60))), SCHEMA)


@pytest.mark.parametrize("role", ["results", "baseline"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIRST_RELEASE[:400], "cut short"),
        ("", "cut short"),
        ("[" * 100_000, "not JSON"),
        ("[1, 2]", "not an opgauge results file"),
        ('{"tests": []}', "not an opgauge results file"),
        (FIRST_RELEASE.replace('"version": 1', '"version": 2'), "upgrade opgauge"),
        (FIRST_RELEASE.replace('"version": 1', '"version": "1"'), "'version' must be"),
        (FIRST_RELEASE.replace('"wrong"', '"odd"'), "in record 2, 'odd' is not a state"),
        (FIRST_RELEASE.replace('"m::b"', '"m::a"'), "repeats 'm::a'"),
        (FIRST_RELEASE.replace('"id": "m::b",', ""), "'id' is missing"),
        (FIRST_RELEASE.replace('{"kind": "later"}', "4"), "'kind' is missing"),
        (FIRST_RELEASE.replace('"name": "cpu"', '"name": "gpu"'), "'cpu' is not among"),
        (FIRST_RELEASE.replace('"number": 1', '"number": 2'), "no shard 2/1"),
        (FIRST_RELEASE.replace('"later": 1, "p', '"history": [{"scores": {"a": 1}}], "p'), "count"),
        (None, "No such file"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_file_overwrites_nothing(capsys, role, content, message):
    good = save("good.json", results(record("m::good")))
    earlier = Path(save(OUT / "results.json", results(record("m::earlier")))).read_bytes()
    if content is not None:
        Path("bad.json").write_text(content)
    assert main(["report", good, *["--baseline"] * (role == "baseline"), "bad.json"]) == 2
    error = capsys.readouterr().err
    assert message in error and "bad.json" in error
    assert [path.read_bytes() for path in OUT.iterdir()] == [earlier]


def shard(number, total=3, collection="same", target="cpu", **fields):
    case = record(f"m::test_{number}", target=target)
    return results(case, shard=Shard(number, total, collection), **fields)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([shard(1), shard(3)], "missing shard 2/3"),
        ([shard(2)], "missing shards 1/3, 3/3"),
        ([shard(1), shard(2), shard(3, target="xla")], "missing shard 3/3 of the run on cpu"),
        ([shard(1), shard(2), shard(2), shard(3)], "shard 2/3 is repeated, in 1.json and 2.json"),
        ([shard(1), shard(2, total=2)], "0.json is shard 1/3, but 1.json is 2/2"),
        ([shard(1), shard(2), shard(3, collection="x")], "shard 3/3 (2.json) collected other"),
        ([shard(1), shard(2, seed=1), shard(3)], "1.json (shard 2/3) has seed 1"),
        ([shard(1, 2), shard(2, 2, runs=[Run(versions={"opgauge": "9"})])], "opgauge version 9"),
        ([results(record("m::a"))] * 2, "m::a on cpu is repeated, in 0.json and 1.json"),
    ],
)
def test_parts_that_do_not_fit(capsys, parts, message):
    assert main(["report", *(save(f"{n}.json", part) for n, part in enumerate(parts))]) == 2
    assert message in capsys.readouterr().err and not OUT.exists()


@pytest.mark.parametrize(("shown", "status"), [({"odd": (2, 3)}, 1), ({"odd": (1, 3)}, 0), ({}, 0)])
def test_a_suspicion_is_a_problem_once_all_shards_share_it(shown, status):
    parts = [shard(1, 2, suspicions={"odd": (1, 3)}), shard(2, 2, suspicions=shown)]
    assert main(["report", *(save(f"{n}.json", part) for n, part in enumerate(parts))]) == status
    assert read_results(OUT / "results.json").problems == ["odd"] * status


def test_a_matrix_of_targets_and_shards_merges():
    parts = [shard(n, 2, target, target) for target in ("cpu", "xla") for n in (2, 1)]
    parts.append(results(record("m::test_1", target="cuda")))
    assert main(["report", *(save(f"{n}.json", part) for n, part in enumerate(parts))]) == 0
    merged = read_results(OUT / "results.json")
    assert (len(merged.records), merged.shard, list(merged.targets)) == (
        5,
        None,
        ["cpu", "xla", "cuda"],
    )


@pytest.mark.parametrize(
    ("old", "new", "kind", "status"),
    [
        ("pass", "pass", None, 0),
        ("wrong", "wrong", None, 0),
        ("pass", "wrong", "regression", 1),
        ("pass", "unsupported", "regression", 1),
        ("known failure", "crash", "regression", 1),
        ("pass", "known failure", "changed", 0),
        ("wrong", "crash", "changed", 0),
        ("timeout", "pass", "fix", 0),
        (None, "pass", "new", 0),
        (None, "wrong", "new", 1),
        ("not run", "error", "new", 1),
        ("pass", None, "vanished", 0),
        ("pass", "not run", "vanished", 0),
    ],
)
def test_baseline(capsys, old, new, kind, status):
    before, after = (
        results(record("m::steady"), *([record("m::it", state)] if state else []))
        for state in (old, new)
    )
    assert [change.kind for change in compare(after, before)] == [kind] * bool(kind)
    assert main(["report", save("b.json", after), "--baseline", save("a.json", before)]) == status
    assert not kind or "m::it" in capsys.readouterr().out


def test_a_baseline_in_the_output_folder_survives():
    baseline = save(OUT / "results.json", results(record("m::a")))
    assert main(["report", save("b.json", results(record("m::b"))), "--baseline", baseline]) == 0
    assert read_results(Path(baseline)).records == [record("m::a")]


def test_a_history_is_bounded_and_says_when_each_failure_began():
    def run(number):
        states = {
            "always": "wrong",
            "late": "pass" if number < 5 else "crash" if number < 9 else "known failure",
            "again": "pass" if number == 58 else "wrong",
            "sampled": "pass" if number < 3 else "not run" if number % 2 else "wrong",
            "fixed": "wrong" if number < 60 else "pass",
        }
        cases = (record(f"m::{name}", state) for name, state in states.items())
        return results(*cases, runs=[Run(f"day {number}", versions={"commit": f"c{number}"})])

    site = run(1)
    for number in range(2, 60):
        site = continued(run(number), site)
    assert main(["report", save("now.json", run(60)), "--baseline", save("site.json", site)]) == 1
    jsonschema.validate(json.loads((OUT / "results.json").read_text()), SCHEMA)
    site = read_results(OUT / "results.json")
    began = {r.id[3:]: r.since and r.since.number for r in site.records}
    assert began == {"always": 1, "late": 5, "again": 59, "sampled": 4, "fixed": None}
    assert [point.stamp.number for point in site.history] == [*range(11, 60)]
    assert site.history[-2] == ((58, "day 58", "c58"), {"cpu": (1, 5)})
    assert "run 1 (day 1, c1)" in (OUT / "report.md").read_text("utf-8")


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.texts.append(data)


def with_text(text):
    """Results that have `text` wherever a user's text can be."""
    checks = [
        {"kind": "op", "bound_used": 0.5},
        {"kind": "pass", "passes": [text], "before": text, "neighbours": {text: {"ran": 1}}},
        {"kind": "trace", "function": text},
        {"kind": "schedule", "primitives": [text]},
    ]
    fields = dict.fromkeys(("message", "traceback", "op", "dtype", "file"), text)
    case = record(f"{text}::{text}", "wrong", text, **fields, checks=checks)
    run = Run(text, 1, {text: text}, [text])
    return replace(results(case, runs=[run], problems=[text]), targets={text: text})


@pytest.mark.parametrize(
    "text",
    [
        "</script><script>alert(1)</script><!--",
        '"><img src=x onerror=alert(1)> &amp; ]]>',
        "a|b \\| c\\",
        "one\r\n# two\n```\n::error::three",
        "\x00\x1b[2J\x07\x7f\x9b\u202e\u2028\ufffe\udc80",
        '=HYPERLINK("x")',
        "@SUM(1) *a* _b_ `c` [d](e) ![f](g) ~~h~~ $i$ {{ 7 * 7 }} é",
    ],
)
def test_users_text_stays_text(capsys, text):
    def render(words):
        assert main(["report", save("in.json", with_text(words))]) == 1
        files = {path.name: path.read_text("utf-8") for path in OUT.iterdir()}
        page = MarkdownIt().enable(["table", "strikethrough"]).render(files["report.md"])
        return files, Parsed(page), Parsed(files["report.html"])

    _, plain_markdown, plain_page = render("plain")
    files, from_markdown, page = render(text)
    assert from_markdown.tags == plain_markdown.tags and page.tags == plain_page.tags
    assert visible(text) in from_markdown.texts and visible(text, lines=True) in page.texts
    assert read_results(OUT / "results.json") == with_text(text)
    for content in (capsys.readouterr().out, *files.values()):
        assert content.replace("\n", "").isprintable()
    assert ET.fromstring(files["junit.xml"])[0].get("name") == visible(text)
    assert ET.fromstring(files["badge.svg"])[0].text.startswith("conformance: 0/1 passed")
    _, row = csv.reader(files["results.csv"].splitlines())
    assert row[-1] == "'" * (text[0] in "=@") + visible(text)


def test_addresses_are_not_linked_and_errors_hold_no_control_characters(capsys):
    odd = results(record("m::\x1b[2J", "wrong", message="https://a.example www.a.example"))
    assert "https\\://a.example www\\.a.example" in markdown(Tables(odd))
    assert main(["report", save("a.json", odd), save("b.json", odd)]) == 2
    assert "m::\\x1b[2J on cpu is repeated" in capsys.readouterr().err


def test_checks_may_record_anything():
    keys = "passes ops kernels neighbours freedoms tolerance bound_used primitives graphs notes"
    keys += " by_op unreached before after reproducer"
    odd = [
        {"kind": kind, **dict.fromkeys(keys.split(), value)}
        for kind in ("op", "pass", "trace", "schedule")
        for value in (None, "inf", "nan", 1.5, 10**400, [None, {}], {"a": None}, {"a": {"ran": ""}})
    ]
    assert main(["report", save("in.json", results(record("m::a", op="add", checks=odd)))]) == 0


def test_junit_counts_what_fails_the_run():
    cases = [record(f"m::C::test[{state}::x]", state) for state in State]
    cases.append(record("m::unexpected", failed=True))
    main(["report", save("in.json", results(*cases, problems=["stale"]))])
    root = ET.parse(OUT / "junit.xml").getroot()
    assert [root.get(k) for k in ("tests", "failures", "errors", "skipped")] == [
        "11",
        "3",
        "4",
        "3",
    ]
    assert root.find(".//testcase[@name='test[wrong::x] on cpu']").get("classname") == "m.C"


def test_tables_sum_many_cases_and_count_each_check_once():
    def case(n, target):
        neighbours = {"axes": {"ran": 5, "fired": 2, "failed": 0}}
        checks = [
            {"kind": "pass", "passes": ["Fold"], "ops": [3, 2], "neighbours": neighbours}
            | {"by_op": {"cast": 1} if n % 2 else {"cast": -1, "add": 2}},
            {"kind": "trace", "graphs": 2, "breaks": 1, "rollbacks": 4},
            {"kind": "schedule", "primitives": ["split", "split"]},
        ]
        crashed = (n, target) == (0, "cpu")
        return record(
            f"m::t{n}", "crash" if crashed else "pass", target, checks=checks * (not crashed)
        )

    tables = Tables(results(*(case(n, target) for n in range(100) for target in ("cpu", "xla"))))
    tallies = ["99/100 (1 CRASH)", "100/100"]
    assert [
        [[str(c) for c in row] for row in t.rows]
        for t in (tables.passes(), tables.tracer(), tables.schedules, tables.neighbours)
    ] == [
        [
            [
                "Fold",
                "100",
                *tallies,
                "300 → 200",
                "100 add, 50 cast",
                "50 cast",
                "500 ran, 200 fired",
            ]
        ],
        [["m", "100", *tallies, "200", "100", "400"]],
        [["split", "100", *tallies, "200"]],
        [["axes", "500", "200", "0"]],
    ]
    assert len(terminal(tables).splitlines()) < 60


def test_the_step_summary_stays_within_its_limit(monkeypatch):
    summary = Path("summary.md")
    earlier = "x" * (SUMMARY_LIMIT - 5000)
    summary.write_text(earlier)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    main(["report", save("in.json", many(2000, failing=2))])
    added = summary.read_text("utf-8").removeprefix(earlier)
    assert summary.stat().st_size <= SUMMARY_LIMIT
    assert added.startswith("\n# Conformance") and "## Summary" in added and "left out" in added
    assert markdown(Tables(many(8)), limit=10) == ""


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        *((text, True) for text in ("suites", "suites.ops", "suites.ops::T::test", "*", "*int8*")),
        *((text, True) for text in ("*::test[add-*]", "suites.ops::T::test[add-int8]", "*::T")),
        *((text, False) for text in ("suite", "ops", "T::test", "*::tes", "*int8", "*\\**")),
    ],
)
def test_selectors(selector, matches):
    case = "suites.ops::T::test[add-int8]"
    assert Selector(selector).matches(case) == matches
    assert list(Index([(Selector(selector), "it")]).find(case)) == ["it"] * matches
    assert not matches or Selector(selector).may_match_in("suites.ops")


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.text("a*\\[]:.\n", min_size=1), st.text("a*\\", min_size=1))
def test_any_id_can_be_selected_exactly(case, other):
    assert Selector(exactly(case)).matches(case)
    assert Selector(exactly(case)).matches(other) == (case == other)


def entry(selector, state="wrong", extra=""):
    return f'[[failure]]\nselector = "{selector}"\nstate = "{state}"\nreason = "why"\n{extra}\n'


def expectations(*records):
    known = KnownFailures(Path("known.toml"))
    return [(k := known.expectation(known.matching(*r.key))) and k.state for r in records]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_updating_known_failures(saved):
    text = (
        "# ours\n"
        + entry("m::wide*", "WRONG")
        + entry("m::fixed")
        + entry("m::far", extra='target = "x"')
    )
    Path("known.toml").write_bytes(saved(text).encode())
    wrong = Known(State.WRONG, "why")
    cases = [
        record("m::wide1", "known failure", known=wrong),
        record("m::wide2", failed=True, known=wrong),
        record("m::wide3", "crash", known=wrong),
        record("m::fixed", failed=True, known=wrong),
        record("m::new[a*\"'\\x1b]", "error", message='\x1b[0m "a" \udc80\nsecond line'),
        record("m::xfail", "known failure"),
        record("m::lacking", "unsupported"),
        record("unloadable", "error"),
    ]
    done = KnownFailures(Path("known.toml")).update(cases, [], set())
    assert done == "known.toml: 3 added, 1 removed"
    assert expectations(*cases) == ["wrong", None, "crash", None, "error", None, None, None]
    assert expectations(record("m::far", target="x"), record("m::far")) == ["wrong", None]
    assert Path("known.toml").read_text().startswith("# ours\n")


def test_known_failures_as_people_type_them():
    Path("known.toml").write_text(entry(" m::a ", "Wrong", 'target = "CPU "'), newline="\r")
    assert expectations(record("m::a"), record("m::a", target="xla")) == ["wrong", None]


def test_an_update_keeps_a_cause_that_still_fails():
    Path("known.toml").write_text(entry("m").replace('"wrong"', '["pass", "wrong", "error"]'))
    known = Known(State.ERROR, "why")
    cases = [record("m::a"), record("m::b", "known failure", known=known), record("m::c", "crash")]
    assert KnownFailures(Path("known.toml")).update(cases, [], set()).endswith("1 added, 0 removed")
    assert expectations(*cases) == ["wrong", "wrong", "crash"]


def test_an_update_keeps_what_it_did_not_run():
    Path("known.toml").write_text(entry("m::*"))
    fixed = record("m::a", failed=True, known=Known(State.WRONG, "why"))
    KnownFailures(Path("known.toml")).update([fixed], [], {0})
    assert expectations(fixed, record("m::b")) == [None, "wrong"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[failure]\n", "line 1"),
        ("version = 2", "reads version 1, not 2"),
        (entry("m").replace("failure", "failures"), "did you mean 'failure'"),
        (entry("m").replace("[[failure]]", "[failure]"), "must start with [[failure]]"),
        (entry("m") + entry("m", "wrnog"), "in entry 2, unknown state 'wrnog'"),
        (entry("m", extra='targets = "cpu"'), "did you mean 'target'"),
        (entry("m").replace('"wrong"', "[]"), "'state' must be given, as a string or a list"),
        (entry("m").replace('"wrong"', '["pass", "odd"]'), "unknown state 'odd'"),
        (entry("m").replace('"why"', '""'), "'reason' must be given"),
    ],
)
def test_bad_known_failures(text, message):
    Path("known.toml").write_text(text)
    with pytest.raises(OpgaugeError, match=f"known.toml: .*{re.escape(message)}"):
        KnownFailures(Path("known.toml"))
