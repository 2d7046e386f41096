"""The arguments of an op, from its schema: which are tensors, and kinds for the rest."""

import re
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from opgauge.compiler.ir.types import as_dtype
from opgauge.compiler.ops import candidates
from opgauge.compiler.ops.attrs import REQUIRED, Kind
from opgauge.compiler.ops.candidates import Dice, Draw, Shapes
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.outside.torch.tensors import numpy_dtype, torch_dtype

# A schema says only `str`. Any other words come from the program and from the pass's code.
WORDS = {
    "approximate": ("none", "tanh"),
    "memory_format": ("contiguous_format", "preserve_format", "channels_last"),
    "reduce": ("sum", "prod", "mean", "amax", "amin", "add", "multiply"),
    "rounding_mode": ("trunc", "floor"),
    "side": ("left", "right"),
}
# These stay as they were written: on the CPU, each has one value.
FIXED = ("device", "layout", "pin_memory", "generator", "non_blocking")
_NAMED = ("Device", "Layout", "MemoryFormat")


class Argument(NamedTuple):
    """`element` is the type without `Optional` and `List`."""

    name: str
    element: str
    is_list: bool
    is_optional: bool
    length: int | None
    default: Any
    is_keyword: bool
    is_written: bool

    @classmethod
    def of(cls, argument: torch.Argument) -> "Argument":
        *wrappers, element = str(argument.real_type).rstrip("]").split("[")
        return cls(
            argument.name,
            element.removeprefix("Sym").replace("Int", "int"),
            "List" in wrappers,
            wrappers[:1] == ["Optional"],
            argument.N,
            argument.default_value if argument.has_default_value() else REQUIRED,
            argument.kwarg_only,
            bool(argument.alias_info and argument.alias_info.is_write),
        )

    @property
    def is_tensor(self) -> bool:
        return self.element == "Tensor"

    def for_torch(self, value: Any) -> Any:
        if isinstance(value, np.dtype):
            return torch_dtype(value)
        if isinstance(value, str) and self.element in _NAMED:
            return torch.device(value) if self.element == "Device" else getattr(torch, value)
        return list(value) if isinstance(value, tuple) else value


def as_attribute(value: Any) -> Any:
    """The value of an argument, in a form that graph text has. Every device becomes the CPU."""
    if isinstance(value, list | tuple):
        return tuple(map(as_attribute, value))
    if isinstance(value, torch.dtype):
        return numpy_dtype(value)
    if isinstance(value, torch.device):
        return "cpu"
    if isinstance(value, torch.layout | torch.memory_format):
        return str(value).removeprefix("torch.")
    if value is None or isinstance(value, int | float | complex | str):
        return value
    raise UnsupportedError(f"an argument is a {type(value).__name__}")


def kind_of(op: str, argument: Argument) -> Kind:
    """Equal arguments get the same kind, which is how ops are found to be alike."""
    name, element, is_list = argument.name, argument.element, argument.is_list
    role: tuple[str, Draw] = "choice", candidates.like
    if element == "int" and re.fullmatch(r"(start_|end_)?(dim|axis)(s|ension|\d)?", name):
        role = ("axis list", candidates.axes) if is_list else ("axis", candidates.axis)
        role = ("permutation", candidates.permutation) if "permute" in op else role
    elif element == "int" and is_list and name in ("size", "shape", "normalized_shape"):
        role = "shape", candidates.shape
    elif element == "int":
        role = ("integers", candidates.integers) if is_list else ("integer", candidates.integer)
    elif element in ("float", "number") and not is_list:
        role = "number", candidates.number
    elif element == "ScalarType":
        role = "dtype", candidates.like
    default = tuple(argument.default) if isinstance(argument.default, list) else argument.default
    return _kind(argument._replace(default=default, is_keyword=False), *role)


@cache
def _kind(argument: Argument, name: str, draw: Draw) -> Kind:
    return Kind(name, partial(_normal, argument), draw=partial(_drawn, argument, draw))


def _normal(argument: Argument, value: Any, rank: int) -> Any:
    if value is None and argument.is_optional:
        return None
    if argument.is_list:
        items = value if isinstance(value, list | tuple) else (value,) * (argument.length or 1)
        return tuple(_element(argument.element, item) for item in items)
    return _element(argument.element, value)


def _element(element: str, value: Any) -> Any:
    if element == "ScalarType":
        return as_dtype(value)
    if isinstance(value, str) == (element in ("str", *_NAMED)):
        if element == "float" and isinstance(value, int | float):
            return float(value)
        if element == "bool" and value in (0, 1):
            return bool(value)
        if isinstance(value, str | int) or (
            element == "number" and type(value) in (float, complex)
        ):
            return value
    raise OpgaugeError(f"expected a {element}, not {value!r}")


def _drawn(argument: Argument, draw: Draw, dice: Dice, old: Any, shapes: Shapes) -> Any:
    if argument.is_optional and old is not None and dice.chance(0.15):
        return None
    if argument.name in WORDS:
        return dice.deal(WORDS[argument.name])
    if argument.element == "bool" and not argument.is_list:
        return dice.chance(0.5) if old is None and argument.default is not False else not old
    if old is None and argument.default is not REQUIRED:
        old = argument.default
    if argument.length and not old and draw is candidates.integers:
        old = (dice.randint(1, 3),) * argument.length
    if draw is candidates.axes and dice.chance(0.1):
        return ()  # all the axes to some ops, and none to others
    return draw(dice, old, shapes)
