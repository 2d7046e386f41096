"""The ways to write a rewrite. Each turns one function, which takes `sound` first, into a Rewrite.

All start with the batch and the place in it, and end with the happy path, its inputs, and options
for the check.
"""

import functools
import inspect

from opgauge import Decline, Graph, Value, pattern, rule_for
from opgauge.compiler.passes import make_pass

from .case import Rewrite
from .helpers import made_by


def _form(version, batch, place, happy, inputs, options):
    """A decorator. `version(function, sound)` makes one of the two passes."""

    def decorate(function):
        versions = [version(function, sound) for sound in (False, True)]
        return Rewrite(batch, place, function.__name__, *versions, happy, inputs, options)

    return decorate


def rule(batch, place, left, happy, *inputs, freedoms=(), **options):
    """A rule for the pattern `left`. It takes the captures, and returns None to decline.

    `freedoms` are declared by its sound version only.
    """

    def version(right, sound):
        def function(**captures):
            result = right(sound, **captures)
            return Decline() if result is None else result

        function.__name__, function.__signature__ = right.__name__, inspect.signature(left)
        return make_pass(pattern(left).rewrite(function), freedoms=freedoms if sound else ())

    return _form(version, batch, place, happy, inputs, options)


def _shares_no_product(node, uses):
    return not any(uses[x] > 1 for x in node.values if made_by(x, "matmul"))


def _owns_first_operand(node, uses):
    return isinstance(first := node.inputs[0], Value) and uses[first] == 1


def at(batch, place, op, happy, *inputs, freedoms=(), only_if=_shares_no_product, **options):
    """A rule for `op`. It takes the node, and returns None to decline."""

    def version(right, sound):
        def function(node, uses):
            result = right(sound, node) if only_if(node, uses) else None
            return Decline() if result is None else result

        function.__name__ = right.__name__
        return make_pass(rule_for(op)(function), freedoms=freedoms)

    return _form(version, batch, place, happy, inputs, options)


# For a rule that absorbs a costly first operand: nothing else may read that.
absorbing = functools.partial(at, only_if=_owns_first_operand)


def edit(batch, place, happy, *inputs, **options):
    """A pass. It takes the graph, and returns the new graph."""

    def version(run, sound):
        return make_pass(functools.partial(run, sound), run.__name__)

    return _form(version, batch, place, happy, inputs, options)


def walk(batch, place, happy, *inputs, **options):
    """A pass. It takes each node in turn and a dict of its own, and may give values to replace the
    node's."""

    def version(visit, sound):
        def run(graph):
            new, memory = {x: x for x in graph.inputs}, {"graph": graph}
            for old in graph.nodes:
                node = old.replace(
                    inputs=[new[x] if isinstance(x, Value) else x for x in old.inputs]
                )
                new.update(zip(old.outputs, visit(sound, node, memory) or node.outputs))
            return Graph.of(graph.inputs, [new[x] for x in graph.outputs], graph.name)

        return make_pass(run, visit.__name__)

    return _form(version, batch, place, happy, inputs, options)
