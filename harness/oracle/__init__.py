"""Deciding whether a result is right, with a tolerance computed for each element."""

from collections.abc import Iterable
from typing import Any

from opgauge.compiler.ops.reference import DATA_ERRORS, Feeds, check_feeds
from opgauge.compiler.passes import as_freedoms
from opgauge.errors import OpgaugeError
from opgauge.harness.arguments import as_outputs, check_flag
from opgauge.harness.loading import load_program
from opgauge.harness.oracle.expectation import (
    MAX_INCONCLUSIVE,
    Expectation,
    Inconclusive,
    Verdict,
)

__all__ = [
    "MAX_INCONCLUSIVE",
    "Expectation",
    "Inconclusive",
    "Verdict",
    "assert_matches",
]


def assert_matches(
    program: Any,
    inputs: Feeds,
    actual: Any,
    *,
    allow: Iterable[str] = (),
    max_relative_error: float | None = None,
    all_equal: bool = False,
    equal_nan: bool = True,
) -> None:
    """Checks results that anything computed against the reference run of `program`.

    `actual` is one array, or a list or tuple of them. `allow` names the freedoms it may take.
    """
    __tracebackhide__ = True
    check_flag("equal_nan", equal_nan)
    graph, feeds = load_program(program, inputs)
    if not callable(program):  # drawn data would not be what `actual` was computed from
        check_feeds(graph, () if inputs is None else inputs)
    try:
        expectation = Expectation(graph, feeds)
    except DATA_ERRORS as error:
        raise OpgaugeError(f"the program has no result for its inputs: {error}") from error
    expectation.judge(
        as_outputs("actual", actual),
        freedoms=as_freedoms(allow),
        max_relative_error=max_relative_error,
        all_equal=all_equal,
        equal_nan=equal_nan,
    ).require()
