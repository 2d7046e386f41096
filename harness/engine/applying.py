"""Applying one pass to a program, and what kind of fault it is if that raises."""

import traceback
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from opgauge.compiler.ir import Graph
from opgauge.compiler.passes import Pass, apply_passes
from opgauge.errors import (
    PassCrash,
    PassError,
    PassHang,
    TypeChange,
    VerifyError,
)
from opgauge.harness.engine import contract, subject
from opgauge.harness.engine.stages import Foreign, Native, Stage
from opgauge.harness.engine.subject import (
    Fault,
)
from opgauge.harness.isolation.cpu_limit import VARIABLE, OutOfTime, allowed_seconds, within
from opgauge.harness.outside.bridge import ForeignPass
from opgauge.harness.programs.feedback import Watcher, collected, is_installed


def advanced(stage: Stage, item: Pass, check: bool) -> Stage:
    """The program after one more pass. If that did nothing, it stays in the form that it had."""
    if not isinstance(item, ForeignPass):
        graph = stage.graph
        item = item if collected() is None else _watched(item)
        with within(allowed_seconds(len(graph.nodes))):
            after = apply_passes(graph, [item], check=check)
        stays = isinstance(stage, Foreign) and not contract.differ(graph, after)
        return stage if stays else Native(after)
    bridge = item.bridge
    if isinstance(stage, Foreign) and stage.bridge == bridge:
        source, model = stage.source, stage.model
    else:
        source, model = stage.graph, bridge.export(stage.graph)
    key = bridge.key(model)
    runner = bridge.load(model := item.apply(model), source)
    return stage if bridge.key(model) == key else Foreign(bridge, model, source, runner)


_WATCHED: WeakKeyDictionary[Pass, Pass] = WeakKeyDictionary()


def _watched(item: Pass) -> Pass:
    if item not in _WATCHED:
        watcher = (
            Watcher(rule.function for rule in item.rules)
            if item.rules
            else Watcher([item.transform])
        )
        _WATCHED[item] = replace(item, transform=partial(watcher.call, item.transform))
    return _WATCHED[item]


def fault_of(error: BaseException, rule: str | None, graph: Graph) -> Fault:
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if not is_installed(x.filename)] or frames
    place = f"\n  at {own[-1].filename}:{own[-1].lineno}, in {own[-1].name}"
    if isinstance(error, OutOfTime):
        seconds = allowed_seconds(len(graph.nodes))
        problem = f"it still ran after {seconds:g} s of CPU time; {VARIABLE} sets the limit"
        return Fault(subject.TOO_SLOW, problem + place, rule)
    kinds = (
        (PassHang, subject.TOO_SLOW),
        (PassCrash, subject.CRASH),
        (TypeChange, subject.WRONG_TYPE),
    )
    for known, kind in (*kinds, (PassError | VerifyError, subject.INVALID)):
        if isinstance(error, known):
            return Fault(kind, str(error), rule)
    return Fault(subject.CRASH, f"{type(error).__name__}: {error}{place}", rule)
