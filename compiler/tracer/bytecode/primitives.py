"""Instructions that `operator` lacks, as functions, so that each can be traced or run as a call."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any


def build_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def build_list(*items: Any) -> list[Any]:
    return list(items)


def build_set(*items: Any) -> set[Any]:
    return set(items)


def build_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2]))


def build_keyed_dict(keys: Iterable[Any], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values))


def build_string(*parts: str) -> str:
    return "".join(parts)


def format_converted(convert: Callable[[Any], str] | None, value: Any, spec: str = "") -> str:
    return format(value if convert is None else convert(value), spec)


def get_slice(container: Any, start: Any, stop: Any) -> Any:
    return container[start:stop]


def set_slice(value: Any, container: Any, start: Any, stop: Any) -> None:
    container[start:stop] = value


def super_attribute(name: str, make: Callable[..., Any], kind: type, instance: Any) -> Any:
    return getattr(make(kind, instance), name)


def lacks(container: Any, item: Any) -> bool:
    return item not in container


def holds(comparison: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    return bool(comparison(left, right))


def update_dict(target: dict[Any, Any], other: Mapping[Any, Any]) -> None:
    target.update({**other})


def extend_list(target: list[Any], iterable: Iterable[Any]) -> None:
    target.extend([*iterable])


def unpack(before: int, after: int | None, iterable: Any) -> Any:
    """What an unpacking assignment pushes: its last target first. `after` follows a star."""
    return _unpacker(before, after)(iterable)


@cache
def _unpacker(before: int, after: int | None) -> Any:
    """Real unpacking, so that it consumes as many items and raises the same errors."""
    names = [f"x{i}" for i in range(before if after is None else before + 1 + after)]
    targets = ["*" * (i == before) + name for i, name in enumerate(names)]
    scope: dict[str, Any] = {}
    exec(f"def f(x):\n [{', '.join(targets)}] = x\n return [{', '.join(names[::-1])}]", scope)
    return scope["f"]


def context_method(name: str, manager: Any) -> Any:
    """`__enter__` or `__exit__`, looked up on the type as a `with` statement does."""
    for kind in type(manager).__mro__:
        if name in vars(kind):
            method = vars(kind)[name]
            bind = getattr(type(method), "__get__", None)
            return method if bind is None else bind(method, manager, type(manager))
    with manager:  # raises Python's own TypeError
        return None


def enter_context(manager: Any) -> tuple[Any, Any]:
    enter, leave = context_method("__enter__", manager), context_method("__exit__", manager)
    return leave, enter()
