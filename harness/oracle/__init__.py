"""Deciding whether a result is right, with a tolerance computed for each element."""

from opgauge.harness.oracle.expectation import (
    MAX_INCONCLUSIVE,
    Expectation,
    Inconclusive,
    Verdict,
)
from opgauge.harness.oracle.pointwise import RECIPROCALS

__all__ = [
    "MAX_INCONCLUSIVE",
    "RECIPROCALS",
    "Expectation",
    "Inconclusive",
    "Verdict",
]
