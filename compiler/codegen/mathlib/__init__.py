"""Math functions as branch-free expressions, which vectorise like any other."""

from collections.abc import Callable, Mapping
from typing import Any

from opgauge.compiler.codegen.mathlib import (
    exponential,
    floats,
    half,
    logarithm,
    powers,
    trigonometry,
)
from opgauge.compiler.loops.expr import Expr, transform

Formulas = Mapping[str, Callable[..., Expr]]

# For hosts that have no instruction for them.
SCALING: Formulas = {"ldexp": floats.ldexp}
# For vectors of 32 bytes, where a division runs beside the multiplications and keeps up with them.
DIVIDING: Formulas = {"exp_near_zero": exponential.exp_by_division}
HALF_CONVERSIONS: Formulas = {"from_half": half.from_half, "to_half": half.to_half}
FUNCTIONS: Formulas = {
    name: getattr(module, name)
    for module, names in {
        exponential: "exp exp_near_zero exp_of_negative exp2 expm1 sinh cosh tanh erf",
        logarithm: "log log2 log10 log1p log1p_of_fraction asinh acosh atanh",
        trigonometry: "sin cos tan asin acos atan atan2",
        powers: "pow cbrt hypot fmod",
    }.items()
    for name in names.split()
}


def expander(formulas: Formulas) -> Callable[[Expr], Expr]:
    """Replaces a call with its formula, if `formulas` has one, and likewise the calls in that."""
    fractions: set[Expr] = set()  # results that lie between 0 and 1

    def expand(term: Any) -> Any:
        if term.op != "call" or term.data not in formulas:
            return term
        name = term.data
        if name == "exp" and _sign(term.args[0]) < 0:
            name = "exp_of_negative"
        elif name == "log1p" and term.args[0] in fractions:
            name = "log1p_of_fraction"
        result = transform(formulas[name](*term.args), expand, term.args.__contains__)
        if name == "exp_of_negative":
            fractions.add(result)
        return result

    return expand


def _sign(x: Expr, depth: int = 5) -> int:
    """The sign of `x` whenever it is not NaN, zeros included, or 0 if that cannot be seen."""
    if x.op == "abs" or (x.op == "mul" and x.args[0] is x.args[1]):
        return 1
    if x.op == "const":
        return int(x.number > 0) - int(x.number < 0)
    if not depth or x.op not in ("neg", "mul", "div", "add"):
        return 0
    signs = [_sign(arg, depth - 1) for arg in x.args]
    if x.op == "add":
        return signs[0] if signs[0] == signs[1] else 0
    return -signs[0] if x.op == "neg" else signs[0] * signs[1]
