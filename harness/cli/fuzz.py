"""`opgauge fuzz`: random programs against the reference."""

import argparse
import os
import sys
import textwrap
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from opgauge.errors import unknown
from opgauge.harness.cli.loading import load_project
from opgauge.harness.plugin.options import COUNT, NAMES, PATH, POSITIVE, PROCESSES, names_in, whole


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    cores = os.cpu_count() or 1
    add("--count", type=whole(1), default=500, metavar="N", help="programs to run (default: 500)")
    add("--seed", type=COUNT, default=0, help="of the first program; the others count up from it")
    add("--target", type=NAMES, default="cpu", metavar="A,B", help="they take turns (default: cpu)")
    add(
        "--kind",
        type=NAMES,
        default="graphs,numpy",
        metavar="A,B",
        help="of graphs, numpy, loops, gradients",
    )
    add(
        "--max-ops",
        type=whole(1, 10_000),
        default=8,
        metavar="N",
        help="ops in a program (default: 8)",
    )
    add("-n", type=PROCESSES, default=cores, metavar="N", help="workers (default: all cores)")
    add("--minutes", type=POSITIVE, metavar="M", help="stop after this long")
    add("--timeout", type=POSITIVE, default=300, metavar="S", help="for a program (default: 300)")
    add("--out", type=PATH, default="opgauge-report/fuzz", metavar="DIR", help="for reproducers")


def execute(args: argparse.Namespace) -> int:
    from opgauge.harness.engine.reproducers import save
    from opgauge.harness.fuzz.campaign import KINDS, Campaign
    from opgauge.harness.plugin.cases import require_targets
    from opgauge.reports.disk import require_writable

    require_writable(Path(args.out))
    kinds, targets = (tuple(names_in(word)) for word in (args.kind, args.target))
    campaign = Campaign(kinds, targets, args.max_ops, load_project().plugins)
    for kind in set(campaign.kinds) - set(KINDS):
        raise unknown("kind", kind, KINDS)
    require_targets(campaign.targets)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores
    deadline = time.monotonic() + 60 * (args.minutes or float("inf"))
    states, causes = Counter[str](), Counter[str]()
    outcomes = campaign.run(range(args.seed, args.seed + args.count), args.n, args.timeout)
    with suppress(KeyboardInterrupt), closing(outcomes):
        for seed, outcome in outcomes:
            states[outcome.state] += 1
            if outcome.state == "failed":
                causes[outcome.cause] += 1
                if causes[outcome.cause] == 1:
                    path = save(Path(args.out, f"test_fuzz_{seed}.py"), outcome.reproducer)
                    details = textwrap.indent(
                        f"{outcome.message}\nReproducer: {path}".strip(), "  "
                    )
                    print(f"seed {seed}: {outcome.cause}\n{details}\n", flush=True)
            if states.total() % 100 == 0 and sys.stderr.isatty():
                print(f"{states.total()} of {args.count}", end="\r", file=sys.stderr)
            if time.monotonic() > deadline:
                break
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items())) or "none"
    print(f"{states.total()} programs: {counts}" + f" ({len(causes)} distinct)" * bool(causes))
    if not states["clean"] and not causes:
        print("nothing was compared")
    return int(bool(causes) or not states["clean"])
