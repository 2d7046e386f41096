"""The ops that neighbours may insert."""

import re
from functools import cache

import torch
from torch._decomp import decomposition_table

from opgauge.harness.outside.torch.ops import is_traced, op_of

# These give numbers that no rule fixes, take only what another op made, or may run for hours.
_UNFIT = re.compile(
    r"empty|backward|^(fft|linalg|special|sym|lu)_|unsafe|unpool|resize|polygamma|_copy$|^_"
)


@cache
def vocabulary() -> list[str]:
    """The pure ops that programs are made of: the core and pointwise ones, and all with a
    decomposition."""
    names = (x for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::"))
    found = []
    for stem, _, name in (x.removeprefix("aten::").partition(".") for x in sorted(names)):
        if stem.endswith("_") or "foreach" in stem:
            continue
        overload = getattr(getattr(torch.ops.aten, stem), name or "default")
        tags, schema = overload.tags, overload._schema
        usual = torch.Tag.pointwise in tags or overload in decomposition_table
        if _UNFIT.search(stem):
            usual = stem in ("_softmax", "_log_softmax", "_to_copy", "index_copy")
        elif torch.Tag.core in tags:
            usual = True
        gives = schema.returns and all("Tensor" in str(x.type) for x in schema.returns)
        sure = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape}.isdisjoint(tags)
        if usual and gives and sure and not schema.is_mutable and is_traced(overload):
            found.append(op_of(overload).name)
    return found
