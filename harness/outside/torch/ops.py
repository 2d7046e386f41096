"""PyTorch's ops as ours. Types come from fake tensors, and values from the eager kernels."""

import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch._decomp import decomposition_table
from torch._ops import OperatorBase, OpOverload
from torch.utils._pytree import tree_leaves

from opgauge.compiler.ir import Node, Operand, Scalar, TensorType, Value
from opgauge.compiler.ir.types import is_inexact
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.attrs import REQUIRED, Attr
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.isolation.workers import Died, Raised
from opgauge.harness.outside.torch import tensors
from opgauge.harness.outside.torch.bounds import through_prims
from opgauge.harness.outside.torch.schemas import FIXED, Argument, as_attribute, kind_of

Kinds: TypeAlias = Sequence[TensorType | Scalar]
BUILT_IN = ("aten", "prims")
# The places among an op's tensors that hold None, and with several lists, how long each is.
ABSENT, LENGTHS = "absent", "lengths"
# A new call is tried on real tensors if they have no more elements than this in all.
MAX_TRIED, MAX_CACHED = 200_000, 4096
# The names by which the search knows what to draw for an operand.
_ROLES = {"index": "indices", "mask": "condition"}
# These take a Python number for a tensor, and have no tag that says so.
_ARITHMETIC = re.compile(r"aten::(subtract|multiply|(floor_|true_)?divide)_?")
_FILLS = re.compile(
    r"(new_)?(full|ones|zeros|empty)(_like)?|fill|scalar_tensor|eye|lift_fresh_copy"
)


class TorchOp(Op):
    """One overload. Its tensors are operands, and its other arguments attributes, as written.

    An op that writes to an operand gives what it wrote as a result, and changes nothing here.
    """

    library = "PyTorch"

    def __init__(self, overload: OpOverload) -> None:
        schema = overload._schema
        self.overload, self.name = overload, name_of(overload)
        self.arguments = [Argument.of(each) for each in schema.arguments]
        self.slots = [each for each in self.arguments if each.is_tensor]
        self.operands = tuple(_ROLES.get(each.name, each.name) for each in self.slots)
        self.variadic = any(each.is_list for each in self.slots)
        needed = [i for i, each in enumerate(self.slots, 1) if not each.is_optional]
        self.optional_operands = len(self.slots) - max(needed, default=0)
        # The search changes the type of an array that is made from nothing through its `shape`.
        self.keys = {x.name: x.name for x in self.arguments if not x.is_tensor}
        self.keys |= {"size": "shape"} if "size" in self.keys and not self.slots else {}
        self.keys |= {"self": "number"} if "self" in self.keys else {}
        self.all_attrs = [
            Attr(self.keys[x.name], kind_of(self.stem, x), x.default)
            for x in self.arguments
            if not x.is_tensor
        ]
        self.attrs = tuple(each for each in self.all_attrs if each.name not in FIXED)
        self.writes = schema.is_mutable and torch.Tag.inplace_view not in overload.tags
        self.elementwise = torch.Tag.pointwise in overload.tags and len(schema.returns) == 1
        self.elementwise |= bool(_ARITHMETIC.fullmatch(schema.name))
        self.is_view = overload.is_view and "dtype" not in self.keys
        if overload.is_view or (overload.namespace in BUILT_IN and _FILLS.fullmatch(self.stem)):
            self.numerics, self.elementwise = "exact", False
        if self.elementwise and all(each.default is not REQUIRED for each in self.attrs):
            self.family = {1: "torch unary", 2: "torch binary"}.get(len(self.slots))
        self._types: dict[Hashable, list[TensorType] | str] = {}

    @property
    def stem(self) -> str:
        return str(self.overload._opname)

    @property
    def target(self) -> OperatorBase:
        """What a node of it calls."""
        return self.overload

    def normal_attrs(self, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> dict[str, Any]:
        if "device" in self.keys and "self" not in self.operands:  # what a trace spells out
            attrs = {"dtype": None, "device": "cpu", "pin_memory": False, **attrs}
        elif not self.slots:
            attrs = {"dtype": None, **attrs}
        normal = {}
        for name, kind, default in self.all_attrs:
            if name in attrs:
                normal[name] = kind.normalise(attrs[name], 0)
            elif default is REQUIRED:
                raise OpgaugeError(f"the attribute {name!r} is missing")
        for key in attrs.keys() - {*normal, *FIXED, ABSENT, LENGTHS, "dtype"}:
            raise OpgaugeError(f"{self.signature} has no attribute {key!r}")
        return normal | {key: tuple(attrs[key]) for key in (ABSENT, LENGTHS) if attrs.get(key)}

    def check(
        self, operands: Sequence[Operand], attrs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[TensorType]]:
        normal = self.normal_attrs(operands, attrs)
        return normal, self.infer(*operands, **normal)

    def named(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """What a node gives for each argument, by the schema's names."""
        flat = list(operands)
        for position in attrs.get(ABSENT, ()):
            flat.insert(position, None)
        lengths = iter(attrs.get(LENGTHS) or [len(flat) - len(self.slots) + 1] * len(self.slots))
        given = {name: attrs[key] for name, key in self.keys.items() if key in attrs}
        for slot in self.slots:
            count = next(lengths, 0) if slot.is_list else 1
            items, flat = flat[:count], flat[count:]
            if items or slot.default is REQUIRED:
                given[slot.name] = items if slot.is_list else next(iter(items), None)
        if flat:
            raise OpgaugeError(f"too many operands for {self.signature}")
        return given

    def parts(self, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The operands and attributes. It is the inverse of `named`."""
        groups = [list(given[x.name]) if x.is_list else [given.get(x.name)] for x in self.slots]
        flat = [item for group in groups for item in group]
        while flat and flat[-1] is None and not self.variadic:
            flat.pop()
        attrs = {key: given[name] for name, key in self.keys.items() if name in given}
        attrs[ABSENT] = tuple(i for i, item in enumerate(flat) if item is None)
        lengths = tuple(len(group) for x, group in zip(self.slots, groups) if x.is_list)
        attrs[LENGTHS] = lengths if len(lengths) > 1 else ()
        return [item for item in flat if item is not None], attrs

    def call(
        self, operands: Sequence[Any], attrs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments and keywords, in the form that a trace has."""
        given = self.named(operands, attrs)
        args = [x for x in self.arguments if not x.is_keyword]
        while args and args[-1].name not in given:
            args.pop()
        keywords = (x for x in self.arguments if x.is_keyword and given.get(x.name) is not None)
        kwargs = {x.name: x.for_torch(given[x.name]) for x in keywords}
        kwargs |= {x.name: None for x in self.arguments if _must_be_none(x, given)}
        return tuple(x.for_torch(given.get(x.name, x.default)) for x in args), kwargs

    def results(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> list[torch.Tensor]:
        args, kwargs = self.call(operands, attrs)
        return self.results_in(self.target(*args, **kwargs), operands, attrs)

    def results_in(
        self, returned: Any, operands: Sequence[Any], attrs: Mapping[str, Any]
    ) -> list[torch.Tensor]:
        found = [returned] if isinstance(returned, torch.Tensor) else tree_leaves(returned)
        found += [x for x in self.written(operands, attrs) if not any(x is y for y in found)]
        return [x for x in found if x is not None]

    def written(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
        given = self.named(operands, attrs) if self.writes else {}
        found = (given.get(x.name) for x in self.slots if x.is_written and self.writes)
        return [
            x
            for each in found
            for x in (each if isinstance(each, list) else [each])
            if x is not None
        ]

    def infer(self, /, *operands: Any, **attrs: Any) -> list[TensorType]:
        return self.types(operands, attrs, trusted=False)

    def types(
        self, operands: Sequence[Operand], attrs: Mapping[str, Any], *, trusted: bool
    ) -> list[TensorType]:
        """Fake tensors take much that the kernels refuse, so a call that we made up is tried."""
        kinds = [x.type if isinstance(x, Value) else x for x in operands]
        key = *(x if isinstance(x, TensorType) else exact_key(x) for x in kinds), exact_key(attrs)
        found = self._types.get(key)
        if found is None or (trusted and isinstance(found, str)):
            if len(self._types) > MAX_CACHED:
                self._types.clear()
            found = self._fake_types(kinds, attrs)
            if not trusted and not isinstance(found, str):
                found = self._refusal(kinds, attrs, found) or found
            self._types[key] = found
        if isinstance(found, str):
            raise OpgaugeError(found)
        return found

    def _fake_types(self, kinds: Kinds, attrs: Mapping[str, Any]) -> list[TensorType] | str:
        if not all(type(x) in (TensorType, bool, int, float, complex) for x in kinds):
            return "an operand must be a tensor or a Python number"
        try:
            fakes = [tensors.fake(x) if isinstance(x, TensorType) else x for x in kinds]
            with tensors.quietly(), tensors.fake_mode():
                results = self.results(fakes, attrs)
            if not results or not all(isinstance(x, torch.Tensor) for x in results):
                return "it does not give tensors"
            return list(map(tensors.type_of, results))
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def refusal(self, node: Node) -> str:
        """Why the kernel does not take the node's operands, or nothing."""
        kinds = [x.type if isinstance(x, Value) else x for x in node.inputs]
        return self._refusal(kinds, node.attrs, [x.type for x in node.outputs])

    def _refusal(self, kinds: Kinds, attrs: Mapping[str, Any], types: list[TensorType]) -> str:
        typed = [x for x in kinds if isinstance(x, TensorType)]
        size = sum(x.size for x in (*typed, *types))
        if self.overload.namespace not in BUILT_IN or size > MAX_TRIED:
            return ""
        # Some kernels let these through, and no function that users call does.
        mixed = self.stem == "convolution" and len({x.dtype for x in typed}) > 1
        if mixed or (self.stem.endswith("_norm") and (attrs.get("eps") or 0) < 0):
            return "it breaks a rule of the op's public form"
        try:
            real = tensors.apart(_real_types, self.name, kinds, dict(attrs))
        except (Raised, Died) as error:
            return str(error)
        return "" if real in (None, types) else "fake and real tensors disagree on its type"

    def reference(self, /, *operands: Any, **attrs: Any) -> Any:
        given = [tensors.to_tensor(x) if hasattr(x, "dtype") else x for x in operands]
        try:
            with tensors.eagerly():
                results = list(map(tensors.to_array, self.results(given, attrs)))
        except (RuntimeError, ValueError) as error:  # the types fit, so it is the data
            raise IndexError(f"{self.name}: {error}") from None
        return results[0] if len(results) == 1 else results

    def decompose(self, /, *operands: Any, **attrs: Any) -> Sequence[Value] | None:
        op = twin(self) if self.writes else self
        return through_prims(op, operands, attrs, node_of, in_place=self.writes) if op else None

    def result(self, node: Node) -> Any:
        return node.output if len(node.outputs) == 1 else node.outputs


def _must_be_none(argument: Argument, given: Mapping[str, Any]) -> bool:
    required = argument.is_keyword and argument.default is REQUIRED
    return required and given.get(argument.name) is None


def _real_types(name: str, kinds: Kinds, attrs: dict[str, Any]) -> list[TensorType] | None:
    """Zeros suit indices, and ones divisors. It is None if the op asks more of its data."""
    op = lookup(name)
    assert isinstance(op, TorchOp)

    def operands(whole: int, beyond: int) -> list[Any]:
        """Each lies at the start of a longer buffer. Equal floats could hide a stray read."""
        sizes = (1 / n for n in itertools.count(1))

        def filled(kind: TensorType) -> torch.Tensor:
            buffer = tensors.blank(kind._replace(shape=(kind.size + 64,))).fill_(beyond)
            return (
                buffer[: kind.size]
                .view(kind.shape)
                .fill_(next(sizes) if is_inexact(kind.dtype) else whole)
            )

        return [filled(x) if isinstance(x, TensorType) else x for x in kinds]

    def attempt(whole: int) -> list[TensorType]:
        results = op.results(operands(whole, 0), attrs)
        if op.stem.startswith(("_", "native_")) and op.overload in decomposition_table and op.slots:
            # Its public form checks the sizes, and it trusts them.
            args, kwargs = op.call(operands(whole, 0), attrs)
            parts = tree_leaves(decomposition_table[op.overload](*args, **kwargs))
            again = op.results(operands(whole, 5), attrs)
            torch.testing.assert_close(again[0], results[0], equal_nan=True)
            assert parts[0] is NotImplemented or parts[0].shape == results[0].shape
        return list(map(tensors.type_of, results))

    try:
        return attempt(0)
    except torch.linalg.LinAlgError:
        return None
    except RuntimeError:
        return attempt(1)


def name_of(overload: OpOverload) -> str:
    """`aten.add.Tensor`, `aten.relu`, or for any other library, `torch.library.op`."""
    name = str(overload).removesuffix(".default")
    return name if overload.namespace in BUILT_IN else f"torch.{name}"


def op_of(overload: OpOverload) -> TorchOp:
    op = OPS.get(name := name_of(overload))
    if not isinstance(op, TorchOp) or op.overload is not overload:  # a library may define it anew
        op = OPS[name] = TorchOp(overload)
    return op


def lookup(name: str) -> Op | None:
    """Defines the op with this name, if PyTorch has it."""
    namespace, stem, overload, *_ = *name.removeprefix("torch.").split("."), "default", ""
    found = getattr(getattr(getattr(torch.ops, namespace, None), stem, None), overload, None)
    return op_of(found) if isinstance(found, OpOverload) else OPS.get(name)


def node_of(
    overload: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None = None
) -> Node:
    """The node for a call that PyTorch itself made, with values in the place of tensors."""
    op = op_of(overload)
    return named_node(op, {**dict(zip((x.name for x in op.arguments), args)), **kwargs}, name)


def named_node(op: TorchOp, given: Mapping[str, Any], name: str | None) -> Node:
    plain = {key: as_attribute(given[key]) for key in op.keys if key in given}
    operands, attrs = op.parts({**given, **plain})
    attrs = op.normal_attrs(operands, attrs)
    types = op.types(operands, attrs, trusted=True)
    names = [name] if len(types) == 1 else [name and f"{name}_{i}" for i in range(len(types))]
    return Node(op.name, operands, attrs, types, names)


def overloads(op: TorchOp, stem: str | None = None) -> list[TorchOp]:
    """Those of its name, or of another, that a trace can hold."""
    packet = getattr(getattr(torch.ops, op.overload.namespace), stem or op.stem, None)
    found = (getattr(packet, name) for name in (packet.overloads() if packet else ()))
    return [op_of(each) for each in found if is_traced(each)]


def twin(op: TorchOp) -> TorchOp | None:
    """The same op in place, or no longer in place."""
    others = overloads(op, op.stem[:-1] if op.stem.endswith("_") else f"{op.stem}_")
    wanted = [(x.name, x.element) for x in op.arguments]
    alike = (x for x in others if [(y.name, y.element) for y in x.arguments] == wanted)
    return next((x for x in alike if x.writes != op.writes), None)


def is_traced(overload: OpOverload) -> bool:
    """An op that is made of others for autograd's sake never reaches a trace."""
    name, arguments = overload.name(), overload._schema.arguments
    if not torch._C._dispatch_has_kernel(name) or any(each.is_out for each in arguments):
        return False
    return not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")


def is_torch(node: Node) -> bool:
    return isinstance(OPS[node.op], TorchOp)


def definition(name: str) -> TorchOp:
    if not isinstance(op := OPS[name], TorchOp):
        raise UnsupportedError(f"PyTorch has no op {name}")
    return op
