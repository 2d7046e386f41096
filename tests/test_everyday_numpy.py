"""Ordinary numerical code must stay in one graph, whatever its style and its Python floats."""

import numpy as np
import pytest

from opgauge import check_trace, jit
from opgauge.compiler.runtime import get_target
from opgauge.compiler.tracer import Explanation
from opgauge.compiler.tracer.dispatch.api import wrap

special = pytest.importorskip("scipy.special")
from everyday import CASES  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
WITH_FLOATS = [name for name, (_, specs, _) in CASES.items() if float in map(type, specs)]


def arguments(specs):
    rng = np.random.default_rng(0)

    def draw(spec):
        shape, dtype = spec if isinstance(spec[0], tuple) else (spec, "float32")
        low, high = {"uint8": (0, 256), "int64": (0, 10)}.get(dtype, (-2, 2))
        return rng.uniform(low, high, shape).astype(dtype)

    return [draw(spec) if isinstance(spec, tuple) else spec for spec in specs]


@pytest.mark.parametrize("name", CASES)
def test_it_is_captured_and_acts_as_in_numpy(name):
    function, specs, breaks = CASES[name]
    graphs = None if breaks else 1
    options = {"graphs": graphs, "breaks": breaks, "rollback": False}
    check_trace(function, *arguments(specs), target="cpu", **options)


@pytest.mark.parametrize(
    "name",
    ["stable_sigmoid", "leaky_by_mask", "entropy", "decorated", "local_import", "configured"],
)
def test_it_survives_a_break_anywhere(name):
    function, specs, _ = CASES[name]
    check_trace(function, *arguments(specs), target="reference")


@pytest.mark.parametrize("name", WITH_FLOATS)
def test_numbers_that_change_cost_one_recompile(name):
    function, specs, breaks = CASES[name]
    seen = Explanation(get_target("reference"))
    jitted = wrap(function, seen.target, watch=seen.note, thorough=True)
    for step in range(6):
        changed = [
            x + step * (0.25 if type(x) is float else 1) if type(x) in (int, float) else x
            for x in specs
        ]
        jitted(*arguments(changed))
    assert len(seen.breaks) == breaks
    assert len(seen.graphs) <= 2 * (1 + breaks)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_scipy_agrees_at_the_edges(name, dtype):
    function, inf = getattr(special, name), np.inf
    x = np.array([[0, -30], [2, 2], [inf, 1], [-inf, -inf], [inf, inf], [np.nan, 1], [-inf, 800]])
    got, wanted = (
        f(x.astype(dtype), axis=1)
        for f in (jit(lambda x, axis: function(x, axis=axis), fullgraph=True), function)
    )
    np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(dtype).eps, strict=True)
