"""Results for other programs: CSV, JUnit XML and a badge."""

import csv
import io
from functools import lru_cache
from xml.etree import ElementTree as ET

from opgauge.reports.query import grouped
from opgauge.reports.records import TONES, Record, Results, State, visible
from opgauge.reports.selectors import rerun_command
from opgauge.reports.tables import Tables

_COLOURS = dict(zip(TONES, ["#cf222e", "#bc4c00", "#7d7300", "#1a7f37", "#59636e"], strict=True))


def to_csv(results: Results) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["id", "target", "state", "failed", "op", "dtype", "seconds", "message"])
    for r in results.records:
        cells = [r.id, r.target, r.state, str(r.failed).lower(), r.op, r.dtype]
        writer.writerow([*map(_no_formula, cells), r.seconds, _no_formula(r.message[:4000])])
    return output.getvalue()


@lru_cache(maxsize=1024)  # most cells repeat
def _no_formula(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these signs, unless a quote comes first."""
    line = visible(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def to_junit(results: Results) -> str:
    root = ET.Element("testsuites", name="opgauge")
    for target, records in grouped(results.records, lambda record: record.target).items():
        suite = ET.SubElement(root, "testsuite", name=visible(target))
        suite.extend([_test_case(record, results.seed) for record in records])
        suite.set("time", f"{sum(record.seconds for record in records):.3f}")
    if results.problems:
        suite = ET.SubElement(root, "testsuite", name="opgauge")
        for number, problem in enumerate(results.problems, 1):
            case = ET.SubElement(suite, "testcase", classname="opgauge", name=f"problem {number}")
            ET.SubElement(case, "error", message=visible(problem))
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib.update({k: str(len([*element.iter(tag)])) for k, tag in counted.items()})
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ET.tostring(root, "unicode")}\n'


def _test_case(record: Record, seed: int) -> ET.Element:
    head, bracket, parameters = record.id.partition("[")
    *path, name = head.split("::")
    # Viewers tell cases apart by class and name alone, so the name has the target too.
    name = f"{name}{bracket}{parameters} on {record.target}"
    names = {"classname": visible(".".join(path) or head), "name": visible(name)}
    case = ET.Element("testcase", names, time=str(record.seconds))
    case.tail = "\n"
    if record.failed or record.state is not State.PASS:
        broke = record.state in (State.ERROR, State.CRASH, State.TIMEOUT)
        tag = "skipped" if not record.failed else "error" if broke else "failure"
        outcome = ET.SubElement(case, tag, type=record.verdict, message=visible(record.headline))
        if record.failed:
            parts = [record.message, record.traceback, f"$ {rerun_command(record, seed)}"]
            outcome.text = visible("\n\n".join(filter(None, parts)), lines=True)
    return case


def to_badge(tables: Tables) -> str:
    results, tally = tables.results, tables.total
    label = "conformance"
    score = f"{tally.passed}/{tally.ran} passed" + f", {tally.failed} failed" * bool(tally.failed)
    score += ", with problems" * bool(results.problems)
    colour = _COLOURS["bad" if results.failed else tally.tone]
    left, right = (round(6.6 * len(text)) + 12 for text in (label, score))
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img">
<title>{label}: {score}</title>
<rect width="{left + right}" height="20" rx="3" fill="{colour}"/>
<path d="M3 0H{left}V20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3" fill="#424a53"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">
<text x="6" y="14" textLength="{left - 12}">{label}</text>
<text x="{left + 6}" y="14" textLength="{right - 12}">{score}</text>
</g>
</svg>
"""
