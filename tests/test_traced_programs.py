"""Whole programs under `jit`: the scientific ones, and random ones full of views and writes."""

import os
import random

import numpy as np
import pytest

from corpus.programs import PROGRAMS
from opgauge import check_trace

SEEDS = int(os.environ.get("OPGAUGE_TRACER_SEEDS", "60"))
VIEWS = ["", ".T", "[::-1]", "[1:]", "[:-1]", "[..., ::2]", "[k]", "[-1]", "[..., k]", "[None]"]
VIEWS += [".reshape(-1)", ".ravel()", "[k : k + 2]", "[..., 1:3]", "[index]", "[..., index]"]
FRESH = ["{} + {}", "{} * 2", "np.maximum({}, {})", "{}.copy()", "np.array({})", "{}.sum(0)"]
FRESH += ["np.where({} > 3, k, {})", "{}.astype(float)", "np.asarray({})", "np.zeros_like({})"]
FRESH += ["np.concatenate([{}, {}])", "np.roll({}, 1, -1)", "{}.cumsum(-1)", "np.pad({}, 1)"]
WRITES = ["{}[...] = {}", "{}[...] += {}", "{}[k] = k", "np.add({}, 1, out={})", "{}[index] -= 1"]
WRITES += ["{}[..., k] *= 2", "{}[1:] = {}[:-1]", "log.append({})", "repr({})"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_scientific_program(name):
    function, draw = PROGRAMS[name]
    args = draw(np.random.default_rng(0), 0.1)
    check_trace(function, *args, rollback=False)


def arguments(seed):
    base = np.arange(64).reshape(8, 8) % 7
    shapes = [base[:4, :4], base[1:5, :4], base[4:, 4:].T, base[:4, :4].copy(), base[::2, ::2]]
    rng = random.Random(seed)
    return rng.choice(shapes), rng.choice(shapes), np.array([1, 0]), []


def random_function(seed):
    """Lines are drawn until eight of them run. Half of the functions repeat them in a long loop."""
    rng, names, lines = random.Random(seed), ["a", "b"], []
    head = "for i in range(18):\n  k = i % 2" if seed % 2 else "for k in [1]:\n  pass"
    while len(lines) < 8:
        operands = [rng.choice(names) + rng.choice(VIEWS) for _ in range(2)]
        line = rng.choice(rng.choice([["{}"], FRESH, WRITES, WRITES])).format(*operands)
        defines = [] if any(line == w.format(*operands) for w in WRITES) else [f"v{len(lines)}"]
        line = " = ".join([*defines, line])
        body = "".join(f"  {each}\n" for each in [*lines, line])
        source = f"def f(a, b, index, log):\n {head}\n{body} return {', '.join(names + defines)}"
        exec(source, scope := {"np": np, "__name__": __name__})
        try:
            scope["f"](*arguments(seed))
        except (ValueError, IndexError, TypeError):
            continue
        lines, names = [*lines, line], names + defines
    return scope["f"], source


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_views_and_writes(seed):
    function, source = random_function(seed)
    print(source)
    check_trace(
        function, *arguments(seed), rollback=False, target="reference" if seed % 3 else "cpu"
    )
