"""The HTML report, in a real browser."""

import json
import re

import pytest
from browser import CHROMIUM, browser
from sample_results import many, record, results

from opgauge.reports import page as rendering
from opgauge.reports.compare import compare
from opgauge.reports.history import continued
from opgauge.reports.records import Known, Run, State
from opgauge.reports.tables import Tables

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

HOSTILE = "m::</script><img src=x onerror=document.title='run'>&a=b?%41+#"
LONG = "suites.ops.test_elementwise::TestElementwiseBroadcasting::test[add_float32_many_edges]"
ROWS = "#list tbody th button"
GRAPH = """graph g(%x: float32[4]) {{
  %{0}
  %{1} = tanh(%{2}) : float32[4]
  %{3} = subtract({4}) : float32[4]
  return %{3}
}}"""
FOLD = {
    "kind": "pass",
    "passes": ["A", "B"],
    "ops": [3, 3],
    "by_op": {"exp": 1, "square": -1},
    "before": GRAPH.format("a = exp(%x) : float32[4]", "b", "a", "c", "%b, %x"),
    "after": GRAPH.format("v0 = square(%x) : float32[4]", "v1", "v0", "v2", "%x, %v1"),
    "reproducer": "import numpy as np\n" + "\t# a long file\n" * 200,
    "notes": ["sizes up to 64"],
    "unreached": ["rules.py:7: return x"],
}
ADD = {"op": "add", "dtype": "int8", "checks": [{"kind": "op", "bound_used": 0.25}]}
WIDE = Known(State.WRONG, "64 bits are 32")
NOW = results(
    record(LONG, **ADD),
    record(LONG, "crash", "xla", message="Segmentation fault"),
    record("m::add_n", op="add_n", dtype="int8"),
    record("m::add_n", "unsupported", "xla", op="add_n", dtype="int8", message="no add_n"),
    record("m::add_n", "pass", "ort", op="add_n", dtype="int8"),
    record("m::wide", op="add", dtype="int64", checks=[{"kind": "op", "tolerance": 0.1}]),
    record("m::wide", "known failure", "ort", op="add", dtype="int64", known=WIDE),
    record("m::untyped", "pass", op="add", failed=True, known=WIDE),
    record(
        "m::fold",
        "wrong",
        checks=[FOLD],
        message="off by one\n\n" + "more\n" * 99,
        file="m.py",
        options=["--timeout", "5"],
    ),
    record("m::fold", "timeout", "xla", message="still running"),
    record("m::a", checks=[{"kind": "pass", "passes": ["A"]}]),
    record("m::a", "unsupported", "xla", failed=True, message="no add_n"),
    record("m::a", "not run", "ort", message="slow"),
    record("mm::traced", once=True, checks=[{"kind": "trace", "graphs": 1}]),
    record("mm::split", once=True, checks=[{"kind": "schedule", "primitives": ["split"] * 2}]),
    record(HOSTILE, "unsupported", message=HOSTILE),
    record("unloadable", "error", once=True, message="could not be collected"),
    runs=[Run("2027-01-02T00:00:00+00:00", versions={"commit": "def"})],
)
BEFORE = results(
    *(r for r in NOW.records if r.id not in ("m::fold", "m::add_n")),
    *(record("m::fold"), record("m::add_n", "wrong"), record("m::gone", target="old")),
    runs=[Run("2027-01-01T00:00:00+00:00", versions={"commit": "abc"})],
)


@pytest.fixture(scope="module")
def tab():
    with browser() as page:
        yield page


@pytest.fixture
def view(tab, tmp_path):
    def render(found, baseline=None):
        found = continued(found, baseline) if baseline else found
        tables = Tables(found, baseline and compare(found, baseline))
        (tmp_path / "report.html").write_text(rendering.to_html(tables), "utf-8")
        tab.resize(1280, 720)
        tab.open(tmp_path / "report.html")
        return tab

    yield render
    assert not tab.seen("Runtime.exceptionThrown")
    assert all(r["request"]["url"].endswith(".html") for r in tab.seen("Network.requestWillBeSent"))


@pytest.fixture
def page(view):
    return view(NOW, BEFORE)


def on_screen(page, selector):
    """The text of the elements that show whole, without scrolling."""
    return page.evaluate(f"""[...document.querySelectorAll({json.dumps(selector)})].filter(e => {{
        const {{left, right, top, bottom}} = e.getBoundingClientRect();
        return e.checkVisibility() && left >= 0 && right <= innerWidth && top >= 0
            && bottom <= innerHeight;
    }}).map(e => e.textContent.trim())""")


def test_every_count_and_link_leads_to_exactly_its_cases(view, monkeypatch):
    meant, address = {}, rendering.address

    def remember(cases):
        meant[address(cases)] = cases
        return address(cases)

    monkeypatch.setattr(rendering, "address", remember)
    page = view(NOW, BEFORE)
    followed = page.evaluate(f"""(async () => {{
        const found = [];
        for (const link of [...document.querySelectorAll('a[href^="#cases?"]')]) {{
            if (link.hash !== location.hash) await new Promise(done => {{
                addEventListener("hashchange", done, {{once: true}});
                link.click();
            }});
            const texts = s => [...document.querySelectorAll(s)].map(e => e.textContent);
            found.push([link.getAttribute("href"), link.textContent, link.parentNode.dataset.name,
                texts("{ROWS}"), ...texts("#notice, #count")]);
        }}
        return found;
    }})()""")
    assert len(followed) > 100 and {link[0] for link in followed} == set(meant)
    for href, text, column, names, notice, status in followed:
        cases, _, *records = map(int, re.findall(r"\d+", status))
        assert not notice and sorted(names) == sorted(meant[href].cases) and cases == len(names)
        assert (records or [cases]) == [len(meant[href])]
        if count := re.match(r"(?:\W )?(?:\d+/)?(\d+)", text):
            assert int(count[1]) == (
                cases if column == "cases" and "cause" not in href else len(meant[href])
            )
    by_text = {text: names for _, text, _, names, _, _ in followed}
    assert (by_text["A"], by_text["A + B"]) == (["m::a"], ["m::fold"])
    assert sorted(by_text["add"]) == ["m::untyped", "m::wide", LONG]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("disagree=on", {LONG, "m::add_n", "m::wide", "m::fold", "m::a"}),
        ("disagree=on&supported=on", {LONG, "m::wide", "m::fold"}),
        ("disagree=on&one=ort&other=cpu", {"m::wide"}),
        ("disagree=on&one=ort", {"m::wide", "m::add_n"}),
        ("changed=on", {"m::fold", "m::add_n", "m::gone"}),
        ("failed=on&target=xla", {LONG, "m::fold", "m::a"}),
        ("query=SEGMENTATION+add", {LONG}),
    ],
)
def test_filters(page, query, names):
    page.show(f"cases?{query}")
    assert set(page.texts(ROWS)) == names and not page.texts(".term, #notice")


def test_a_users_text_stays_text(page):
    page.show("cases?state=unsupported&target=cpu")
    assert page.texts(ROWS) == page.texts(".message pre") == [HOSTILE]
    assert page.evaluate("[document.title, document.images.length]") == ["Conformance results", 0]


@pytest.mark.parametrize("query", ["target=tpu&failed=on", "disagree=on&one=tpu"])
def test_a_link_to_a_target_that_the_run_lacks(page, query):
    page.show(f"cases?{query}")
    assert "no target “tpu”" in on_screen(page, "#notice")[0] and not page.texts(ROWS)
    page.evaluate("document.querySelector('.term').click()")
    assert page.texts(ROWS) and not page.texts("#notice")


@pytest.mark.parametrize("old_way", [False, True])
def test_a_failure_is_opened_and_copied_by_keyboard(page, old_way):
    if old_way:
        page.evaluate("void (navigator.clipboard.writeText = undefined)")
    page.press("/", *"m::")
    page.tab_to("m::fold")
    page.press("Enter")
    page.tab_to("Copy rerun command")
    page.press("Enter")
    assert "opgauge run m.py --case m::fold --target cpu --seed 0 --timeout 5 " in page.clipboard()
    page.press("Tab", "Enter")
    assert page.clipboard() == FOLD["reproducer"]
    assert on_screen(page, ".copy") == ["Copy rerun command", "✓ Copied"]


def test_a_pass_failure_marks_the_ops_that_changed(page):
    page.show("cases?case=m::fold")
    before, after = ([x.split()[2] for x in on_screen(page, tag)] for tag in ("del", "ins"))
    assert (before, after) == (["exp(%x)", "subtract(%b,"], ["square(%x)", "subtract(%x,"])
    tops = "[...document.querySelectorAll('.graphs pre')].map(e => e.getBoundingClientRect().top)"
    assert len(set(page.evaluate(tops))) == 1
    facts = dict(zip(page.texts(".details dt"), page.texts(".details dd"), strict=True))
    assert (facts["Ops removed"], facts["Ops added"]) == ("1 exp", "1 square")
    assert (facts["Notes"], facts["Failing since"]) == ("sizes up to 64", "run 2 (2027-01-02, def)")
    assert "rules.py:7: return x" in page.texts(".details pre")


@pytest.mark.parametrize("width", [1280, 390])
def test_the_passes_tab_shows_verdicts_and_which_ops_went_and_came(page, width):
    page.resize(width, 3000)
    page.show("passes")
    cells = on_screen(page, "[data-tab=passes] td")
    row = cells[cells.index("A + B") :]
    assert {"✗ 1 wrong", "✗ 1 timeout", "3 → 3", "1 exp", "1 square"} <= set(row[:8])


def test_a_failure_reads_whole_on_a_phone(page):
    page.resize(390, 3000)
    assert {LONG, "xla", "✗ crash", "Segmentation fault"} <= set(on_screen(page, ".listing td"))
    page.resize(390, 844)
    page.show("cases?state=crash")
    shown = on_screen(page, "#list :is(button, .target, .chip, pre)")
    assert {LONG, "xla", "✗ crash", "Segmentation fault", "Copy rerun command"} <= set(shown)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_op_table_by_keyboard(page):
    page.show("ops")
    page.tab_to("add")
    page.press("Tab", "ArrowDown", "ArrowRight", "Enter")
    assert page.evaluate("location.hash") == "#cases?op=add_n&target=xla&dtype=int8"
    looks = """["known", "partial"].map(tone => document.querySelector(`.heat .${tone}`))
        .map(cell => [cell.textContent, getComputedStyle(cell).backgroundColor])"""
    known, unsupported = page.evaluate(looks)
    assert not set(known) & set(unsupported)


def test_forgiven_failures_are_not_called_passed(view):
    page = view(NOW, NOW)
    assert page.texts("h1 .chip") == ["! failures forgiven"]
    assert "6 failed," in page.texts("header p")[0] and "6 forgiven" in page.texts("header p")[0]


def test_the_history_of_each_target(page):
    page.show("history")
    assert page.texts(".trend")[2] == "0% → 50%, 2 runs"
    line = "document.querySelectorAll('polyline')[2].getAttribute('points')"
    assert page.evaluate(line) == "0.0,20.0 100.0,10.0"
    assert page.texts("[data-name=commit]") == ["def", "abc"]
    page.evaluate("document.querySelector('[data-tab=history] a').click()")
    assert page.texts(ROWS) == ["m::fold"]


def test_regressions_past_the_first_page(view):
    found = many(1000, failing=1)
    page = view(found, many(1000, failing=2))
    link = "document.querySelector('[data-tab=summary] p a')"
    assert page.evaluate(f"{link}.scrollIntoView(), {link}.textContent") == "250 in all"
    place = page.evaluate("scrollY")
    page.evaluate(f"{link}.click()")
    assert on_screen(page, ROWS)[0] == page.texts(ROWS)[0] and len(page.texts(ROWS)) == 100
    page.evaluate("document.querySelector('#more').click()")
    assert page.texts("#count") == ["125 of 250 cases match, with 250 results on their targets."]
    page.evaluate("new Promise(done => {onhashchange = () => done(); history.back()})")
    assert page.evaluate("scrollY") == place > 720


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_enough_contrast(page, scheme):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    page.send(
        "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}]
    )
    page.show("cases?case=m::fold")
    pairs = page.evaluate("""[...document.querySelectorAll("body, .chip, .note, a, del")].map(e => {
        let back = e;
        while (getComputedStyle(back).backgroundColor.startsWith("rgba")) back = back.parentNode;
        return [getComputedStyle(e).color, getComputedStyle(back).backgroundColor];
    })""")
    assert (luminance(pairs[0][1]) < 0.5) == (scheme == "dark")
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
