"""Where the loops of a listing are."""

from functools import lru_cache
from itertools import pairwise

from opgauge.compiler.tracer.bytecode.decoding import Instruction, Listing


def _goes_on(instruction: Instruction) -> bool:
    raises = any(name == "unsupported" and "RAISE" in arg for name, arg in instruction.steps)
    return not raises and not any(step.name in ("jump", "return") for step in instruction.steps)


@lru_cache(maxsize=256)
def loops_of(listing: Listing) -> dict[int, range]:
    """The instructions of each loop, by its first. Exception handlers are left out."""
    reached, returns = {0}, []
    for index, each in enumerate(listing.instructions):
        if index in reached:
            reached |= {index + 1} if _goes_on(each) else set()
            if each.target is not None and each.target > index:
                reached.add(each.target)
            elif each.target is not None:
                returns.append((index, each.target))
    loops = {}
    for head in sorted({target for _, target in returns}):
        end = head + 1
        # A `while` may have two heads, one for `continue`. The first takes in the second's loop.
        while later := [i + 1 for i, target in returns if head <= target < end <= i]:
            end = max(later)
        loops[head] = range(head, end)
    return loops


def stored_in(listing: Listing, span: range) -> list[int]:
    """The slot of each assignment."""
    steps = (step for index in span for step in listing.instructions[index].steps)
    return [slot for name, slot in steps if name in ("store", "delete", "take")]


def constant_slots(listing: Listing) -> set[int]:
    """Local variables that are assigned in one place, and a literal there."""
    steps = [step for each in listing.instructions for step in each.steps]
    stores = stored_in(listing, range(len(listing.instructions)))
    pairs = pairwise(steps)
    found = {b.arg for a, b in pairs if (a.name, b.name) == ("constant", "store")}
    return {n for n in found if stores.count(n) == 1 and n >= listing.code.co_argcount}
