"""The HTML report: one file that loads nothing else.

The tables are rendered here. The list of cases can be long, so the script draws a page of it at a
time from embedded data.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from importlib import resources
from urllib.parse import quote_plus

import jinja2
from markupsafe import Markup, escape

from opgauge.reports.cells import Accuracy, Cell, Items, Link, Tally
from opgauge.reports.history import rate
from opgauge.reports.lists import runs
from opgauge.reports.page.cases import case_data
from opgauge.reports.query import UNLABELLED, Selection
from opgauge.reports.records import TONES, Point, visible
from opgauge.reports.tables import UNLABELLED_NOTE, Tables

GLYPHS = dict(zip(TONES, "✗!△✓–", strict=True))
_ROWS = 1000


def to_html(tables: Tables) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value, lines=True) if type(value) is str else value,
    )
    environment.filters.update(short=_short_dtype, thousands="{:,}".format)
    environment.filters.update(cell=_cell, address=address, trend=_trend)
    # With no `<` in it, nothing in the data can end its script element.
    data = json.dumps({"glyphs": GLYPHS, **case_data(tables)}, separators=(",", ":"))
    return environment.from_string(_asset("page.html")).render(
        tables=tables,
        results=tables.results,
        history=runs(tables.points, tables.all),
        glyphs=GLYPHS,
        most=_ROWS,
        unlabelled=UNLABELLED,
        unlabelled_note=UNLABELLED_NOTE,
        data=Markup(data.replace("<", "\\u003c")),
        style=Markup(_asset("page.css")),
        script=Markup(_asset("diff.js") + _asset("details.js") + _asset("page.js")),
    )


def address(cases: Selection) -> str:
    return "#cases?" + "&".join(map(_term, cases.query))


@lru_cache(maxsize=4096)
def _term(term: tuple[str, str]) -> str:
    return f"{term[0]}={quote_plus(term[1])}"


def _cell(cell: Cell) -> Markup:
    """Not a macro of the template, as a large page has tens of thousands."""
    if isinstance(cell, str):
        return escape(visible(cell))
    if isinstance(cell, Items):
        return Markup(", ").join(Markup("<span>{}</span>").format(visible(item)) for item in cell)
    if isinstance(cell, Link):
        return Markup(_link(cell))
    if isinstance(cell, Accuracy):
        return Markup(_accuracy(cell))
    return Markup(_tally(cell))


def _link(link: Link) -> str:
    text = str(escape(visible(link.text)))
    if not link.cases:
        return text
    if "::" in text and link.cases.query[0] == ("case", link.text):
        text = '<span class="suite">' + text.replace("::", "::</span>", 1)
    start = f'<a href="{address(link.cases).replace("&", "&amp;")}"'
    if link.tone:
        return f'{start} class="chip {link.tone}">{GLYPHS[link.tone]} {text}</a>'
    return f"{start}>{text}</a>"


def _tally(tally: Tally) -> str:
    troubles = tally.troubles()
    if not tally.ran or (not tally.passed and len(troubles) == 1):
        return _link((troubles or tally.states())[0])
    reasons = (f"<small>{_link(link._replace(tone=''))}</small>" for link in troubles)
    return " ".join([_link(tally.score), *reasons])


def _accuracy(cell: Accuracy) -> str:
    tally, share, dtype = cell
    parts = [_link(link) for link in tally.troubles()]
    if share:
        tone = "bad" if share > 1 else tally.tone
        bar = f'<i class="{tone}" style="width:{min(max(share, 0), 1):.0%}"></i>'
        figure = "over 999%" if share > 9.99 else "&lt;1%" if share < 0.01 else f"{share:.0%}"
        parts.append(f'<span class="used"><span class="gauge" aria-hidden="true">{bar}</span>')
        parts.append(f'{figure} <span class="note">{escape(visible(dtype))}</span></span>')
    elif share == 0 and not parts:
        parts.append('<span class="note">no error</span>')
    return " ".join(parts)


def _trend(points: Sequence[Point], name: str) -> tuple[str, str] | None:
    """A target's pass rate as the points of a line in a box of 100 by 20, and in words."""
    scores = [
        (x, score)
        for x, point in enumerate(points)
        for target, score in point.scores.items()
        if visible(target) == name and score[1]
    ]
    if len(scores) < 2:
        return None
    rates = [(x, passed / ran) for x, (passed, ran) in scores]
    lowest = min(0.99, *(share for _, share in rates))  # the top is always 100%
    across, down = 100 / (len(points) - 1), 20 / (1 - lowest)
    line = " ".join(f"{x * across:.1f},{(1 - share) * down:.1f}" for x, share in rates)
    return line, f"{rate(*scores[0][1])} → {rate(*scores[-1][1])}, {len(scores)} runs"


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _short_dtype(dtype: str) -> str:
    return re.sub(r"^(bf|f|u|i)(?:loat|int|nt)(?=\d+$)", r"\1", dtype)
