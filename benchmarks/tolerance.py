"""False alarms and missed bugs of the computed tolerance, and of PyTorch's default tolerances.

    python -m benchmarks.tolerance [-v] [SEED]

PyTorch and JAX join in as independent implementations if they are installed.
"""

import importlib
import importlib.util
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from corpus.tolerance_cases import PROGRAMS, Program
from opgauge import NetBuilder
from opgauge.compiler.ir.types import as_dtype, widened
from opgauge.harness.oracle import Expectation, Verdict

# (rtol, atol) of torch.testing.assert_close.
PYTORCH = {
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
}
PEER_FREEDOMS = {
    "torch": ("contract", "reassociate"),
    "jax": ("contract", "reassociate", "subnormals", "signed_zeros"),
}
DATA = {
    "normal": lambda z: z,
    "positive": np.abs,
    "wide": lambda z: 8 * z,
    "tiny": lambda z: 1e-4 * z,
    "huge": lambda z: 1e4 * z,
    "offset": lambda z: 100 + z,
    "near-constant": lambda z: 0.1 + 1e-4 * z,
}
LENGTHS = (24, 700)


class Trial(NamedTuple):
    name: str
    source: str  # "numpy", a peer, or "bug"
    verdict: Verdict
    pytorch_accepts: bool


def trials(
    seed: int = 0, peers: Sequence[str] = (), lengths: Sequence[int] = LENGTHS
) -> Iterator[Trial]:
    rng = np.random.default_rng(seed)
    for program, dtype, n in product(PROGRAMS, PYTORCH, lengths):
        shapes = [{"v": (n,), "w": (n, 12)}.get(name, (8, n)) for name in program.operands]
        builder = NetBuilder()
        graph = builder.build(
            program.build(builder, *(builder.create_input(dtype, shape) for shape in shapes))
        )
        compiled = {peer: _peer(peer, program) for peer in peers}
        for data, style in DATA.items():
            feeds = [style(rng.standard_normal(shape)).astype(as_dtype(dtype)) for shape in shapes]
            expectation = Expectation(graph, feeds)
            (wanted,) = expectation.reference
            with np.errstate(all="ignore"):
                for name, source, result, freedoms in _results(program, feeds, compiled):
                    result = np.asarray(result).astype(wanted.dtype)
                    close = np.allclose(
                        *(x.astype(np.float64) for x in (result, wanted)), *PYTORCH[dtype], True
                    )
                    yield Trial(
                        f"{program.name}, {name}, {dtype}, n={n}, {data}",
                        source,
                        expectation.judge(result, freedoms=freedoms),
                        bool(close),
                    )


def _results(program: Program, feeds: list[Any], peers: dict[str, Any]) -> Iterator[Any]:
    dtype = feeds[0].dtype
    wide = [x.astype(widened(dtype)) for x in feeds]
    for name, entry in program.right.items():
        function, freedoms = entry if isinstance(entry, tuple) else (entry, ())
        yield name, "numpy", function(*wide), freedoms
    for peer, function in peers.items():
        yield peer, peer, function(*feeds), PEER_FREEDOMS[peer]
    builder = NetBuilder()
    inputs = [builder.create_input("float64", x.shape) for x in feeds]
    exact = Expectation(
        builder.build(program.build(builder, *inputs)), [x.astype(np.float64) for x in feeds]
    ).reference[0]
    size = np.abs(exact)
    for name, function in program.bugs.items():
        result = function(*wide).astype(dtype)
        # On some data a bug changes nothing. It counts if it moves an element by 8 last places.
        error = np.abs(result.astype(np.float64) - exact)
        if (error > 8 * np.abs(np.spacing(size.astype(dtype))).astype(np.float64)).any():
            yield name, "bug", result, ()


def _peer(name: str, program: Program) -> Any:
    module, function = importlib.import_module(name), program.peers[name]
    if name == "jax":
        module.config.update("jax_enable_x64", True)
        return module.jit(lambda *arrays: function(module, *arrays))

    def run(*arrays: Any) -> Any:
        dtype = getattr(module, arrays[0].dtype.name)
        tensors = [module.from_numpy(x.astype(np.float64)).to(dtype) for x in arrays]
        return function(module, *tensors).double().numpy()

    return run


def tally(found: Sequence[Trial]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for trial in found:
        group = "bugs" if trial.source == "bug" else "right"
        verdict = trial.verdict
        state = "rejected" if not verdict.ok else "accepted" if verdict.conclusive else "undecided"
        counts.update([group, trial.source, f"{group} {state}"])
        counts[f"{group} {'accepted' if trial.pytorch_accepts else 'rejected'} by PyTorch"] += 1
    return counts


def main() -> None:
    seed = int(next((word for word in sys.argv[1:] if word.isdigit()), 0))
    peers = [name for name in PEER_FREEDOMS if importlib.util.find_spec(name)]
    found = list(trials(seed, peers))
    for trial in found if "-v" in sys.argv else ():
        if (trial.source == "bug") == (trial.verdict.ok and trial.verdict.conclusive):
            print(f"{trial.source}: {trial.name}: {trial.verdict.message or 'missed'}")
    counts = tally(found)
    sources = ", ".join(f"{counts[name]} from {name}" for name in ("numpy", *peers))
    print(f"{counts['right']} right results ({sources})")
    print(f"  computed tolerance: {counts['right rejected']} false alarms, ", end="")
    print(f"{counts['right undecided']} inconclusive")
    print(f"  PyTorch's defaults: {counts['right rejected by PyTorch']} false alarms")
    print(f"{counts['bugs']} results with a subtle bug")
    print(f"  computed tolerance: {counts['bugs accepted']} missed, ", end="")
    print(f"{counts['bugs undecided']} inconclusive")
    print(f"  PyTorch's defaults: {counts['bugs accepted by PyTorch']} missed")


if __name__ == "__main__":
    main()
