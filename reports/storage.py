"""`results.json`. The format is described by `results.schema.json`, beside this file.

A later release may add fields without a new version, so readers pass over those they do not know.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opgauge.errors import OpgaugeError
from opgauge.reports.disk import MIB, read_bytes
from opgauge.reports.records import (
    Known,
    Point,
    Record,
    Results,
    Run,
    Shard,
    Stamp,
    State,
    in_order,
)

RESULTS = "results.json"
FORMAT = "opgauge-results"
VERSION = 1
SIZE_LIMIT = 1024 * MIB

_STATES = {state.value: state for state in State}
_ALWAYS_FAIL = {State.WRONG, State.ERROR, State.CRASH, State.TIMEOUT, State.INCONCLUSIVE}
_NUMBER = (int, float)
_RECORD: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "target", "state", "message", "traceback"), (str,)),
    **dict.fromkeys(("op", "dtype", "file"), (str,)),
    **dict.fromkeys(("failed", "once"), (bool,)),
    "seconds": _NUMBER,
    **dict.fromkeys(("known", "since"), (dict,)),
    "checks": (list,),
    "options": (list,),
}


def dump_results(results: Results) -> str:
    history = [{**point.stamp._asdict(), "scores": point.scores} for point in results.history]
    head = {
        "format": FORMAT,
        "version": VERSION,
        "seed": results.seed,
        "targets": [{"name": name, "description": text} for name, text in results.targets.items()],
        "runs": [asdict(run) for run in results.runs],
        **({"shard": results.shard._asdict()} if results.shard else {}),
        "problems": results.problems,
        **({"suspicions": results.suspicions} if results.suspicions else {}),
        **({"history": history} if history else {}),
    }
    encode = json.JSONEncoder(check_circular=False).encode
    # A line for each record keeps the file quick to write, and easy to grep and diff.
    lines = ",\n".join(encode(record_to_data(record)) for record in results.records)
    return f'{json.dumps(head, indent=1)[:-2]},\n "records": [\n{lines}\n]}}\n'


def record_to_data(record: Record) -> dict[str, Any]:
    data: dict[str, Any] = {name: value for name, value in zip(Record._fields, record) if value}
    if record.known:
        state, reason, others = record.known
        data["known"] = {"state": state, "reason": reason, **({"others": others} if others else {})}
    if record.since:
        data["since"] = record.since._asdict()
    return {"id": record.id, "target": record.target, **data}


def read_results(path: Path) -> Results:
    try:
        data = json.loads(read_bytes(path, SIZE_LIMIT), parse_constant=str)
    except RecursionError:
        raise OpgaugeError(f"{path} is not JSON that can be read: it nests too deeply") from None
    except ValueError as error:
        raise OpgaugeError(f"{path} is cut short, or is not JSON: {error}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise OpgaugeError(f'{path} is not an opgauge results file: it lacks "format": "{FORMAT}"')
    try:
        if _get(data, "version", int) > VERSION:
            raise OpgaugeError(
                f"{path} has format version {data['version']}, which is newer than this release "
                f"reads ({VERSION}); upgrade opgauge"
            )
        return _results(data)
    except ValueError as error:
        raise OpgaugeError(f"{path} is damaged: {error}") from None


def record_from_data(data: Any) -> Record:
    for name in ("id", "target"):
        _get(data, name, str)
    # `_get` says what is wrong, but is too slow to call for each field of each record.
    fields = {
        name: value if type(value) in _RECORD[name] else _get(data, name, *_RECORD[name])
        for name, value in data.items()
        if name in _RECORD
    }
    fields["state"] = _state(data)
    if fields["state"] in _ALWAYS_FAIL:
        fields["failed"] = True
    if "seconds" in fields:
        fields["seconds"] = _seconds(data)
    if "known" in fields:
        fields["known"] = _known(data["known"])
    if "options" in fields:
        _strings(data, "options", list)
    if "since" in fields:
        fields["since"] = _stamp(data["since"])
    for check in fields.get("checks", ()):
        _get(check, "kind", str)
    return Record(**fields)


def _results(data: dict[str, Any]) -> Results:
    if data["version"] < 1:
        raise ValueError(f"there is no format version {data['version']}")
    targets = {
        _get(target, "name", str): _get(target, "description", str)
        for target in _get(data, "targets", list)
    }
    records: dict[tuple[str, str], Record] = {}
    for number, item in enumerate(_get(data, "records", list), 1):
        try:
            record = record_from_data(item)
            if record.target not in targets:
                raise ValueError(f"its target {record.target!r} is not among 'targets'")
            if records.setdefault(record.key, record) is not record:
                raise ValueError(f"it repeats {record.id!r} on {record.target!r}")
        except ValueError as error:
            raise ValueError(f"in record {number}, {error}") from None
    return Results(
        in_order(records.values()),
        targets,
        _get(data, "seed", int),
        [_run(run) for run in _get(data, "runs", list)],
        _shard(data["shard"]) if "shard" in data else None,
        _strings(data, "problems", list),
        _shares(data, "suspicions") if "suspicions" in data else {},
        [_point(point) for point in _get(data, "history", list)] if "history" in data else (),
    )


def _run(data: Any) -> Run:
    when = _get(data, "started", str), _seconds(data)
    return Run(*when, _strings(data, "versions", dict), _strings(data, "hardware", list))


def _known(data: Any) -> Known:
    others = _strings(data, "others", list) if "others" in data else ()
    return Known(_state(data), _get(data, "reason", str), tuple(map(State, others)))


def _stamp(data: Any) -> Stamp:
    return Stamp(_get(data, "number", int), _get(data, "started", str), _get(data, "commit", str))


def _shares(data: Any, name: str) -> dict[str, tuple[int, int]]:
    found = {}
    for key, pair in _get(data, name, dict).items():
        match pair:
            case [int(some), int(total)] if 0 <= some <= total:
                found[key] = some, total
            case _:
                raise ValueError(f"in {name!r}, {pair!r:.60} is not a count out of a total")
    return found


def _point(data: Any) -> Point:
    scores = _shares(data, "scores")
    return Point(_stamp(data), scores)


def _shard(data: Any) -> Shard:
    shard = Shard(*map(_get, [data] * 3, Shard._fields, (int, int, str)))
    if not 1 <= shard.number <= shard.total:
        raise ValueError(f"there is no shard {shard}")
    return shard


def _seconds(data: Any) -> float:
    seconds: float = _get(data, "seconds", *_NUMBER)
    if not abs(seconds) < 1e300:
        raise ValueError("'seconds' must be a finite number")
    return seconds


def _state(data: Any) -> State:
    if (name := _get(data, "state", str)) not in _STATES:
        raise ValueError(f"{name!r} is not a state")
    return _STATES[name]


def _strings(data: Any, name: str, kind: type) -> Any:
    found = _get(data, name, kind)
    if not all(isinstance(item, str) for item in (found.values() if kind is dict else found)):
        raise ValueError(f"{name!r} must hold only strings")
    return found


def _get(data: Any, name: str, *kinds: type) -> Any:
    if not isinstance(data, dict) or name not in data:
        raise ValueError(f"{name!r} is missing")
    if type(data[name]) not in kinds:
        raise ValueError(f"{name!r} must be of type {kinds[-1].__name__}, not {data[name]!r:.60}")
    return data[name]
