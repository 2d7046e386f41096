"""Running a model and what a pass made of it, at one size after another."""

import math
import time
from collections.abc import Iterator, Mapping
from itertools import chain, product

import numpy as np
from onnx import ModelProto

from opgauge.compiler.ir import Shape
from opgauge.compiler.onnx.importer import NAMELESS
from opgauge.compiler.ops.onnx.session import Datum
from opgauge.errors import OpgaugeError
from opgauge.harness.isolation.workers import TIMEOUT, Died, Raised, Sandbox
from opgauge.harness.outside.onnx.inputs import (
    LADDER,
    MAX_ELEMENTS,
    ROOMY,
    STEPS,
    Inputs,
    Sizes,
    in_words,
)
from opgauge.harness.outside.onnx.judge import Judge, Outcome
from opgauge.harness.outside.onnx.masks import HOLES, LEFT, taking_lengths
from opgauge.harness.outside.onnx.result import interface
from opgauge.harness.outside.original import Comparison, Difference, Leeway, Say

# Once the outputs have this many elements, the only larger size to be tried is the last.
ENOUGH = 500_000
# A model with fewer sizes than this gets more data at its first.
MIN_RUNS = 4
# An SQNR is taken over this many elements, if so many runs give them.
MIN_POOLED, MAX_POOLED_RUNS = 256, 16
PATIENCE = 3600  # seconds for runs of the user's own model


def honours(model: ModelProto, sizes: Sizes, shapes: Mapping[str, Shape]) -> bool:
    """Whether values have the shapes that the model declares, on which a pass may rely."""
    named = dict(sizes)
    for info in (*model.graph.output, *model.graph.value_info):
        for dim, size in zip(info.type.tensor_type.shape.dim, shapes.get(info.name, ())):
            if dim.dim_param not in NAMELESS and named.setdefault(dim.dim_param, size) != size:
                return False
            if dim.dim_value > 0 and dim.dim_value != size:
                return False
    return True


class Comparer:
    """`ran` collects the feeds on which the original has a result."""

    def __init__(
        self,
        models: tuple[ModelProto, ModelProto],
        inputs: Inputs,
        leeway: Leeway,
        rng: np.random.Generator,
    ) -> None:
        self.before, self.inputs, self.leeway, self.rng = models[0], inputs, leeway, rng
        self.fused = taking_lengths(models[1], inputs.masks)
        names, order = interface([info.name for info in inputs.infos], *models)
        self.judge = Sandbox(Judge(models, names, order, leeway), PATIENCE)
        self.ran: list[tuple[Sizes, dict[str, Datum]]] = []
        self.outcomes: list[tuple[str, Outcome]] = []
        self.tried: list[Sizes] = []
        self.empty = [info.name for info in self.before.graph.output]  # in every run so far
        self.refusal, self.tame, self.elements, self.is_declared = "", 0, 0, False

    def compare(self, progress: Say) -> Comparison:
        try:
            for sizes, style in self._settings():
                words = in_words(sizes, style)
                progress(f"running it before and after, {words or 'as it is'}")
                if (outcome := self._outcome(sizes, style)) and outcome.difference:
                    return Comparison(self._right(), outcome.difference._replace(sizes=words))
                self.outcomes += [(words, outcome)] if outcome else []
        finally:
            self.judge.close()
        if not self.tried:
            raise OpgaugeError(f"an input would have over the limit of {MAX_ELEMENTS:,} elements")
        fix = "" if self.inputs.is_given else "; give its inputs (--inputs) or sizes (--dims)"
        if not self.ran:
            raise OpgaugeError(f"the model itself does not run: {self.refusal}{fix}")
        if len(self.empty) == len(self.before.graph.output):
            raise OpgaugeError(f"the model's outputs were empty, so nothing was compared{fix}")
        empty = [f"The output {name!r} was always empty{fix}." for name in self.empty]
        lengths = f"Masks had their ones first, as the result's {self.fused} takes lengths."
        return Comparison(
            self._right(), None, empty + [lengths] * bool(self.fused) + self._remarks()
        )

    def _right(self) -> list[str]:
        told = (words for words, outcome in self.outcomes if outcome.is_conclusive)
        return list(dict.fromkeys(told))

    def _remarks(self) -> list[str]:
        outcomes = [outcome for _, outcome in self.outcomes]
        blind = sorted(x.blind for x in outcomes if x.blind) or [0.0]
        if (least := min((x.sqnr for x in outcomes), default=math.inf)) < math.inf:
            return [f"The lowest SQNR of an output was {least:.1f} dB."]
        worst = f", and at some sizes {blind[-1]:.0e}" * (blind[-1] > 100 * blind[0])
        text = f"Rounding could hide an error of up to {blind[0]:.0e} of an output{worst}."
        return [text] * (blind[0] > 0)

    def _settings(self) -> Iterator[tuple[Sizes, str]]:
        yield from ((sizes, "") for sizes in self._sizes())
        roomy = [sizes for sizes, _ in self.ran if self.inputs.has_long_mask(sizes)]
        yield from product(roomy[:1], () if self.fused else (HOLES, LEFT))

    def _sizes(self) -> Iterator[Sizes]:
        """The user's own come first. A choice that the model refuses gives way to the next."""
        inputs = self.inputs
        for rungs in (LADDER, ROOMY):
            for sizes in inputs.own_choices(rungs if inputs.given else rungs[:1]):
                if not self.ran and sizes not in self.tried:
                    yield sizes
        if not self.ran and inputs.is_given:
            return
        for rung, past in chain(STEPS if inputs.past else (), product(LADDER + ROOMY, [None])):
            count = len(self.ran)
            if past is None and rung not in LADDER and count > 1:
                break
            for sizes in inputs.choices(rung, past):
                grows = all(math.prod(sizes.values()) > math.prod(x.values()) for x, _ in self.ran)
                is_dear = grows and self.elements > ENOUGH and rung != LADDER[-1]
                if len(self.ran) == count and not is_dear and sizes not in self.tried:
                    yield sizes
        for _ in range(MIN_RUNS - len(self.ran) if self.ran and not inputs.is_given else 0):
            yield self.ran[0][0]

    def _outcome(self, sizes: Sizes, style: str) -> Outcome | None:
        self.tried.append(sizes)
        pooled = 0
        for _ in range(1 if self.leeway.min_sqnr is None else MAX_POOLED_RUNS):
            start = time.monotonic()
            if (feeds := self._expect(sizes, style)) is None:
                break
            self.judge.timeout = max(TIMEOUT, 50 * (time.monotonic() - start))
            try:
                self.judge("attempt")
            except (Raised, Died) as error:
                problem = f"ONNX Runtime refuses it: {error}"
                return Outcome(Difference(problem, runs=False, feeds=feeds))
            finally:
                self.judge.timeout = PATIENCE
            if (pooled := pooled + max(self.elements, 1)) >= MIN_POOLED or self.inputs.is_given:
                break
        try:
            return self.judge("judge") if pooled else None
        except Died:  # of a shaken run, which is no doing of the pass
            return Outcome(is_conclusive=False)

    def _expect(self, sizes: Sizes, style: str) -> dict[str, Datum] | None:
        """Data on which the original gives more than NaN. It is tamed until some has run."""
        for tame in [self.tame] if self.ran or self.inputs.is_given else range(3):
            feeds = self.inputs.feeds(sizes, self.rng, len(self.ran), tame, style=style)
            try:
                shapes, elements, telling = self.judge("expect", feeds)
                if style == LEFT and self.judge("masks_a_row"):
                    return None
            except (Raised, Died) as error:
                self.refusal = self.refusal or str(error)
                continue
            declared = honours(self.before, sizes, shapes)
            if not telling:
                self.refusal = "it gives nothing but NaN"
            elif declared or not self.is_declared:  # some exporters declare what never holds
                self.is_declared |= declared and not self.ran
                self.tame, self.elements = tame, elements
                self.ran.append((sizes, feeds))
                self.empty = [x for x in self.empty if 0 in shapes.get(x, ())]
                return feeds
        return None
