"""Rewrites the generated half of docs/ops.md from the op definitions: `python tools/op_docs.py`."""

import re
from collections import defaultdict
from importlib import import_module
from inspect import getsource
from pathlib import Path

from opgauge.compiler.ops import Op
from opgauge.compiler.ops.elementwise import Ufunc
from opgauge.suites.ops.table import COMPLEX, EVERY, FLOATS, INTEGERS, NUMBERS
from opgauge.suites.ops.test_coverage import all_cases

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
MARKER = "<!-- tools/op_docs.py writes the rest of this page. -->"

# Each heading, and the modules of compiler/ops whose ops go under it.
SECTIONS = {
    "Arithmetic and math functions": "arithmetic rounding transcendental",
    "Comparison, logic and bits": "comparison logic checks",
    "Conversion and choice": "elementwise complexes",
    "Creation": "creation sampling",
    "Layout": "layout shaping padding sliding",
    "Indexing by data": "indexing gather",
    "Reductions, scans and sorting": "reduction scan ordering",
    "Linear algebra": "linalg contraction triangles",
    "Networks": "activations network images",
}
DTYPE_SETS = {
    frozenset(EVERY): "",
    frozenset(NUMBERS): "numbers",
    frozenset(FLOATS): "floats",
    frozenset(INTEGERS): "integers",
    frozenset((*INTEGERS, "bool")): "integers, bool",
}

CINN_SAME = """
    sqrt rsqrt cbrt exp erf log log2 log10 floor ceil round trunc sin cos tan sinh cosh tanh asin
    acos atan asinh acosh atanh relu gelu sigmoid identity logical_not bitwise_not negative sign
    abs reciprocal clz add subtract multiply divide floor_divide mod remainder pow atan2
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift
    logical_right_shift equal not_equal greater_equal less_equal scale relu6 dropout_infer cast
    constant arange one_hot randint broadcast_to reshape squeeze expand_dims transpose concat split
    repeat resize slice slice_assign gather_nd scatter_assign scatter_add argmax argmin sort argsort
    top_k matmul cholesky triangular_solve softmax conv2d pool2d batch_norm
"""
CINN_RENAMED = {
    "is_nan": "isnan(x)",
    "is_finite": "isfinite(x)",
    "is_inf": "isinf(x)",
    "is_close": "isclose(x, y)",
    "popc": "bitwise_count(bitcast(x, 'uint32'))",
    "max": "maximum(x, y)",
    "min": "minimum(x, y)",
    "greater_than": "greater(x, y)",
    "less_than": "less(x, y)",
    **{f"reduce_{op}": f"{op}(x, axis)" for op in ("sum", "prod", "max", "min", "all", "any")},
    "select": "where(condition, x, y)",
    "sum": "add_n(arrays)",
    "bitcast_convert": "bitcast(x, dtype)",
    "fill_constant": "full(shape, fill_value, dtype)",
    "gaussian_random": "random_normal(shape, mean, std, seed)",
    "uniform_random": "random_uniform(shape, low, high, seed)",
    "reverse": "flip(x, axis)",
    "gather": "take(x, indices, axis)",
    "lookup_table": "embedding(table, ids, padding_idx)",
    "mul": "matmul(reshape(a, [m, -1]), reshape(b, [-1, n]))",
    "depthwise_conv2d": "conv2d(x, weight, groups=channels)",
    "conv": "conv2d(x, weight)",
    **{
        f"{op}_grad": "grad(graph, cotangents=True)"
        for op in ("elementwise_add", "relu", "conv2d", "pool2d", "batch_norm")
    },
}


def runs_as(op: Op) -> str:
    if op.is_view and op.library:
        return "data"
    own = "loops" if op.lowers else "composite" if op.decomposes else None
    return " or ".join(filter(None, [op.library, own]))


def kind(op: Op) -> str:
    dtypes = frozenset(dtype for case in all_cases()[op.name] for dtype in case.dtypes)
    notes = [
        x for x in (runs_as(op), DTYPE_SETS[dtypes - {*COMPLEX}]) if x not in ("", "composite")
    ]
    return f" *{'; '.join(notes)}*" if notes else ""


def spelled(op: Op, call: str) -> str:
    aliases = f" ({', '.join(f'`{alias}`' for alias in op.aliases)})" if op.aliases else ""
    return f"`{call}`{'†' * op.takes_complex}{aliases}"


def table(ops: list[Op]) -> str:
    """Ufuncs that differ only in what NumPy computes share a row."""
    ufuncs, rows = defaultdict(list), []
    for op in ops:
        if isinstance(op, Ufunc):
            ufuncs[", ".join(op.operands), kind(op)].append(spelled(op, op.name))
        else:
            rows.append([spelled(op, op.signature), " ".join(op.description.split()) + kind(op)])
    shared = [[", ".join(names), f"`ufunc({x})`{how}"] for (x, how), names in ufuncs.items()]
    lines = [["Op", "Meaning"], *shared, *rows]
    first, *rest = ("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)
    return "\n".join([first, "|---|---|", *rest])


def ops_by_section() -> dict[str, list[Op]]:
    """An op belongs to the module that assigns it, and not to those that import it."""

    def defined_in(name: str) -> list[Op]:
        module = import_module(f"opgauge.compiler.ops.{name}")
        source = getsource(module)
        held = [(key, item) for key, item in vars(module).items() if isinstance(item, Op)]
        return [op for key, op in held if re.search(rf"^{key}\b", source, re.M)]

    return {
        heading: sorted({op for name in names.split() for op in defined_in(name)}, key=repr)
        for heading, names in SECTIONS.items()
    }


def generated() -> str:
    parts = [f"## {heading}\n\n{table(ops)}" for heading, ops in ops_by_section().items()]
    names = defaultdict(list)
    for name, call in CINN_RENAMED.items():
        names[call].append(f"`{name}`")
    renamed = "; ".join(f"{', '.join(old)} → `{call}`" for call, old in names.items())
    return "\n\n".join(
        [
            *parts,
            "## Coming from CINN",
            "Attributes, defaults and broadcasting follow NumPy: trailing axes align, and binary "
            "ops have no `axis`. The backward forms of `conv` are `grad`. "
            f"{len(CINN_SAME.split())} of CINN's builder ops keep their names. The rest are:",
            f"{renamed}.",
        ]
    )


def page() -> str:
    written = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return f"{written}{MARKER}\n\n{generated()}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
