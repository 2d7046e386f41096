"""Writes `compiler/codegen/mathlib/coefficients.py`. Needs mpmath; run `ruff format` after.

Each polynomial is a Chebyshev fit of what is left of a function after its leading terms.
"""

from pathlib import Path

import mpmath as mp
import numpy as np
from mpmath import sqrt

mp.mp.dps = 80
HALF_LN2 = mp.log(2) / 2 * 1.0001
QUARTER_TURN = (mp.pi / 4 * 1.001) ** 2
LOG_RANGE = (3 - 2 * sqrt(2)) ** 2


def odd(function):
    """P, for `function(x) = x + x**3 * P(x**2)`."""
    return lambda z: (function(sqrt(z)) / sqrt(z) - 1) / z


def exp_tail(r):
    return (mp.expm1(r) - r) / r**2 if abs(r) > 1e-30 else 0.5


def log_tail(f):
    return (mp.log1p(f) - f + f * f / 2) / f**3


def erfc_scaled(t):
    x = 1 / (t + 0.25) - 2
    return mp.erfc(x) * mp.exp(x * x)


# Name: what it approximates, the function, its interval, and its terms in float32 and float64.
FITS = {
    "EXP": ("exp(r) = 1 + r + r² P(r)", exp_tail, (-HALF_LN2, HALF_LN2), 5, 10),
    "COTH": (
        "r coth(r / 2) = 2 + r² P(r²)",
        lambda z: (sqrt(z) * mp.coth(sqrt(z) / 2) - 2) / z,
        (0, HALF_LN2**2),
        *(None, 5),
    ),
    "EXPM1": (
        "The same, good to the last bit of exp(r) - 1",
        exp_tail,
        (-HALF_LN2, HALF_LN2),
        6,
        11,
    ),
    "LOG1P": ("log(1 + f) = f - f² / 2 + f³ P(f)", log_tail, (sqrt(0.5) - 1, sqrt(2) - 1), 8, None),
    "LOG1P_WIDE": ("The same, from -1/4 to 1/2", log_tail, (-0.25, 0.5), 9, None),
    "ATANH": ("atanh(s) = s + s³ P(s²)", odd(mp.atanh), (0, LOG_RANGE), None, 7),
    "ATANH_WIDE": ("The same, below 1/5", odd(mp.atanh), (0, 0.04), None, 8),
    "ATANH_TAIL": (
        "atanh(s) = s + s³ / 3 + s⁵ P(s²)",
        lambda z: (odd(mp.atanh)(z) - mp.mpf(1) / 3) / z,
        (0, LOG_RANGE),
        *(None, 8),
    ),
    "TANH": ("tanh(x) = x - x³ / P(x²), below 1", lambda z: -1 / odd(mp.tanh)(z), (0, 1), 4, 9),
    "TANH_FAR": (
        "exp(2r) / 2 = P(r), as well as tanh needs it from 1 on",
        lambda r: mp.exp(2 * r) / 2,
        (-HALF_LN2 / 2, HALF_LN2 / 2),
        *(6, 12),
    ),
    "SIN": ("sin(r) = r + r³ P(r²), below π/4", odd(mp.sin), (0, QUARTER_TURN), 4, 7),
    "SIN_WIDE": ("The same, below π/2", odd(mp.sin), (0, 4.1 * QUARTER_TURN), 5, None),
    "COS": (
        "cos(r) = 1 - r² / 2 + r⁴ P(r²), below π/4",
        lambda z: (mp.cos(sqrt(z)) - 1 + z / 2) / z**2,
        (0, QUARTER_TURN),
        *(3, 6),
    ),
    "ATAN": ("atan(t) = t + t³ P(t²), below tan(π/8)", odd(mp.atan), (0, 0.4143**2), 5, 11),
    "ASIN": ("asin(t) = t + t³ P(t²), below 1/2", odd(mp.asin), (0, 0.25), 6, 13),
    "ERF": (
        "erf(x) = x + x P(x²), below 1",
        lambda z: mp.erf(sqrt(z)) / sqrt(z) - 1,
        (0, 1),
        7,
        13,
    ),
    "ERFC": (
        "erfc(x) = exp(-x²) P(1 / (x + 2) - 1/4), from 1 to 6",
        erfc_scaled,
        (-1 / 8, 1 / 12 + 1e-9),
        *(7, 16),
    ),
}
CONSTANTS = {
    "LN2": mp.log(2),
    "LOG2_E": 1 / mp.log(2),
    "LOG10_E": 1 / mp.log(10),
    "LOG10_2": mp.log10(2),
    "HALF_PI": mp.pi / 2,
    "THIRD": mp.mpf(1) / 3,
}
DTYPES = {"F32": np.float32, "F64": np.float64}


def digits(numbers, dtype):
    return f"({', '.join(str(dtype(number)) for number in numbers)})"


def parts(value, dtype):
    found = []
    for _ in range(3):
        found.append(float(dtype(value - mp.fsum(found))))
    return found


def main():
    lines = ['"""Written by `tools/fit_polynomials.py`. The lowest power comes first."""', ""]
    lines += ["from opgauge.compiler.ir.types import F32, F64", ""]
    for name, (about, function, interval, *counts) in FITS.items():
        entries = [
            f"{key}: {digits(mp.chebyfit(function, interval, count)[::-1], dtype)}"
            for (key, dtype), count in zip(DTYPES.items(), counts)
            if count
        ]
        lines += [f"# {about}", f"{name} = {{{', '.join(entries)}}}"]
    lines += ["", "# Constants as three floats, whose sum has three times the precision."]
    for name, value in CONSTANTS.items():
        entries = [f"{key}: {digits(parts(value, dtype), dtype)}" for key, dtype in DTYPES.items()]
        lines.append(f"{name} = {{{', '.join(entries)}}}")
    path = Path(__file__).parents[1] / "compiler/codegen/mathlib/coefficients.py"
    path.write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main()
