"""Reading what checks recorded. Anyone's check may record anything, so odd values are left out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

Check = Mapping[str, Any]


def name_list(check: Check, key: str) -> list[str]:
    found = check.get(key)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def count(check: object, key: str) -> int:
    found = check.get(key) if isinstance(check, dict) else None
    return found if isinstance(found, int) else 0


def number(check: Check, key: str) -> float | None:
    found = check.get(key)
    # Through text, an integer too large for a float becomes infinity.
    return float(str(found)) if type(found) in (int, float) or found == "inf" else None


def before_and_after(check: Check, key: str) -> tuple[int, int] | None:
    match check.get(key):
        case [int(before), int(after)]:
            return before, after
    return None


def mapping(check: Check, key: str) -> Mapping[str, Any]:
    found = check.get(key)
    return found if isinstance(found, dict) else {}


def removed_and_added(found: Iterable[Check]) -> list[list[str]]:
    """The ops that went and those that came. One check's do not cancel another's."""
    removed: Counter[str] = Counter()
    added: Counter[str] = Counter()
    for by_op in (mapping(check, "by_op") for check in found):
        for op in by_op:
            if gone := count(by_op, op):
                (removed if gone > 0 else added)[op] += abs(gone)
    return [[f"{n} {op}" for op, n in ops.most_common()] for ops in (removed, added)]
