"""Lowering, scheduling, compiling and calling."""

import numpy as np

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.programs import mixed_graph, unseen_graphs
from opgauge import IRSchedule, ScheduleBlockGraph, compile, compile_schedule, lower


def on_graph(function):
    def prepare(ops):
        graph = mixed_graph(ops, constants=False)
        return lambda: function(graph)

    return prepare


def on_schedule(function):
    def prepare(ops):
        schedule = IRSchedule(mixed_graph(ops, constants=False))
        return lambda: function(schedule)

    return prepare


def split_last_loop(schedule):
    name = schedule.get_blocks()[-1].name
    schedule.split(schedule.get_loops(name)[0], [None, 2])


def compiling(ops):
    graphs = unseen_graphs(ops)
    return lambda: compile(next(graphs))


def calling(ops):
    graph = mixed_graph(ops)
    run, arrays = compile(graph), [np.ones(x.shape, x.dtype) for x in graph.inputs]
    return lambda: run(*arrays)


JOBS = [
    Job("lower", "ops", on_graph(lower), 10, 300),
    Job("IRSchedule.split", "ops", on_schedule(split_last_loop), 10, 300),
    Job("str(schedule)", "ops", on_schedule(str), 10, 300),
    Job("ScheduleBlockGraph", "ops", on_schedule(ScheduleBlockGraph), 10, 300),
    Job("compile_schedule", "ops", on_schedule(compile_schedule), 10, 50),
    Job("compile", "ops", compiling, 10, 100),
    Job("a compiled graph's call", "ops", calling, 10, 300),
]
