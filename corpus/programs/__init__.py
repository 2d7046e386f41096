"""Programs as scientists write them."""

from corpus.programs import arrays, elements, later, slices
from corpus.programs.registry import PROGRAMS

__all__ = ["PROGRAMS", "arrays", "elements", "later", "slices"]
