"""Merging results: the shards of a run, and runs of other targets or suites."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from opgauge.errors import OpgaugeError
from opgauge.reports.records import Record, Results, Shard, in_order


class Part(NamedTuple):
    name: str  # for messages
    results: Results


def merge(parts: Sequence[Part]) -> Results:
    """Refuses parts that would leave a case out, or count one twice."""
    _require_same(parts, "seed", lambda results: results.seed)
    whole = [part for part in parts if part.results.shard is None]
    # A CI matrix may shard each of its targets separately.
    groups = defaultdict(list)
    for part in parts:
        if part.results.shard:
            groups[tuple(part.results.targets)].append((part.results.shard, part))
    whole += [_join_shards(group) for group in groups.values()]
    if len(whole) == 1:
        return whole[0].results
    owners: dict[tuple[str, str], Part] = {}
    for part in whole:
        for record in part.results.records:
            if (owner := owners.setdefault(record.key, part)) is not part:
                raise OpgaugeError(
                    f"{record.id} on {record.target} is repeated, in {owner.name} and {part.name}; "
                    "to compare two runs, give one as --baseline"
                )
    merged = _union([part.results for part in whole])
    columns = {name: merged.targets[name] for part in parts for name in part.results.targets}
    return replace(merged, targets=columns)


def _join_shards(group: Sequence[tuple[Shard, Part]]) -> Part:
    first, leader = group[0]
    found: dict[int, Part] = {}
    for shard, part in sorted(group, key=lambda pair: pair[0].number):
        if shard.total != first.total:
            raise OpgaugeError(
                f"mismatched shards: {leader.name} is shard {first}, but {part.name} is {shard}"
            )
        if shard.collection != first.collection:
            raise OpgaugeError(
                f"mismatched shards: shard {shard} ({part.name}) collected other cases than shard "
                f"{first} ({leader.name}); give all shards the same code, paths and options"
            )
        if shard.number in found:
            raise OpgaugeError(
                f"shard {shard} is repeated, in {found[shard.number].name} and {part.name}"
            )
        found[shard.number] = part
    if count := first.total - len(found):
        missing = (f"{n}/{first.total}" for n in range(1, first.total + 1) if n not in found)
        names = ", ".join(islice(missing, 20)) + ", ..." * (count > 20)
        run = f"the run on {', '.join(leader.results.targets)} that {leader.name} belongs to"
        raise OpgaugeError(f"missing shard{'s' * (count > 1)} {names} of {run}")
    parts = list(found.values())
    _require_same(parts, "opgauge version", _release)
    shards = [part.results for part in parts]
    whole = _union(shards)
    problems = [*whole.problems, *confirmed([shard.suspicions for shard in shards])]
    return Part(f"the shards of {leader.name}", replace(whole, problems=problems))


def confirmed(suspicions: Sequence[Mapping[str, tuple[int, int]]]) -> list[str]:
    """The problems that the parts of a run show between them."""
    needed = {problem: total for part in suspicions for problem, (_, total) in part.items()}
    return [
        problem
        for problem, total in needed.items()
        if sum(part[problem][0] for part in suspicions if problem in part) == total
    ]


def _union(parts: Sequence[Results]) -> Results:
    # Every shard reports a module that could not be collected, so keys may repeat.
    records: dict[tuple[str, str], Record] = {r.key: r for part in parts for r in part.records}
    return replace(
        parts[0],
        records=in_order(records.values()),
        targets={name: text for part in parts for name, text in part.targets.items()},
        runs=[run for part in parts for run in part.runs],
        shard=None,
        problems=list(dict.fromkeys(problem for part in parts for problem in part.problems)),
        suspicions={},
    )


def _release(results: Results) -> str | None:
    return results.runs[0].versions.get("opgauge") if results.runs else None


def _require_same(parts: Sequence[Part], what: str, read: Callable[[Results], object]) -> None:
    def describe(part: Part) -> str:
        shard = f" (shard {part.results.shard})" if part.results.shard else ""
        return f"{part.name}{shard} has {what} {read(part.results)}"

    for part in parts:
        if read(part.results) != read(parts[0].results):
            raise OpgaugeError(f"mismatched results: {describe(parts[0])}, but {describe(part)}")
