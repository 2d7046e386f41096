"""The targets `cuda` and `cuda-sim`. Each imports its packages only when it is first used."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.loops.stmt import Kernel
from opgauge.errors import OpgaugeError

CUDA_TARGETS = {"cuda": "gpu", "cuda-sim": "simulator"}


def build_for_cuda(
    target: str, graph: Graph, kernel: Kernel | None = None
) -> Callable[..., tuple[Any, ...]]:
    """With a scheduled `kernel`, that is what runs, and `graph` gives only the signature."""
    try:
        module = import_module(f"{__name__}.{CUDA_TARGETS[target]}")
    except ImportError as error:
        needs = "an NVIDIA GPU and " * (target == "cuda")
        fix = "macOS has none" if sys.platform == "darwin" else f"pip install 'opgauge[{target}]'"
        message = f'target "{target}" needs {needs}the CUDA packages ({error}); {fix}'
        raise OpgaugeError(message) from error
    compiled: Callable[..., tuple[Any, ...]] = module.Compiled(graph, kernel)
    return compiled
