"""`opgauge fuzz`: random programs against the reference."""

import argparse
import os
import textwrap
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count, islice
from pathlib import Path

from opgauge.errors import OpgaugeError, unknown
from opgauge.harness.cli.loading import load_project
from opgauge.harness.cli.progress import Progress
from opgauge.harness.plugin.options import COUNT, NAMES, PATH, POSITIVE, PROCESSES, names_in, whole

PROGRAMS = 500


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    cores = os.cpu_count() or 1
    add(
        "--count",
        type=whole(1),
        metavar="N",
        help=f"programs (default: {PROGRAMS}, or by --minutes)",
    )
    add("--seed", type=COUNT, default=0, help="of the first program; the others count up from it")
    add("--target", type=NAMES, default="cpu", metavar="A,B", help="they take turns (default: cpu)")
    add(
        "--kind",
        type=NAMES,
        default="graphs,numpy",
        metavar="A,B",
        help="of graphs, numpy, loops, gradients (default: graphs,numpy)",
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
    add(
        "--out",
        type=PATH,
        default="opgauge-report/fuzz",
        metavar="DIR",
        help="for reproducers (default: %(default)s)",
    )


def execute(args: argparse.Namespace) -> int:
    from opgauge.compiler.runtime.backends import BACKENDS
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
    for target in set(targets) - set(BACKENDS) if "loops" in kinds else ():
        raise OpgaugeError(f"--kind loops is for {' and '.join(BACKENDS)}; {target} runs no loop")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores
    deadline = time.monotonic() + 60 * (args.minutes or float("inf"))
    states, causes = Counter[str](), Counter[str]()
    total, progress = args.count or (None if args.minutes else PROGRAMS), Progress()
    outcomes = campaign.run(islice(count(args.seed), total), args.n, args.timeout)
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
            progress(f"{states.total():,} programs, {states['failed']} failed")
            if time.monotonic() > deadline:
                break
    counts = ", ".join(f"{n} {state}" for state, n in sorted(states.items())) or "none"
    print(f"{states.total()} programs: {counts}" + f" ({len(causes)} distinct)" * bool(causes))
    if not states["clean"] and not causes:
        print("nothing was compared")
    return int(bool(causes) or not states["clean"])
