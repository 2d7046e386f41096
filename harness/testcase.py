"""`OpTest` and `PassTest`: thin skins over `check_op` and `check_pass`."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pytest
from numpy.typing import DTypeLike

from opgauge.compiler.frontend import NetBuilder
from opgauge.compiler.ir import Array, Graph, Value
from opgauge.compiler.passes import PassLike, apply_passes
from opgauge.compiler.runtime import Target, compile, get_target
from opgauge.errors import OpgaugeError
from opgauge.harness.arguments import check_keywords
from opgauge.harness.context import current_case
from opgauge.harness.op_check import check_op
from opgauge.harness.outside import formats
from opgauge.harness.pass_check import DefaultPasses, PassDiff, check_pass
from opgauge.harness.programs.feeds import complete_feeds, draw

BASE_PASSES = DefaultPasses(("AutoCast", "Decomposer", "TransToCustomCallPass"))


class Case:
    """Each test method runs once for each target, with data seeded from its id."""

    pytestmark: ClassVar[Any] = [pytest.mark.opgauge]

    @property
    def target(self) -> Target:
        return get_target(current_case().target)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(current_case().next_seed())

    def random(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        low: float | None = None,
        high: float | None = None,
    ) -> Array:
        """Uniform data in `[low, high)`; by default signed, and fractional for floats."""
        return draw(self.rng, shape, dtype, low, high)


class ProgramTest(Case):
    feed_data: dict[str, Any]

    def init_input_data(self) -> None:
        """Sets `self.feed_data`, a dict by input name. Inputs that it leaves out are drawn."""

    def build_program(self, builder: NetBuilder, target: Target) -> Any:
        """Returns the program's inputs and outputs, as two lists, or a module and its tensors."""
        raise OpgaugeError(f"{type(self).__name__} must define build_program(builder, target)")

    def get_program(self) -> Graph:
        builder = NetBuilder(type(self).__name__)
        try:
            inspect.signature(self.build_program).bind(builder, None)
        except TypeError:
            raise OpgaugeError("build_program must take (self, builder, target)") from None
        built = self.build_program(builder, self.target)
        pair = isinstance(built, list | tuple) and len(built) == 2
        if pair and not isinstance(built[0], list | tuple) and (found := formats.traced(*built)):
            graph, data = found
            self.feed_data = {graph.names[x]: feed for x, feed in zip(graph.inputs, data)}
            return graph
        if not pair or not isinstance(built[0], Iterable) or isinstance(built[0], Value):
            raise OpgaugeError("build_program must return two lists: its inputs and its outputs")
        graph = builder.build(built[1])
        inputs = list(built[0])
        if not all(isinstance(x, Value) for x in inputs) or set(inputs) != set(graph.inputs):
            names = [value.name for value in graph.inputs]
            raise OpgaugeError(f"build_program must return exactly the inputs it created: {names}")
        return graph.replace(inputs=tuple(dict.fromkeys(inputs)))

    def get_feeds(self) -> dict[str, Any]:
        """What the author supplied. It is set up once, so that every run sees the same data."""
        if not self.__dict__.setdefault("_initialised", False):
            self._initialised = True
            self.init_input_data()
        return getattr(self, "feed_data", {})

    def _loaded(self) -> tuple[Graph, dict[str, Any]]:
        """A module brings its data along, so that is read last."""
        self.get_feeds()
        return self.get_program(), self.get_feeds()

    def get_pass_outputs(self, passes: Sequence[PassLike] | None) -> tuple[Array, ...]:
        graph, given = self._loaded()
        feeds = complete_feeds(graph, given, np.random.default_rng(self._seed))
        return compile(graph, target=self.target, passes=passes)(*feeds)

    @cached_property
    def _seed(self) -> list[int]:
        return current_case().next_seed()


class OpTest(ProgramTest):
    """Checks `build_program` on each target against the reference."""

    def check_outputs(self, **options: Any) -> None:
        """Takes the keywords of `check_op`, and leaves gradients alone."""
        __tracebackhide__ = True
        check_keywords(options, check_op)
        check_op(*self._loaded(), **{"gradients": False, **options})

    def check_outputs_and_grads(self, **options: Any) -> None:
        """Also checks the gradient: against finite differences, and then on the target."""
        __tracebackhide__ = True
        if "gradients" in options:
            raise OpgaugeError("check_outputs_and_grads takes no gradients=; use check_outputs")
        self.check_outputs(gradients=True, **options)


class PassTest(ProgramTest):
    """Checks what passes do to `build_program`."""

    def get_pass_size(self, passes: Sequence[PassLike]) -> int:
        """The number of ops after `passes`."""
        self.get_feeds()
        return len(apply_passes(self.get_program(), passes).nodes)

    def check_pass_outputs(
        self,
        pass_diff: PassDiff = None,
        test_passes: Sequence[PassLike] = (),
        base_passes: Sequence[PassLike] = BASE_PASSES,
        **options: Any,
    ) -> None:
        """Takes the keywords of `check_pass`. Tolerances cannot be given by position."""
        __tracebackhide__ = True
        check_keywords(options, check_pass)
        options.update(pass_diff=pass_diff, test_passes=test_passes, base_passes=base_passes)
        check_pass(*self._loaded(), **options)
