"""Seeded property tests of results files and known-failure files."""

import json
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree as ET

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_results import many, record

from opgauge.errors import OpgaugeError
from opgauge.harness.plugin.outcomes import to_wire
from opgauge.reports.compare import compare
from opgauge.reports.files import write_reports
from opgauge.reports.known import KnownFailures
from opgauge.reports.merge import Part, merge
from opgauge.reports.records import Known, Results, Run, Shard, State, in_order
from opgauge.reports.storage import dump_results, read_results
from opgauge.reports.tables import Tables
from opgauge.reports.text import terminal

seeded = settings(derandomize=True, max_examples=40, database=None, deadline=None)

# A high surrogate is left out: JSON would join it to a low one that follows.
texts = st.text(
    st.sampled_from("a1 *\\\"'#<&|=[]:.\n\r\t\0\x1b\x7f\x85\u2028é😀\udc80"), max_size=6
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
keys = "passes ops kernels neighbours tolerance bound_used graphs primitives notes before other"
keys += " by_op unreached after"
checks = st.fixed_dictionaries(
    {"kind": st.sampled_from(["op", "pass", "trace", "schedule", "other"])},
    optional=dict.fromkeys(keys.split(), values),
)
states = st.sampled_from(State)
records = st.builds(
    record,
    texts,
    states,
    st.sampled_from(["cpu", "<b>", ""]),
    **dict.fromkeys(["message", "traceback", "op", "dtype", "file"], texts),
    once=st.booleans(),
    seconds=st.floats(0, 1e6),
    known=st.none() | st.builds(Known, states, texts),
    checks=st.lists(checks, max_size=2).map(lambda found: found or ()),
)
all_results = st.builds(
    Results,
    st.lists(records, max_size=4, unique_by=lambda r: r.key).map(in_order),
    st.fixed_dictionaries(dict.fromkeys(["cpu", "<b>", ""], texts)),
    st.integers(0),
    st.lists(st.builds(Run, texts, st.floats(0, 1e6), hardware=st.lists(texts)), max_size=1),
    st.none(),
    st.lists(texts, max_size=2, unique=True),
)


@pytest.fixture(autouse=True)
def no_step_summary(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def reread(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.json").write_text(text)
        return read_results(Path(folder, "in.json"))


def render(results):
    tables = Tables(results, compare(results, replace(results, records=results.records[1:])))
    with tempfile.TemporaryDirectory() as folder:
        write_reports(tables, Path(folder))
        assert read_results(Path(folder, "results.json")) == results
        cases = ET.parse(Path(folder, "junit.xml")).getroot().get("tests")
    assert int(cases) == len(results.records) + len(results.problems)
    assert terminal(tables).replace("\n", "").isprintable()


@seeded
@given(all_results, st.integers(1, 3))
def test_results_survive_sharding_saving_merging_and_rendering(results, total):
    parts = [
        replace(results, records=results.records[n::total], shard=Shard(n + 1, total, "same"))
        for n in range(total)
    ]
    merged = merge([Part("part", reread(dump_results(part))) for part in parts[::-1]])
    assert merged == replace(results, runs=results.runs * total)
    render(merged)


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@settings(seeded, max_examples=80)
@given(st.integers(0, 9999), values | st.just(10**400))
def test_a_file_with_any_value_changed_is_refused_or_rendered(position, value):
    sample = many(12, failing=2)
    data = json.loads(dump_results(replace(sample, records=sample.records[1::4], runs=[Run()])))
    found = list(places(data))
    holder, key = found[position % len(found)]
    holder[key] = value
    results = None
    with suppress(OpgaugeError):
        results = reread(json.dumps(data))
    if results:
        render(results)


def test_a_failing_state_fails_the_run_whatever_the_flag_says():
    text = dump_results(Results([record("m::a", "wrong", failed=False)], {"cpu": ""}))
    assert reread(text).failed


def test_details_may_be_deep_or_hold_themselves():
    endless = []
    endless.append(endless)
    assert to_wire(endless).count("[") == 33
    deep = json.loads("[" * 300 + "]" * 300)
    case = record("m::a", checks=[{"kind": "k", "deep": deep}])
    render(Results([case], {"cpu": ""}, runs=[], problems=[]))


def updated(path, outcomes):
    """The file after a run with these outcomes, whose records are settled as the plugin does."""
    known, ran = KnownFailures(path), []
    for found in outcomes:
        expected = known.expectation(known.matching(*found.key))
        held = expected and expected.state is found.state
        state = State.KNOWN_FAILURE if held else found.state
        failed = not held and (found.failed or bool(expected))
        ran.append(found._replace(state=state, failed=failed, known=expected))
    return known.update(ran, [], set())


outcomes = st.sampled_from(["pass", "wrong", "crash"])


@seeded
@given(
    st.dictionaries(texts, st.tuples(outcomes, outcomes, texts), max_size=5),
    st.sampled_from(["", "# mine\r\n", "version = 1", "failure = []\n"]),
    st.booleans(),
)
def test_an_updated_file_expects_just_what_happened(cases, start, wide):
    if wide and "[]" not in start:
        start += '\n[[failure]]\nselector = "m"\nstate = "wrong"\nreason = "all of it"'
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "known.toml")
        path.write_bytes(start.encode())
        for turn in (0, 1):
            run = [
                record(f"m::t{n}[{name}]", case[turn], message=case[2])
                for n, (name, case) in enumerate(cases.items())
            ]
            updated(path, run)
            known = KnownFailures(path)
            expected = [known.expectation(known.matching(*r.key)) for r in run]
            assert [e.state if e else "pass" for e in expected] == [r.state for r in run]
            assert ("# mine\r\n" in known.text) == ("# mine" in start)


def entry(name):
    return f'# on {name}\n[[failure]]\nselector = "m::{name}"\nstate = "wrong"\nreason = "r"\n\n'


@pytest.mark.parametrize("fixed", ["a", "b", "c", "ab", "ac", "abc"])
def test_comments_stay_above_their_entries(tmp_path, fixed):
    path = tmp_path / "known.toml"
    path.write_text("".join(map(entry, "abc")) + "# the end\n")
    updated(path, [record(f"m::{name}", "pass" if name in fixed else "wrong") for name in "abc"])
    text = path.read_text()
    assert [entry(name).strip() in text for name in "abc"] == [name not in fixed for name in "abc"]
    assert text.count("#") == 4


def test_an_edit_during_the_run_is_kept(tmp_path):
    path = tmp_path / "known.toml"
    path.write_text(entry("a"))
    known = KnownFailures(path)
    path.write_text(entry("mine") + entry("a"))
    known.update([record("m::a", failed=True), record("m::b", "wrong")], [], set())
    assert [found.selectors[0] for found in KnownFailures(path).entries] == ["m::mine", "m::b"]
