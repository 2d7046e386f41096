"""Programs as scientists write them."""

from corpus.programs import arrays, elements, slices
from corpus.programs.registry import PROGRAMS

__all__ = ["PROGRAMS", "arrays", "elements", "slices"]
