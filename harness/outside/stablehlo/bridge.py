"""StableHLO text as a format whose passes can be checked."""

import shlex
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.types import is_float, is_integer
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate_all
from opgauge.compiler.passes import apply_passes
from opgauge.errors import OpgaugeError, UnsupportedError, VerifyError
from opgauge.harness.isolation.apart import Apart, abridged
from opgauge.harness.isolation.workers import Died, Raised
from opgauge.harness.outside.bridge import Bridge, Evidence, Runner, is_in_range
from opgauge.harness.outside.script import filled_in, unchanged, write_script

_XLA = "opgauge.harness.outside.stablehlo.xla"


def require_jax() -> None:
    if not find_spec("jax"):
        raise OpgaugeError("StableHLO needs the jax package: pip install 'opgauge[jax]'")


def _call(name: str, *args: Any) -> Any:
    return getattr(import_module(_XLA), name)(*args)


# XLA can crash on an odd module, and a process that has used JAX cannot use it in a fork.
_apart = Apart(_call)


def _ask(problem: type[OpgaugeError], *request: Any) -> Any:
    try:
        return _apart(*request)
    except (Raised, Died) as error:
        raise problem(abridged(str(error).removeprefix("ValueError: "))) from None


@lru_cache(1)
def _primitives(graph: Graph) -> Graph:
    return apply_passes(graph, ["Decomposer"], check=False)


@lru_cache(1)
def _exported(graph: Graph) -> str:
    return str(_ask(UnsupportedError, "export", str(_primitives(graph))))


class StableHloBridge(Bridge[str]):
    name, suffix, slow = "StableHLO", ".mlir", True
    # Its specification leaves accuracy to each implementation.
    freedoms = frozenset({"reassociate", "contract", "signed_zeros", "subnormals"})

    def export(self, graph: Graph) -> str:
        return _exported(graph)

    def load(self, model: str, graph: Graph) -> Runner:
        return lambda *feeds: _ask(VerifyError, "results", model, list(feeds))

    def save(self, model: str, path: Path) -> None:
        path.write_text(model, "utf-8")

    def restore(self, path: Path) -> str:
        return str(_ask(VerifyError, "normalised", path.read_bytes()))

    def op_counts(self, model: str) -> Counter[str]:
        return Counter(_ask(VerifyError, "op_counts", model))

    def defines(self, graph: Graph, feeds: Sequence[Array]) -> bool:
        """A bad index is clamped and not refused, and a cast out of range may give anything."""
        primitives = _primitives(graph)
        try:
            values = evaluate_all(primitives, feeds)
        except DATA_ERRORS:
            return False
        casts = (n for n in primitives.nodes if n.op == "cast" and is_integer(n.output.dtype))
        pairs = ((values[x], n.output.dtype) for n in casts for x in n.values if is_float(x.dtype))
        return all(is_in_range(*pair) for pair in pairs)

    def allowances(self, model: str, graph: Graph) -> frozenset[str]:
        return frozenset({"reassociate", "contract", "approximate", "subnormals"})

    def reproducer(self, evidence: Evidence, folder: Path) -> Path:
        xla, file = import_module(_XLA), folder / "model.mlir"
        commands = filter(None, (getattr(item.apply, "argv", None) for item in evidence.passes))
        heads = (shlex.join(filled_in(argv, file.name, "result.mlir")) for argv in commands)
        comments = "".join(f"// {line}\n" for head in heads for line in head.splitlines())
        self.save(comments + self.export(evidence.graph), file)
        return write_script(evidence, file, {"load": unchanged, "build": xla.build, "run": xla.run})


STABLEHLO = StableHloBridge()
