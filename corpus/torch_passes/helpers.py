"""What the passes have in common, and how each is checked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch._inductor.pattern_matcher import PatternMatcherPass, fwd_only, register_replacement

from opgauge import torch_pass
from opgauge.harness.pass_check import Survey, replay, survey

aten = torch.ops.aten


def floats(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


X, Y, RIGHT, ROW = floats(3, 4), floats(3, 4, seed=1), floats(4, 5), floats(5)
IMAGE, KERNEL = floats(1, 2, 4, 4), floats(3, 2, 2, 2)


def value(node):
    return node.meta["val"] if isinstance(node, torch.fx.Node) else node


def made_by(node, op):
    return getattr(node, "target", None) is op


def calls(module, op):
    return getattr(module, "graph", module).find_nodes(op="call_function", target=op)


def alike(*nodes):
    """Whether all are floats of one dtype."""
    values = [value(node) for node in nodes]
    tensors = all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in values)
    return tensors and len({x.dtype for x in values}) == 1


def rewriting(op):
    """A pass from a rule that gives the new call for a node, as (op, *args), or None."""

    def make(rule):
        def run(module):
            for node in calls(module, op):
                if not node.kwargs and (call := rule(node, *node.args)):
                    node.target, node.args = call[0], tuple(call[1:])

        run.__name__ = rule.__name__
        return run

    return make


def pattern(search, replace, examples, check=lambda match: True):
    patterns = PatternMatcherPass()
    register_replacement(search, replace, examples, fwd_only, patterns, extra_check=check)
    return patterns


@dataclass(frozen=True)
class Case:
    """`make(mended)` gives the pass, with or without its one fault. A sound one ignores that."""

    name: str
    make: Callable[[bool], Any]
    program: Any
    inputs: Sequence[Any] | None
    takes: str = "module"
    base: tuple[str, ...] = ("functional",)
    strict: bool = False

    @cached_property
    def versions(self):
        """The keywords of a check: of the faulty pass, and of the mended one."""
        base = list(map(torch_pass, self.base))
        made = (torch_pass(self.make(x), takes=self.takes, strict=self.strict) for x in (0, 1))
        return [{"test_passes": [each], "base_passes": base} for each in made]

    def survey(self, *, mended: bool, **options: Any) -> Survey:
        options = {"reproducers": False, **self.versions[mended], **options}
        return survey(self.program, self.inputs, **options)

    def shows_its_fault(self, found: Survey) -> bool:
        """A finding counts only if it is on a neighbour, and the mended pass gets that right."""
        for each in (each for each in found.faults if each.varied):
            with suppress(AssertionError):
                replay(each.graph, each.feeds, **self.versions[True])
                return True
        return False
