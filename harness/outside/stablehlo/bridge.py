"""StableHLO text as a format whose passes can be checked."""

import shlex
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node
from opgauge.compiler.ir.types import F64, is_float, is_integer
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate_all
from opgauge.compiler.passes import apply_passes
from opgauge.errors import OpgaugeError, UnsupportedError, VerifyError
from opgauge.harness.isolation.apart import Apart, abridged
from opgauge.harness.isolation.workers import Died, Raised
from opgauge.harness.outside.bridge import Bridge, Evidence, Runner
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
        casts = (node for node in primitives.nodes if node.op == "cast" and node.values)
        return all(_fits(node, values[node.values[0]]) for node in casts)

    def allowances(self, model: str, graph: Graph) -> frozenset[str]:
        return frozenset({"reassociate", "contract", "approximate", "subnormals"})

    def reproducer(self, evidence: Evidence, folder: Path) -> Path:
        xla, file = import_module(_XLA), folder / "model.mlir"
        commands = filter(None, (getattr(item.apply, "argv", None) for item in evidence.passes))
        heads = (shlex.join(filled_in(argv, file.name, "result.mlir")) for argv in commands)
        comments = "".join(f"// {line}\n" for head in heads for line in head.splitlines())
        self.save(comments + self.export(evidence.graph), file)
        return write_script(evidence, file, {"load": unchanged, "build": xla.build, "run": xla.run})


def _fits(cast: Node, data: Array) -> bool:
    if not is_float(data.dtype) or not is_integer(cast.output.dtype):
        return True
    limits, whole = np.iinfo(cast.output.dtype), np.trunc(data.astype(F64))
    return bool(((whole >= limits.min) & (whole < float(limits.max + 1))).all())


STABLEHLO = StableHloBridge()
