"""Running many random programs in worker processes, so that a crash or a hang loses only one."""

import gc
import importlib
import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from opgauge.harness.engine.reproducers import framed
from opgauge.harness.fuzz.functions import try_function
from opgauge.harness.fuzz.loops import try_loops
from opgauge.harness.fuzz.trials import Outcome, try_gradient, try_graph
from opgauge.harness.isolation.workers import Died, in_parallel
from opgauge.harness.pass_sources import import_target

KINDS = {"graphs": try_graph, "numpy": try_function, "loops": try_loops, "gradients": try_gradient}


@cache
def _prepare_worker() -> None:
    # No kernel here is ever needed again, and these would push the user's own out of the cache.
    os.environ["OPGAUGE_CACHE_DIR"] = os.devnull
    os.environ.setdefault("OPGAUGE_NUM_THREADS", "2")
    gc.freeze()  # each full collection would walk all the modules


@dataclass(frozen=True)
class Campaign:
    """Kinds and targets take turns, so a seed and these settings determine a program."""

    kinds: tuple[str, ...] = ("graphs", "numpy")
    targets: tuple[str, ...] = ("cpu",)
    max_ops: int = 8
    plugins: tuple[str, ...] = ()  # modules that add ops or targets

    def run_one(self, seed: int) -> Outcome:
        for module in self.plugins:
            importlib.import_module(module)
        turn, kind = divmod(seed, len(self.kinds))
        import_target(target := self.targets[turn % len(self.targets)])
        return KINDS[self.kinds[kind]](seed, target, self.max_ops)

    def run(
        self, seeds: Iterable[int], workers: int, timeout: float
    ) -> Generator[tuple[int, Outcome], None, None]:
        """The outcome of each seed, in the order that they finish."""
        # A target's threads and devices do not survive a fork.
        ended = in_parallel(self._in_worker, seeds, workers, lambda seed: timeout, fork=False)
        with closing(ended):
            for seed, end in ended:
                yield seed, self._unshrunk(seed, end) if isinstance(end, Died) else end

    def _in_worker(self, seed: int) -> Outcome:
        _prepare_worker()
        return self.run_one(seed)

    def _unshrunk(self, seed: int, end: Died) -> Outcome:
        source = framed(
            f"Found by `opgauge fuzz`, and not shrunk, as {end}",
            "from opgauge.harness.fuzz.campaign import Campaign",
            f'found = {self!r}.run_one({seed})\nassert found.state != "failed", found.message',
        )
        return Outcome("failed", f"{end}, on seed {seed}", "", source)
