"""A site's history. Each run takes it over from its baseline, so `results.json` carries it all."""

from collections import Counter
from dataclasses import replace

from opgauge.reports.records import Point, Record, Results, Stamp

LONGEST = 50  # runs, counting the present one
RUN_ONCE = "(run once)"


def stamp(results: Results) -> Stamp:
    number = results.history[-1].stamp.number + 1 if results.history else 1
    started = min((run.started for run in results.runs), default="")
    return Stamp(
        number, started, results.runs[0].versions.get("commit", "") if results.runs else ""
    )


def point(results: Results) -> Point:
    apart = len(results.targets) > 1
    tones = Counter((RUN_ONCE if r.once and apart else r.target, r.tone) for r in results.records)
    ran = dict.fromkeys([*results.targets, RUN_ONCE], 0)
    for (name, tone), count in tones.items():
        ran[name] += count * (tone != "idle")
    return Point(stamp(results), {name: (tones[name, "good"], n) for name, n in ran.items() if n})


def continued(results: Results, baseline: Results) -> Results:
    """`results` as the run after `baseline`: with its history, and with when each failure began."""
    results = replace(results, history=[*baseline.history, point(baseline)][1 - LONGEST :])
    then, now = stamp(baseline), stamp(results)
    began = {r.key: r.since or then for r in baseline.records if r.since or _is_broken(r)}

    def dated(record: Record) -> Record:
        # A case that was left out of one run has not recovered.
        since = None if record.ran else began.get(record.key)
        since = began.get(record.key, now) if _is_broken(record) else since
        return record if since == record.since else record._replace(since=since)

    return replace(results, records=[dated(record) for record in results.records])


def _is_broken(record: Record) -> bool:
    return record.tone in ("bad", "known")


def rate(passed: int, ran: int) -> str:
    """Rounded down, so that only a full score is 100%."""
    return f"{passed * 1000 // ran / 10:g}%" if ran else ""
