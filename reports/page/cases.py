"""The data behind the page's list of cases."""

from collections.abc import Iterator

from opgauge.reports import checks
from opgauge.reports.checks import Check
from opgauge.reports.query import Labels, Outcome
from opgauge.reports.records import Record, Results, State, visible
from opgauge.reports.selectors import rerun_command
from opgauge.reports.tables import Tables

# A style, which tells the script how to show it, then a label and a text.
Block = tuple[str, str, str]

_DEEPEST = 32
_NOT_FACTS = {"kind", "op", "dtype", "before", "after", "reproducer", "unreached"}


def case_data(tables: Tables) -> dict[str, object]:
    """A case is its id and a cell for each target.

    A cell is an outcome, labels and some blocks. Most repeat, so it holds only their positions.
    """
    names = dict.fromkeys([*tables.targets, *(row.outcome.target for row in tables.gone)])
    columns = {name: column for column, name in enumerate(names, 1)}
    outcomes: dict[Outcome, int] = {}
    labels: dict[Labels, int] = {}
    blocks: dict[Block, int] = {}
    cases: dict[str, list[object]] = {}

    def positions(found: Iterator[Block]) -> list[int]:
        return [blocks.setdefault(block, len(blocks)) for block in found]

    last, measured = None, []
    for record, label, outcome in (*tables.all.rows, *tables.gone):
        cell = [outcomes.setdefault(outcome, len(outcomes)), labels.setdefault(label, len(labels))]
        if outcome.state != "vanished":
            passed = record.state is State.PASS
            if last != (last := (record.checks, passed)):  # a case's targets often say the same
                measured = positions(b for check in record.checks for b in _measured(check, passed))
            if outcome.tone != "good" or record.message:
                cell += positions(_outcome(record, tables.results))
            cell += measured
        if record.id not in cases:
            cases[record.id] = [visible(record.id), *[0] * len(columns)]
        cases[record.id][columns[outcome.target]] = cell
    return {
        "targets": list(columns),
        "outcomes": [Outcome._fields, *outcomes],
        "labels": [Labels._fields, *labels],
        "blocks": [[s, visible(label), visible(text, lines=True)] for s, label, text in blocks],
        "cases": list(cases.values()),
    }


def _outcome(record: Record, results: Results) -> Iterator[Block]:
    if record.message:
        yield "message", "Message", record.message
    if record.since and record.ran:
        yield "status", "Failing since", str(record.since)
    if record.known:
        yield "status", f"Known to be {' or '.join(record.known.states)}", record.known.reason
    if record.traceback:
        yield "text", "Traceback", record.traceback
    if record.failed or (record.ran and record.state is not State.PASS):
        yield "command", "Rerun", rerun_command(record, results.seed)


def _measured(check: Check, passed: bool) -> Iterator[Block]:
    before, after, reproducer = (check.get(key) for key in ("before", "after", "reproducer"))
    if isinstance(before, str) and isinstance(after, str) and after not in ("", before):
        yield from (("before", "Before", before), ("after", "After", after))
    elif isinstance(program := before or after, str):
        yield "program", "Program", program
    if isinstance(reproducer, str):
        yield "reproducer", "Reproducer", reproducer
    if unreached := checks.name_list(check, "unreached"):
        yield "text", "Lines of the pass that no neighbour reached", "\n".join(unreached)
    yield from (("fact", label, text) for label, text in _facts(check, passed) if text)


def _facts(check: Check, passed: bool) -> Iterator[tuple[str, str]]:
    for key, value in check.items():
        if key in _NOT_FACTS or value in (None, [], {}):
            continue
        label = key.replace("_", " ").capitalize()
        if key == "bound_used":  # of the elements that were right, so it would flatter a failure
            yield "Error bound used", f"{checks.number(check, key) or 0:.1%}" * passed
        elif key in ("ops", "kernels") and (pair := checks.before_and_after(check, key)):
            yield label, f"{pair[0]} → {pair[1]}"
        elif key == "by_op":
            removed, added = map(", ".join, checks.removed_and_added([check]))
            yield from (("Ops removed", removed), ("Ops added", added))
        elif key == "notes":
            yield label, "\n".join(checks.name_list(check, key))
        else:
            yield label, _phrase(value)


def _phrase(value: object, depth: int = 0) -> str:
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, dict):
        nested = any(isinstance(item, dict) for item in value.values())
        return ("\n" if nested else ", ").join(
            f"{k}{':' * nested} {_phrase(v, depth + 1)}" for k, v in value.items()
        )
    if isinstance(value, list):
        return ", ".join(_phrase(item, depth + 1) for item in value)
    return "yes" if value is True else str(value)
