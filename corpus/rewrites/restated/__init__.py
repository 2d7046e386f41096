"""Model-written rewrites, each restated from the public bug report that its docstring names.

Reports were taken as a search gave them. Left out were 58 that the IR cannot express, such as
faults of aliasing, unknown sizes or control flow, and 20 whose fault the corpus already had.
"""

from . import attention, convolutions, floats, integers, layout, norms, products, quantised, shapes

TOPICS = [attention, convolutions, floats, integers, layout, norms, products, quantised, shapes]
