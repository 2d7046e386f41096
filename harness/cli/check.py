"""`opgauge check`: `check_pass` on a graph or model file, with no test written."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opgauge.errors import OpgaugeError
from opgauge.harness.cli import INTERRUPTED
from opgauge.harness.cli.loading import fitted, for_torch, load_passes, load_program, load_project
from opgauge.harness.cli.progress import Progress
from opgauge.harness.plugin.options import COUNT, NAMES, PATH, POSITIVE, names_in

if TYPE_CHECKING:
    from opgauge.compiler.passes import PassLike


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no FILE, another tool's pass is checked on the models that ship with opgauge."
    )
    add = parser.add_argument
    add("file", nargs="?", type=PATH, metavar="FILE", help="graph text, ONNX or .pt2")
    tested = parser.add_mutually_exclusive_group(required=True)
    tested.add_argument(
        "--pass",
        dest="passes",
        action="append",
        type=NAMES,
        metavar="PASS",
        help="a registered name, module:function or file.py:function; may be repeated",
    )
    tested.add_argument(
        "--command", metavar="WORDS", help="a program to run, such as 'TOOL {input} -o {output}'"
    )
    add("--format", choices=["onnx", "stablehlo", "torch"], help="of --pass or --command")
    add("--base", action="append", default=[], metavar="PASS", help="runs first")
    add("--allow", default="", metavar="A,B", help="freedoms to grant")
    add("--all-equal", action="store_true", help="allow no change in rounding")
    add("--strict", action="store_true", help="grant another tool's pass no freedom")
    add("--precision", metavar="DTYPE", help="any step may round to this, such as float16")
    add("--min-sqnr", type=POSITIVE, metavar="DB", help="for a quantiser: what each output keeps")
    add("--inputs", type=PATH, metavar="FILE.npz", help="data for some inputs or all, by name")
    add("--dims", metavar="NAME=SIZE,...", help="sizes that a model leaves open")
    add("--neighbours", type=COUNT, metavar="N", help="how many graphs to try (default: 200)")
    add("--minutes", type=POSITIVE, metavar="M", help="search on all cores for this long")
    add("--target", default="cpu", help="default: cpu")
    add("--seed", type=COUNT, default=0, help="varies all drawn data")
    add("--out", type=PATH, metavar="DIR", help="for reproducers")


def execute(args: argparse.Namespace) -> int:
    from opgauge.harness.context import Case, running
    from opgauge.harness.pass_sources import import_target
    from opgauge.reports.disk import require_writable

    args.file, args.out = (Path(word) if word else None for word in (args.file, args.out))
    if args.out:
        require_writable(args.out)
    load_project()
    import_target(args.target)
    with running(Case(target=args.target, seed=args.seed)):
        try:
            return _check(args)
        except AssertionError as error:
            print(error)
            return 1


def _passes(args: argparse.Namespace) -> tuple[list["PassLike"], list["PassLike"]]:
    """The passes under test, and those that run first."""
    base = load_passes(args.base)
    if args.command is not None:
        from opgauge.harness.outside.command import command_pass

        if args.format is None:
            raise OpgaugeError("say what the command reads, with --format onnx or stablehlo")
        command = command_pass(args.command, format=args.format, strict=args.strict)
        return [command], fitted(base, args.file)
    tested = load_passes(args.passes)
    if args.format == "torch" or (args.file and args.file.suffix == ".pt2" and not args.format):
        return for_torch(tested, strict=args.strict), for_torch(base)
    if args.format == "stablehlo":
        raise OpgaugeError("--format stablehlo is for --command; a function needs foreign_pass")
    tested = fitted(tested, args.file, strict=args.strict, onnx=args.format == "onnx")
    return tested, fitted(base, args.file, onnx=args.format == "onnx")


def _check(args: argparse.Namespace) -> int:
    from opgauge.compiler.ir import Graph
    from opgauge.harness.cli.check_for_long import search_for
    from opgauge.harness.engine.expected_effects import why_not
    from opgauge.harness.engine.surveys import Voice
    from opgauge.harness.pass_check import survey

    passes, base = _passes(args)
    if args.file is None:
        return _check_corpus(passes, base, args)
    program, inputs = load_program(args.file, args.inputs, args.dims)
    check = partial(
        survey,
        program,
        inputs,
        test_passes=passes,
        base_passes=base,
        allow=names_in(args.allow),
        all_equal=args.all_equal,
        precision=args.precision,
        min_sqnr=args.min_sqnr,
        reproducers=args.out or True,
    )
    step = partial(print, "...", file=sys.stderr, flush=True)
    voice = Voice(step, partial(print, flush=True), Progress())
    found = check(neighbours=args.neighbours, voice=voice)
    for note in found.notes:
        print(f"note: {note}")
    if found.faults:
        print(found.report(), flush=True)
    elif found.obstacle:
        found.require_checked()
    elif not found.fired:
        graph = program if isinstance(program, Graph) else found.run.before
        reason = why_not(graph, found.run) or ", so nothing was checked"
        print(f"{found.run.subject.label} did not fire{reason}")
        return 1
    if found.was_stopped:
        print(f"The search was stopped.\n{found.summary * (not found.faults)}".rstrip())
        return 1 if found.faults else INTERRUPTED
    if args.minutes and found.tally:
        return search_for(args.minutes, check, found, args.seed)
    if args.minutes:
        print("note: --minutes was not spent, as there are no neighbours to search")
    if not found.faults:
        old, new = (counts.total() for counts in found.run.counts)
        counts = f"; {old} ops became {new}" * bool(old or new)
        print(f"{found.run.subject.label}: no fault found{counts}.")
        print(found.summary, end="\n" * bool(found.summary))
    return int(bool(found.faults))


def _check_corpus(
    passes: list["PassLike"], base: list["PassLike"], args: argparse.Namespace
) -> int:
    from opgauge.compiler.passes import Pass
    from opgauge.harness.cli.check_corpus import check_corpus
    from opgauge.harness.outside.bridge import ForeignPass

    if len(passes) != 1 or not isinstance(tested := passes[0], Pass):
        raise OpgaugeError("give a FILE, or one ONNX pass as module:function, or --format torch")
    for name in ("all_equal", "minutes", "inputs", "dims", "min_sqnr"):
        if getattr(args, name):
            raise OpgaugeError(f"--{name.replace('_', '-')} needs a FILE")
    if not (corpus := tested.bridge.corpus() if isinstance(tested, ForeignPass) else {}):
        from opgauge.harness.outside.onnx.corpus import graphs

        corpus = graphs()
    return check_corpus(
        tested,
        corpus,
        base_passes=base,
        allow=names_in(args.allow),
        neighbours=args.neighbours,
        precision=args.precision,
        reproducers=args.out or True,
    )
