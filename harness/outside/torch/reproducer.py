"""A failure of a PyTorch pass as a script that needs only PyTorch."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload, OpOverloadPacket, _OpNamespace

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import NAMES, as_parts, is_complex, is_float
from opgauge.harness.outside.bridge import Evidence, ForeignPass
from opgauge.harness.outside.script import Closeness
from opgauge.harness.outside.standalone import definitions, spelling
from opgauge.harness.outside.torch import calling, tensors
from opgauge.harness.outside.torch.running import Eager, Order

SCRIPT = '''\
"""Runs a program before and after {names}, on PyTorch {version}."""

import sys
from math import inf, nan
from pathlib import Path

import torch
from torch import device
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx

aten, prims = torch.ops.aten, torch.ops.prims
{constants}

{program}


def inputs():
    return [{inputs}]


{definitions}

torch.set_grad_enabled(False)
module = make_fx(program, tracing_mode="{mode}", _allow_non_fake_inputs=True)(*{traced})
values = [node.meta.get("val") for node in module.graph.nodes]
with V.set_fake_mode(torch._guards.detect_fake_mode(values)):
{calls}
module.recompile()
print(module.code)
for _ in range(2):
    old, new = inputs(), inputs()
    torch.manual_seed(0)
    expected = [*program(*old), *old]
    torch.manual_seed(0)
    actual = [*module(*new), *new]
    torch.testing.assert_close(actual, expected, rtol={rtol:.1e}, atol=0, equal_nan=True)
{more}print("The results agree.", file=sys.stderr)
'''
ALIASES = """\
for side in (actual, expected):
    side += module(*inputs()) if side is actual else program(*inputs())
    side[:] = [[x.untyped_storage() is y.untyped_storage() for y in side] for x in side]
assert all(a <= b for xs, ys in zip(actual, expected) for a, b in zip(xs, ys)), "shared memory"
"""
SIGNS = """\
for side in (actual, expected):
    side[:] = [torch.stack([x.real, x.imag]) if x.is_complex() else x for x in side]
assert all((x.signbit() == y.signbit())[x == 0].all() for x, y in zip(actual, expected))
"""
SHIPPED = ("aten", "prims", "higher_order", "inductor", "quantized", "mkldnn", "onednn", "mkl")
TAKEN = ("program", "inputs", "module", "values")  # by the script
# With more elements than this, the tensors go in a file beside the script.
MAX_WRITTEN = 400


@spelling.register
def _op_path(item: OpOverload | OpOverloadPacket | _OpNamespace) -> str:
    return item.__name__ if isinstance(item, _OpNamespace) else f"torch.ops.{item}"


def write_reproducer(evidence: Evidence, original: Eager, folder: Path) -> Path | None:
    """The script exits with an error for as long as the fault is there."""
    passes, _, feeds, expected, actual = evidence
    named: dict[str, Any] = {}
    calls = []
    for number, item in enumerate([*(passes[0].dialect if passes else ()), *passes], 1):
        assert isinstance(item, ForeignPass) and isinstance(item.function, partial)
        how, (function,) = item.function.func, item.function.args
        name = getattr(function, "__name__", "")
        name = name if name.isidentifier() and name not in (*named, *TAKEN) else f"pass_{number}"
        owner = getattr(function, "__self__", None)
        if isinstance(function, Mapping):
            name = _table(_used(function, original), named)
        elif owner is not None:
            named[f"pass_{number}"], name = owner, f"pass_{number}.{function.__name__}"
        else:
            named[name] = function
        named[how.__name__] = how
        calls.append(f"    module = {how.__name__}({name}, module)")
    model, data = original.model, _Data()
    used = re.findall(r"torch\.ops\.(\w+)\.(\w+)", model.source + definitions(named))
    own = {f"{library}::{op}" for library, op in used if library not in SHIPPED}
    if not own <= {*OPDEFS}:  # it came from C++ or from a `Library`, and cannot be copied
        return None
    defined = definitions({OPDEFS[x]._init_fn.__name__: OPDEFS[x] for x in sorted(own)} | named)
    if "# fill in" in defined:
        return None
    held = {x.target: model.held(x.target) for x in model.graph.find_nodes(op="get_attr")}
    constants = [
        f"{key.upper()} = {data.source(tensors.to_array(x), tensors.order_of(x))}"
        for key, x in held.items()
    ]
    program = re.sub(r"self\.(\w+)", lambda found: found[1].upper(), model.source)
    program = re.sub(r"def forward\(self(, )?", "def program(", program).replace(
        "torch.ops.aten", "aten"
    )
    closeness = Closeness.of(evidence)
    has_other_bits = any(a.tobytes() != b.tobytes() for a, b in zip(expected, actual or ()))
    fakes = calling.fakes_of(model) if model.sizes else []
    hints = ([n if isinstance(n, int) else n.node.hint for n in x.shape] for x in fakes)
    others = ", ".join(f"torch.empty({n}, dtype={x.dtype})" for n, x in zip(hints, fakes))
    text = SCRIPT.format(
        names=" and ".join(re.sub(r"\W+", " ", item.name).strip() for item in passes),
        version=torch.__version__,
        constants="".join(f"{line}\n" for line in constants),
        program=program,
        inputs="\n"
        + indent("".join(f"{data.source(*x)},\n" for x in zip(feeds, original.orders)), " " * 8)
        + "    ",
        definitions=defined.strip(),
        mode="symbolic" if fakes else "fake",
        traced=f"[{others}]" if fakes else "inputs()",
        calls="\n".join(calls) or "    pass",
        rtol=closeness.rtol,
        more=(SIGNS if has_other_bits else ALIASES) * closeness.signs,
    )
    if data.saved:
        torch.save(data.saved, folder / "tensors.pt")
    (script := folder / "reproduce.py").write_text(text, "utf-8")
    return script


class _Data:
    def __init__(self) -> None:
        self.saved: list[torch.Tensor] = []

    def source(self, array: Array, order: Order) -> str:
        if order is not None:
            return (
                f"{self.source(array.transpose(order), None)}.permute({np.argsort(order).tolist()})"
            )
        if is_complex(array.dtype):  # its text would lose NaN, infinities and the signs of zeros
            return f"torch.view_as_complex({self.source(as_parts(array), None)})"
        dtype = f"dtype=torch.{NAMES[array.dtype]}"
        if array.size > MAX_WRITTEN:
            self.saved.append(tensors.to_tensor(array))
            return f'torch.load(Path(__file__).with_name("tensors.pt"))[{len(self.saved) - 1}]'
        if not array.size:
            return f"torch.empty({list(array.shape)}, {dtype})"
        wide = array.astype(np.float32) if array.itemsize < 4 and is_float(array.dtype) else array
        items = str(wide.astype(str).tolist()).replace("'", "")
        return f"torch.tensor({items}, {dtype})"


def _used(table: calling.Table, original: Eager) -> calling.Table:
    """The entries that this program needs."""
    used: dict[OpOverload, Callable[..., Any]] = {}

    def noting(op: OpOverload) -> Callable[..., Any]:
        return lambda *args, **kwargs: used.setdefault(op, table[op])(*args, **kwargs)

    with suppress(Exception), tensors.quietly():  # that may be the fault
        calling.decomposed({op: noting(op) for op in table}, original.model.copy())
    return used


def _table(table: calling.Table, named: dict[str, Any]) -> str:
    def entries() -> Iterator[str]:
        inductor = sys.modules.get("torch._inductor.decomposition")
        for op, function in table.items():
            if decomposition_table.get(op) is function:
                yield f"torch.ops.{op}: torch._decomp.decomposition_table[torch.ops.{op}]"
            elif inductor and inductor.decompositions.get(op) is function:
                named["inductor"] = inductor
                yield f"torch.ops.{op}: inductor.decompositions[torch.ops.{op}]"
            else:
                named[name := f"decompose_{len(named)}"] = function
                yield f"torch.ops.{op}: {name}"

    return f"{{{', '.join(entries())}}}"
