"""Deciding whether a result is right, with a tolerance computed for each element."""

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
]
