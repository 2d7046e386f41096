"""A tool with an IR of its own. Its modules never leave the child process that made them."""

import hashlib
import pickle
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.reference import check_feeds
from opgauge.compiler.passes import Pass, as_freedoms
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.targets import Compiled
from opgauge.errors import OpgaugeError, PassCrash, PassHang, UnsupportedError
from opgauge.harness.isolation.apart import Apart, abridged
from opgauge.harness.isolation.workers import TIMEOUT, Died, Hung, Raised, describe
from opgauge.harness.outside.bridge import Bridge, Evidence, Runner, check_timeout, name_of
from opgauge.harness.outside.formats import bridge_of
from opgauge.harness.outside.script import SUFFIXES, as_arrays, unchanged, write_script
from opgauge.harness.programs.feedback import Feedback, Watcher, collected, collecting

Transform = Callable[[Any], Any]
# What most compilers' kernels do, with or without a pass.
KERNELS = frozenset({"reassociate", "contract", "approximate", "subnormals"})


def foreign_pass(
    transform: Transform,
    *,
    load: Callable[[Any], Any],
    run: Callable[[Any, list[Array]], Any],
    format: str | Bridge[Any] = "onnx",
    build: Callable[[Any], Any] = unchanged,
    text: Callable[[Any], str] | None = None,
    name: str | None = None,
    freedoms: Iterable[str] = KERNELS,
    strict: bool = False,
    timeout: float = TIMEOUT,
) -> Pass:
    """A pass on a tool's own modules: `run(build(transform(load(model))), arrays)` is its result.

    `transform` may return None after changing the module. `text` spells out a module, to show it
    and to tell whether the pass fired. `freedoms` are those of `build` and `run`.
    """
    tool = Tool(bridge_of(format), Calls(load, build, run, text), as_freedoms(freedoms), timeout)
    step = _Step(tool, transform, name or name_of(transform))
    return tool.make_pass(transform, strict=strict, apply=step, name=step.name)


def foreign_target(
    name: str,
    *,
    load: Callable[[Any], Any],
    run: Callable[[Any, list[Array]], Any],
    format: str | Bridge[Any] = "onnx",
    build: Callable[[Any], Any] = unchanged,
    description: str = "",
    freedoms: Iterable[str] = (),
    timeout: float = TIMEOUT,
) -> Target:
    """The same tool as a target, with no pass."""
    tool = Tool(bridge_of(format), Calls(load, build, run, None), as_freedoms(freedoms), timeout)
    builder = _OnnxBuilder(tool) if format == "onnx" else _Builder(tool)
    return Target(name, builder, description, freedoms=tool.kernels, slow=True)


class Calls(NamedTuple):
    load: Callable[[Any], Any]
    build: Callable[[Any], Any]
    run: Callable[[Any, list[Array]], Any]
    text: Callable[[Any], str] | None


class Module(NamedTuple):
    """The recipe for one: a model, and the transforms that have changed it since it was loaded."""

    source: bytes  # pickled, so that each load has a copy of its own
    steps: tuple["_Step", ...] = ()
    text: str = ""


@dataclass(frozen=True)
class Tool(Bridge[Module]):
    """Passes that have the same calls are of one tool, and hand their modules on."""

    format: Bridge[Any]
    calls: Calls
    kernels: frozenset[str]
    timeout: float
    slow = is_back_end = True

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        for name, call in self.calls._asdict().items():
            if not callable(call) and (name, call) != ("text", None):
                raise OpgaugeError(f"{name} must be a function, not {call!r}")
        vars(self).update(freedoms=self.format.freedoms, proposers=self.format.proposers)

    @cached_property
    def bare(self) -> Apart[Any]:
        """The process in which no pass runs."""
        return Apart(_Host(self.calls, ()), self.timeout)

    def export(self, graph: Graph) -> Module:
        if not self.format.has_plain_inputs(graph):
            raise UnsupportedError("the tool takes its arrays by position, so none is optional")
        return Module(pickle.dumps(self.format.export(graph)))

    def load(self, model: Module, graph: Graph) -> Runner:
        process = model.steps[-1].after(model.steps[:-1]) if model.steps else self.bare
        ticket = None if model.steps else uuid4()  # a transform has just made its module anew
        return lambda *feeds: _answer(process, "results", model.source, feeds, ticket)

    def read(self, model: Module, graph: Graph) -> Graph:
        if model.steps:
            raise UnsupportedError(
                f"only its own tool can read what {model.steps[-1].name} made: put it in "
                "test_passes before that tool's other passes, or call it in their load"
            )
        return self.format.read(pickle.loads(model.source), graph)

    def text(self, model: Module) -> str:
        return model.text if model.steps else self.format.text(pickle.loads(model.source))

    def key(self, model: Module) -> Hashable:
        return model.source, model.steps

    def accepts(self, graph: Graph) -> bool:
        return self.format.has_plain_inputs(graph) and self.format.accepts(graph)

    def defines(self, graph: Graph, feeds: Sequence[Array]) -> bool:
        return self.format.defines(graph, feeds)

    def allowances(self, model: Module, graph: Graph) -> frozenset[str]:
        return self.kernels

    def is_corner(self, graph: Graph, feeds: Sequence[Array] | None) -> bool:
        return self.format.is_corner(graph, feeds)

    def ops(self) -> Sequence[str]:
        return self.format.ops()

    def cause(self, graph: Graph) -> Iterable[str]:
        return self.format.cause(graph)

    def reproducer(self, evidence: Evidence, folder: Path) -> Path | None:
        if self.format.suffix not in SUFFIXES:
            return None
        file, (load, build, run, _) = folder / f"model{self.format.suffix}", self.calls
        self.format.save(self.format.export(evidence.graph), file)
        return write_script(evidence, file, {"load": load, "build": build, "run": run})


class ToolError(OpgaugeError):
    """The tool raised an error, crashed or hung on a model that it had loaded."""


def _answer(process: Apart[Any], *request: Any) -> Any:
    try:
        return process(*request)
    except (Raised, Died) as error:
        raise ToolError(abridged(str(error))) from None


@dataclass(eq=False)
class _Step:
    """One pass. It has a process for each chain of passes that it ends."""

    tool: Tool
    transform: Transform
    name: str
    processes: dict[tuple["_Step", ...], Apart[Any]] = field(default_factory=dict)

    def after(self, earlier: tuple["_Step", ...]) -> Apart[Any]:
        if earlier not in self.processes:
            host = _Host(self.tool.calls, tuple(step.transform for step in (*earlier, self)))
            self.processes[earlier] = Apart(host, self.tool.timeout)
        return self.processes[earlier]

    def __call__(self, model: Module) -> Module:
        process, feedback = self.after(model.steps), collected()
        _prepare(process, model)
        if (before := _fingerprint(process)) is None:
            _prepare(process, model)
        try:
            seen = process("transform", feedback is not None)
        except Hung as error:
            raise PassHang(f"{self.name} hung: {error}") from None
        except Died as error:
            raise PassCrash(f"{self.name} crashed: {error}") from None
        except Raised as error:
            raise PassCrash(f"{self.name} raised {abridged(str(error))}") from None
        if feedback is not None:
            feedback.add(seen)
        after = _fingerprint(process)
        if after and after.is_complete and after == before:
            return model
        return Module(
            model.source, (*model.steps, self), after.text if after else "(not printable)"
        )


class _Fingerprint(NamedTuple):
    text: str
    digest: bytes = b""
    is_complete: bool = True


def _prepare(process: Apart[Any], model: Module) -> None:
    try:
        process("prepare", model.source)
    except (Raised, Died) as error:
        raise UnsupportedError(f"the tool cannot load it: {abridged(str(error))}") from None


def _fingerprint(process: Apart[Any]) -> _Fingerprint | None:
    """A printer that fails is not the pass's fault. The pass is then taken to have fired."""
    with suppress(Raised, Died):
        found: _Fingerprint = process("fingerprint")
        return found
    return None


class _Host:
    """What runs in the child. It keeps the last module, which is asked for many results."""

    def __init__(self, calls: Calls, transforms: tuple[Transform, ...]) -> None:
        self.calls, self.transforms = calls, transforms
        self.source, self.module, self.built = b"", None, None
        self.done: object = None

    def __call__(self, request: str, *args: Any) -> Any:
        return getattr(self, request)(*args)

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.transforms[-1:])

    def prepare(self, source: bytes) -> None:
        """Does all but the last transform."""
        self.source, self.done, self.built = source, None, None
        try:
            self.module = self.calls.load(pickle.loads(source))
        except Exception as error:
            words = abridged(describe(error))
            raise UnsupportedError(f"the tool cannot load it: {words}") from None
        for transform in self.transforms[:-1]:
            self._apply(transform)

    def transform(self, observed: bool) -> Feedback:
        with collecting(observed) as feedback:
            self._apply(partial(self.watcher.call, self.transforms[-1]))
        self.done = self.source, None
        return feedback

    def results(self, source: bytes, feeds: Sequence[Array], ticket: object = None) -> list[Array]:
        """With a new `ticket`, nothing is left of earlier calls."""
        if self.done != (source, ticket):
            self.prepare(source)
            for transform in self.transforms[-1:]:
                self._apply(transform)
            self.done = source, ticket
        try:
            if self.built is None:
                self.built = self.calls.build(self.module)
            return as_arrays(self.calls.run(self.built, [np.array(x, order="C") for x in feeds]))
        except NotImplementedError as error:
            raise UnsupportedError(abridged(str(error))) from None

    def _apply(self, transform: Transform) -> None:
        made = transform(self.module)
        self.module = self.module if made is None else made

    def fingerprint(self) -> _Fingerprint:
        if self.calls.text:
            return _Fingerprint(self.calls.text(self.module))
        text = str(self.module)
        try:  # `str` may leave out a constant's data
            digest = hashlib.sha256(pickle.dumps(self.module)).digest()
        except Exception:  # by Python's custom, a text in angle brackets is only a label
            return _Fingerprint(text, is_complete=not (text[:1] == "<" and text[-1:] == ">"))
        return _Fingerprint(text, digest)


@dataclass(frozen=True)
class _Builder:
    tool: Tool

    def __call__(self, graph: Graph) -> Compiled:
        runner = self.tool.load(self.tool.export(graph), graph)

        def run(*arrays: Array) -> tuple[Array, ...]:
            if not self.tool.defines(graph, feeds := check_feeds(graph, arrays)):
                raise UnsupportedError(f"{self.tool.format.name} defines no result for this data")
            return tuple(runner(*feeds))

        return run


class _OnnxBuilder(_Builder):
    def run_model(self, model: Any, inputs: Sequence[Array]) -> Sequence[Array]:
        """ONNX's node cases go to the tool as they are."""
        results: list[Array] = _answer(self.tool.bare, "results", pickle.dumps(model), inputs)
        return results
