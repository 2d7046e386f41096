"""NumPy as people write it. Each function must act as it does plain, with so many breaks."""

from . import arrays, networks, styles
from .cases import CASES

__all__ = ["CASES", "arrays", "networks", "styles"]
