"""A user's op that writes to its operands, as a functional graph holds it."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch._higher_order_ops.auto_functionalize import auto_functionalized, auto_functionalized_v2
from torch._inductor import config
from torch._ops import HigherOrderOperator, OpOverload

from opgauge.compiler.ops import OPS
from opgauge.errors import UnsupportedError
from opgauge.harness.outside.torch.ops import TorchOp, name_of

SUFFIX = ".functionalized"
WRAPPERS = (auto_functionalized, auto_functionalized_v2)


class Functionalized(TorchOp):
    """It works on copies, and gives them after its own results."""

    def __init__(self, overload: OpOverload) -> None:
        super().__init__(overload)
        self.name, self.writes = self.name + SUFFIX, False
        self.copied = [slot.name for slot in self.slots if slot.is_written]
        if any(slot.is_written and slot.is_list for slot in self.slots):
            raise UnsupportedError(f"{overload} writes to a list of tensors")

    @property
    def target(self) -> HigherOrderOperator:
        """The one that Inductor is set to give its passes."""
        return WRAPPERS[config.enable_auto_functionalized_v2]

    def call(
        self, operands: Sequence[Any], attrs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = self.named(operands, attrs)
        kwargs = {x.name: x.for_torch(given.get(x.name, x.default)) for x in self.arguments}
        if self.target is auto_functionalized_v2:
            bases = {name: x for name in self.copied if (x := kwargs.pop(name)) is not None}
            for name in self.copied:
                kwargs[f"_{name}_base_index"] = [*bases].index(name) if name in bases else None
            kwargs["_all_bases"] = [*bases.values()]
        return (self.overload,), kwargs

    def unwrapped(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The op's own arguments, from those of either wrapper."""
        given = dict(kwargs)
        if (bases := given.pop("_all_bases", None)) is not None:
            places = {name: given.pop(f"_{name}_base_index") for name in self.copied}
            given |= {name: None if at is None else bases[at] for name, at in places.items()}
            is_plain = [at for at in places.values() if at is not None] == [*range(len(bases))]
            if not is_plain or given.keys() - {x.name for x in self.arguments}:
                raise UnsupportedError(f"{self.overload} writes to a view")
        return given


def functionalized(overload: OpOverload) -> Functionalized:
    op = OPS.get(name := name_of(overload) + SUFFIX)
    if not isinstance(op, Functionalized) or op.overload is not overload:
        op = OPS[name] = Functionalized(overload)
    return op
