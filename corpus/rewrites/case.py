"""A rewrite with and without its precondition, and what a test makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opgauge import Graph, NetBuilder, OpgaugeError, apply_passes
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate
from opgauge.harness.pass_check import Survey, survey


@dataclass(frozen=True)
class Rewrite:
    """`happy` builds the program that the author tests, from values shaped like `inputs`.

    Rewrites are written in batches, each held out until its first run. `place` orders a batch.
    """

    batch: str
    place: int
    name: str
    buggy: Any
    correct: Any
    happy: Callable[..., Any]
    inputs: Sequence[np.ndarray]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        builder = NetBuilder()
        values = [builder.create_input(x.dtype, x.shape, n) for x, n in zip(self.inputs, "xyzw")]
        return builder.build(self.happy(*values))

    def survey(self, version: Any, **options: Any) -> Survey:
        options = {"target": "reference", "reproducers": False, **self.options, **options}
        return survey(self.graph, list(self.inputs), test_passes=[version], **options)

    def fails_allclose(self) -> bool:
        """The usual test: the happy path on one random input, against `np.allclose`."""
        rng = np.random.default_rng(0)
        feeds = [rng.standard_normal(x.shape).astype(x.dtype) for x in self.inputs]
        try:
            after = apply_passes(self.graph, [self.buggy])
        except OpgaugeError:
            return True
        try:
            expected = evaluate(self.graph, feeds)
        except DATA_ERRORS:  # a random index, say, for which the author would keep their own
            expected = evaluate(self.graph, feeds := list(self.inputs))
        pairs = zip(expected, evaluate(after, feeds))
        return not all(np.allclose(a, b, rtol=1e-5, atol=1e-5, equal_nan=True) for a, b in pairs)


def rewrites_in(namespace: dict[str, Any]) -> list[Rewrite]:
    return [each for each in namespace.values() if isinstance(each, Rewrite)]
