"""The numerical classes of ops, from which the checker knows what results to allow."""

from typing import Literal, TypeAlias

Numerics: TypeAlias = Literal[
    "exact",  # moves, copies or makes up elements, or changes their signs
    "extreme",  # picks elements by size, so a zero may have either sign
    "step",  # gives whole numbers, and may jump between close operands
    "rounded",  # correctly rounded
    # These three are correctly rounded if they are elementwise, and `reassociate` regroups them.
    "sum",  # of its operands, each with a sign; otherwise of many terms, in any order
    "product",  # of its two operands, or the square of one; otherwise of many factors
    "quotient",  # by its last operand
    "approximate",  # a function from a math library
    "relative",  # the same, and approximations of it stay accurate where it is small
    "periodic",  # the same, with peaks or poles at multiples of half of pi
    "formula",  # several rounded steps
    # Each of the rest has the operands and attributes of the op in its comment.
    "choice",  # where
    "cast",  # cast
    "bits",  # bitcast
    "remainder",  # remainder
    "position",  # argmax
    "gather",  # gather_clamped
    "index",  # check_index
]
