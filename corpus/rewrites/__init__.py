"""Unsound rewrites, each beside a sound version and the happy path that its author would test."""

from . import (
    activations,
    algebra,
    analyses,
    casts,
    choices,
    convolutions,
    indexing,
    integers,
    joins,
    layout,
    pooling,
    products,
    readers,
    reductions,
    restated,
    sharing,
    slices,
    sorting,
)
from .case import Rewrite, rewrites_in

TOPICS = [
    activations,
    algebra,
    analyses,
    casts,
    choices,
    convolutions,
    indexing,
    integers,
    joins,
    layout,
    pooling,
    products,
    readers,
    reductions,
    sharing,
    slices,
    sorting,
    *restated.TOPICS,
]

# Oldest first. "published" and the fresh ones are restated from public bug reports. "reported"
# and "further" are modelled on the kinds of bug that compilers have shipped. The rest are made up.
BATCHES = [
    "published",
    "invented",
    "networks",
    "guarded",
    "whole graph",
    "assorted",
    "reported",
    "everyday",
    "further",
    *(f"fresh-{number}" for number in range(1, 14)),
]

REWRITES: list[Rewrite] = sorted(
    (each for topic in TOPICS for each in rewrites_in(vars(topic))),
    key=lambda each: (BATCHES.index(each.batch), each.place),
)

SETS = {batch: [each for each in REWRITES if each.batch == batch] for batch in BATCHES}
