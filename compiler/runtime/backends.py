"""The two ways from a fused group to machine code on this host, both through the same cache."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from opgauge.compiler.codegen import mathlib
from opgauge.compiler.codegen.llvm import emit_module
from opgauge.compiler.codegen.numba_source import print_module
from opgauge.compiler.codegen.program import Expander, Program, instructions_run, prepare
from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.loops.stmt import Kernel
from opgauge.compiler.passes.lowering import with_signs_shown
from opgauge.compiler.runtime import cache, native
from opgauge.compiler.schedule import IRSchedule, lower
from opgauge.compiler.schedule.auto.cpu import schedule_for_cpu
from opgauge.compiler.schedule.inplace import Update, schedule_updates
from opgauge.compiler.schedule.lowering import Layouts
from opgauge.compiler.schedule.parts import split_complex


class Task(NamedTuple):
    address: int
    steps: range  # of its parallel loop, and empty if it has none
    work: int  # about how many instructions it runs
    slots: list[int]  # of the table, that it uses
    is_spread: bool  # over the cores


class Code(NamedTuple):
    """A loaded program. The addresses are valid for as long as `library` is kept."""

    library: native.Library
    tasks: list[Task]
    shared_offsets: list[int]
    shared_bytes: int
    scratch_bytes: int


@dataclass(frozen=True)
class Backend:
    name: str
    expander: Callable[[], Expander]
    emit: Callable[[Program], str]
    assemble: Callable[[str, int], list[bytes]]  # source and task count to object files
    has_vectors: bool = False  # a vector loop is one pass over registers, and not a loop
    depends_on: tuple[str, ...] = ()  # packages whose version shapes the code

    def schedule(self, graph: Graph, layouts: Layouts | None = None) -> IRSchedule:
        schedule = IRSchedule(lower(with_signs_shown(graph), layouts))
        schedule_for_cpu(schedule, native.host().vector_bytes)
        return schedule

    def prepare(self, kernel: Kernel) -> Program:
        return prepare(split_complex(kernel), self.expander(), has_vectors=self.has_vectors)

    def source(self, kernel: Kernel) -> str:
        return self.emit(self.prepare(kernel))

    def load(self, graph: Graph, layouts: Layouts, updates: tuple[Update, ...] = ()) -> Code:
        kernel = partial(schedule_updates, graph, layouts, updates, self.schedule)
        return self.cached(graph, (layouts, updates), kernel)

    def cached(self, graph: Graph, details: object, kernel: Callable[[], Kernel]) -> Code:
        """The code of a kernel that `graph` and `details` decide."""

        @collector_paused()
        def build() -> bytes:
            return self.build(kernel())

        return cache.cached_kernel(graph, (self.stamp, details), build, link)

    @property
    def stamp(self) -> object:
        """All that shapes its code, but for our own source."""
        return self.name, list(map(cache.package_stamp, self.depends_on)), native.host()

    def build(self, kernel: Kernel) -> bytes:
        """A scheduled kernel as bytes that `link` can load."""
        program = self.prepare(kernel)
        objects = self.assemble(self.emit(program), len(program.tasks))
        header = {
            "extents": [task.extent for task in program.tasks],
            "spread": [task.is_spread for task in program.tasks],
            "work": [instructions_run(task.code, self.has_vectors) for task in program.tasks],
            "slots": [list(task.table.values()) for task in program.tasks],
            "memory": [list(program.shared.values()), program.shared_bytes, program.scratch_bytes],
            "sizes": list(map(len, objects)),
        }
        return b"".join([json.dumps(header).encode(), b"\n", *objects])


def link(built: bytes) -> Code:
    line, _, rest = built.partition(b"\n")
    header, objects = json.loads(line), []
    for size in header["sizes"]:
        objects.append(rest[:size])
        rest = rest[size:]
    names = [f"task{n}" for n in range(len(header["extents"]))]
    library = native.link(objects, names)
    rows = zip(names, header["extents"], header["work"], header["slots"], header["spread"])
    tasks = [Task(library[name], range(n), *rest) for name, n, *rest in rows]
    return Code(library, tasks, *header["memory"])


def _cpu_expander() -> Expander:
    halves = {} if native.host().converts_halves else mathlib.HALF_CONVERSIONS
    scaling = {} if native.host().has("avx512vl") else mathlib.SCALING
    dividing = mathlib.DIVIDING if native.host().vector_bytes == 32 else {}
    return mathlib.expander({**mathlib.FUNCTIONS, **halves, **scaling, **dividing})


def as_njit(graph: Graph) -> Any:
    return _executed(NUMBA.source(NUMBA.schedule(graph).kernel))["kernel"]


def _executed(source: str) -> dict[str, Any]:
    module: dict[str, Any] = {}
    exec(source, module)  # the printer lets none of a user's text into the source
    return module


def _assemble_numba(source: str, count: int) -> list[bytes]:
    import numba  # takes most of a second, which a cached kernel never pays

    module = _executed(source)
    signature = numba.void(numba.types.CPointer(numba.int64), *[numba.int64] * 3)
    tasks = [numba.cfunc(signature, error_model="numpy")(module[f"task{n}"]) for n in range(count)]
    return [
        native.assemble(task.inspect_llvm(), export={task.native_name: f"task{n}"})
        for n, task in enumerate(tasks)
    ]


CPU = Backend(
    "cpu",
    _cpu_expander,
    lambda program: emit_module(program, native.host().vector_bytes),
    lambda source, count: [native.assemble(source)],
    has_vectors=True,
)
NUMBA = Backend(
    "numba",
    lambda: mathlib.expander(mathlib.HALF_CONVERSIONS),
    print_module,
    _assemble_numba,
    depends_on=("numba",),
)
BACKENDS = {backend.name: backend for backend in (CPU, NUMBA)}
