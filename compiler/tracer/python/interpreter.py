"""Running bytecode on variables."""

import builtins
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from opgauge.compiler.tracer.bytecode.decoding import (
    BUILTINS_REUSE,
    Apply,
    Branch,
    Call,
    Instruction,
    Literal,
    decode,
    uses_super,
)
from opgauge.compiler.tracer.bytecode.flow import loops_of
from opgauge.compiler.tracer.python import attributes, binding, calls, iterators, predicates
from opgauge.compiler.tracer.state import containers
from opgauge.compiler.tracer.state.breaks import Break, Cut, GraphBreak, Pause, Retrace
from opgauge.compiler.tracer.state.factory import constant, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NONE,
    NULL,
    CellVariable,
    ConstantVariable,
    DictVariable,
    FunctionVariable,
    GeneratorVariable,
    TupleVariable,
    Variable,
)
from opgauge.errors import OpgaugeError

MAX_DEPTH, MAX_INLINED_STEPS = 16, 10_000
# A loop is unrolled up to so many passes and ops. One that walks objects, such as a model's
# layers, may go further, because each pass would need a kernel of its own anyway.
COUNTING_LIMITS, WALKING_LIMITS = (16, 160), (64, 1000)
MAX_OPS = 1200  # then the graph ends, so that a call's time to compile is looked at often enough
MAX_PASSES, MAX_STEPS = 10_000, 500_000  # even in a graph that must be whole


class Frame:
    """One function's slots and stack. A method `do_<name>` performs the step of that name."""

    def __init__(
        self, graph: "Trace", function: FunctionVariable, slots: Sequence[Variable]
    ) -> None:
        self.graph, self.globals = graph, function.globals
        self.listing = decode(function.code)
        if self.listing.refusal:
            raise GraphBreak(f"{function.code.co_name} is not traced: {self.listing.refusal}")
        unbound = [NULL] * (len(self.listing.slots) - len(slots))
        self.slots = [*slots, *unbound, *binding.closure(function)]
        self.stack: list[Variable] = []
        self.index = self._next = 0
        self.arguments: Sequence[Variable] = ()  # of the latest call
        self.result: Variable | None = None
        self.yielded: Variable | None = None
        self.resumed_at: int | None = None  # where the segment began, until a step is taken
        self._passes: Counter[int] = Counter()
        self._came_back = False
        self._walks: set[int] = set()  # the heads of loops over objects

    @property
    def instruction(self) -> Instruction:
        return self.listing.instructions[self.index]

    def held(self, operand: Variable) -> list[Variable]:
        return [*self.slots, *(x for x in self.stack if not is_same(x, operand))]

    def step(self) -> None:
        """Traces one instruction. Any error is a break, and Python then has the last word."""
        code, instruction, self._next = self.listing.code, self.instruction, self.index + 1
        self.graph.frames.append(self)
        try:
            try:
                if self.graph.policy.may_cut and len(self.graph.statements) > MAX_OPS:
                    raise Cut("the graph is large")
                if self._stops_here():
                    raise (Pause if self.graph.depth else Cut)("a loop may run as native code")
                for name, arg in instruction.steps:
                    getattr(self, f"do_{name}")(arg)
                if self.graph.policy.visit and self.index >= self.listing.first:
                    self.graph.policy.visit(code, self.index)
            except (GraphBreak, Retrace):
                raise
            except Exception as error:
                raise GraphBreak(_reason(error)) from error
        except GraphBreak as stop:
            self._note_loops()
            stop.in_callee = stop.place is not None
            stop.place = stop.place or Break(stop.reason, code.co_filename, instruction.line)
            raise
        finally:
            self.graph.frames.pop()
        self._came_back = self._next <= self.index
        self.index, self.resumed_at = self._next, None

    def _stops_here(self) -> bool:
        always = (self.graph.history.heads or {}).get((self.listing.code, self.index))
        return always is not None and self.resumed_at is None and (always or not self._came_back)

    def _note_loops(self) -> None:
        """A loop that the trace stops in is not one graph, so it is tried as native code."""
        heads, code = self.graph.history.heads, self.listing.code
        if heads is not None and not code.co_flags & inspect.CO_GENERATOR:
            loops = loops_of(self.listing)
            around = (head for head in loops.keys() - self._walks if self.index in loops[head])
            if new := {(code, head): True for head in around if (code, head) not in heads}:
                heads.update(new)
                raise Retrace

    def _pop(self, count: int) -> list[Variable]:
        taken = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return taken

    def do_unsupported(self, name: str) -> None:
        raise GraphBreak(f"the instruction {name} is not modelled")

    def do_constant(self, value: Any) -> None:
        self.stack.append(literal(value))

    def do_null(self, _: None) -> None:
        self.stack.append(NULL)

    def do_pop(self, _: None) -> None:
        self.stack.pop()

    def do_copy(self, depth: int) -> None:
        self.stack.append(self.stack[-depth])

    def do_swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def do_load(self, slot: int) -> None:
        if self.slots[slot] is NULL:
            raise GraphBreak("a variable is read before it is assigned")
        self.stack.append(self.slots[slot])

    def do_store(self, slot: int) -> None:
        self.slots[slot] = self.stack.pop()

    def do_take(self, slot: int) -> None:
        self.stack.append(self.slots[slot])
        self.slots[slot] = NULL

    def do_delete(self, slot: int) -> None:
        self.do_load(slot)
        self.stack.pop()
        self.slots[slot] = NULL

    def do_make_cell(self, slot: int) -> None:
        self.graph.put(cell := CellVariable(), self.slots[slot])
        self.slots[slot] = cell

    def do_load_deref(self, slot: int) -> None:
        self.stack.append(attributes.load_cell(self.graph, self.slots[slot]))

    def do_store_deref(self, slot: int) -> None:
        attributes.store_cell(self.graph, self.slots[slot], self.stack.pop())

    def do_load_global(self, name: str) -> None:
        found = attributes.load_global(self.graph, self.globals, name)
        if found is None:
            scope = self.globals.get("__builtins__", builtins)
            scope = scope if isinstance(scope, dict) else vars(scope)
            found = attributes.load_global(self.graph, scope, name)
        if found is None:
            raise NameError(name)
        self.stack.append(found)

    def do_store_global(self, name: str) -> None:
        attributes.store_global(self.graph, self.globals, name, self.stack.pop())

    def do_delete_global(self, name: str) -> None:
        attributes.store_global(self.graph, self.globals, name, NULL)

    def do_import_name(self, name: str) -> None:
        level, wanted = (constant(self.graph, x) for x in self._pop(2))
        if level:
            raise GraphBreak("a relative import")
        module = attributes.loaded_module(self.graph, name)
        for each in wanted or ():  # which might be a submodule that is still to be loaded
            attributes.of_module(self.graph, module, each)
        top = name.partition(".")[0]
        self.stack.append(module if wanted else attributes.loaded_module(self.graph, top))

    def do_import_from(self, name: str) -> None:
        self.stack.append(attributes.of_module(self.graph, look(self.graph, self.stack[-1]), name))

    def do_function(self, _: None) -> None:
        self.stack.append(FunctionVariable(constant(self.graph, self.stack.pop()), self.globals))

    def do_function_part(self, name: str) -> None:
        part, function = self._pop(2)
        if not isinstance(function, FunctionVariable) or function.is_outside:
            raise GraphBreak("a function was half made before the graph began")
        parts = {**function.parts, name: look(self.graph, part)}
        self.stack.append(replace(function, parts=parts))

    def do_apply(self, step: Apply) -> None:
        args = [
            literal(x.value) if isinstance(x, Literal) else self.stack[x] for x in step.operands
        ]
        result = calls.call(self.graph, ConstantVariable(step.function), args, {})
        self._pop(step.pops)
        results = [result] if step.results is None else []
        if step.results and isinstance(result, TupleVariable):
            results = list(result.items)
        if step.null is not None:
            results.insert(step.null, NULL)
        self.stack += results

    def do_call(self, step: Call) -> None:
        callee, args, kwargs = split_call(step, self._pop(step.arguments + 2))
        self.arguments = args
        if is_bare_super(callee, args) and uses_super(code := self.listing.code):
            own_class = self.slots[len(self.listing.slots) + code.co_freevars.index("__class__")]
            first = self.slots[0]
            if code.co_varnames[0] in code.co_cellvars:
                first = attributes.load_cell(self.graph, first)
            args = [attributes.load_cell(self.graph, own_class), first]
        if step.starred:
            mapping = look(self.graph, args[1]) if len(args) > 1 else None
            if mapping is not None and not isinstance(mapping, DictVariable):
                raise GraphBreak("** on what is not a dict")
            kwargs = dict(containers.entries_of(self.graph, mapping)) if mapping else {}
            args = list(iterators.drain(self.graph, args[0]))
        self.stack.append(calls.call(self.graph, callee, args, kwargs))

    def do_dict_merge(self, depth: int) -> None:
        """Not a call, because its errors name the callee, which only CPython can find."""
        source, target = (look(self.graph, x) for x in (self.stack.pop(), self.stack[-depth]))
        if not isinstance(source, DictVariable) or not isinstance(target, DictVariable):
            raise GraphBreak("** on what is not a dict")
        for key, value in containers.entries_of(self.graph, source).items():
            if containers.look_up(self.graph, target, key):
                raise GraphBreak(f"the keyword argument {key!r} is given twice")
            containers.set_entry(self.graph, target, key, value)

    def do_return(self, _: None) -> None:
        self.result = self.stack.pop()

    def do_yield(self, _: None) -> None:
        self.yielded = self.stack.pop()

    def do_branch(self, step: Branch) -> None:
        top = self.stack[-1]
        if step.on_none:
            taken = predicates.identical(self.graph, top, NONE) is step.when
        else:
            taken = predicates.truth(self.graph, top) is step.when
        if taken:
            self.do_jump(None)
        if not (taken and step.keeps):
            self.stack.pop()

    def do_jump(self, _: None) -> None:
        target = self.instruction.target
        assert target is not None
        is_for = any(step.name == "for_iter" for step in self.listing.instructions[target].steps)
        stops = (self.graph.history.heads or {}).get((self.listing.code, target))
        if target <= self.index and not is_for and not stops and self.resumed_at is None:
            if self._is_long(target):
                raise (Pause if self.graph.depth else Cut)("a loop is too long to unroll")
            self._count_pass(target, COUNTING_LIMITS)
        self._next = target

    def do_for_iter(self, _: int) -> None:
        iterator = self.stack[-1]
        length, counts = iterators.extent(self.graph, iterator)
        limits = COUNTING_LIMITS if counts else WALKING_LIMITS
        self._walks.update(() if counts else [self.index])
        in_generator = self.listing.code.co_flags & inspect.CO_GENERATOR
        limits = WALKING_LIMITS if in_generator else limits
        if self.graph.policy.whole and length > MAX_PASSES:
            raise GraphBreak(f"a loop makes more than {MAX_PASSES} passes")
        if self._is_long(self.index) or (length > limits[0] and not self.graph.policy.whole):
            if in_generator:  # which cannot be resumed, so all of it runs in Python
                raise GraphBreak("a generator is too long to unroll")
            raise Pause("a loop is too long to unroll", varying=True)
        if (item := iterators.advance(self.graph, iterator)) is None:
            self.stack.pop()
            self.do_jump(None)
        else:
            self._count_pass(self.index, limits)
            self.stack.append(item)

    def _is_long(self, head: int) -> bool:
        return (self.listing.code, head) in self.graph.history.long_loops

    def _count_pass(self, head: int, limits: tuple[int, int]) -> None:
        self._passes[head] += 1
        passes, (most_passes, most_ops) = self._passes[head], limits
        if self.graph.policy.whole:
            if passes > MAX_PASSES:
                raise GraphBreak(f"a loop makes more than {MAX_PASSES} passes")
        elif passes > most_passes or (passes > 1 and len(self.graph.statements) > most_ops):
            self.graph.history.long_loops.add((self.listing.code, head))
            raise Retrace

    def finish(self) -> Iterator[Variable]:
        """Runs an inlined frame to its end, and yields what it yields."""
        if self.graph.depth >= MAX_DEPTH:
            raise GraphBreak(f"calls are nested more than {MAX_DEPTH} deep")
        most = MAX_INLINED_STEPS if self.graph.policy.may_cut else MAX_STEPS
        self.graph.depth += 1
        try:
            while self.result is None:
                self.graph.inlined_steps += 1
                if self.graph.inlined_steps > most:
                    raise GraphBreak("there is too much Python to inline")
                self.step()
                if (item := self.yielded) is not None:
                    self.yielded = None
                    yield item
        finally:
            self.graph.depth -= 1


def split_call(step: Call, slots: Sequence[Any], null: Any = NULL) -> tuple[Any, list[Any], Any]:
    """The callable, the positional arguments and the keyword arguments in a call's slots."""
    callee, *args = (slot for slot in slots if slot is not null)
    first_named = len(args) - len(step.keywords)
    return callee, args[:first_named], dict(zip(step.keywords, args[first_named:]))


def is_same(x: Variable, y: Variable) -> bool:
    """An outside value has one variable before it is read, and another after."""
    return x is y or (x.is_outside and x.tracker is y.tracker)


def is_bare_super(callee: Variable, args: Sequence[Variable]) -> bool:
    """`super()` finds its arguments in the frame, so a segment cannot make that call."""
    return not args and getattr(callee, "value", None) is super


class Trace(FunctionGraph):
    """A function graph, with the interpreter that fills it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.frames: list[Frame] = []  # those that are in the middle of a step

    def held(self, operand: Variable) -> list[Variable]:
        held = [x for frame in self.frames for x in frame.held(operand)]
        stack = [x for frame in self.frames[-1:] for x in (*frame.stack, *frame.arguments)]
        is_within_reach = BUILTINS_REUSE or any(is_same(x, operand) for x in stack)
        return held if is_within_reach else [*held, operand]

    def call(
        self, callee: Variable, args: Sequence[Variable], kwargs: binding.Keywords
    ) -> Variable:
        return calls.call(self, callee, args, kwargs)

    def inline(self, function: FunctionVariable, values: Sequence[Variable]) -> Variable:
        frame = Frame(self, function, values)
        for _ in frame.finish():
            pass
        return frame.result or NONE

    def generate(self, generator: GeneratorVariable) -> Iterator[Variable]:
        values = binding.bind(self, generator.function, generator.args, generator.kwargs)
        return Frame(self, generator.function, values).finish()


def _reason(error: Exception) -> str:
    if isinstance(error, OpgaugeError):
        return str(error)
    text = str(error)
    if isinstance(error, TypeError) and "unexpected keyword argument" in text:
        return f"the argument {text.partition('keyword argument ')[2]} is not modelled"
    return f"{type(error).__name__}: {text}"
