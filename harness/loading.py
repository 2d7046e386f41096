"""The kinds of program that the check functions accept."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.ops.reference import Feeds
from opgauge.compiler.ops.verify import verify
from opgauge.errors import OpgaugeError
from opgauge.harness.context import current_case
from opgauge.harness.outside import formats
from opgauge.harness.outside.original import Original
from opgauge.harness.programs.feeds import complete_feeds


def as_graph(program: Any, inputs: Feeds | None) -> Graph:
    """A graph as it is, a model imported, or a NumPy function traced on `inputs`."""
    if isinstance(program, Graph):
        verify(program)
        return program
    if importer := formats.importer_of(program):
        return importer(program, inputs)
    if not callable(program):
        kinds = f"a Graph, a NumPy function, {formats.KINDS}"
        is_path = isinstance(program, str | os.PathLike)
        given = (
            f"{program!r:.80}, which is no model's file"
            if is_path
            else f"a {type(program).__name__}"
        )
        raise OpgaugeError(f"a program must be {kinds}, not {given}")
    from opgauge.compiler.tracer import trace

    return trace(program, *_arguments(program, inputs))


def load_program(program: Any, inputs: Feeds | None) -> tuple[Graph, list[Array]]:
    """The program as a graph, and data for each of its inputs."""
    if isinstance(program := formats.opened(program, inputs), Original):
        program, inputs, _ = program.whole()
    if found := formats.traced(program, inputs):
        return found
    graph = as_graph(program, inputs := formats.plain(inputs))
    if callable(program):
        # Any other argument is a constant of the traced graph.
        inputs = [x for x in _arguments(program, inputs) if isinstance(x, np.ndarray | np.generic)]
    check_memory((value.type for value in graph.users), f"graph {graph.name!r}")
    rng = np.random.default_rng(current_case().next_seed())
    return graph, complete_feeds(graph, inputs, rng)


def _arguments(function: Any, inputs: Feeds | None) -> list[Any]:
    if not isinstance(inputs, Mapping | list | tuple):
        raise OpgaugeError("a function is traced on its inputs: give a list, or a dict by name")
    try:
        bind = inspect.signature(function).bind
        bound = bind(**inputs) if isinstance(inputs, Mapping) else bind(*inputs)
    except (TypeError, ValueError) as error:
        raise OpgaugeError(f"the inputs do not fit the function: {error}") from None
    if bound.kwargs:
        names = ", ".join(bound.kwargs)
        raise OpgaugeError(f"inputs go by position; bind {names} with functools.partial")
    return list(bound.args)
