"""The programs near the one that an author wrote. No variation knows anything about a pass."""

from opgauge.harness.programs import attributes, constants, crowds, shapes, uses  # noqa: F401
from opgauge.harness.programs.draft import Draft, Step
from opgauge.harness.programs.knobs import Knob, knobs, turned
from opgauge.harness.programs.registry import VARIATIONS, Change, Variation, variation

__all__ = [
    "VARIATIONS",
    "Change",
    "Draft",
    "Knob",
    "Step",
    "Variation",
    "knobs",
    "turned",
    "variation",
]
