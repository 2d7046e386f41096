"""Model-written rewrites, each restated from the public bug report that its docstring names.

Reports were taken as a search gave them. Left out were 143 that the IR cannot express, such as
faults of aliasing, unknown sizes or control flow, 93 whose fault the corpus already had, and 64
that did not say what was wrong.
"""

from . import (
    attention,
    axes,
    convolutions,
    floats,
    integers,
    layers,
    layout,
    matrices,
    norms,
    products,
    quantised,
    scalars,
    shapes,
    slices,
)

TOPICS = [
    attention,
    axes,
    convolutions,
    floats,
    integers,
    layers,
    layout,
    matrices,
    norms,
    products,
    quantised,
    scalars,
    shapes,
    slices,
]
